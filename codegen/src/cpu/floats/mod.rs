//! Arithmetic on vectors of f32, for micro-kernels that do more than multiply and add.

mod neon;
mod x86;

use super::assembly::{Isa, Vector, Word, emit};

/// An operation on each lane of two vectors.
#[derive(Clone, Copy)]
pub(crate) enum Binary {
    Add,
    Subtract,
    Multiply,
    Divide,
    /// It keeps a NaN in its second operand, as does `Min`.
    Max,
    Min,
}

/// An assembler whose sums are of f32.
pub(crate) trait Floats: Isa {
    /// The vector registers that a routine may name.
    const VECTORS: usize;
    /// The lanes of one.
    const LANES: usize = Self::VECTOR_BYTES / size_of::<f32>();

    fn load_word(&mut self, to: Word, base: Word, offset: usize);
    /// Brings a line as near as the second cache.
    fn prefetch_far(&mut self, base: Word, offset: Word);

    /// These bits in every lane.
    fn fill(&mut self, to: Vector, bits: u32, spare: Word);
    fn broadcast(&mut self, to: Vector, base: Word, offset: usize);
    fn binary(&mut self, operation: Binary, to: Vector, a: Vector, b: Vector);
    /// `value = value * factor + addend`.
    fn horner_step(&mut self, value: Vector, factor: Vector, addend: Vector);
    /// Moves the lowest bits of each lane into its exponent field.
    fn shift_to_exponent(&mut self, value: Vector);
    /// For each sum and vector, adds to the sum the vector times one f32 in memory.
    fn add_multiples(&mut self, pairs: &[[Vector; 2]], base: Word, offset: usize, spare: Vector);
    /// Leaves in lane i of `first` the total of the register that is i past it. It spoils the others.
    fn totals(&mut self, first: Vector, spare: Vector);
    /// Gives each lane the greatest of those that are a multiple of four lanes from it.
    fn max_of_fours(&mut self, value: Vector, spare: Vector);
    /// Readies the registers that [`Self::store_narrowed`] needs.
    fn prepare_to_narrow(&mut self, own: [Vector; 3], spare: Word);
    /// Rounds to the stored type, to nearest even, and spoils `from`. A NaN must have a clear lower half.
    fn store_narrowed(&mut self, from: Vector, base: Word, offset: usize, own: [Vector; 3]);

    /// Has the assembler write `body` so many times, which keeps the generated source short.
    fn repeat(&mut self, times: usize, body: impl FnOnce(&mut Self)) {
        emit!(self, ".rept {times}");
        body(self);
        emit!(self, ".endr");
    }
}
