//! Tuning by a program's own calls.

mod stopwatch;
mod tuning;

use std::collections::HashMap;
use std::sync::{Arc, PoisonError, RwLock};

use tilebake_dispatch::internal::{
    GENERATOR, GpuKey, Selection, TuningRecord, Workload, write_file,
};

use self::tuning::{KernelTuning, SimulatedClock, Turns};
use crate::cuda::gemm::Kernels;
use crate::{Basis, Error, Gemm, Gpu, Kernel, Plan, Split};

const DEFAULT_CANDIDATES: usize = 4;
/// Each holds a few events of the driver's. Products beyond these go by the cost model.
const MAX_WORKLOADS: usize = 4096;

/// Finds the fastest baked kernels on a GPU that nobody tuned for, from the calls that a program
/// makes anyway.
///
/// The runs of its plans take turns through the cost model's best few kernels, timed by events, until
/// one has won. Products that differ only a little in m or the batch are one workload, and
/// share their timings.
///
/// - Each run launches one kernel once and never waits, so beta = 1 and in-place updates stay right.
/// - Until one has won, the last bits of a result can differ from run to run, unless the product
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
    pub(super) simulated_clock: Option<SimulatedClock>,
    tunings: RwLock<HashMap<Workload, Arc<KernelTuning>>>,
}

impl OnlineTuner {
    /// One that has timed nothing yet.
    pub fn new(gpu: Gpu) -> Self {
        Self {
            gpu,
            candidates: DEFAULT_CANDIDATES,
            simulated_clock: None,
            tunings: RwLock::default(),
        }
    }

    /// Sets the most kernels that are timed for a workload. The default is 4; each has up to 7 turns.
    #[must_use]
    pub fn with_candidates(self, candidates: usize) -> Self {
        Self { candidates, ..self }
    }

    /// The set on its context. Its own plans are not tuned.
    pub fn gpu(&self) -> &Gpu {
        &self.gpu
    }

    /// As [`Gpu::plan`], but the plan's runs time the candidates, and then go to the winner. The
    /// first plan of a workload compiles all its candidates.
    ///
    /// A product is not tuned if it has a baked tuning entry, a forced split, a limit on
    /// SMs, or a pitch that spoils the alignment of its rows.
    ///
    /// # Errors
    ///
    /// As for [`Gpu::plan`].
    #[inline]
    pub fn plan(&self, gemm: Gemm) -> Result<Plan, Error> {
        let gpu = &self.gpu;
        let device = &gpu.device();
        let first = gpu.tables.gemms.select(device, &gemm)?;
        let workload = Workload::of(device, &gemm).filter(|_| first.basis == Basis::Modelled);
        let tuning = match workload {
            Some(workload) => self.tuning(workload, &gemm)?,
            None => None,
        };
        // What suited the product that came first may not suit this one.
        let load = |kernel: &&'static Kernel| {
            let selection = Selection::forced(kernel, device, &gemm).ok()?;
            gpu.load_gemm(Selection { basis: Basis::Modelled, ..selection }).ok()
        };
        let turns = tuning.and_then(|tuning| {
            let kernels = tuning.kernels.iter().map(load).collect::<Option<_>>()?;
            Some(Turns { tuning, kernels })
        });
        let kernels = match turns {
            Some(turns) => Kernels::Several(Arc::new(turns)),
            None => Kernels::One(gpu.load_gemm(first)?),
        };
        Ok(Plan::new(gpu.context(), gemm, kernels))
    }

    #[inline]
    fn tuning(&self, workload: Workload, gemm: &Gemm) -> Result<Option<Arc<KernelTuning>>, Error> {
        let tunings = self.tunings.read().unwrap_or_else(PoisonError::into_inner);
        let known = tunings.get(&workload).cloned();
        if known.is_some() || tunings.len() >= MAX_WORKLOADS {
            return Ok(known);
        }
        drop(tunings);

        let candidates =
            self.gpu.tables.into_set().candidates(self.gpu.device(), *gemm)?.take(self.candidates);
        let compiled = candidates.filter(|choice| self.gpu.load_gemm(choice.selection).is_ok());
        let kernels: Vec<_> = compiled.map(|choice| choice.kernel()).collect();
        if kernels.len() < 2 {
            return Ok(None);
        }
        let tuning = KernelTuning::new(self.gpu.context(), kernels, self.simulated_clock)?;
        let mut tunings = self.tunings.write().unwrap_or_else(PoisonError::into_inner);
        Ok(Some(Arc::clone(tunings.entry(workload).or_insert(Arc::new(tuning)))))
    }

    /// How many workloads are still being timed.
    #[inline]
    pub fn unsettled(&self) -> usize {
        self.tunings().iter().filter(|(_, tuning)| !tuning.settle()).count()
    }

    /// The text of a `tuning.toml` with the winners so far. `tilebake tune --merge` adds it to another.
    #[inline]
    pub fn to_toml(&self) -> String {
        let gpu = GpuKey::of(&self.gpu.device().hardware());
        let name = self.gpu.context().name().unwrap_or_default();
        let entry = |(workload, tuning): (Workload, Arc<KernelTuning>)| {
            tuning.settle();
            Some(TuningRecord {
                gpu,
                gpu_name: name.as_str(),
                workload,
                kernel: *tuning.kernels[tuning.winner()?].config(),
                split: Split::Auto,
                generator: GENERATOR,
                clock: tuning.clock(),
                microseconds: None,
            })
        };
        let mut entries: Vec<_> = self.tunings().into_iter().filter_map(entry).collect();
        TuningRecord::sort(&mut entries);
        let mut text = String::new();
        // A string takes all that is written to it.
        let _ = write_file(&mut text, entries);
        text
    }

    #[inline]
    fn tunings(&self) -> Vec<(Workload, Arc<KernelTuning>)> {
        let tunings = self.tunings.read().unwrap_or_else(PoisonError::into_inner);
        tunings.iter().map(|(workload, tuning)| (*workload, Arc::clone(tuning))).collect()
    }
}
