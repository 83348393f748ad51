//! A pool of threads on a machine.

use std::fmt;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use super::workers::Workers;
use super::{Machine, Queue, StandardMode};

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

    /// The threads that some work repays, if each needs `least` of it.
    pub(crate) fn threads_for(&self, work: usize, least: usize) -> usize {
        (work / least).clamp(1, self.threads())
    }

    /// Calls `work` with a seat and a task, once for each task and in the standard floating-point
    /// mode. Seats are below `threads`, and no two threads have the same.
    pub(crate) fn share(&self, tasks: usize, threads: usize, work: &(dyn Fn(usize, usize) + Sync)) {
        let _mode = StandardMode::enter();
        let threads = threads.min(tasks);
        if threads <= 1 {
            return (0..tasks).for_each(|task| work(0, task));
        }
        let queue = Queue::new(tasks, 1, self.machine.cluster_count());
        let take = |seat| queue.tasks(self.machine.cluster()).for_each(|task| work(seat, task));
        let seats = AtomicUsize::new(0);
        self.pool.run(threads, &|| {
            let _mode = StandardMode::enter();
            let seat = seats.fetch_add(1, Relaxed);
            (seat < threads).then(|| take(seat));
        });
        // All of it if the pool sent nobody, and otherwise nothing.
        take(0);
    }

    /// The same for items that each repay a thread, such as the chunks of a slice.
    pub(crate) fn share_items<I>(&self, items: I, work: impl Fn(I::Item) + Sync)
    where
        I: ExactSizeIterator + Send,
    {
        let tasks = items.len();
        let items = Mutex::new(items);
        let next = || items.lock().unwrap_or_else(PoisonError::into_inner).next();
        self.share(tasks, self.threads(), &|_, _| next().into_iter().for_each(&work));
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
