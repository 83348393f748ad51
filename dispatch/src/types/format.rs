//! How an operand's values are stored.

use super::dtype::DType;
use super::records::{BAND_ROWS, Record};
use super::weights::Weights;

/// The stored form of one operand. Sizes in bytes come from here, since two operands need not agree.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Format {
    /// One element after another.
    Plain(DType),
    /// In a layout of the target's. Their sizes here are those on a GPU.
    Quantised(Weights),
}

impl Format {
    /// The type of its buffer's elements.
    pub const fn dtype(self) -> DType {
        match self {
            Self::Plain(dtype) => dtype,
            Self::Quantised(_) => DType::U8,
        }
    }

    /// The elements of its buffer that this many values take.
    pub const fn elements(self, values: u64) -> u64 {
        match self {
            Self::Plain(_) => values,
            Self::Quantised(_) => self.bytes(values),
        }
    }

    /// The bytes that this many values take.
    #[inline(never)]
    pub const fn bytes(self, values: u64) -> u64 {
        match self {
            Self::Plain(dtype) => values.saturating_mul(dtype.bytes() as u64),
            Self::Quantised(weights) => {
                let record = Record::of(weights);
                values.saturating_mul(record.bytes() as u64) >> (BAND_ROWS * record.depth).ilog2()
            }
        }
    }

    /// The greatest power of two, up to 2^63, that divides the bytes of this many values.
    pub const fn alignment(self, values: u64) -> u64 {
        let bytes = match self {
            Self::Plain(dtype) => values.wrapping_mul(dtype.bytes() as u64),
            // That of every record.
            Self::Quantised(_) => 32,
        };
        1 << (bytes | 1 << 63).trailing_zeros()
    }

    /// The whole values in this many bytes.
    pub const fn values(self, bytes: u64) -> u64 {
        match self {
            Self::Plain(dtype) => bytes / dtype.bytes() as u64,
            Self::Quantised(_) => bytes.saturating_mul(256) / self.bytes(256),
        }
    }
}
