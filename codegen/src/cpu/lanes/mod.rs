//! What decoding quantised weights needs of an instruction set: bits, bytes and integers, in lanes of
//! four bytes.

mod neon;
mod x86;

use std::mem;
use std::ops::Range;

use super::assembly::{Isa, Vector, Word, emit};

/// The labels of constants start here, clear of those of loops.
const FIRST_CONSTANT: usize = 200;

#[derive(Clone, Copy)]
pub(crate) struct Address {
    pub(crate) base: Word,
    pub(crate) index: Option<Word>,
    pub(crate) offset: usize,
}

impl Word {
    pub(crate) fn plus(self, offset: usize) -> Address {
        Address { base: self, index: None, offset }
    }
}

/// Where a whole vector is.
#[derive(Clone, Copy)]
pub(crate) enum Source {
    Register(Vector),
    Memory(Address),
    /// After this label, at the end of the routine.
    Constant(usize),
}

impl From<Vector> for Source {
    fn from(vector: Vector) -> Self {
        Self::Register(vector)
    }
}

impl From<Address> for Source {
    fn from(address: Address) -> Self {
        Self::Memory(address)
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Op {
    And,
    Xor,
    Add,
    Multiply,
    MaxUnsigned,
    AddFloats,
    MultiplyFloats,
    DivideFloats,
    /// Each byte of the second picks one of the first's 16 around it.
    Pick,
}

#[derive(Clone, Copy)]
pub(crate) enum Shift {
    Left,
    Right,
    RightSigned,
}

/// What a load widens to the lanes: f16 to f32, and bytes to i32.
#[derive(Clone, Copy)]
pub(crate) enum Narrow {
    F16,
    I8,
    U8,
}

/// How an instruction set adds up four products of bytes in each lane.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Dot {
    /// In one instruction, with unsigned weights.
    Unsigned,
    /// In one instruction, with signed weights.
    Signed,
    /// With unsigned weights, into two sums of 16 bits that saturate.
    Pairs,
}

/// The products that one call of [`Lanes::dot`] is for.
#[derive(Clone, Copy)]
pub(crate) struct Bytes {
    pub(crate) dot: Dot,
    pub(crate) weights: Vector,
    /// Under [`Dot::Pairs`], those of weights that are signed.
    pub(crate) magnitudes: Option<Vector>,
    /// Under [`Dot::Pairs`], the 16-bit ones that join two sums. Without them, they stay apart.
    pub(crate) ones: Option<Source>,
}

/// A word of activations, in the register that [`Lanes::load_activation`] gave it.
#[derive(Clone, Copy)]
pub(crate) struct Activation {
    pub(crate) register: Vector,
    /// Which word of its block it is.
    pub(crate) nth: usize,
}

pub(crate) trait Lanes: Isa {
    /// Those that a kernel may use.
    const FREE_VECTORS: usize;
    /// Those that processors with these vectors may have, the best first.
    const DOTS: &[Dot];
    /// The rows and panels of each tile, for activations that are floats and for bytes. A tile of one
    /// row needs enough panels to hide the latency of a sum.
    const FLOAT_TILES: &[[usize; 2]];
    const BYTE_TILES: &[[usize; 2]];

    fn set(&mut self, to: Word, value: isize);
    fn advance(&mut self, word: Word, by: isize);
    fn jump(&mut self, label: &str);
    fn prefetch_at(&mut self, address: Address);

    fn fetch(&mut self, to: Vector, from: Source);
    fn fetch_narrow(&mut self, to: Vector, narrow: Narrow, from: Address);
    /// One word, to every lane.
    fn broadcast(&mut self, to: Vector, from: Address);
    /// Makes a word of the block at `block` ready to be multiplied. The words come in order.
    fn load_activation(&mut self, word: Activation, block: Address);
    fn store_first_lane(&mut self, from: Vector, to: Address);
    /// Narrows 32 integers to bytes. It spoils their registers.
    fn store_bytes(&mut self, from: &[Vector], to: Address);

    fn apply(&mut self, op: Op, to: Vector, a: Vector, b: impl Into<Source>);
    fn shift(&mut self, shift: Shift, to: Vector, from: impl Into<Source>, bits: u32);
    /// Copies the bits of `from` under the mask to `to`, which has zeros there. It spoils `from`.
    fn merge(&mut self, to: Vector, from: Vector, mask: Source);
    /// Gives every lane the result of `op` on all of them.
    fn reduce(&mut self, op: Op, vector: Vector, spare: Vector);
    fn convert_to_float(&mut self, vector: Vector);
    /// To the nearest integer, or the even one.
    fn round(&mut self, vector: Vector);
    fn magnitudes_of_bytes(&mut self, to: Vector, from: Vector);

    /// `sum += weights * x`, on floats.
    fn multiply_word(&mut self, sum: Vector, weights: Vector, x: Activation);
    fn dot(&mut self, sum: Vector, bytes: Bytes, x: Activation, spare: Vector);
    /// Adds the two 16-bit sums in each lane.
    fn join_pairs(&mut self, sum: Vector, ones: Source);
    /// `sum = sum * factor + total`, with one rounding.
    fn scale_onto(&mut self, sum: Vector, factor: Vector, total: Address);

    /// Runs `body` first, and then once in every `period` times that it is reached.
    fn once_in(&mut self, period: usize, counter: Word, body: impl FnOnce(&mut Self)) {
        let end = self.listing().label();
        self.count_down(counter, 1, false, &format!("{end}f"));
        self.set(counter, period as isize - 1);
        body(self);
        emit!(self, "{end}:");
    }
}

/// The constants of a routine, each 16 bytes that repeat. The first few get the registers that it
/// leaves free.
pub(crate) struct Constants {
    values: Vec<[u8; 16]>,
    registers: Range<usize>,
}

impl Constants {
    pub(crate) fn table(&mut self, value: [u8; 16]) -> Source {
        let nth = self.values.iter().position(|known| *known == value).unwrap_or_else(|| {
            self.values.push(value);
            self.values.len() - 1
        });
        let register = self.registers.clone().nth(nth).map(Vector);
        register.map_or(Source::Constant(FIRST_CONSTANT + nth), Source::Register)
    }

    pub(crate) fn word(&mut self, value: u32) -> Source {
        self.table(std::array::from_fn(|nth| value.to_le_bytes()[nth % 4]))
    }

    pub(crate) fn byte(&mut self, value: u8) -> Source {
        self.table([value; 16])
    }

    pub(crate) fn floats(&mut self, values: [f32; 4]) -> Source {
        self.table(std::array::from_fn(|nth| values[nth / 4].to_le_bytes()[nth % 4]))
    }

    pub(crate) fn float(&mut self, value: f32) -> Source {
        self.word(value.to_bits())
    }
}

/// Writes a routine that uses so many registers of its own, and places its constants.
pub(crate) fn with_constants<I: Lanes>(
    k: &mut I,
    registers: usize,
    write: impl FnOnce(&mut I, &mut Constants),
) {
    assert!(registers <= I::FREE_VECTORS, "{} has no room for {registers} vectors", I::NAME);
    let mut constants = Constants { values: Vec::new(), registers: registers..I::FREE_VECTORS };
    write(k, &mut constants);
    let body = mem::take(&mut k.listing().text);
    for (register, nth) in constants.registers.zip(0..constants.values.len()) {
        k.fetch(Vector(register), Source::Constant(FIRST_CONSTANT + nth));
    }
    k.listing().text += &body;
    let end = k.listing().label();
    k.jump(&format!("{end}f"));
    emit!(k, ".balign {}", I::VECTOR_BYTES);
    for (label, value) in (FIRST_CONSTANT..).zip(constants.values) {
        let bytes = value.map(|byte| byte.to_string()).join(",");
        emit!(k, "{label}:\n.rept {}\n.byte {bytes}\n.endr", I::VECTOR_BYTES / value.len());
    }
    emit!(k, "{end}:");
}
