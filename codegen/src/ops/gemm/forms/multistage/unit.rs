//! What the main loop asks of whatever multiplies, and how each wants its factors in shared memory.

use tilebake_dispatch::internal::Signature;
use tilebake_dispatch::{Arch, Operand, Tile};

use crate::ops::gemm::operands::major;
use crate::ptx::{Number, Sum};
use crate::tiles::ring::cp_async::Filled;
use crate::tiles::{
    Accumulator, Arrangement, CHUNK_BYTES, Major, Point, SharedTile, TileLayout, WarpPart,
};

/// The tensor cores or the FMA units, as one warp uses them.
pub(super) trait Unit<'k> {
    fn arrangement(&self) -> Arrangement<'k>;

    /// The warp's operands for one slice of a stage.
    fn load(&self, stage: &Filled<'k>, slice: u32) -> Fragments<'k>;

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

/// A lane's registers of A, and then those of each B.
pub(super) struct Fragments<'k>(pub(super) Vec<Vec<Number<'k>>>);

/// Fragments on their way from one iteration of a loop to the next.
pub(super) struct Carried<'k>(Vec<Vec<Sum<'k>>>);

impl<'k> Carried<'k> {
    pub(super) fn new(fragments: &Fragments<'k>) -> Self {
        Self(
            fragments
                .0
                .iter()
                .map(|factor| factor.iter().copied().map(Sum::new).collect())
                .collect(),
        )
    }

    pub(super) fn get(&self) -> Fragments<'k> {
        Fragments(
            self.0.iter().map(|factor| factor.iter().map(|kept| kept.get()).collect()).collect(),
        )
    }

    pub(super) fn set(&self, fragments: &Fragments<'k>) {
        for (kept, &register) in self.0.iter().flatten().zip(fragments.0.iter().flatten()) {
            kept.set(register);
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
