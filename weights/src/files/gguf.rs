//! GGUF's blocks.

use std::array;

use tilebake_dispatch::Weights;

use super::{Floats, check_length};
use crate::block::{BLOCK, Block};
use crate::quantised::{Source, check_depth};
use crate::{InvalidWeights, Quantised};

/// One of GGUF's types.
#[derive(Clone, Copy)]
struct Type {
    /// The weights in one of its blocks, and their bytes.
    weights: usize,
    bytes: usize,
    /// Takes such a block to its nth 32 weights.
    read: fn(&[u8], usize) -> Block,
}

impl Type {
    fn of(weights: Weights) -> Option<Self> {
        type Read = fn(&[u8], usize) -> Block;
        let types: [(Weights, usize, usize, Read); _] = [
            (Weights::Q8_0, 32, 34, q8_0),
            (Weights::Q4_0, 32, 18, small::<false, false>),
            (Weights::Q4_1, 32, 20, small::<true, false>),
            (Weights::Q5_0, 32, 22, small::<false, true>),
            (Weights::Q5_1, 32, 24, small::<true, true>),
            (Weights::Q4K, 256, 144, two_level::<false>),
            (Weights::Q5K, 256, 176, two_level::<true>),
            (Weights::Q6K, 256, 210, q6_k),
            (Weights::Mxfp4, 32, 17, mxfp4),
            (Weights::Nvfp4, 64, 36, nvfp4),
        ];
        let (_, weights, bytes, read) = types.into_iter().find(|own| own.0 == weights)?;
        Some(Self { weights, bytes, read })
    }
}

struct Gguf<'a> {
    kind: Type,
    bytes: &'a [u8],
    k: usize,
}

impl Source for Gguf<'_> {
    fn block(&self, row: usize, column: usize) -> Block {
        let Type { weights, bytes, read } = self.kind;
        let number = row * (self.k / weights) + column / weights;
        read(&self.bytes[number * bytes..][..bytes], column % weights / BLOCK)
    }
}

impl<'a> Quantised<'a> {
    /// A tensor of a GGUF file. The file lists its dimensions the other way round, with k first.
    pub fn gguf(
        weights: Weights,
        [n, k]: [usize; 2],
        bytes: &'a [u8],
    ) -> Result<Self, InvalidWeights> {
        let kind = Type::of(weights).ok_or(InvalidWeights::NotInGguf(weights))?;
        check_depth(weights, k, kind.weights)?;
        check_length("blocks", bytes, [n, k / kind.weights, kind.bytes])?;
        Self::new(weights, [n, k], Gguf { kind, bytes, k }, None)
    }
}

fn half(bytes: &[u8]) -> f32 {
    Floats::F16(bytes).get(0)
}

/// In each run of `2 * RUN` codes, the first half has the low nibbles and the second the high ones.
fn nibbles<const RUN: usize>(bytes: &[u8]) -> [u8; BLOCK] {
    let bytes = &bytes[..BLOCK / 2];
    array::from_fn(|j| bytes[j / (2 * RUN) * RUN + j % RUN] >> (j / RUN % 2 * 4) & 15)
}

fn q8_0(bytes: &[u8], _: usize) -> Block {
    Block { codes: bytes[2..].as_chunks().0[0], scale: half(bytes), ..Block::default() }
}

fn small<const HAS_OFFSET: bool, const HAS_FIFTH_BIT: bool>(bytes: &[u8], _: usize) -> Block {
    let (head, low) = bytes.split_at(bytes.len() - BLOCK / 2);
    let mut codes = nibbles::<16>(low);
    if HAS_FIFTH_BIT && let Some(&high) = head.last_chunk() {
        let high = u32::from_le_bytes(high);
        (0..).zip(&mut codes).for_each(|(j, code)| *code |= ((high >> j & 1) as u8) << 4);
    }
    let offset = if HAS_OFFSET { half(&head[2..]) } else { 0.0 };
    Block { codes, scale: half(head), offset, ..Block::default() }
}

fn two_level<const HAS_FIFTH_BIT: bool>(bytes: &[u8], nth: usize) -> Block {
    let (scales, high) = (&bytes[4..16], &bytes[16..48]);
    let low = &bytes[bytes.len() - 128 + nth / 2 * BLOCK..][..BLOCK];
    let fifth = |j: usize| if HAS_FIFTH_BIT { (high[j] >> nth & 1) << 4 } else { 0 };
    // Twelve bytes hold sixteen numbers of 6 bits. The later eight are in two pieces.
    let six_bits = |which: usize| match nth.checked_sub(4) {
        None => scales[nth + 4 * which] & 63,
        Some(earlier) => {
            scales[nth + 4] >> (4 * which) & 15 | scales[earlier + 4 * which] >> 6 << 4
        }
    };
    Block {
        codes: array::from_fn(|j| low[j] >> (nth % 2 * 4) & 15 | fifth(j)),
        scale: half(bytes),
        offset: half(&bytes[2..]),
        bytes: [0, 1].map(six_bits),
        zero_point: 0,
    }
}

fn q6_k(bytes: &[u8], nth: usize) -> Block {
    let (part, quarter) = (nth / 4, nth % 4);
    let low = &bytes[64 * part + quarter % 2 * BLOCK..][..BLOCK];
    let high = &bytes[128 + part * BLOCK..][..BLOCK];
    Block {
        codes: array::from_fn(|j| {
            low[j] >> (quarter / 2 * 4) & 15 | (high[j] >> (2 * quarter) & 3) << 4
        }),
        scale: half(&bytes[208..]),
        bytes: bytes[192..].as_chunks().0[nth],
        ..Block::default()
    }
}

fn mxfp4(bytes: &[u8], _: usize) -> Block {
    Block { codes: nibbles::<16>(&bytes[1..]), bytes: [bytes[0], 0], ..Block::default() }
}

fn nvfp4(bytes: &[u8], nth: usize) -> Block {
    let codes = nibbles::<8>(&bytes[4 + nth * BLOCK / 2..]);
    Block { codes, bytes: bytes.as_chunks().0[nth], ..Block::default() }
}
