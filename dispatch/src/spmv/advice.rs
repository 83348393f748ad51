//! What to do about an SpMV that no kernel can run.

use super::Spmv;
use super::pattern::Pattern;
use crate::hardware::Capability;
use crate::message::Message;
use crate::mismatch::{Mismatch, declare};

impl Spmv {
    #[allow(clippy::wildcard_enum_match_arm, reason = "the advice on the rest is shared")]
    pub(crate) const fn advise(
        self,
        mismatch: Mismatch,
        capability: Capability,
        out: &mut Message,
    ) {
        match mismatch {
            _ if !self.has_known_types() => {
                out.text("values are stored as f16, bf16, f32 or f64, and summed in f32 or f64");
            }
            Mismatch::DType => {
                out.text("declare an `[[spmv]]` with \"")
                    .text(self.storage().name())
                    .text("\" in its `storage`");
            }
            Mismatch::Output => declare(out, "compute", self.compute().name()),
            Mismatch::Algorithm => {
                out.text("add that to `algorithm` and `lanes` where the kernels are declared");
            }
            Mismatch::Grid => {
                out.text("a matrix can have ")
                    .number(Pattern::MAX_EXTENT as u64)
                    .text(" rows, columns and entries");
            }
            _ => mismatch.advise_on_device(capability, out),
        }
    }
}
