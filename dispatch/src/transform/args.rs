//! What a launch tells a transform's kernel.

use super::Transform;

/// The parameter of every transform's kernel. It has no padding.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
#[allow(missing_docs)]
pub struct TransformArgs {
    pub len: u64,
    /// Tiles start this many items before the buffers do, which aligns all but the first.
    pub shift: u32,
    /// Not 0 if that aligns every buffer to its vectors.
    pub aligned: u32,
    /// The items of each row, if it has rows. Only the lower half is used.
    pub columns: u64,
    pub outputs: [u64; Transform::MAX_OUTPUTS],
    /// The address of each input, and the bits of each scalar.
    pub parameters: [u64; Transform::MAX_PARAMETERS],
    /// The elements of each table.
    pub lengths: [u64; Transform::MAX_PARAMETERS],
}

/// The parameter of a kernel that has rows. It has no padding, and any other kernel takes its start.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
#[allow(missing_docs)]
pub struct RowArgs {
    pub items: TransformArgs,
    /// In elements, as are the next.
    pub output_pitches: [u32; Transform::MAX_OUTPUTS],
    pub parameter_pitches: [u32; Transform::MAX_PARAMETERS],
    /// The rows of each indexed output.
    pub indexed_rows: u64,
    pub workspace: u64,
    /// The rows times their parts. The rest are as in a [`RowLaunch`](super::RowLaunch).
    pub stage_blocks: u32,
    pub parts: u32,
    pub part_columns: u32,
    pub held_columns: u32,
}
