//! Selection as callers see it: each operation's entry points, and the one error that they share.

mod error;

use self::error::Failure;
pub use self::error::SelectError;
use crate::estimate::Split;
use crate::gemm::Kernel;
use crate::gemm::problem::Gemm;
use crate::gemm::select::{NearestMiss, Ranking};
use crate::hardware::Device;
use crate::mismatch::Mismatch;
use crate::spmv::{Pattern, Spmv, SpmvKernel};
use crate::table::{Basis, KernelTable, Selection};
use crate::transform::{InvalidTransform, Transform, TransformKernel};

impl KernelTable<Kernel> {
    /// The tuned kernel, or else the model's fastest.
    pub const fn select(
        &self,
        device: &Device,
        gemm: &Gemm,
    ) -> Result<Selection<Kernel>, SelectError> {
        match self.best(device, gemm) {
            Ok(selection) => Ok(selection),
            Err(nearest) => Err(SelectError::new(device, Failure::Gemm(gemm.outline, nearest))),
        }
    }

    /// The order in which selection would take them. It is never empty.
    pub const fn rank(self, device: &Device, gemm: &Gemm) -> Result<Ranking, SelectError> {
        match self.select(device, gemm) {
            Ok(_) => Ok(Ranking::new(self, device, gemm)),
            Err(error) => Err(error),
        }
    }
}

impl Selection<Kernel> {
    /// The caller's own choice of kernel.
    pub const fn forced(
        kernel: &'static Kernel,
        device: &Device,
        gemm: &Gemm,
    ) -> Result<Self, SelectError> {
        Self { split: gemm.split, basis: Basis::Forced, ..Self::placeholder(kernel) }
            .moved_to(device, gemm)
    }

    /// The same kernel and split, checked and estimated for another GPU or product.
    pub const fn moved_to(self, device: &Device, gemm: &Gemm) -> Result<Self, SelectError> {
        match self.kernel.estimate_split(device, gemm, self.split) {
            Ok(estimate) => Ok(Self { estimate, ..self }),
            Err(mismatch) => {
                let nearest = NearestMiss::of(self.kernel, mismatch);
                Err(SelectError::new(device, Failure::Gemm(gemm.outline, nearest)))
            }
        }
    }
}

impl KernelTable<TransformKernel> {
    /// The tuned kernel, or else the most suitable.
    pub const fn select(
        &self,
        device: &Device,
        transform: Transform,
    ) -> Result<Selection<TransformKernel>, SelectError> {
        match self.best(device, transform) {
            Ok(selection) => Ok(selection),
            Err(nearest) => {
                Err(SelectError::new(device, Failure::Transform(transform.outline(), nearest)))
            }
        }
    }
}

impl Selection<TransformKernel> {
    /// A kernel that has been decided on, checked for a device.
    pub const fn new(
        kernel: &'static TransformKernel,
        basis: Basis,
        device: &Device,
        transform: Transform,
    ) -> Result<Self, SelectError> {
        match kernel.estimate(*device, transform) {
            Ok(estimate) => Ok(Self { kernel, estimate, split: Split::Auto, basis }),
            Err(mismatch) => {
                Err(SelectError::new(device, Failure::Transform(transform.outline(), mismatch)))
            }
        }
    }
}

impl Transform {
    /// A kernel can be selected before the length is known, but nothing can be planned.
    #[doc(hidden)]
    pub const fn check_settings(self, device: &Device) -> Result<(), SelectError> {
        let mismatch = match self.validate() {
            Ok(()) => return Ok(()),
            Err(InvalidTransform::NoLength) => Mismatch::NoLength,
            Err(invalid) => Mismatch::InvalidTransform(invalid),
        };
        Err(SelectError::new(device, Failure::Transform(self.outline(), mismatch)))
    }
}

impl KernelTable<SpmvKernel> {
    /// The tuned kernel, or else the model's fastest.
    pub const fn select(
        &self,
        device: &Device,
        spmv: Spmv,
        pattern: Pattern,
    ) -> Result<Selection<SpmvKernel>, SelectError> {
        match self.best(device, spmv, pattern) {
            Ok(selection) => Ok(selection),
            Err(nearest) => Err(SelectError::new(device, Failure::Spmv(spmv, nearest))),
        }
    }
}

impl Selection<SpmvKernel> {
    /// A kernel that has been decided on, checked for a device and a matrix.
    pub const fn new(
        kernel: &'static SpmvKernel,
        basis: Basis,
        device: &Device,
        spmv: Spmv,
        pattern: Pattern,
    ) -> Result<Self, SelectError> {
        match kernel.estimate(*device, spmv, pattern) {
            Ok(estimate) => Ok(Self { kernel, estimate, split: Split::Auto, basis }),
            Err(mismatch) => Err(SelectError::new(device, Failure::Spmv(spmv, mismatch))),
        }
    }
}
