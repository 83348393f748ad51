//! A pool of threads on a machine.

use std::fmt;
use std::sync::{Arc, OnceLock};

use super::Machine;
use super::workers::Workers;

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

/// Threads that a program already has, for [`Cpu::with_pool`](crate::Cpu::with_pool).
///
/// ```
/// struct Scoped(usize);
///
/// impl tilebake::cpu::Pool for Scoped {
///     fn threads(&self) -> usize {
///         self.0
///     }
///
///     fn run(&self, threads: usize, work: &(dyn Fn() + Sync)) {
///         std::thread::scope(|scope| {
///             (1..threads).for_each(|_| drop(scope.spawn(work)));
///             work();
///         });
///     }
/// }
/// ```
pub trait Pool: Send + Sync {
    /// How many threads can work at once, the calling one included if it takes part.
    fn threads(&self) -> usize;

    /// Calls `work` on up to so many threads at once, and returns when those calls have.
    ///
    /// Each call takes tasks until none is left, and never waits for a call that has not begun. So a
    /// busy pool may make fewer calls, or one after another: the result is the same.
    fn run(&self, threads: usize, work: &(dyn Fn() + Sync));
}
