//! What to do about a product that no kernel can run.

use core::ptr;

use crate::gemm::{Kernel, Outline, Shape, Signature, within};
use crate::hardware::{Arch, Capability};
use crate::message::Message;
use crate::mismatch::{Mismatch, declare};
use crate::types::{DType, Math, Size};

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
    pub(crate) const fn advise(
        self,
        gemm: Outline,
        gpu: Capability,
        out: &mut Message,
    ) -> &mut Message {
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
            _ if !dtype.is_factor() => {
                out.text("there are no kernels for ").text(dtype.name()).text(" inputs")
            }
            _ if !gives(dtype, output) => list_outputs(out, dtype),
            _ if !Arch::Sm75.runs_on(gpu) => mismatch.advise_on_device(gpu, out),
            _ if !oldest.runs_on(gpu) => {
                out.text(dtype.name_under(math))
                    .text(" needs ")
                    .text(oldest.name())
                    .text(" or later")
            }
            Mismatch::DType => declare(out, "dtype", dtype.name_under(math)),
            Mismatch::Weights => {
    let Some(weights) = weights else { return declare(out, "weights", dtype.name()) };
    let out = declare(out, "weights", weights.name());
    match weights.group() {
        Some(group) => out.text(", and \"").text(group.name()).text("\" as their `group`"),
        None => out,
    }
}
Mismatch::Groups => match groups {
    Some(groups) => out.text("set `groups = ").number(groups as u64).text("` where the kernels are declared"),
    None => out.text("every such kernel is grouped; plan it `with_groups`, or declare an entry without them"),
},
Mismatch::Output => declare(out, "output", output.name()),
            Mismatch::Layout if gemm.column_major => {
                declare(out, "layouts", layout.mirrored().name());
                out.text(", or \"").text(layout.name()).text("\" with `column_major = true`")
            }
            Mismatch::Layout => declare(out, "layouts", layout.name()),
            Mismatch::Epilogue => out.text(if epilogue.is_none() {
                "every such kernel has an epilogue; plan it `with_epilogue`, or declare an entry without one"
            } else {
                "declare these types and this layout in the entry that has the epilogue"
            }),
            Mismatch::IndexedRows => out.text(if indexed_rows {
                "set `indexed_rows = true` where the kernels are declared"
            } else {
                "every such kernel has indexed rows; plan it `with_indexed_rows`, or declare an entry without them"
            }),
            Mismatch::Scaling => declare(out, "scales", scaling.name()),
            Mismatch::Math if matches!((dtype, math), (DType::F32, Math::Full)) => {
                out.text("only tf32 kernels are baked; allow them with `Math::Tf32`, or ");
                declare(out, "dtype", "f32")
            }
            Mismatch::Math => declare(out, "math", math.name()),

            Mismatch::Shape => {
                if let Self::ShapeMiss(miss) = self {
                    miss.describe(&gemm, out);
                    out.text("; ");
                }
                out.text(
                    "add it to `shapes` where the kernels are declared, or set `general = true`",
                )
            }
            Mismatch::BatchInvariance => {
                out.text("set `batch_invariant = true` where the kernels are declared")
            }
            Mismatch::Split => mismatch
                .advise(out, "bake it with `split = true`, or split fewer tiles in fewer parts"),
            Mismatch::Workspace { .. } => mismatch.advise(out, "raise it, or split in fewer parts"),
            Mismatch::SharedMemory { .. } => {
                mismatch.advise(out, "bake a smaller tile or fewer stages")
            }

            Mismatch::Grid => mismatch.advise(out, "bake a larger tile or split the product"),
            _ => mismatch.advise_on_device(gpu, out),
        }
    }
}

const fn gives(dtype: DType, output: DType) -> bool {
    const_for!(first, dtype.outputs(), {
        if *first as u8 == output as u8 {
            return true;
        }
    });
    false
}

const fn list_outputs(out: &mut Message, dtype: DType) -> &mut Message {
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
    out
}

/// A kernel that would run a product, were it not for its shape.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ShapeMiss(pub(crate) &'static Kernel);

impl PartialEq for ShapeMiss {
    fn eq(&self, other: &Self) -> bool {
        ptr::eq(self.0, other.0)
    }
}

impl Eq for ShapeMiss {}

impl ShapeMiss {
    /// The declared range of a size, in the product's terms, if the product is not within it.
    const fn missed(self, gemm: &Outline, size: Size) -> Option<[u32; 2]> {
        let Some(shape) = self.0.config().shape else { return None };
        let Shape { m, n, k, batch } = if gemm.column_major { shape.mirrored() } else { shape };
        let range = [m, n, k, batch][size as usize];
        if within(range, gemm.size(size)) { None } else { Some(range) }
    }

    /// Least for the shape that the caller most likely meant: the one with the fewest wrong sizes,
    /// then the fewest wrong among those that it fixes, and then the nearest ranges.
    pub(crate) const fn distance(self, gemm: &Outline) -> u128 {
        let mut distance = 0;
        rolled_for!(&size, Size::ALL, {
            if let Some([least, most]) = self.missed(gemm, size) {
                let given = gemm.size(size);
                let gap = given.abs_diff(if given < least as u64 { least } else { most } as u64);
                distance += (1 << 80) + (((least == most) as u128) << 72) + gap as u128;
            }
        });
        distance
    }

    /// As in "`qkv` is declared for m = 1..=8, not 9".
    pub(crate) const fn describe(self, gemm: &Outline, out: &mut Message) {
        out.text("`").text(self.0.entry()).text("` is declared");
        let mut lead = " for ";
        rolled_for!(&size, Size::ALL, {
            if let Some([least, most]) = self.missed(gemm, size) {
                out.text(lead).text(size.name()).text(" = ").number(least as u64);
                if least != most {
                    out.text("..=").number(most as u64);
                }
                out.text(", not ").number(gemm.size(size));
                lead = ", and for ";
            }
        });
    }
}
