//! What to do about a product that no kernel can run.

use super::shape_miss::ShapeMiss;
use crate::gemm::Kernel;
use crate::gemm::problem::{Outline, Signature};
use crate::hardware::{Arch, Capability};
use crate::message::Message;
use crate::mismatch::{Mismatch, declare};
use crate::types::{DType, Math};

/// What stopped the kernel that came closest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum NearestMiss {
    Plain(Mismatch),
    /// [`Mismatch::Shape`], with the kernel whose shape it is.
    ShapeMiss(ShapeMiss),
}

impl NearestMiss {
    pub(crate) const fn of(kernel: &'static Kernel, mismatch: Mismatch) -> Self {
        if matches!(mismatch, Mismatch::Shape) {
            Self::ShapeMiss(ShapeMiss(kernel))
        } else {
            Self::Plain(mismatch)
        }
    }

    pub(crate) const fn mismatch(self) -> Mismatch {
        match self {
            Self::Plain(mismatch) => mismatch,
            Self::ShapeMiss(_) => Mismatch::Shape,
        }
    }

    #[allow(clippy::wildcard_enum_match_arm, reason = "the advice on the rest is shared")]
    pub(crate) const fn advise(self, gemm: Outline, capability: Capability, out: &mut Message) {
        let Signature {
            dtype,
            weights,
            groups,
            output,
            layout,
            math,
            scaling,
            epilogue,
            indexed_rows,
        } = gemm.signature;
        let mismatch = self.mismatch();
        let oldest = Arch::oldest_with(dtype, math);
        match mismatch {
            Mismatch::Invalid(invalid) => invalid.describe(out),
            // Advice to declare what cannot be baked would lead to a second error.
            _ if matches!(dtype, DType::I32 | DType::I64) => {
                out.text("there are no kernels for ").text(dtype.name()).text(" inputs");
            }
            _ if !gives(dtype, output) => list_outputs(out, dtype),
            _ if !Arch::Sm75.runs_on(capability) => mismatch.advise_on_device(capability, out),
            _ if !oldest.runs_on(capability) => {
                out.text(dtype.name_under(math))
                    .text(" needs ")
                    .text(oldest.name())
                    .text(" or later");
            }
            Mismatch::DType => declare(out, "dtype", dtype.name_under(math)),
            Mismatch::Weights => {
                declare(
                    out,
                    "weights",
                    if let Some(weights) = weights { weights.name() } else { dtype.name() },
                );
                if let Some(weights) = weights
                    && let Some(group) = weights.group()
                {
                    out.text(", and \"").text(group.name()).text("\" as their `group`");
                }
            }
            Mismatch::Groups => match groups {
                Some(groups) => _ = out.text("set `groups = ").number(groups as u64).text("` where the kernels are declared"),
                None => _ = out.text("every such kernel is grouped; plan it `with_groups`, or declare an entry without them"),
            },
            Mismatch::Output => declare(out, "output", output.name()),
            Mismatch::Layout if gemm.column_major => {
                declare(out, "layouts", layout.mirrored().name());
                out.text(", or \"").text(layout.name()).text("\" with `column_major = true`");
            }
            Mismatch::Layout => declare(out, "layouts", layout.name()),
            Mismatch::Epilogue if epilogue.is_none() => {
                out.text("every such kernel has an epilogue; plan it `with_epilogue`, or declare an entry without one");
            }
            Mismatch::Epilogue => {
                _ = out
                    .text("declare these types and this layout in the entry that has the epilogue")
            }
            Mismatch::IndexedRows if indexed_rows => {
                _ = out.text("set `indexed_rows = true` where the kernels are declared")
            }
            Mismatch::IndexedRows => {
                out.text("every such kernel has indexed rows; plan it `with_indexed_rows`, or declare an entry without them");
            }
            Mismatch::Scaling => declare(out, "scales", scaling.name()),
            Mismatch::Math if matches!((dtype, math), (DType::F32, Math::Full)) => {
                out.text("only tf32 kernels are baked; allow them with `Math::Tf32`, or ");
                declare(out, "dtype", "f32");
            }
            Mismatch::Math => declare(out, "math", math.name()),

            Mismatch::Shape => {
                if let Self::ShapeMiss(miss) = self {
                    miss.describe(&gemm, out);
                    out.text("; ");
                }
                out.text(
                    "add it to `shapes` where the kernels are declared, or set `general = true`",
                );
            }
            Mismatch::BatchInvariance => {
                out.text("set `batch_invariant = true` where the kernels are declared");
            }
            Mismatch::Split => mismatch
                .advise(out, "bake it with `split = true`, or split fewer tiles in fewer parts"),
            Mismatch::Workspace { .. } => mismatch.advise(out, "raise it, or split in fewer parts"),
            Mismatch::SharedMemory { .. } => {
                mismatch.advise(out, "bake a smaller tile or fewer stages")
            }

            Mismatch::Grid => mismatch.advise(out, "bake a larger tile or split the product"),
            _ => mismatch.advise_on_device(capability, out),
        }
    }
}

const fn gives(dtype: DType, output: DType) -> bool {
    let mut rest = dtype.outputs();
    while let [first, others @ ..] = rest {
        if *first as u8 == output as u8 {
            return true;
        }
        rest = others;
    }
    false
}

const fn list_outputs(out: &mut Message, dtype: DType) {
    out.text(dtype.name()).text(" inputs give ");
    let mut rest = dtype.outputs();
    while let [first, others @ ..] = rest {
        out.text(first.name()).text(match others.len() {
            0 => " output",
            1 => " or ",
            _ => ", ",
        });
        rest = others;
    }
}
