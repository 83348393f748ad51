//! What the main loop asks of whatever multiplies, and how each wants its factors in shared memory.

use tilebake_dispatch::internal::{BAND_ROWS, Signature};
use tilebake_dispatch::{Arch, Operand, Tile};

use crate::ops::gemm::operands::{major, record};
use crate::ptx::{Builder, Number, Sum, Var};
use crate::tiles::quantised::Words;
use crate::tiles::ring::cp_async::Filled;
use crate::tiles::{
    Accumulator, Arrangement, CHUNK_BYTES, Major, Point, SharedTile, TileLayout, WarpPart,
};

/// The tensor cores or the FMA units, as one warp uses them.
pub(super) trait Unit<'k> {
    fn arrangement(&self) -> Arrangement<'k>;

    /// The warp's operands for the slice of a stage after `earlier`, or for the first.
    fn load(&self, stage: &Filled<'k>, earlier: Option<&Fragments<'k>>) -> Fragments<'k>;

    /// Adds their products to the sums of each B.
    fn multiply(&self, fragments: &Fragments<'k>, sums: &[Accumulator<'k>]);
}

/// The part of K that one round of multiplies covers.
pub(super) fn slice_depth(arch: Arch, signature: Signature) -> u32 {
    let bytes = if arch.is_at_least(Arch::Sm80) { 2 * CHUNK_BYTES } else { CHUNK_BYTES };
    if signature.uses_tensor_cores(arch) { bytes / signature.dtype.bytes() as u32 } else { 1 }
}

/// One factor's part of a stage.
pub(super) fn layout(arch: Arch, signature: Signature, tile: Tile, operand: Operand) -> TileLayout {
    if let Some(record) = record(signature, operand) {
        return TileLayout::dense(tile.n / BAND_ROWS, record.bytes());
    }
    let dtype = signature.format(operand).dtype();
    let major = major(signature.layout, operand);
    let swizzled = major.layout(if operand == Operand::A { tile.m } else { tile.n }, tile.k, dtype);
    match (signature.uses_tensor_cores(arch), major, dtype.bytes()) {
        // An FMA's operands are neighbours along m or n, however they are stored.
        (false, Major::K, _) => swizzled.transposed(),
        (false, Major::Mn, _) => swizzled.padded_to(swizzled.columns * swizzled.element_bytes),
        // `ldmatrix` cannot load these. A plain load reads 32 bytes of each of four rows at once.
        (true, _, 8) | (true, Major::Mn, 4) => swizzled
            .padded_to((swizzled.columns * swizzled.element_bytes + 32).next_multiple_of(64) - 32),
        _ => swizzled,
    }
}

/// Of A and then of each B, for a warp whose sums start at `place` in the tile.
pub(super) fn warp_parts<'k>(
    tiles: impl Iterator<Item = SharedTile<'k>>,
    place: Point<'k>,
    [rows, columns]: [u32; 2],
) -> Vec<WarpPart<'k>> {
    let part = |(index, tile)| match index {
        0 => WarpPart { tile, first: place.row, lines: rows },
        _ => WarpPart { tile, first: place.column, lines: columns },
    };
    tiles.enumerate().map(part).collect()
}

/// A lane's registers for one slice.
pub(super) struct Fragments<'k> {
    pub(super) slice: u32,
    /// A's, and then those of each B that is not quantised.
    pub(super) factors: Vec<Vec<Number<'k>>>,
    /// For each band of each B that is. They serve several slices, and are widened as they are used.
    pub(super) bands: Vec<Words<'k>>,
}

impl Fragments<'_> {
    pub(super) fn slice_after(earlier: Option<&Self>) -> u32 {
        earlier.map_or(0, |earlier| earlier.slice + 1)
    }
}

/// A step's first fragments, on their way from one iteration of a loop to the next.
pub(super) struct Carried<'k> {
    factors: Vec<Vec<Sum<'k>>>,
    bands: Vec<Words<'k>>,
    words: Vec<Var<'k, u32>>,
}

impl<'k> Carried<'k> {
    pub(super) fn new(k: &'k Builder, Fragments { factors, bands, .. }: Fragments<'k>) -> Self {
        let factors =
            factors.into_iter().map(|factor| factor.into_iter().map(Sum::new).collect()).collect();
        let words = bands.iter().flat_map(Words::iter).map(|word| k.var(word)).collect();
        Self { factors, bands, words }
    }

    pub(super) fn get(&self) -> Fragments<'k> {
        let factors = self
            .factors
            .iter()
            .map(|factor| factor.iter().map(|kept| kept.get()).collect())
            .collect();
        let mut words = self.words.iter().map(|word| word.get());
        Fragments {
            slice: 0,
            factors,
            bands: self.bands.iter().map(|band| band.replaced(&mut words)).collect(),
        }
    }

    pub(super) fn set(&self, fragments: &Fragments<'k>) {
        for (kept, &register) in
            self.factors.iter().flatten().zip(fragments.factors.iter().flatten())
        {
            kept.set(register);
        }
        for (kept, word) in self.words.iter().zip(fragments.bands.iter().flat_map(Words::iter)) {
            kept.set(word);
        }
    }
}

/// Each row with each column. It goes back and forth, so that each multiply shares an operand with
/// the one before it, and finds it in the operand reuse cache.
pub(super) fn serpentine(rows: usize, columns: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..columns).flat_map(move |column| {
        (0..rows).map(move |step| (if column % 2 == 0 { step } else { rows - 1 - step }, column))
    })
}
