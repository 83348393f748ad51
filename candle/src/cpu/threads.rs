//! tilebake's tasks on candle's threads.

use candle_core::utils::barrier_pool;
use tilebake::cpu::Pool;

/// The pool of candle's own elementwise operations, quantised products and attention. Its workers spin
/// between operations, so a second pool would compete with them for the cores.
pub(crate) struct CandleThreads;

impl Pool for CandleThreads {
    fn threads(&self) -> usize {
        barrier_pool().n_workers() + 1
    }

    fn run(&self, threads: usize, work: &(dyn Fn() + Sync)) {
        // Unlike `execute`, this does not deadlock when one of the pool's workers calls it.
        barrier_pool().execute_chunked(threads, |_| work());
    }
}
