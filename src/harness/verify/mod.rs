//! A kernel of any kind, and the trials that it goes through on a GPU.

pub mod cubin;

use anyhow::{Result, ensure};
use tilebake::{Arch, Device, Gpu, Kernel, KernelSet, Pattern, SpmvKernel, TransformKernel};

pub use self::cubin::{Unavailable, assemble};
use crate::ops::gemm::{Scale, Trial};
use crate::stock;
use crate::target::Target;

#[derive(Clone, Copy, Debug)]
pub enum AnyKernel {
    Gemm(&'static Kernel),
    Spmv(&'static SpmvKernel),
    Transform(&'static TransformKernel),
}

/// The same expression for each kind.
macro_rules! of_any {
    ($any:expr, $kernel:ident => $value:expr) => {
        match $any {
            Self::Gemm($kernel) => $value,
            Self::Spmv($kernel) => $value,
            Self::Transform($kernel) => $value,
        }
    };
}

impl AnyKernel {
    pub fn stock() -> impl Iterator<Item = Self> {
        Self::all(stock::SET)
    }

    pub fn all(set: KernelSet) -> impl Iterator<Item = Self> {
        let gemms = set.kernels().iter().copied().map(Self::Gemm);
        let spmvs = set.spmv_kernels().iter().copied().map(Self::Spmv);
        gemms.chain(spmvs).chain(set.transform_kernels().iter().copied().map(Self::Transform))
    }

    pub fn name(self) -> &'static str {
        of_any!(self, kernel => kernel.name())
    }

    pub fn ptx(self) -> &'static str {
        of_any!(self, kernel => kernel.ptx())
    }

    pub fn arch(self) -> Arch {
        of_any!(self, kernel => kernel.arch())
    }

    pub fn as_gemm(self) -> Option<&'static Kernel> {
        if let Self::Gemm(kernel) = self { Some(kernel) } else { None }
    }

    /// Whether it was baked for a shape.
    pub fn is_specialised(self) -> bool {
        self.as_gemm().is_some_and(Kernel::is_specialised)
    }

    pub fn runs_on(self, device: Device) -> bool {
        let estimate = match self {
            Self::Gemm(kernel) => kernel.estimate(device, kernel.smallest_product()),
            Self::Spmv(kernel) => kernel.estimate(device, kernel.spmv(), Pattern::new(1, 1, 1)),
            Self::Transform(kernel) => kernel.estimate(device, kernel.transform()),
        };
        estimate.is_ok()
    }

    /// The most telling first.
    pub fn trials(self, scale: Scale) -> impl Iterator<Item = Trial> {
        Trial::ALL.into_iter().filter(move |&trial| match self {
            Self::Gemm(kernel) => trial.suits(kernel, scale),
            Self::Spmv(kernel) => crate::ops::spmv::trials::suits(trial, kernel),
            Self::Transform(kernel) => crate::ops::transform::trials::suits(trial, kernel),
        })
    }

    pub fn run(self, trial: Trial, target: &Target, gpu: &Gpu, scale: Scale) -> Result<()> {
        let suits = self.trials(scale).any(|own| own == trial);
        ensure!(suits, "{} cannot take `{}`", self.name(), trial.name());
        match self {
            _ if trial == Trial::Cubin => cubin::run(self, target, gpu, scale),
            Self::Gemm(kernel) => trial.run(target, gpu, kernel, scale),
            Self::Spmv(kernel) => crate::ops::spmv::trials::run(trial, target, gpu, kernel, scale),
            Self::Transform(kernel) => {
                crate::ops::transform::trials::run(trial, target, gpu, kernel, scale)
            }
        }
    }
}
