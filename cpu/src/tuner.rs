//! Tuning by live calls.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tilebake_dispatch::internal::{DType, Epilogue, Gemm, Layout, Math, Weights, batch_bucket};

use crate::gemm::{Problem, ScheduleTuning, SimulatedClock, candidates};
use crate::{Cpu, Error, Plan};

/// Products beyond so many kinds keep the heuristic's schedule, which bounds the tuner's memory.
const MAX_WORKLOADS: usize = 4096;

/// What products that are tuned together have in common.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Workload {
    kind: (DType, DType, Layout, Epilogue),
    weights: Option<(Weights, Math)>,
    /// The greatest m of the bucket, n, k, and the greatest batch of the bucket.
    size: [usize; 4],
    batch_invariant: bool,
    is_packed: bool,
}

/// Makes plans whose calls take turns through the candidate schedules until one has won.
///
/// It tunes each workload once: a kind of product, n and k, with m and the batch each up to a power of
/// two. Every call runs exactly once, so results are right throughout.
#[derive(Debug)]
pub struct OnlineTuner {
    cpu: Cpu,
    pub(crate) simulated_clock: Option<SimulatedClock>,
    tunings: Mutex<HashMap<Workload, Arc<ScheduleTuning>>>,
}

impl OnlineTuner {
    /// One that has timed nothing yet.
    pub fn new(cpu: Cpu) -> Self {
        Self { cpu, simulated_clock: None, tunings: Mutex::default() }
    }

    /// The set on this machine. Its own plans are not tuned.
    pub fn cpu(&self) -> &Cpu {
        &self.cpu
    }

    /// As [`Cpu::plan`], but the plan's calls time the candidates, and then go to the winner. A grouped
    /// product is not tuned, since its groups have other rows in every call.
    ///
    /// # Errors
    ///
    /// As for [`Cpu::plan`].
    pub fn plan(&self, gemm: Gemm) -> Result<Plan, Error> {
        let mut plan = self.cpu.plan(gemm)?;
        if gemm.groups().is_some() {
            return Ok(plan);
        }
        let mut tunings = self.tunings();
        for variant in &mut plan.variants {
            let Problem { m, n, k, count, dtype, layout, batch_invariant, is_packed, .. } =
                variant.problem;
            let most =
                |size: usize| batch_bucket(size.clamp(1, Gemm::MAX_EXTENT) as u32)[1] as usize;
            let workload = Workload {
                kind: (dtype, gemm.output(), layout, gemm.epilogue()),
                weights: gemm.weights().map(|weights| (weights, gemm.math())),
                size: [most(m), n, k, most(count)],
                batch_invariant,
                is_packed,
            };
            if tunings.len() < MAX_WORKLOADS || tunings.contains_key(&workload) {
                let tuning = tunings.entry(workload).or_insert_with(|| {
                    // Blocks that suit the bucket's largest m only shrink for the others.
                    let largest = Problem { m: most(m), ..variant.problem };
                    let schedules = candidates::all(&largest, &self.cpu.executor);
                    Arc::new(ScheduleTuning::new(schedules, self.simulated_clock))
                });
                variant.tuning = Some(Arc::clone(tuning));
            }
        }
        Ok(plan)
    }

    /// How many workloads have been timed and have no winner yet.
    pub fn unsettled(&self) -> usize {
        self.tunings().values().filter(|tuning| tuning.is_under_way()).count()
    }

    fn tunings(&self) -> MutexGuard<'_, HashMap<Workload, Arc<ScheduleTuning>>> {
        self.tunings.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
