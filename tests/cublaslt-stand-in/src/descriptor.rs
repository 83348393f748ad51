//! The descriptors, and their attributes by the numbers in `cublasLt.h`.

use crate::status::{Result, Status, supported, valid};

#[derive(Clone, Copy)]
pub struct Layout {
    pub data_type: u32,
    pub rows: u64,
    pub columns: u64,
    pub leading: i64,
    pub batch: i32,
    /// In elements.
    pub batch_stride: i64,
}

#[derive(Clone, Copy)]
pub struct Operation {
    pub compute_type: u32,
    pub scale_type: u32,
    /// The `cublasOperation_t` of A and of B.
    pub transforms: [u32; 2],
    pub fast_accumulation: bool,
}

#[derive(Clone, Copy)]
pub struct Preference {
    pub workspace: u64,
    pub reductions: u32,
    /// Of A, B, C and D, in bytes.
    pub alignments: [u32; 4],
}

fn exactly<const N: usize>(value: &[u8]) -> Result<[u8; N]> {
    value.try_into().or(Err((Status::InvalidValue, "the attribute has another size")))
}

fn only_default<const N: usize>(value: &[u8], default: [u8; N]) -> Result {
    supported(exactly(value)? == default, "only the default of this attribute is implemented")
}

impl Layout {
    pub fn set(&mut self, attribute: u32, value: &[u8]) -> Result {
        match attribute {
            0 => self.data_type = u32::from_ne_bytes(exactly(value)?),
            2 => self.rows = u64::from_ne_bytes(exactly(value)?),
            3 => self.columns = u64::from_ne_bytes(exactly(value)?),
            4 => self.leading = i64::from_ne_bytes(exactly(value)?),
            5 => self.batch = i32::from_ne_bytes(exactly(value)?),
            6 => self.batch_stride = i64::from_ne_bytes(exactly(value)?),
            // Column-major order, strided batches, and no imaginary plane.
            1 | 8 => only_default(value, [0; 4])?,
            7 => only_default(value, [0; 8])?,
            _ => valid(false, "there is no such attribute of a layout")?,
        }
        Ok(())
    }
}

impl Operation {
    pub fn set(&mut self, attribute: u32, value: &[u8]) -> Result {
        let word = exactly(value).map(u32::from_ne_bytes);
        match attribute {
            0 => self.compute_type = word?,
            1 => self.scale_type = word?,
            3 | 4 => self.transforms[attribute as usize - 3] = word?,
            // Host scalars, C as it is, the full matrix, no epilogue and no bias.
            2 | 5 => only_default(value, [0; 4])?,
            6 => only_default(value, 2u32.to_ne_bytes())?,
            7 => only_default(value, 1u32.to_ne_bytes())?,
            8 => only_default(value, [0; 8])?,
            // No scales of A, B, C or D.
            17..=20 => only_default(value, [0; 8])?,
            25 => self.fast_accumulation = exactly(value)? != [0],
            _ => valid(false, "the stand-in knows no such attribute of an operation")?,
        }
        Ok(())
    }
}

impl Preference {
    pub const DEFAULT: Self = Self { workspace: 0, reductions: 7, alignments: [256; 4] };

    pub fn set(&mut self, attribute: u32, value: &[u8]) -> Result {
        let word = exactly(value).map(u32::from_ne_bytes);
        match attribute {
            1 => self.workspace = u64::from_ne_bytes(exactly(value)?),
            3 => self.reductions = word?,
            5..=8 => self.alignments[attribute as usize - 5] = word?,
            // The best fit, in any number of waves, by any implementation.
            0 | 9 => only_default(value, [0; 4])?,
            12 => only_default(value, [0xff; 8])?,
            _ => valid(false, "there is no such attribute of a preference")?,
        }
        Ok(())
    }
}
