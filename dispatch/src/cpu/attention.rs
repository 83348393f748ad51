//! What attention's micro-kernels are called with.
//!
//! A row is one head of one token. Rows meet a block of keys in one of two forms:
//!
//! - A *panel* has a row in each lane of up to [`PANEL_VECTORS`] vectors. Its queries and sums are
//!   transposed, so its softmax never looks across lanes. It reads a block that has been widened.
//! - A *quad* has [`QUAD_ROWS`] rows, with vectors along the head. It reads the cache in place.
//!
//! In both, the scores of one key are adjacent, and are logarithms to the base 2.

/// The most vectors across a panel. Three leave room for 8 sums in each of 32 registers, or 4 in 16.
pub const PANEL_VECTORS: usize = 3;
/// The rows of a quad. Every vector holds a whole number of keys' scores.
pub const QUAD_ROWS: usize = 4;
/// The elements of a strip: the part of a head that fills a cache line once it is widened.
pub const STRIP: usize = 16;
/// The bytes of one row of a strip.
pub const STRIP_BYTES: usize = STRIP * size_of::<f32>();
/// Scores are made for a multiple of up to so many keys, and their memory must allow for that.
pub const KEYS_IN_TURN: usize = 8;

/// Rows of the stored type, of which row j is `offsets[j]` bytes past `start`.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
#[allow(missing_docs)]
pub struct RowTable {
    pub start: *const u8,
    pub offsets: *const usize,
    /// How far past each load to prefetch.
    pub ahead: usize,
}

/// For a copy of rows into f32.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
#[allow(missing_docs)]
pub struct WidenArgs {
    pub from: RowTable,
    pub rows: usize,
    /// The elements of a row.
    pub depth: usize,
    pub to: *mut f32,
    pub row_pitch: usize,
    pub strip_pitch: usize,
}

/// For each step of a panel or a quad on some keys. Its width is its vectors' lanes, or its rows.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct BlockArgs {
    /// `[depth][width]` for a panel, and `[strips][rows][STRIP]` for a quad.
    pub queries: *const f32,
    /// The weighted sums of values: `[depth][width]` for a panel, and `[rows][depth]` for a quad.
    pub sums: *mut f32,
    /// Three lines, each as long as one of scores: the greatest score so far, the total of the
    /// weights, and the factor by which the last block has shrunk the earlier weights.
    pub state: *mut f32,
    /// `[keys][width]`. They become the weights.
    pub scores: *mut f32,
    /// The lines of scores. A line is as wide as a panel, or is one vector of a quad's.
    pub lines: usize,
    /// What products are multiplied by, and what their tanh is if there is a cap.
    pub factors: *const [f32; 2],
    /// K or V. For a panel only `start` counts, and the layout is `[strips][keys][STRIP]`.
    pub block: RowTable,
    /// From one of a panel's strips of K or V to the next, or from one row of a quad's sums.
    pub pitch: usize,
    /// How many there are.
    pub keys: usize,
    /// The elements of a head.
    pub depth: usize,
}

/// For one row of the output: the weighted sum of some rows of f32, rounded to the stored type.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
#[allow(missing_docs)]
pub struct BlendArgs {
    pub from: *const f32,
    pub pitch: usize,
    /// One for each part. A NaN among them, or in a part, must have a clear lower half.
    pub weights: *const f32,
    pub parts: usize,
    pub depth: usize,
    pub to: *mut u8,
}

/// The series of 2^x - 1 from its linear term: ln(2)^n / n!. Up to 1/2 it is off by under 2^-27.
pub const EXP2_SERIES: [f32; 7] = {
    let mut series = [0.0; 7];
    let mut term = 1.0;
    let mut n = 0;
    while n < series.len() {
        term *= core::f64::consts::LN_2 / (n + 1) as f64;
        series[n] = term as f32;
        n += 1;
    }
    series
};

/// Adding it rounds to a whole number n, and leaves the exponent field of 2^n in the lowest bits.
pub const EXP2_SHIFT: f32 = ((3 << 22) + 127) as f32;
/// The exponent field of this power is 0, so it and all below give a weight of exactly 0.
pub const EXP2_LEAST: f32 = -127.0;
/// Past this power, (2^x - 1) / (2^x + 1) is 1 in f32.
pub const TANH_MOST: f32 = 30.0;
