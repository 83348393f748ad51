//! The pool that a program gets if it brings none.

use std::any::Any;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, Once, PoisonError};
use std::time::{Duration, Instant};
use std::{hint, mem, thread};

use crate::Pool;

/// How long an idle worker stays awake. It covers the gap between the layers of a model, where a
/// wake-up would cost as much as a small product.
const PATIENCE: Duration = Duration::from_micros(200);

/// Waits for another thread that is known to be at work.
pub(crate) fn wait_until(mut is_done: impl FnMut() -> bool) {
    let mut spins = 0u32;
    while !is_done() {
        spins = spins.saturating_add(1);
        // It may have been put off the processor, perhaps for this very thread.
        if spins < 256 { hint::spin_loop() } else { thread::yield_now() }
    }
}

#[derive(Default)]
struct State {
    /// Valid for as long as it is here, or a worker that took it is counted in `working`.
    work: Option<&'static (dyn Fn() + Sync)>,
    sleepers: usize,
    panic: Option<Box<dyn Any + Send>>,
    is_closed: bool,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    wake: Condvar,
    /// How many more workers are wanted. It changes only under the lock.
    places: AtomicUsize,
    working: AtomicUsize,
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn serve(&self) {
        while let Some(work) = self.next_work() {
            if let Err(payload) = panic::catch_unwind(AssertUnwindSafe(work)) {
                self.lock().panic = Some(payload);
            }
            self.working.fetch_sub(1, Release);
        }
    }

    fn next_work(&self) -> Option<impl FnOnce()> {
        loop {
            let idle_since = Instant::now();
            wait_until(|| self.places.load(Relaxed) > 0 || idle_since.elapsed() > PATIENCE);
            let mut state = self.lock();
            if state.is_closed {
                return None;
            } else if let Some(work) = state.work.filter(|_| self.places.load(Relaxed) > 0) {
                self.places.fetch_sub(1, Relaxed);
                self.working.fetch_add(1, Relaxed);
                return Some(work);
            } else if idle_since.elapsed() > PATIENCE {
                state.sleepers += 1;
                self.wake.wait(state).unwrap_or_else(PoisonError::into_inner).sleepers -= 1;
            }
        }
    }
}

/// Its workers start with the first call that wants them, and end soon after it is dropped.
pub(crate) struct Workers {
    count: usize,
    shared: Arc<Shared>,
    started: Once,
    is_busy: AtomicBool,
}

impl Workers {
    pub(crate) fn new(count: usize) -> Self {
        Self { count, shared: Arc::default(), started: Once::new(), is_busy: false.into() }
    }

    fn start(&self) {
        for number in 1..self.count {
            let shared = Arc::clone(&self.shared);
            let worker = thread::Builder::new().name(format!("tilebake-{number}"));
            // Calls are then slower, but as right.
            if worker.spawn(move || shared.serve()).is_err() {
                break;
            }
        }
    }
}

impl Pool for Workers {
    fn threads(&self) -> usize {
        self.count
    }

    /// While it serves one call, any other runs on its own thread.
    fn run(&self, threads: usize, work: &(dyn Fn() + Sync)) {
        if self.is_busy.swap(true, Acquire) {
            return work();
        }
        self.started.call_once(|| self.start());
        let shared = &*self.shared;
        let mut state = shared.lock();
        // SAFETY: before this returns or unwinds, it withdraws the work and waits for all who took it.
        state.work = Some(unsafe { mem::transmute::<&(dyn Fn() + Sync), &'static _>(work) });
        shared.places.store(threads.saturating_sub(1), Relaxed);
        let sleepers = state.sleepers;
        drop(state);
        if sleepers > 0 {
            shared.wake.notify_all();
        }

        let own = panic::catch_unwind(AssertUnwindSafe(work));

        let mut state = shared.lock();
        state.work = None;
        shared.places.store(0, Relaxed);
        drop(state);
        wait_until(|| shared.working.load(Acquire) == 0);
        let others = shared.lock().panic.take();
        self.is_busy.store(false, Release);
        if let Some(payload) = own.err().or(others) {
            panic::resume_unwind(payload);
        }
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        self.shared.lock().is_closed = true;
        self.shared.wake.notify_all();
    }
}
