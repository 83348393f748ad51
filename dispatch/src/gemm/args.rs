//! The parameters of a GEMM kernel. The generator reads their offsets from these definitions.
//!
//! No structure has padding, so every byte that the driver copies is initialised.

use super::Divisor;
use super::Divisors;
use crate::estimate::Partition;
use crate::types::Operand;

/// The operands that can have tensor maps, in the order of a Hopper kernel's second parameter.
pub const MAPPED_OPERANDS: [Operand; 5] =
    [Operand::A, Operand::B, Operand::D, Operand::A, Operand::SecondB];
/// The place of A's second map. Its box has only the rows that are left after the whole boxes, since
/// TMA is slow to fill rows that do not exist.
pub const LAST_ROWS_MAP: usize = 3;
/// The size and alignment of a tensor map.
pub const TENSOR_MAP_BYTES: usize = 128;

/// Where an operand lies.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
#[allow(missing_docs)]
pub struct MatrixArgs {
    /// For a scalar, its bits.
    pub address: u64,
    /// Along the outer and the inner batch dimension.
    pub stride_bytes: [u64; 2],
    /// In elements.
    pub pitch: u32,
    /// Any of the constants below.
    pub flags: u32,
}

impl MatrixArgs {
    /// Its tensor map has been encoded.
    pub const MAPPED: u32 = 1;
    /// No second block reads any part of it, so it is the first thing that L2 should evict.
    pub const READ_ONCE: u32 = 2;
    /// The kernel may start early, and should spend that time bringing this operand into L2.
    pub const PREFETCH: u32 = 4;
    /// Its columns were sorted into their groups, so A's must be gathered through the table that follows
    /// it. A may then have no tensor map.
    pub const SORTED: u32 = 8;
}

/// How the rows of a grouped product are divided.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct GroupArgs {
    /// The offset of each group's rows, and the end of the last. If they are unsorted, each row's id.
    pub table: u64,
    /// The slot of each row.
    pub order: u64,
    /// A word that becomes 1 if an offset or an id is bad.
    pub status: u64,
    /// The tiles along n.
    pub across: Divisor,
    /// From a slot to its row of A.
    pub top_k: Divisor,
    /// The id of group 0.
    pub first: u32,
    /// The ids that exist, on this GPU or another.
    pub all: u32,
    /// Any of the constants below.
    pub flags: u32,
    /// Fills it up.
    pub padding: u32,
}

impl GroupArgs {
    /// A's rows go through `order`.
    pub const GATHERS: u32 = 1;
    /// Those of C and D do.
    pub const SCATTERS: u32 = 2;
    /// The rows are in the order of their slots, so there is no `order`.
    pub const UNSORTED: u32 = 4;
    /// They are not, and there is.
    pub const HAS_ORDER: u32 = 8;
}

/// The first parameter of every GEMM kernel, which declares it as far as its last operand.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
#[allow(missing_docs)]
pub struct GemmArgs {
    pub workspace: u64,
    /// The bits of a number of the output's working type.
    pub alpha: u64,
    pub beta: u64,
    pub m: u32,
    pub n: u32,
    pub k: u32,
    pub partition: Partition,
    pub divisors: Divisors,
    /// With indexed rows, those of D. A row whose index is not below this is skipped.
    pub indexed_rows: u32,
    /// By [`Operand::index`]. C is read only if `beta` is not 0 or the epilogue takes it, and may be D.
    pub matrices: [MatrixArgs; Operand::COUNT],
    pub groups: GroupArgs,
}

const _: () =
    assert!(size_of::<GemmArgs>() == 3 * 8 + 4 * 4 + 10 * 4 + 8 * 12 + Operand::COUNT * 32 + 64);
