//! Timing our kernels against their peers. docs/benchmarks.md gives the method and its reasons.

pub mod benchmark;
pub mod contest;
pub mod copy;
pub mod figures;

use std::cell::OnceCell;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use cudarc::driver::{CudaGraph, CudaStream};
use tilebake::Gpu;

use super::timing::{Stopwatch, Timing, replay};
use crate::kernels::Kernels;
use crate::measurements::Origin;
use crate::ops::gemm::Scale;
pub use crate::ops::gemm::bench::benchable;
use crate::ops::gemm::bench::roofline::Ceilings;
use crate::peers::cub::Cub;
use crate::peers::cublaslt::CublasLt;
use crate::peers::cusparse::Cusparse;
use crate::stock;
use crate::target::Target;

/// A replay this long makes the cost of starting it, and the events' resolution, negligible.
pub const REPLAY_MICROSECONDS: f64 = 2000.0;
pub const MAX_LAUNCHES: usize = 4096;
/// Between two uses of a copy, this many times the size of L2 passes through it.
pub const L2_TURNOVERS: f64 = 3.0;

/// How many copies of the operands there are, and how many launches one replay holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rotation {
    pub copies: usize,
    pub launches: usize,
}

impl Rotation {
    pub const PAIR: Self = Self { copies: 2, launches: 2 };

    /// From the floor and not from either contender's time, so that it is the same for both.
    pub fn new(bytes: f64, floor_us: f64, l2_bytes: u32) -> Self {
        let others = (L2_TURNOVERS * f64::from(l2_bytes) / bytes).ceil() as usize;
        Self::of_copies(others.saturating_add(1).min(MAX_LAUNCHES), floor_us)
    }

    pub fn of_copies(copies: usize, floor_us: f64) -> Self {
        // No launch takes much under 2 us.
        let wanted = (REPLAY_MICROSECONDS / (floor_us + 2.0)) as usize;
        Self { copies, launches: (wanted / copies).max(1) * copies }
    }
}

/// A peer's library or why there is none, found out on first use.
struct Loaded<T>(OnceCell<Result<T, String>>);

impl<T> Loaded<T> {
    pub fn get(&self, load: impl FnOnce() -> Result<T>) -> Result<&T, &str> {
        let loaded = self.0.get_or_init(|| load().map_err(|error| format!("{error:#}")));
        loaded.as_ref().map_err(String::as_str)
    }
}

pub struct Bench {
    pub gpu: Gpu,
    /// Those that GEMM rows pick from.
    pub kernels: Kernels,
    pub origin: Origin,
    pub stream: Arc<CudaStream>,
    pub stopwatch: Stopwatch,
    cublaslt: Loaded<CublasLt>,
    cusparse: Loaded<Cusparse>,
    cub: Loaded<Cub>,
    pub rounds: usize,
    pub scale: Scale,
    pub ceilings: Ceilings,
}

impl Bench {
    /// A rehearsal goes through every step at small sizes and reads no clock.
    pub fn new(target: &Target, scale: Scale) -> Result<Self> {
        let timed = scale == Scale::Full;
        ensure!(
            !timed || !target.is_emulated(),
            "`bench` needs a GPU, and the emulator says nothing about speed"
        );
        let stream = target.context.new_stream()?;
        Ok(Self {
            gpu: stock::SET.load(&target.context)?,
            kernels: Kernels::stock(),
            origin: Origin::of(target)?,
            stopwatch: Stopwatch::new(&stream, timed)?,
            cublaslt: Loaded(OnceCell::new()),
            cusparse: Loaded(OnceCell::new()),
            cub: Loaded(OnceCell::new()),
            stream,
            rounds: if timed { 20 } else { 1 },
            scale,
            ceilings: Ceilings::default(),
        })
    }

    pub fn with_kernels(self, kernels: Kernels) -> Self {
        Self { kernels, ..self }
    }

    pub fn kernels(&self) -> &Kernels {
        &self.kernels
    }

    pub fn gpu(&self) -> &Gpu {
        &self.gpu
    }

    pub fn cublaslt(&self) -> Result<&CublasLt, &str> {
        self.cublaslt.get(|| CublasLt::load(&self.stream))
    }

    pub fn cusparse(&self) -> Result<&Cusparse, &str> {
        self.cusparse.get(|| Cusparse::load(&self.stream))
    }

    pub fn cub(&self) -> Result<&Cub, &str> {
        self.cub.get(Cub::load)
    }

    /// A graph of this many launches, each of which is given its turn.
    pub fn capture(
        &self,
        launches: usize,
        mut launch: impl FnMut(usize) -> Result<()>,
    ) -> Result<CudaGraph> {
        // Whatever is set up on first use must happen outside the capture.
        launch(0)?;
        self.stream.synchronize()?;
        replay::capture(&self.stream, || (0..launches).try_for_each(launch))
    }

    /// The time of one launch in each graph.
    pub fn race(
        &self,
        graphs: &[&CudaGraph],
        launches: usize,
        rounds: usize,
    ) -> Result<Vec<Timing>> {
        let time = |index: usize| Ok(self.stopwatch.time(graphs[index])? / launches as f64);
        super::timing::race(graphs.len(), rounds, time)
    }

    /// The note that says why a peer is left out. If it faulted the device, nothing more can be timed.
    pub fn leave_out(&self, name: &str, error: &anyhow::Error) -> Result<String> {
        let note = format!("{name} is left out: {error:#}");
        self.stream.synchronize().context(note.clone())?;
        Ok(note)
    }
}

/// A figure as a row holds it.
pub fn rounded(figure: f64) -> Option<f64> {
    Some((figure * 1e4).round() / 1e4)
}
