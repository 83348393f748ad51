//! What the CPU's micro-kernels for quantised weights are called with.

use super::Panel;
use crate::types::{Math, WeightCode};

/// The most panels of quantised weights in a tile.
pub const MOST_PANELS: usize = 6;

/// How a row's 32 activations are staged for a block of quantised weights.
///
/// The activations come first. Then follow three words: their scale, and a term for each half of the
/// block or for all of it, which holds their sum for the weights' zero point or offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Staging {
    /// As f32. They have no scale.
    Floats,
    /// Rounded to i8.
    Bytes,
}

impl Staging {
    /// For the weights' code. Only integers can be multiplied as bytes.
    pub const fn of(code: WeightCode, math: Math) -> Self {
        if matches!(math, Math::Int8) && !matches!(code, WeightCode::E4m3) {
            Self::Bytes
        } else {
            Self::Floats
        }
    }

    /// Where the scale is.
    pub const fn scale_at(self) -> usize {
        match self {
            Self::Floats => 128,
            Self::Bytes => 32,
        }
    }

    /// Where the term of a part of the block is.
    pub const fn term_at(self, part: usize) -> usize {
        self.scale_at() + 4 + 4 * part
    }

    /// With padding, so that vectors of 16 bytes stay aligned.
    pub const fn bytes(self) -> usize {
        self.scale_at() + 16
    }
}

/// The least magnitude that is rounded to 127, so that 127 over it is finite.
pub const LEAST_BLOCK_MAXIMUM: f32 = f32::MIN_POSITIVE * 128.0;

/// For staging one row of activations.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
#[allow(missing_docs)]
pub struct StageArgs {
    /// Of f32.
    pub from: *const u8,
    pub to: *mut u8,
    /// From one staged block to the next.
    pub to_pitch: usize,
    pub blocks: usize,
}

/// For `sums[i][j] += x[i][k] * w[j][k]`, a block of quantised weights at a time.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
#[allow(missing_docs)]
pub struct DecodeArgs {
    /// For one block after another, the staged activations of each of the tile's rows.
    pub x: *const u8,
    /// Each is at the start of a record. Those past the tile's own are not used.
    pub panels: [*const u8; MOST_PANELS],
    /// How far past each load of weights to prefetch.
    pub ahead: usize,
    /// Of f32.
    pub sums: *mut u8,
    pub sums_pitch: usize,
    pub blocks: usize,
    /// For the portable kernels, which serve every format.
    pub panel: *const Panel,
}
