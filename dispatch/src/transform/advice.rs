//! What to do about a transform that no kernel can run.

use super::{Expression, Transform, TransformAlgorithm};
use crate::hardware::Capability;
use crate::message::Message;
use crate::mismatch::{Mismatch, declare};
use crate::types::DType;

/// As much of a [`Transform`] as a message says, which keeps the runtime's `Error` small.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Outline {
    expression: &'static Expression,
    dtype: DType,
    rows: usize,
    columns: usize,
    has_len: bool,
    algorithm: Option<TransformAlgorithm>,
}

impl Transform {
    pub(crate) const fn outline(&self) -> Outline {
        let Self { expression, dtype, rows, columns, has_len, algorithm, .. } = *self;
        Outline { expression, dtype, rows, columns, has_len, algorithm }
    }
}

impl Outline {
    pub(crate) const fn describe(&self, out: &mut Message) {
        out.text("the transform `").text(self.expression.name).text("` of ");
        if self.rows != 1 {
            out.number(self.rows as u64).text("x");
        }
        if self.has_len {
            out.number(self.columns as u64).text(" ");
        }
        out.text(self.dtype.name()).text(" items");
        if let Some(algorithm) = self.algorithm {
            out.text(", by ").text(algorithm.name());
        }
    }

    #[allow(clippy::wildcard_enum_match_arm, reason = "the advice on the rest is shared")]
    pub(crate) const fn advise(
        self,
        mismatch: Mismatch,
        gpu: Capability,
        out: &mut Message,
    ) -> &mut Message {
        match mismatch {
            Mismatch::NoLength | Mismatch::InvalidTransform(_) => mismatch.describe(out),
            Mismatch::Expression => out.text("it is declared in another set; load that one"),
            Mismatch::DType => declare(out, "dtype", self.dtype.name()),
            Mismatch::Algorithm => {
                out.text("add that to `algorithm` where the kernels are declared")
            }
            Mismatch::SharedMemory { .. } => {
                mismatch.advise(out, "bake fewer `items` or `threads`")
            }
            Mismatch::Grid if self.expression.has_rows => {
                out.text("there can be fewer than 2^31 rows and columns")
            }
            Mismatch::Grid => {
                mismatch.advise(out, "bake more `items`, or transform a part at a time")
            }
            _ => mismatch.advise_on_device(gpu, out),
        }
    }
}
