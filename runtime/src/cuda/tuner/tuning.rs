//! Timing a product's candidate kernels by live calls, which never wait for it.

use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use cudarc::driver::sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE as NOT_CAPTURING;
use cudarc::driver::{CudaContext, CudaStream};
use tilebake_dispatch::internal::{Clock, Lane, Race};

use super::stopwatch::Stopwatch;
use crate::cuda::LoadedKernel;
use crate::cuda::gemm::launch::{Alternatives, Enqueue};
use crate::{Error, Kernel};

/// Stands in for the GPU's clock: the microseconds that a launch of the kernel is said to take.
pub(crate) type SimulatedClock = fn(&Kernel) -> f64;

/// The candidates for one workload, the model's first at the head.
#[derive(Debug)]
pub(super) struct KernelTuning {
    pub(super) kernels: Vec<&'static Kernel>,
    stopwatches: Vec<Stopwatch>,
    simulated_clock: Option<SimulatedClock>,
    state: Mutex<State>,
    /// Set when it is over. There is no winner if the GPU would not tell the time.
    outcome: OnceLock<Option<usize>>,
}

#[derive(Debug)]
struct State {
    race: Race<Vec<Lane>>,
    /// For each kernel with a launch in flight, what its time is to be divided by.
    in_flight: Vec<Option<f64>>,
}

impl KernelTuning {
    #[inline]
    pub(super) fn new(
        context: &Arc<CudaContext>,
        kernels: Vec<&'static Kernel>,
        simulated_clock: Option<SimulatedClock>,
    ) -> Result<Self, Error> {
        let count = kernels.len();
        let stopwatches = (0..count).map(|_| Stopwatch::new(context)).collect::<Result<_, _>>()?;
        let race = Race::new(vec![Lane::default(); count]);
        let state = Mutex::new(State { race, in_flight: vec![None; count] });
        Ok(Self { kernels, stopwatches, simulated_clock, state, outcome: OnceLock::new() })
    }

    pub(super) fn clock(&self) -> Clock {
        if self.simulated_clock.is_some() { Clock::Simulated } else { Clock::Online }
    }

    pub(super) fn winner(&self) -> Option<usize> {
        *self.outcome.get()?
    }

    /// Takes in the timings that are ready, and tells whether it is over.
    #[inline]
    pub(super) fn settle(&self) -> bool {
        if self.outcome.get().is_none() {
            self.collect(&mut self.state.lock().unwrap_or_else(PoisonError::into_inner));
        }
        self.outcome.get().is_some()
    }

    #[inline]
    fn whose_turn(&self, state: &mut State) -> Option<usize> {
        self.collect(state);
        if self.outcome.get().is_some() { None } else { state.race.next_turn() }
    }

    #[inline]
    fn collect(&self, State { race, in_flight }: &mut State) {
        for (entrant, slot) in in_flight.iter_mut().enumerate() {
            let Some(size) = *slot else { continue };
            let simulated = self.simulated_clock.map(|clock| clock(self.kernels[entrant]));
            match self.stopwatches[entrant].read(simulated) {
                Ok(None) => {}
                Ok(Some(microseconds)) => {
                    race.record(entrant, microseconds / size);
                    *slot = None;
                }
                Err(_) => _ = self.outcome.set(None),
            }
        }
        if race.is_over() {
            _ = self.outcome.set(race.winner());
        }
    }
}

/// A workload's candidates, each made ready for one plan's product.
pub(super) struct Turns {
    pub(super) tuning: Arc<KernelTuning>,
    pub(super) kernels: Vec<LoadedKernel<Kernel>>,
}

impl Alternatives for Turns {
    fn all(&self) -> &[LoadedKernel<Kernel>] {
        &self.kernels
    }

    /// The winner, or until there is one the model's first.
    fn leader(&self) -> LoadedKernel<Kernel> {
        let Some(winner) = self.tuning.winner() else { return self.kernels[0] };
        let mut leader = self.kernels[winner];
        leader.selection.basis = self.tuning.clock().basis();
        leader
    }

    /// The one whose turn it is, or else the leader.
    #[inline]
    fn run(&self, stream: &CudaStream, enqueue: &mut Enqueue<'_>) -> Result<(), Error> {
        let tuning = &*self.tuning;
        if tuning.outcome.get().is_none()
            && stream.capture_status() == Ok(NOT_CAPTURING)
            // Another thread's turn is no reason for this one to wait.
            && let Ok(mut state) = tuning.state.try_lock()
            && let Some(entrant) = tuning.whose_turn(&mut state)
        {
            let stopwatch = &tuning.stopwatches[entrant];
            match enqueue(&self.kernels[entrant], &|| stopwatch.start(stream)) {
                // The products of a workload differ in size, so times count as multiples of a modelled one.
                Ok(()) if stopwatch.stop(stream).is_ok() => {
                    state.in_flight[entrant] =
                        Some(self.kernels[0].selection.estimate.microseconds());
                    return Ok(());
                }
                Err(Error::Driver { .. }) if entrant > 0 => state.race.fail(entrant),
                outcome => {
                    state.race.cancel(entrant);
                    return outcome;
                }
            }
        }
        enqueue(&self.kernels[tuning.winner().unwrap_or(0)], &|| Ok(()))
    }
}
