//! A kernel for a product, and what the choice of it rests on.

use core::fmt;

use super::filter::rounding_class;
use super::judge;
use crate::estimate::{Constants, Estimate, Split};
use crate::gemm::Kernel;
use crate::gemm::problem::{Gemm, Problem};
use crate::hardware::Device;
use crate::mismatch::Mismatch;
use crate::select::SelectError;

/// What the choice of a kernel rests on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Basis {
    /// The cost model's ranking.
    Modelled,
    /// Timings on such a GPU: an entry of `tuning.toml`, or a contest of live calls.
    Timed,
    /// A rehearsal of that with a simulated clock, which says nothing about speed.
    Simulated,
    /// The caller named the kernel.
    Forced,
}

impl fmt::Display for Basis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Modelled => "modelled",
            Self::Timed => "timed",
            Self::Simulated => "simulated",
            Self::Forced => "forced",
        })
    }
}

/// A kernel for a product.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct Selection {
    pub kernel: &'static Kernel,
    pub estimate: Estimate,
    /// The split to ask of the kernel, to come to this estimate again.
    pub split: Split,
    pub basis: Basis,
}

/// One kernel alone on a product, dealt out by `split`.
const fn force(
    kernel: &Kernel,
    split: Split,
    device: &Device,
    gemm: &Gemm,
) -> Result<Estimate, SelectError> {
    if let Err(invalid) = gemm.validate() {
        return Err(SelectError::new(device, gemm, Mismatch::Invalid(invalid)));
    }
    let class = match rounding_class(kernel.config()) {
        _ if !gemm.is_batch_invariant() => None,
        None => Some(0),
        own => own,
    };
    match judge(kernel, &Problem::new(&Constants::CURRENT, device, gemm), class, split) {
        Ok(estimate) => Ok(estimate),
        Err(mismatch) => Err(SelectError::new(device, gemm, mismatch)),
    }
}

impl Selection {
    /// The caller's own choice of kernel.
    pub const fn forced(
        kernel: &'static Kernel,
        device: &Device,
        gemm: &Gemm,
    ) -> Result<Self, SelectError> {
        match force(kernel, gemm.split, device, gemm) {
            Ok(estimate) => Ok(Self { kernel, estimate, split: gemm.split, basis: Basis::Forced }),
            Err(error) => Err(error.with_nearest(kernel)),
        }
    }

    /// The same kernel and split, checked and estimated for another GPU or product.
    pub const fn moved_to(self, device: &Device, gemm: &Gemm) -> Result<Self, SelectError> {
        match force(self.kernel, self.split, device, gemm) {
            Ok(estimate) => Ok(Self { estimate, ..self }),
            Err(error) => Err(error.with_nearest(self.kernel)),
        }
    }
}

impl Kernel {
    /// The model's account of this kernel on a product, or the reason that it cannot run it.
    pub const fn estimate(&self, device: Device, gemm: Gemm) -> Result<Estimate, Mismatch> {
        match force(self, gemm.split, &device, &gemm) {
            Ok(estimate) => Ok(estimate),
            Err(error) => Err(error.mismatch()),
        }
    }
}
