//! Where a call gets its threads.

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
