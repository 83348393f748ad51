//! tilebake's tasks on candle's threads.

use std::sync::LazyLock;

use tilebake::cpu::Pool;

/// Asked once, since candle reads the processor's description each time.
static CANDLES_COUNT: LazyLock<usize> = LazyLock::new(candle_core::utils::get_num_threads);

/// The caller's rayon pool, where candle runs its own matmul, norms and softmax.
///
/// candle also has a pool that spins at a barrier. That one needs every worker in every call, so it
/// stalls whenever other work has one of the cores.
pub(crate) struct CandleThreads;

impl Pool for CandleThreads {
    fn threads(&self) -> usize {
        rayon::current_num_threads().min(*CANDLES_COUNT)
    }

    fn run(&self, threads: usize, work: &(dyn Fn() + Sync)) {
        rayon::in_place_scope(|scope| {
            (1..threads).for_each(|_| scope.spawn(|_| work()));
            work();
        });
    }
}
