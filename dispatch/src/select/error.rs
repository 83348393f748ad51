//! The error of every operation's selection.

use crate::attention::Variant;
use crate::gemm::{NearestMiss, Outline};
use crate::hardware::{Device, Label};
use crate::lookup::Lookup;
use crate::message::{Message, display_as_described};
use crate::mismatch::Mismatch;
use crate::routing::Routing;
use crate::spmv::Spmv;
use crate::transform;

/// No kernel can run a product or a transform on a device. The message says what to change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SelectError {
    device: Label,
    failure: Failure,
}

/// A problem, and what stopped the kernel that came closest to running it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Failure {
    Gemm(Outline, NearestMiss),
    Transform(transform::Outline, Mismatch),
    Spmv(Spmv, Mismatch),
    Routing(Routing, Mismatch),
    Lookup(Lookup, Mismatch),
    Attention(Variant, Mismatch),
}

impl SelectError {
    pub(super) const fn new(device: &Device, failure: Failure) -> Self {
        Self { device: device.label(), failure }
    }

    /// What stopped the kernel that came closest.
    pub const fn mismatch(&self) -> Mismatch {
        match self.failure {
            Failure::Gemm(_, nearest) => nearest.mismatch(),
            Failure::Transform(_, mismatch)
            | Failure::Spmv(_, mismatch)
            | Failure::Attention(_, mismatch)
            | Failure::Routing(_, mismatch)
            | Failure::Lookup(_, mismatch) => mismatch,
        }
    }

    const fn describe(&self, out: &mut Message) {
        out.text("no kernel fits ");
        match &self.failure {
            Failure::Gemm(gemm, _) => gemm.describe(out),
            Failure::Transform(transform, _) => transform.describe(out),
            Failure::Routing(routing, _) => _ = routing.describe(out),
            Failure::Spmv(spmv, _) => spmv.describe(out),
            Failure::Lookup(lookup, _) => lookup.describe(out),
            Failure::Attention(variant, _) => _ = variant.describe(out),
        }
        self.device.describe(out.text(" on "));
        out.text(": ");
        let capability = self.device.capability;
        match self.failure {
            Failure::Gemm(gemm, nearest) => nearest.advise(gemm, capability, out),
            Failure::Transform(transform, mismatch) => transform.advise(mismatch, capability, out),
            Failure::Routing(routing, mismatch) => routing.advise(mismatch, capability, out),
            Failure::Spmv(spmv, mismatch) => spmv.advise(mismatch, capability, out),
            Failure::Lookup(lookup, mismatch) => lookup.advise(mismatch, capability, out),
            Failure::Attention(variant, mismatch) => variant.advise(mismatch, capability, out),
        };
    }

    /// Stops with the message: in a constant, as a compile error on the caller's line.
    #[doc(hidden)]
    #[track_caller]
    pub const fn panic(&self) -> ! {
        let mut message = Message::new();
        self.describe(&mut message);
        panic!("{}", message.as_str())
    }
}

display_as_described!(SelectError);

impl core::error::Error for SelectError {}
