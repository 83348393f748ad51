//! Which kernels the layers run, on which threads, and with which math.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock, PoisonError, RwLock};

use candle_core::{Device, Result, Tensor, bail};
use tilebake::cpu::{Cpu, Pool};
use tilebake::{DType, Gemm, Math};

use crate::cpu::CandleThreads;
use crate::target::Target;

mod general {
    tilebake::include_kernels!();
}

static INSTALLED: LazyLock<RwLock<Kernels>> = LazyLock::new(|| Kernels::general().into());

/// The kernels that layers are made with. It is cheap to clone.
///
/// Constructors such as [`Linear::new`](crate::Linear::new) take the [installed](Self::install)
/// kernels. [`Self::linear`], [`Self::qmatmul`] and [`Self::attention`] make a layer with these.
#[derive(Clone, Debug)]
#[must_use]
pub struct Kernels {
    cpu: Arc<Cpu>,
    #[cfg(feature = "cuda")]
    gpus: Option<Arc<crate::cuda::Gpus>>,
    math: Math,
    copies: Arc<AtomicUsize>,
}

impl Kernels {
    /// CPU kernels for every type, format and size that the layers take, on candle's threads.
    pub fn general() -> Self {
        Self::for_cpu(&general::CPU_SET)
    }

    /// The `CPU_SET` of a kernel module, on candle's threads.
    pub fn for_cpu(set: &tilebake::cpu::KernelSet) -> Self {
        Self {
            cpu: Arc::new(set.load().with_pool(Arc::new(CandleThreads))),
            #[cfg(feature = "cuda")]
            gpus: None,
            math: Math::Full,
            copies: Arc::default(),
        }
    }

    /// Adds the `SET` of a kernel module, for CUDA tensors. Each device that uses it gets a
    /// workspace, which lives as long as these kernels and their layers.
    #[cfg(feature = "cuda")]
    pub fn with_cuda(self, set: &tilebake::KernelSet) -> Self {
        Self { gpus: Some(Arc::new(crate::cuda::Gpus::new(*set))), ..self }
    }

    /// Runs the CPU's kernels on other threads than candle's.
    pub fn with_pool(self, pool: Arc<dyn Pool>) -> Self {
        Self { cpu: Arc::new(Cpu::clone(&self.cpu).with_pool(pool)), ..self }
    }

    /// Gives up precision for speed, in the products that have such a math.
    ///
    /// [`Math::Int8`] rounds the activations of quantised layers on the CPU to 8 bits, as candle's
    /// own `QMatMul` does. [`Math::Tf32`] is for f32 layers on a GPU.
    pub fn with_math(self, math: Math) -> Self {
        Self { math, ..self }
    }

    /// Makes these the kernels of the layers that any thread constructs from now on.
    pub fn install(self) {
        *INSTALLED.write().unwrap_or_else(PoisonError::into_inner) = self;
    }

    /// Those that were last installed, and otherwise the [general](Self::general) ones.
    pub fn installed() -> Self {
        INSTALLED.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// How many inputs the layers have copied because no kernel could read the view in place.
    /// Clones share the count.
    pub fn copies(&self) -> usize {
        self.copies.load(Relaxed)
    }

    pub(crate) fn copy(&self, view: &Tensor) -> Result<Tensor> {
        self.copies.fetch_add(1, Relaxed);
        view.force_contiguous()
    }

    pub(crate) fn math_for(&self, gemm: Gemm) -> Math {
        match (self.math, gemm.weights()) {
            (Math::Int8, Some(_)) => Math::Int8,
            (Math::Tf32, None) if gemm.dtype() == DType::F32 => Math::Tf32,
            _ => Math::Full,
        }
    }

    pub(crate) fn on(&self, device: &Device) -> Result<Arc<dyn Target>> {
        match device {
            Device::Cpu => Ok(self.cpu.clone()),
            #[cfg(feature = "cuda")]
            Device::Cuda(device) => match &self.gpus {
                Some(gpus) => Ok(gpus.on(device)?),
                None => bail!(
                    "no GPU kernels were given for this CUDA tensor; declare them in a module with \
                     `#[tilebake::gemm_kernels]` or `#[tilebake::attention_kernels]`, and first \
                     call `Kernels::general().with_cuda(&module::SET).install()`"
                ),
            },
            #[cfg(not(feature = "cuda"))]
            Device::Cuda(_) => bail!("CUDA tensors need the `cuda` feature of tilebake-candle"),
            Device::Metal(_) => bail!("tilebake has no kernels for Metal"),
        }
    }
}
