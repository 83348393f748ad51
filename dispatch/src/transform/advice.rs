//! What to do about a transform that no kernel can run.

use super::Transform;
use crate::hardware::Capability;
use crate::message::Message;
use crate::mismatch::{Mismatch, declare};

impl Transform {
    #[allow(clippy::wildcard_enum_match_arm, reason = "the advice on the rest is shared")]
    pub(crate) const fn advise(
        self,
        mismatch: Mismatch,
        capability: Capability,
        out: &mut Message,
    ) {
        match mismatch {
            Mismatch::NoLength => mismatch.describe(out),
            Mismatch::Expression => _ = out.text("it is declared in another set; load that one"),
            Mismatch::DType => declare(out, "dtype", self.dtype().name()),
            Mismatch::Algorithm => {
                _ = out.text("add that to `algorithm` where the kernels are declared")
            }
            Mismatch::SharedMemory { .. } => {
                mismatch.advise(out, "bake fewer `items` or `threads`")
            }
            Mismatch::Grid if self.has_rows() => {
                out.text("there can be fewer than 2^31 rows and columns");
            }
            Mismatch::Grid => {
                mismatch.advise(out, "bake more `items`, or transform a part at a time")
            }
            _ => mismatch.advise_on_device(capability, out),
        }
    }
}
