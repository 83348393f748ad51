//! Selection as callers see it: each operation's entry points, and the one error that they share.

mod error;
mod failure;

pub use self::error::SelectError;
use self::failure::Failure;
use crate::attention::{Attention, AttentionKernel};
use crate::gemm::{Gemm, Kernel, NearestMiss, Ranking};
use crate::hardware::Device;
use crate::lookup::{Lookup, LookupKernel};
use crate::mismatch::Mismatch;
use crate::routing::{Routing, RoutingKernel, RoutingStep};
use crate::spmv::{Pattern, Spmv, SpmvKernel};
use crate::table::{KernelTable, Selection, select_from};
use crate::transform::{InvalidTransform, Transform, TransformKernel};
use crate::types::Weights;

type Selected<K> = Result<Selection<K>, SelectError>;

impl KernelTable<Kernel> {
    /// The tuned kernel, or else the model's fastest.
    pub const fn select(&self, device: &Device, gemm: &Gemm) -> Selected<Kernel> {
        match self.best(device, gemm) {
            Ok(selection) => Ok(selection),
            Err(nearest) => Err(SelectError::new(device, Failure::Gemm(gemm.outline, nearest))),
        }
    }

    /// The order in which selection would take them. It is never empty.
    pub const fn rank(self, device: &Device, gemm: &Gemm) -> Result<Ranking, SelectError> {
        const_try!(self.select(device, gemm));
        Ok(Ranking::new(self, device, gemm))
    }
}

impl Selection<Kernel> {
    /// The caller's own choice of kernel.
    pub const fn forced(kernel: &'static Kernel, device: &Device, gemm: &Gemm) -> Selected<Kernel> {
        Self { split: gemm.split, ..Self::unchecked(kernel) }.moved_to(device, gemm)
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
    pub const fn select(&self, device: &Device, transform: Transform) -> Selected<TransformKernel> {
        select_from!(
            self: TransformKernel,
            device,
            transform.class(),
            |nearest = Mismatch::Expression| Failure::transform(transform.outline(), nearest),
            |kernel| kernel.estimate(*device, transform),
            |own, best| own.kernel.merit(device, &transform) > best.kernel.merit(device, &transform),
        )
    }
}

impl Selection<TransformKernel> {
    /// The same kernel, checked and estimated for another GPU or length.
    pub const fn moved_to(self, device: &Device, to: Transform) -> Result<Self, SelectError> {
        match self.kernel.estimate(*device, to) {
            Ok(estimate) => Ok(Self { estimate, ..self }),
            Err(mismatch) => {
                Err(SelectError::new(device, Failure::transform(to.outline(), mismatch)))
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
        Err(SelectError::new(device, Failure::transform(self.outline(), mismatch)))
    }
}

impl KernelTable<LookupKernel> {
    /// The kernel for the newest arch.
    pub const fn select(&self, device: &Device, lookup: Lookup) -> Selected<LookupKernel> {
        select_from!(
            self: LookupKernel,
            device,
            0,
            |nearest = Mismatch::DType| Failure::lookup(lookup, nearest),
            |kernel| kernel.estimate(*device, lookup),
            |own, best| !best.kernel.arch().is_at_least(own.kernel.arch()),
        )
    }
}

impl Selection<LookupKernel> {
    /// The same kernel, checked for a GPU and a format.
    pub const fn moved_to(self, device: &Device, weights: Weights) -> Result<Self, SelectError> {
        let lookup = Lookup { weights, dtype: self.kernel.dtype() };
        match self.kernel.estimate(*device, lookup) {
            Ok(estimate) => Ok(Self { estimate, ..self }),
            Err(mismatch) => Err(SelectError::new(device, Failure::lookup(lookup, mismatch))),
        }
    }
}

impl KernelTable<SpmvKernel> {
    /// The tuned kernel, or else the model's fastest. Of equals it takes that for the newest arch.
    pub const fn select(
        &self,
        device: &Device,
        spmv: Spmv,
        pattern: Pattern,
    ) -> Selected<SpmvKernel> {
        select_from!(
            self: SpmvKernel,
            device,
            pattern.class(),
            |nearest = Mismatch::DType| Failure::spmv(spmv, nearest),
            |kernel| kernel.estimate(*device, spmv, pattern),
            |own, best| !best.estimate.beats(&own.estimate)
                && (own.estimate.beats(&best.estimate)
                    || !best.kernel.arch().is_at_least(own.kernel.arch())),
        )
    }
}

impl Selection<SpmvKernel> {
    /// The same kernel, checked and estimated for another GPU or matrix.
    pub const fn moved_to(self, device: &Device, pattern: Pattern) -> Result<Self, SelectError> {
        let spmv = self.kernel.spmv();
        match self.kernel.estimate(*device, spmv, pattern) {
            Ok(estimate) => Ok(Self { estimate, ..self }),
            Err(mismatch) => Err(SelectError::new(device, Failure::spmv(spmv, mismatch))),
        }
    }
}

impl KernelTable<RoutingKernel> {
    /// A step's kernel for the newest arch that the device runs.
    pub const fn select(
        &self,
        device: &Device,
        routing: &Routing,
        step: RoutingStep,
    ) -> Selected<RoutingKernel> {
        select_from!(
            self: RoutingKernel,
            device,
            0,
            |nearest = Mismatch::Expression| Failure::routing(*routing, if let Err(invalid) = routing.validate() { invalid } else { nearest }),
            |kernel| kernel.estimate(device, routing, step),
            |own, best| !best.kernel.arch().is_at_least(own.kernel.arch()),
        )
    }
}

impl Selection<RoutingKernel> {
    /// The same kernel, checked and estimated for a GPU and a routing.
    pub const fn moved_to(self, device: &Device, routing: &Routing) -> Result<Self, SelectError> {
        match self.kernel.estimate(device, routing, self.kernel.step()) {
            Ok(estimate) => Ok(Self { estimate, ..self }),
            Err(mismatch) => Err(SelectError::new(device, Failure::routing(*routing, mismatch))),
        }
    }
}

impl KernelTable<AttentionKernel> {
    /// The tuned kernel, or else the model's fastest. Of equals it takes that for the newest arch.
    pub const fn select(
        &self,
        device: &Device,
        attention: &Attention,
    ) -> Selected<AttentionKernel> {
        if let Err(invalid) = attention.validate() {
            let failure =
                Failure::attention(attention.variant(), Mismatch::InvalidAttention(invalid));
            return Err(SelectError::new(device, failure));
        }
        select_from!(
            self: AttentionKernel,
            device,
            attention.class(),
            |nearest = Mismatch::Attention| Failure::attention(attention.variant(), nearest),
            |kernel| kernel.estimate(*device, attention),
            |own, best| !best.estimate.beats(&own.estimate)
                && (own.estimate.beats(&best.estimate)
                    || !best.kernel.arch().is_at_least(own.kernel.arch())),
        )
    }
}

impl Selection<AttentionKernel> {
    /// The same kernel, checked and estimated for another GPU or batch.
    pub const fn moved_to(self, device: &Device, to: &Attention) -> Result<Self, SelectError> {
        match self.kernel.estimate(*device, to) {
            Ok(estimate) => Ok(Self { estimate, ..self }),
            Err(mismatch) => {
                Err(SelectError::new(device, Failure::attention(to.variant(), mismatch)))
            }
        }
    }
}
