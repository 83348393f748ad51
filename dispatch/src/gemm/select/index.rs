//! Finding the few kernels of a large set that could take a product, without visiting the others.

use crate::gemm::{GemmConfig, Problem, Shape, Signature};
use crate::table::IndexEntry;

/// A hash of a kernel's types, and of its n and k if it takes only one of each.
pub const fn index_key(config: &GemmConfig) -> u32 {
    match config.shape {
        Some(Shape { n, k, .. }) if n[0] == n[1] && k[0] == k[1] => {
            key(&config.signature, n[0] as u64, k[0] as u64)
        }
        _ => key(&config.signature, 0, 0),
    }
}

/// The math is left out, since a product may take kernels of two.
const fn key(signature: &Signature, n: u64, k: u64) -> u32 {
    const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
    let Signature { dtype, output, layout, scaling, epilogue, indexed_rows, .. } = *signature;
    let types =
        [dtype as u8, output as u8, layout as u8, scaling as u8, indexed_rows as u8, 0, 0, 0];
    let kind = (u64::from_le_bytes(types) ^ epilogue.spec().id).wrapping_mul(ODD);
    ((kind ^ (n << 32 | k)).wrapping_mul(ODD) >> 32) as u32
}

/// The places in a set whose keys match a product's. Keys can collide, so it is only a sieve.
#[derive(Clone, Copy)]
pub(crate) enum Matches<'a> {
    /// The parts of the index for kernels of any n and k, and for those of the product's own.
    Indexed([&'a [IndexEntry]; 2]),
    /// With no index, every place below this.
    Below(usize),
}

impl<'a> Matches<'a> {
    pub(crate) const fn new(index: &'a [IndexEntry], places: usize, problem: &Problem<'_>) -> Self {
        let signature = &problem.signature;
        let [general, exact] = [key(signature, 0, 0), key(signature, problem.n, problem.k)];
        match index {
            [] => Self::Below(places),
            _ if general == exact => Self::Indexed([with_key(index, general), &[]]),
            _ => Self::Indexed([with_key(index, general), with_key(index, exact)]),
        }
    }

    #[inline]
    pub(crate) const fn next(&mut self) -> Option<usize> {
        let (place, rest) = match *self {
            Self::Indexed([[(_, place), rest @ ..], other] | [other, [(_, place), rest @ ..]]) => {
                (*place as usize, Self::Indexed([rest, other]))
            }
            Self::Below(end @ 1..) => (end - 1, Self::Below(end - 1)),
            Self::Indexed(_) | Self::Below(_) => return None,
        };
        *self = rest;
        Some(place)
    }
}

const fn with_key(mut entries: &[IndexEntry], key: u32) -> &[IndexEntry] {
    let mut span = entries.len();
    while span > 0 {
        let half = span / 2;
        (entries, span) = if entries[half].0 < key {
            (entries.split_at(half + 1).1, span - half - 1)
        } else {
            (entries, half)
        };
    }
    while span < entries.len() && entries[span].0 == key {
        span += 1;
    }
    entries.split_at(span).0
}
