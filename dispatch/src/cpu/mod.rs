//! What the CPU's micro-kernels are called with. Every field is one word, and pitches are in bytes.

pub mod attention;
mod panels;
mod quantised;

pub use self::panels::{
    BLOCK_STEPS, E2M1_AS_UNSIGNED, Factors, Field, FieldType, LINE_BYTES, MOST_RECORD_BLOCKS,
    PANEL_ROWS, Panel, Piece,
};
pub use self::quantised::{DecodeArgs, LEAST_BLOCK_MAXIMUM, MOST_PANELS, StageArgs, Staging};

/// The loops of a transform divide the prefetching of the next row in so many shares.
pub const ROW_SHARES: usize = 8;

/// The bytes of each line of X that one turn of a tile's main loop takes.
pub const TILE_TURN_BYTES: usize = 64;
/// The bytes of each column of B that one turn of a dot kernel's main loop takes.
pub const DOT_TURN_BYTES: usize = 64;
/// The columns of B that a dot kernel reads side by side.
pub const DOT_COLUMNS: usize = 4;

/// Memory that a kernel asks for while it multiplies. It need not be valid.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Prefetch {
    /// In the first line.
    pub start: *const u8,
    /// From one line to the next. There are as many as a tile has of X, or a dot kernel of B.
    pub pitch: usize,
    /// How far each turn of the main loop moves along the lines.
    pub step: usize,
}

/// For `sums[i][j] += x[i][k] * v[k][j]`, in the order of k, on a tile that is held in registers.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
#[allow(missing_docs)]
pub struct TileArgs {
    /// Of the sums' type. Its elements are broadcast.
    pub x: *const u8,
    pub x_pitch: usize,
    /// Of the kernel's stored type. It is read in vectors.
    pub v: *const u8,
    pub v_pitch: usize,
    /// How far past each step of V to prefetch.
    pub v_ahead: usize,
    pub sums: *mut u8,
    pub sums_pitch: usize,
    pub depth: usize,
    /// With 0, the sums start from zero and are not read.
    pub resumes: usize,
    /// The tile that comes next, to prefetch.
    pub next_sums: *const u8,
    pub prefetch: Prefetch,
}

/// For `sums[i][j] += a[i][k] * b[j][k]`, with vectors along k.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
#[allow(missing_docs)]
pub struct DotArgs {
    /// Of the sums' type.
    pub a: *const u8,
    pub a_pitch: usize,
    /// Of the kernel's stored type.
    pub b: *const u8,
    pub b_pitch: usize,
    pub sums: *mut u8,
    pub sums_pitch: usize,
    /// A multiple of the lanes.
    pub depth: usize,
    pub prefetch: Prefetch,
}

/// For a copy or a transposition from the kernel's stored type to that of the sums.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
#[allow(missing_docs)]
pub struct MoveArgs {
    pub from: *const u8,
    pub from_pitch: usize,
    pub to: *mut u8,
    pub to_pitch: usize,
    /// Of the source. For a transposition, a multiple of the lanes.
    pub rows: usize,
    /// Of the source. A multiple of the lanes.
    pub columns: usize,
    /// How far past each load to prefetch.
    pub ahead: usize,
}
