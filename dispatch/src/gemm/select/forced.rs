//! One kernel alone on a product.

use super::evaluate;
use super::filter::rounding_class;
use crate::estimate::{Constants, Estimate, Split};
use crate::gemm::Kernel;
use crate::gemm::problem::{Gemm, Problem};
use crate::hardware::Device;
use crate::mismatch::Mismatch;

impl Kernel {
    /// The model's account of this kernel on a product, or the reason that it cannot run it.
    pub const fn estimate(&self, device: Device, gemm: Gemm) -> Result<Estimate, Mismatch> {
        self.estimate_split(&device, &gemm, gemm.split)
    }

    /// The same with `split` in place of the product's own.
    pub(crate) const fn estimate_split(
        &self,
        device: &Device,
        gemm: &Gemm,
        split: Split,
    ) -> Result<Estimate, Mismatch> {
        if let Err(invalid) = gemm.validate() {
            return Err(Mismatch::Invalid(invalid));
        }
        let class = match rounding_class(self.config()) {
            _ if !gemm.is_batch_invariant() => None,
            None => Some(0),
            own => own,
        };
        evaluate(self, &Problem::new(&Constants::CURRENT, device, gemm), class, split)
    }
}
