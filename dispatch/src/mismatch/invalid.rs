//! Products that no kernel could run, whatever was baked.

use crate::message::{Message, display_as_described};
use crate::types::{MAX_EXTENT, Operand, Scaling, Sizes, Weights};

/// Why no kernel could run a [`Gemm`](crate::Gemm), whatever was baked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum InvalidGemm {
    /// It comes from an entry's constant, and a size that the entry leaves open was never given.
    #[non_exhaustive]
    Unset {
        #[doc(hidden)]
        sizes: Sizes,
    },
    /// m, n, k or a batch dimension is above [`Gemm::MAX_EXTENT`](crate::Gemm::MAX_EXTENT).
    TooLarge,
    /// The rows of D overlap, or a pitch is above [`Gemm::MAX_EXTENT`](crate::Gemm::MAX_EXTENT).
    #[non_exhaustive]
    Pitch {
        /// Whose pitch it is.
        operand: Operand,
        /// The pitch that was set.
        pitch: usize,
        /// The length of the operand's stored rows.
        columns: usize,
    },
    /// An operand spans more bytes than there are addresses.
    #[non_exhaustive]
    Span {
        /// Which operand.
        operand: Operand,
    },
    /// The matrices of D overlap one another.
    Strides,
    /// The math mode is for another input type.
    Math,
    /// The inputs, or i32 output, cannot have such scales.
    Scaling,
    /// The output is i32, and alpha or beta is not.
    Scalar,
    /// K is to be split in 0 parts, or in batch-invariant mode.
    Split,
    /// The limit on SMs is 0.
    SmLimit,
    /// The epilogue combines two products, and beta is not 0.
    Beta,
    /// D has fewer rows than the product, which a table would have to repeat.
    IndexedRows,
    /// It is column-major, and has block scales, two products or indexed rows.
    ColumnMajor,
    /// The epilogue tells rows from columns, and was declared for the other order of storage.
    Orientation,
    /// It has quantised weights, with a type, layout, scales or spacing that they do not take.
    Weights,
    /// It has groups, and too many of them or something that they do not go with.
    Groups,
    /// It gathers or scatters rows without having groups, or m is no multiple of its `top_k`.
    Routing,
    /// The blocks of its quantised weights do not divide k.
    #[non_exhaustive]
    Blocks {
        /// Their format.
        weights: Weights,
    },
}

impl InvalidGemm {
    pub(crate) const fn describe(self, out: &mut Message) -> &mut Message {
        let most = MAX_EXTENT as u64;
        match self {
            Self::Unset { sizes } => {
                sizes.list(out.text("nothing has set "), "", "");
                sizes.list(out.text("; call "), "`with_", "`");
                out
            }
            Self::TooLarge => {
                out.text("m, n, k and each batch dimension can be at most ").number(most)
            }
            Self::Pitch { operand, pitch, columns } => {
                operand.describe(out.text("the pitch of ")).text(" is ").number(pitch as u64);
                if pitch > MAX_EXTENT {
                    out.text(", but can be at most ").number(most)
                } else {
                    out.text(", but must be at least the length of its rows, ").number(columns as u64)
                }
            }
            Self::Span { operand } => operand.describe(out).text(" spans more than 2^63 bytes"),
            Self::Strides => out.text(
                "the matrices of D overlap; of its pitch and strides, each must cover what the \
                 smaller ones span",
            ),
            Self::Math => out.text(
                "tf32 math is for f32 inputs, and fast accumulation for fp8; int8 math is for \
                 quantised weights",
            ),
            Self::Scaling => out.text(Scaling::RULE),
            Self::Scalar => {
                out.text("for i32 output, alpha and beta must be whole numbers of at most ");
                out.number(most).text(" in size")
            }
            Self::Split => {
                out.text("K can be split in 1 part or more, and in batch-invariant mode only in 1")
            }
            Self::SmLimit => out.text("the limit on SMs must be 1 or more"),
            Self::Beta => out.text(
                "with two products beta must be 0; give the epilogue `C` as a parameter, and add it there",
            ),
            Self::IndexedRows => out.text(
                "with indexed rows, D needs at least m of them",
            ),
            Self::ColumnMajor => out.text(
                "a column-major product cannot have block scales, two products or indexed rows",
            ),
            Self::Weights => out.text(
                "quantised weights take f16 or bf16 activations, or on the CPU f32, in a row-major nt \
                 product with no other scales, and have no pitch or strides",
            ),
            Self::Groups => out.text(
                "a grouped product has 1 to 1024 groups and at most 2^28 rows of a row-major A, and no batch, \
                 indexed rows or split",
            ),
            Self::Routing => out.text("only a grouped product gathers or scatters rows, and its m is tokens times `top_k`"),
            Self::Blocks { weights } => {
                weights.describe(out).text(" weights come in blocks of ");
                out.number(weights.block() as u64).text(", which must divide k")
            }
            Self::Orientation => out.text(
                "the epilogue tells rows from columns; declare it with the `column_major` that the product has",
            ),
        }
    }
}

display_as_described!(InvalidGemm);
