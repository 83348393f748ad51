//! Products that no kernel could run, whatever was baked.

use core::fmt;

use crate::estimate::Split;
use crate::gemm::problem::{Gemm, Sizes, Storage};
use crate::message::Message;
use crate::types::{DType, Math, Operand, Scaling};

/// Keeps every offset in bytes from wrapping.
const MAX_SPAN_BYTES: u64 = 1 << 63;

/// Why no kernel could run a [`Gemm`], whatever was baked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum InvalidGemm {
    /// It comes from an entry's constant, and a size that the entry leaves open was never given.
    #[non_exhaustive]
    Unset {
        #[doc(hidden)]
        sizes: Sizes,
    },
    /// m, n, k or a batch dimension is above [`Gemm::MAX_EXTENT`].
    TooLarge,
    /// The rows of D overlap, or a pitch is above [`Gemm::MAX_EXTENT`].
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
}

const fn is_i32(scalar: f64) -> bool {
    scalar as i32 as f64 == scalar && scalar as i32 != i32::MIN
}

impl Gemm {
    #[doc(hidden)]
    pub const fn validate(&self) -> Result<(), InvalidGemm> {
        let (outline, [outer, inner]) = (&self.outline, self.batches());
        if !outline.unset.is_empty() {
            return Err(InvalidGemm::Unset { sizes: outline.unset });
        }
        let rows = if let Some(rows) = self.indexed_rows() { rows } else { self.m() };
        // The limit is all ones, so one comparison serves.
        if self.m() | self.n() | self.k() | rows | outer | inner > Self::MAX_EXTENT {
            return Err(InvalidGemm::TooLarge);
        }
        // Most products are dense, and far too small to span all addresses.
        let longest = (self.m() | self.n() | self.k() | rows) as u64;
        let elements = (longest * longest).saturating_mul(self.count());
        if !(self.is_dense && elements <= MAX_SPAN_BYTES / size_of::<f64>() as u64)
            && let Err(invalid) = self.check_operands()
        {
            return Err(invalid);
        }
        let splits = matches!(self.split, Split::Parts(2..) | Split::Stream);
        Err(match (self.math(), self.scaling()) {
            (Math::Tf32, _) if !matches!(self.dtype(), DType::F32) => InvalidGemm::Math,
            (Math::FastAccumulation, _) if !self.dtype().is_fp8() => InvalidGemm::Math,
            (_, scaling) if !scaling.suits(self.dtype(), self.output()) => InvalidGemm::Scaling,
            _ if matches!(self.output(), DType::I32)
                && !(is_i32(self.alpha()) && is_i32(self.beta())) =>
            {
                InvalidGemm::Scalar
            }
            _ if matches!(self.split, Split::Parts(0)) => InvalidGemm::Split,
            _ if splits && self.is_batch_invariant() => InvalidGemm::Split,
            _ if self.sm_limit == 0 => InvalidGemm::SmLimit,
            _ if outline.epilogue.products() > 1 && self.reads_c() => InvalidGemm::Beta,
            _ if rows < self.m() => InvalidGemm::IndexedRows,
            (_, scaling)
                if outline.column_major
                    && (matches!(scaling, Scaling::Block)
                        || outline.epilogue.products() > 1
                        || outline.indexed_rows) =>
            {
                InvalidGemm::ColumnMajor
            }
            _ if matches!(outline.epilogue.spec().column_major, Some(own) if own != outline.column_major) => {
                InvalidGemm::Orientation
            }
            _ => return Ok(()),
        })
    }

    const fn check_operands(&self) -> Result<(), InvalidGemm> {
        // D first, so that a bad pitch that C inherits is blamed on it.
        if let Err(invalid) = self.check_storage(Operand::D) {
            return Err(invalid);
        }
        let mut index = 0;
        while index < Operand::COUNT {
            if let Some(operand) =
                Operand::nth(index, self.outline.epilogue, self.outline.indexed_rows)
                && let Err(invalid) = self.check_storage(operand)
            {
                return Err(invalid);
            }
            index += 1;
        }
        let d = self.storage(Operand::D);
        if d.span() > 0 && !d.is_nested() { Err(InvalidGemm::Strides) } else { Ok(()) }
    }

    const fn check_storage(&self, operand: Operand) -> Result<(), InvalidGemm> {
        let storage @ Storage { rows, columns, pitch, .. } = self.storage(operand);
        // An input may overlap itself, and a lone row has nothing to overlap.
        let overlaps = matches!(operand, Operand::D) && rows > 1 && pitch < columns;
        if pitch > Self::MAX_EXTENT || overlaps {
            Err(InvalidGemm::Pitch { operand, pitch, columns })
        } else if storage.span() > MAX_SPAN_BYTES >> storage.dtype.bytes().ilog2() {
            Err(InvalidGemm::Span { operand })
        } else {
            Ok(())
        }
    }
}

impl InvalidGemm {
    pub(crate) const fn describe(self, out: &mut Message) {
        let most = Gemm::MAX_EXTENT as u64;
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
                if pitch > Gemm::MAX_EXTENT {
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
            Self::Math => out.text("tf32 math is for f32 inputs, and fast accumulation for fp8"),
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
                "with two products beta must be 0; give the epilogue a `Matrix` to add",
            ),
            Self::IndexedRows => out.text(
                "with indexed rows, D needs at least m of them",
            ),
            Self::ColumnMajor => out.text(
                "a column-major product cannot have block scales, two products or indexed rows",
            ),
            Self::Orientation => out.text(
                "the epilogue tells rows from columns; declare it with the `column_major` that the product has",
            ),
        };
    }
}

impl fmt::Display for InvalidGemm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut message = Message::new();
        self.describe(&mut message);
        f.pad(message.as_str())
    }
}
