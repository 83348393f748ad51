//! A pool of threads on a machine.

use std::fmt;
use std::sync::{Arc, OnceLock};

use super::workers::Workers;
use super::{Machine, Pool};

/// Far above any machine, so that a wrong count cannot ask for endless threads or scratch.
const MAX_THREADS: usize = 1024;

/// Where an operation's tasks run.
#[derive(Clone)]
pub(crate) struct Executor {
    pub(crate) machine: &'static Machine,
    pub(crate) pool: Arc<dyn Pool>,
}

impl Executor {
    /// With a thread for each core that the process may use. All sets share those threads.
    pub(crate) fn shared() -> Self {
        static SHARED: OnceLock<Arc<Workers>> = OnceLock::new();
        let machine = Machine::detect();
        let pool = SHARED.get_or_init(|| Arc::new(Workers::new(machine.threads))).clone();
        Self { machine, pool }
    }

    /// With so many threads of its own.
    pub(crate) fn with_threads(self, threads: usize) -> Self {
        Self { pool: Arc::new(Workers::new(threads.clamp(1, MAX_THREADS))), ..self }
    }

    /// The most that a call uses.
    pub(crate) fn threads(&self) -> usize {
        self.pool.threads().clamp(1, MAX_THREADS)
    }
}

impl fmt::Debug for Executor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} threads", self.threads())
    }
}
