//! Packing for a GPU, into the records that `tilebake_dispatch` describes.

use half::f16;
use tilebake_dispatch::Weights;
use tilebake_dispatch::internal::{self, BAND_ROWS, Plane, Record, WeightScales};

use crate::Quantised;
use crate::block::{BLOCK, Block};

const ROWS: usize = BAND_ROWS as usize;
/// The blocks of a row in the deepest record.
const MOST_BLOCKS: usize = 4;
/// The words that any owner has in a plane.
const MOST_WORDS: usize = 16;

/// The length of one packed matrix with these n and k.
pub fn packed_bytes(weights: Weights, [n, k]: [usize; 2], is_sorted: bool) -> usize {
    let order = if is_sorted { k * size_of::<u32>() } else { 0 };
    n.div_ceil(ROWS) * Record::of(weights).band_bytes(k as u64) as usize + order
}

/// Weights as a GPU's kernels take them.
#[derive(Debug)]
pub struct Records {
    /// What is uploaded.
    pub bytes: Vec<u8>,
    /// Whether a kernel with f16 activations would make some weight infinite.
    pub exceeds_f16: bool,
}

/// If one matrix has sorted columns, all get a table of their order.
pub fn pack_for_gpu(matrices: &[Quantised<'_>]) -> Records {
    let is_sorted = matrices.iter().any(|matrix| matrix.order().is_some());
    let mut bytes = Vec::new();
    let mut exceeds_f16 = false;
    for matrix in matrices {
        let record = Record::of(matrix.weights());
        let start = bytes.len();
        bytes.resize(start + packed_bytes(matrix.weights(), [matrix.n(), matrix.k()], false), 0);
        let band_bytes = record.band_bytes(matrix.k() as u64) as usize;
        for (band, bytes) in bytes[start..].chunks_mut(band_bytes.max(1)).enumerate() {
            exceeds_f16 |= !pack_band(matrix, &record, band * ROWS, bytes);
        }
        if is_sorted {
            for place in 0..matrix.k() {
                let column = matrix.order().map_or(place as u32, |order| order[place]);
                bytes.extend_from_slice(&column.to_le_bytes());
            }
        }
    }
    Records { bytes, exceeds_f16 }
}

/// Tells whether its weights fit f16.
fn pack_band(matrix: &Quantised<'_>, record: &Record, top: usize, bytes: &mut [u8]) -> bool {
    let mut fits_f16 = true;
    let rows = top..matrix.n().min(top + ROWS);
    let (header, records) = bytes.split_at_mut(record.header_bytes() as usize);
    for (bytes, row) in header.as_chunks_mut().0.iter_mut().zip(rows.clone()) {
        *bytes = matrix.row_scale(row).to_le_bytes();
    }
    let count = record.depth as usize / BLOCK;
    for (nth, bytes) in records.chunks_mut(record.bytes() as usize).enumerate() {
        // What lies outside the matrix has codes and scales of 0, which make weights of 0.
        let mut blocks = [[Block::default(); MOST_BLOCKS]; ROWS];
        let inside = nth * count..(matrix.k() / BLOCK).min((nth + 1) * count);
        for (blocks, row) in blocks.iter_mut().zip(rows.clone()) {
            blocks
                .iter_mut()
                .zip(inside.clone())
                .for_each(|(block, nth)| *block = matrix.block(row, nth));
        }
        fits_f16 &= blocks.as_flattened().iter().all(|block| block.fits_f16(record.encoding));
        pack_codes(record, &blocks, bytes);
        for row in 0..ROWS / 2 {
            let [upper, lower] = [row, row + 8].map(|row| scale_fields(record, &blocks[row]));
            let words: [u32; 6] =
                std::array::from_fn(|nth| u32::from(upper[nth]) | u32::from(lower[nth]) << 16);
            write(record.scales, row, &words, bytes);
        }
    }
    fits_f16
}

fn pack_codes(record: &Record, blocks: &[[Block; MOST_BLOCKS]; ROWS], bytes: &mut [u8]) {
    let high_bits = record.encoding.code.bits() as usize % 4;
    let low_bits = record.encoding.code.bits() as usize - high_bits;
    let low_mask = ((1 << low_bits) - 1) * 0x1_0001;
    let high_mask = ((1 << high_bits) - 1) * 0x1_0001;
    for lane in 0..32 {
        let mut low = [0; MOST_WORDS];
        let mut high = [0; MOST_WORDS];
        for pair in 0..record.depth as usize / 4 {
            let row = lane / 4 + pair % 2 * 8;
            let column = pair / 2 * 8 + lane % 4 * 2;
            let codes = &blocks[row][column / BLOCK].codes[column % BLOCK..];
            let both = u32::from(codes[0]) | u32::from(codes[1]) << 16;
            low[pair * low_bits / 16] |= (both & low_mask) << (pair * low_bits % 16);
            let (word, lowest) = internal::high_bits(pair as u32, high_bits as u32);
            high[word] |= (both >> low_bits & high_mask) << lowest;
        }
        write(record.low, lane, &low, bytes);
        write(record.high, lane, &high, bytes);
    }
}

/// A row's scales in one record. The plane takes as many of them as it has words.
// Here and below: the loops over rows and lanes are unrolled, and would each get a copy.
#[inline(never)]
fn scale_fields(record: &Record, blocks: &[Block; MOST_BLOCKS]) -> [u16; 6] {
    let d = blocks.map(|block| f16::from_f32(block.scale).to_bits());
    let m = blocks.map(|block| f16::from_f32(block.offset).to_bits());
    let small = blocks.map(|block| u16::from_le_bytes(block.bytes));
    match record.encoding.scales {
        WeightScales::Half { .. } => [d[0], d[1], 0, 0, 0, 0],
        WeightScales::HalfAndOffset => [d[0], d[1], m[0], m[1], 0, 0],
        WeightScales::TwoLevel { .. } | WeightScales::TwoLevelAndOffset => {
            [small[0], small[1], small[2], small[3], d[0], m[0]]
        }
        WeightScales::PowerOfTwo => [small[0] | small[1] << 8, 0, 0, 0, 0, 0],
        WeightScales::E4m3 => [small[0], small[1], 0, 0, 0, 0],
        WeightScales::Float(_) => {
            let [first, second] =
                [0, 1].map(|nth| blocks[nth].scale.to_bits() | u32::from(blocks[nth].zero_point));
            [first as u16, (first >> 16) as u16, second as u16, (second >> 16) as u16, 0, 0]
        }
        WeightScales::None => [0; 6],
    }
}

#[inline(never)]
fn write(plane: Plane, owner: usize, words: &[u32], record: &mut [u8]) {
    let mut words = words.iter();
    for run in plane.runs() {
        let count = run.words as usize;
        let places = record[run.offset as usize + 4 * count * owner..].as_chunks_mut().0;
        places[..count]
            .iter_mut()
            .zip(&mut words)
            .for_each(|(place, word)| *place = word.to_le_bytes());
    }
}
