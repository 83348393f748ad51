//! Tuning by a program's own calls.

mod stopwatch;
mod tuning;

use std::collections::HashMap;
use std::sync::{Arc, PoisonError, RwLock};

use tilebake_dispatch::internal::{
    GENERATOR, GpuKey, Selection, TuningRecord, Workload, write_file,
};

pub(crate) use self::stopwatch::Stopwatch;
pub(crate) use self::tuning::TakesTurns;
use self::tuning::{Contest, Turns};
use crate::{Basis, Error, Gemm, Gpu, Kernel, Plan, Split};

/// Stands in for the GPU's clock: the microseconds that a launch of the kernel is said to take.
type SimulatedClock = fn(&Kernel) -> f64;

const DEFAULT_CANDIDATES: usize = 4;
/// Each holds a few events of the driver's. Products beyond these go by the cost model.
const MOST_CONTESTS: usize = 4096;

/// Finds the fastest baked kernels on a GPU that nobody tuned for, from the calls that a program
/// makes anyway.
///
/// The runs of its plans take turns through the cost model's best few kernels, timed by events, until
/// one has won. Products that differ only a little in m or the batch share a contest.
///
/// - Each run launches one kernel once and never waits, so beta = 1 and in-place updates stay right.
/// - Until a contest is over, the last bits of a result can differ from run to run, unless the product
///   is batch-invariant.
/// - A run on a stream that is being captured takes the winner, or else the model's first, untimed.
///
/// ```
/// use tilebake::{DType, Gemm, Layout, OnlineTuner, f16};
///
/// #[tilebake::gemm_kernels(arch = "sm80", layouts = "nt", tiles = [64x64x32, 16x64x64])]
/// mod kernels {}
///
/// fn main() -> Result<(), Box<dyn std::error::Error>> {
/// #   tilebake_emulator::install(tilebake_emulator::Model::A100)?;
///     let ctx = tilebake::context(0)?;
///     let stream = ctx.default_stream();
///     let tuner = OnlineTuner::new(kernels::SET.load(&ctx)?);
///     let mut scratch = tuner.gpu().workspace(&stream)?;
///
///     let x = stream.clone_htod(&[f16::ONE; 64])?;
///     let mut y = stream.alloc_zeros::<f16>(64)?;
///     let plan = tuner.plan(Gemm::new(8, 8, 8, DType::F16, Layout::NT).with_beta(1.0))?;
///     for _ in 0..20 {
///         plan.run(&stream, &mut scratch, &x, &x, &mut y)?;
///     }
///     assert_eq!(stream.clone_dtoh(&y)?, [f16::from_f32(160.0); 64]);
///     print!("{}", tuner.to_toml());
///     Ok(())
/// }
/// ```
#[derive(Debug)]
pub struct OnlineTuner {
    gpu: Gpu,
    candidates: usize,
    simulated_clock: Option<SimulatedClock>,
    contests: RwLock<HashMap<Workload, Arc<Contest>>>,
}

impl OnlineTuner {
    /// One that has timed nothing yet.
    pub fn new(gpu: Gpu) -> Self {
        Self {
            gpu,
            candidates: DEFAULT_CANDIDATES,
            simulated_clock: None,
            contests: RwLock::default(),
        }
    }

    /// Sets how many kernels enter each contest, at most. The default is 4; each has up to 7 turns.
    #[must_use]
    pub fn with_candidates(self, candidates: usize) -> Self {
        Self { candidates, ..self }
    }

    /// For tests. Its winners are marked as simulated, here and in what is exported.
    #[doc(hidden)]
    #[must_use]
    pub fn with_simulated_clock(self, clock: SimulatedClock) -> Self {
        Self { simulated_clock: Some(clock), ..self }
    }

    /// The set on its context. Its own plans are not tuned.
    pub fn gpu(&self) -> &Gpu {
        &self.gpu
    }

    /// As [`Gpu::plan`], but the plan's runs take part in a contest, and then go to its winner. The
    /// first plan of a contest compiles all its kernels.
    ///
    /// There is no contest for a product that has a baked tuning entry, a forced split, a limit on
    /// SMs, or a pitch that spoils the alignment of its rows.
    ///
    /// # Errors
    ///
    /// As for [`Gpu::plan`].
    pub fn plan(&self, gemm: Gemm) -> Result<Plan, Error> {
        let (gpu, device) = (&self.gpu, &self.gpu.device());
        let first = gpu.set.table.select(device, &gemm)?;
        let workload = Workload::of(device, &gemm).filter(|_| first.basis == Basis::Modelled);
        let contest = match workload {
            Some(workload) => self.contest(workload, &gemm)?,
            None => None,
        };
        // What suited the product that began the contest may not suit this one.
        let runner = |kernel: &&'static Kernel| {
            let pick = Selection::forced(kernel, device, &gemm).ok()?;
            gpu.runner(Selection { basis: Basis::Modelled, ..pick }).ok()
        };
        let turns = contest.and_then(|contest| {
            let runners = contest.kernels().iter().map(runner).collect::<Option<_>>()?;
            Some(Turns::new(contest, runners))
        });
        Ok(match turns {
            Some(turns) => Plan::taking_turns(gpu.context(), gemm, Arc::new(turns)),
            None => Plan::new(gpu.context(), gemm, gpu.runner(first)?),
        })
    }

    fn contest(&self, workload: Workload, gemm: &Gemm) -> Result<Option<Arc<Contest>>, Error> {
        let contests = self.contests.read().unwrap_or_else(PoisonError::into_inner);
        let known = contests.get(&workload).cloned();
        if known.is_some() || contests.len() >= MOST_CONTESTS {
            return Ok(known);
        }
        drop(contests);

        let candidates = self.gpu.set.candidates(self.gpu.device(), *gemm)?.take(self.candidates);
        let compiled = candidates.filter(|choice| self.gpu.runner(choice.pick).is_ok());
        let kernels: Vec<_> = compiled.map(|choice| choice.kernel()).collect();
        if kernels.len() < 2 {
            return Ok(None);
        }
        let contest = Contest::new(self.gpu.context(), kernels, self.simulated_clock)?;
        let mut contests = self.contests.write().unwrap_or_else(PoisonError::into_inner);
        Ok(Some(Arc::clone(contests.entry(workload).or_insert(Arc::new(contest)))))
    }

    /// How many contests are not over yet.
    pub fn unsettled(&self) -> usize {
        self.contests().iter().filter(|(_, contest)| !contest.settle()).count()
    }

    /// The text of a `tuning.toml` with the winners so far. `tilebake tune --merge` adds it to another.
    pub fn to_toml(&self) -> String {
        let gpu = GpuKey::of(&self.gpu.device().hardware());
        let name = self.gpu.context().name().unwrap_or_default();
        let entry = |(workload, contest): (Workload, Arc<Contest>)| {
            contest.settle();
            Some(TuningRecord {
                gpu,
                gpu_name: name.as_str(),
                workload,
                kernel: *contest.kernels()[contest.winner()?].config(),
                split: Split::Auto,
                generator: GENERATOR,
                clock: contest.clock(),
                microseconds: None,
            })
        };
        let mut entries: Vec<_> = self.contests().into_iter().filter_map(entry).collect();
        TuningRecord::sort(&mut entries);
        let mut text = String::new();
        // A string takes all that is written to it.
        let _ = write_file(&mut text, entries);
        text
    }

    fn contests(&self) -> Vec<(Workload, Arc<Contest>)> {
        let contests = self.contests.read().unwrap_or_else(PoisonError::into_inner);
        contests.iter().map(|(workload, contest)| (*workload, Arc::clone(contest))).collect()
    }
}
