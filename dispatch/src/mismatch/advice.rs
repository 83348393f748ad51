//! The advice that is the same for every operation.

use super::Mismatch;
use crate::hardware::{Arch, Capability};
use crate::message::Message;

impl Mismatch {
    /// Says what stopped the nearest kernel, and then what to do.
    pub(crate) const fn advise(self, out: &mut Message, advice: &str) {
        self.describe(out.text("the nearest "));
        out.text("; ").text(advice);
    }

    /// For a mismatch that is not the problem's, but the GPU's or the driver's.
    #[allow(clippy::wildcard_enum_match_arm, reason = "each operation has advised on the rest")]
    pub(crate) const fn advise_on_device(self, capability: Capability, out: &mut Message) {
        match self {
            _ if !Arch::Sm75.runs_on(capability) => {
                _ = out.text("tilebake's kernels need sm75 or later")
            }
            Mismatch::Arch => declare(out, "arch", Arch::newest_for(capability).name()),
            Mismatch::NoCubin => {
                let arch = Arch::newest_for(capability);
                self.advise(out, "set `keep_ptx = true`");
                if arch.executes_on(capability) {
                    declare(out.text(", or "), "cubins", arch.name());
                }
            }
            Mismatch::Toolkit { .. } => {
                self.advise(
                    out,
                    "update the driver, or build with an older ptxas or `keep_ptx = true`",
                );
            }
            _ => self.advise(out, "update the driver or bake an older arch"),
        }
    }
}

/// Advises adding a value to a key of the manifest.
pub(crate) const fn declare(out: &mut Message, key: &str, value: &str) {
    out.text("add \"").text(value).text("\" to `").text(key);
    out.text("` where the kernels are declared");
}
