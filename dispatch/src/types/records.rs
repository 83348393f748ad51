//! How quantised weights lie on a GPU, on which the packer and every kernel agree.
//!
//! The rows of the weights go in bands of 16, and a band is a run of records along k:
//!
//! ```text
//! matrix   band 0 | band 1 | ... | the order of the columns, if they were sorted into their groups
//! band     16 row scales, if the format has them | record 0 | record 1 | ...
//! record   low bits of the codes | their high bits, if any | scales
//! ```
//!
//! Codes are in the order of `mma`'s operands, so a lane loads whole words and widens them in place.
//! For each 16 of k, lane `4 g + t` has four pairs of weights: k = 2t and the next in row g, the same
//! in row g + 8, and then both again from k = 2t + 8. A pair lies at the same bit of the lower and the
//! upper half of a word, and a lane's pairs fill its words in order, from the lowest bit. Only
//! their [`high_bits`] are in another order.
//!
//! A row's scales are a list of 16-bit fields. Those of rows g and g + 8 are the lower and the upper
//! halves of the words that lanes `4 g` to `4 g + 3` share.

use super::weights::{Encoding, Group, WeightScales, Weights};

/// The rows in a band.
pub const BAND_ROWS: u32 = 16;

/// Where the `bits` high bits of a lane's pair of codes lie: in which word, and from which bit of each
/// half. They are in the same byte as its low bits, so that a kernel joins four codes at once.
pub const fn high_bits(pair: u32, bits: u32) -> (usize, u32) {
    let place = (pair / 4 * 2 + pair % 2) * bits;
    ((place / 8) as usize, pair / 2 % 2 * 8 + place % 8)
}

/// One of the three parts of a record: the same number of words for each of its owners.
#[derive(Clone, Copy, Debug)]
pub struct Plane {
    offset: u32,
    /// Lanes, or groups of four lanes.
    pub owners: u32,
    /// For each owner.
    pub words: u32,
}

/// Some of an owner's words, which one load takes.
#[derive(Clone, Copy, Debug)]
pub struct Run {
    /// Of the first owner's, from the start of the record. The next owner's follow them.
    pub offset: u32,
    /// 1, 2 or 4.
    pub words: u32,
}

impl Plane {
    const fn end(self) -> u32 {
        self.offset + 4 * self.owners * self.words
    }

    /// The loads of an owner, widest first. Each is contiguous over the warp.
    pub fn runs(self) -> impl Iterator<Item = Run> {
        let mut taken = 0;
        core::iter::from_fn(move || {
            let words = 4.min(1 << (self.words - taken).checked_ilog2()?);
            let run = Run { offset: self.offset + 4 * self.owners * taken, words };
            taken += words;
            Some(run)
        })
    }
}

/// The shape of a format's records.
#[derive(Clone, Copy, Debug)]
pub struct Record {
    #[allow(missing_docs)]
    pub encoding: Encoding,
    /// Along k.
    pub depth: u32,
    /// Four bits of each code, or all eight.
    pub low: Plane,
    /// The fifth and sixth bits.
    pub high: Plane,
    #[allow(missing_docs)]
    pub scales: Plane,
}

impl Record {
    #[allow(missing_docs)]
    #[inline(never)]
    pub const fn of(weights: Weights) -> Self {
        let encoding = weights.encoding();
        // A scale that spans more than a record is repeated in each, so those get deeper records.
        let (depth, fields) = match encoding.scales {
            WeightScales::Half { .. } | WeightScales::E4m3 => (64, 2),
            WeightScales::HalfAndOffset => (64, 4),
            WeightScales::TwoLevel { .. } => (128, 5),
            WeightScales::TwoLevelAndOffset => (128, 6),
            WeightScales::PowerOfTwo => (64, 1),
            WeightScales::Float(Group::Of32) => (64, 4),
            WeightScales::Float(Group::Of64 | Group::Row) => (64, 2),
            WeightScales::Float(_) => (128, 2),
            WeightScales::None => (64, 0),
        };
        let bits = encoding.code.bits();
        let low = Plane { offset: 0, owners: 32, words: (bits - bits % 4) * depth / 64 };
        let high = Plane { offset: low.end(), owners: 32, words: bits % 4 * depth / 64 };
        let scales = Plane { offset: high.end(), owners: 8, words: fields };
        Self { encoding, depth, low, high, scales }
    }

    /// A multiple of 32.
    pub const fn bytes(&self) -> u32 {
        self.scales.end()
    }

    /// What comes before a band's first record.
    pub const fn header_bytes(&self) -> u32 {
        if self.encoding.has_row_scale { 4 * BAND_ROWS } else { 0 }
    }

    /// For rows of `k` weights. The last record is filled up with weights of 0.
    pub const fn band_bytes(&self, k: u64) -> u64 {
        let records = k.div_ceil(self.depth as u64);
        records.saturating_mul(self.bytes() as u64).saturating_add(self.header_bytes() as u64)
    }
}
