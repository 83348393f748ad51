//! Finding the few kernels of a large set that could take a product, without visiting the others.

use crate::gemm::{Epilogue, GemmConfig, Problem, Shape, Signature};
use crate::table::IndexEntry;

/// A hash of a kernel's types, and of its n and k if it takes only one of each.
pub const fn index_key(config: &GemmConfig) -> u32 {
    let (kind, epilogue) = (config.signature.kind(), config.signature.epilogue);
    match config.shape {
        Some(Shape { n, k, .. }) if n[0] == n[1] && k[0] == k[1] => {
            key(kind, epilogue, [n[0] as u64, k[0] as u64])
        }
        _ => key(kind, epilogue, [0; 2]),
    }
}

/// The math is left out, since a product may take kernels of two.
const fn key(kind: u64, epilogue: Epilogue, [n, k]: [u64; 2]) -> u32 {
    const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
    let types = (kind ^ epilogue.spec().id).wrapping_mul(ODD);
    ((types ^ (n << 32 | k)).wrapping_mul(ODD) >> 32) as u32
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
        let Problem { kind, signature: Signature { epilogue, .. }, n, k, .. } = *problem;
        let [general, exact] = [key(kind, epilogue, [0; 2]), key(kind, epilogue, [n, k])];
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

#[inline(never)]
const fn with_key(mut entries: &[IndexEntry], key: u32) -> &[IndexEntry] {
    let (mut start, mut span) = (0, entries.len());
    while span > 1 {
        let half = span / 2;
        if entries[start + half - 1].0 < key {
            start += half;
        }
        span -= half;
    }
    entries = entries.split_at(start).1;
    let mut len = 0;
    while len < entries.len() && entries[len].0 == key {
        len += 1;
    }
    entries.split_at(len).0
}
