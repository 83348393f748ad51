//! In Advanced SIMD.

use tilebake_dispatch::DType;

use super::{Binary, Floats};
use crate::cpu::assembly::{Isa, Vector, Widening, Word, emit};
use crate::cpu::neon::{Neon, TEMPORARY, name};

/// One past those that the kernels use.
const TEMPORARY_VECTOR: Vector = Vector(Neon::VECTORS);
/// With the lowest bit that bf16 keeps, it carries exactly when rounding to nearest even goes up.
const BELOW_HALF: u32 = 0x7fff;

impl Floats for Neon {
    const VECTORS: usize = 31;

    fn load_word(&mut self, to: Word, base: Word, offset: usize) {
        emit!(self, "ldr {},[{},#{offset}]", name(to), name(base));
    }

    fn prefetch_far(&mut self, base: Word, offset: Word) {
        emit!(self, "prfm pldl2keep,[{},{}]", name(base), name(offset));
    }

    fn fill(&mut self, Vector(to): Vector, bits: u32, spare: Word) {
        let word = name(spare).replace('x', "w");
        emit!(self, "movz {word},#{}\nmovk {word},#{},lsl #16", bits & 0xffff, bits >> 16);
        emit!(self, "dup v{to}.4s,{word}");
    }

    fn broadcast(&mut self, Vector(to): Vector, base: Word, offset: usize) {
        emit!(self, "add {},{},#{offset}", name(TEMPORARY), name(base));
        // The text is a template of `asm!`, in which a brace is written twice.
        emit!(self, "ld1r {{{{v{to}.4s}}}},[{}]", name(TEMPORARY));
    }

    fn binary(&mut self, operation: Binary, to: Vector, a: Vector, b: Vector) {
        let opcode = match operation {
            Binary::Add => "fadd",
            Binary::Subtract => "fsub",
            Binary::Multiply => "fmul",
            Binary::Divide => "fdiv",
            Binary::Max => "fmax",
            Binary::Min => "fmin",
        };
        emit!(self, "{opcode} v{}.4s,v{}.4s,v{}.4s", to.0, a.0, b.0);
    }

    /// Its FMA can only overwrite the addend.
    fn horner_step(&mut self, value: Vector, factor: Vector, addend: Vector) {
        emit!(self, "mov v{}.16b,v{}.16b", TEMPORARY_VECTOR.0, addend.0);
        self.multiply_add(TEMPORARY_VECTOR, value, factor);
        emit!(self, "mov v{}.16b,v{}.16b", value.0, TEMPORARY_VECTOR.0);
    }

    fn shift_to_exponent(&mut self, Vector(value): Vector) {
        emit!(self, "shl v{value}.4s,v{value}.4s,#23");
    }

    fn add_multiples(&mut self, pairs: &[[Vector; 2]], base: Word, offset: usize, spare: Vector) {
        emit!(self, "ldr s{},[{},#{offset}]", spare.0, name(base));
        for [Vector(sum), Vector(vector)] in pairs {
            emit!(self, "fmla v{sum}.4s,v{vector}.4s,v{}.s[0]", spare.0);
        }
    }

    fn totals(&mut self, Vector(a): Vector, _spare: Vector) {
        for (low, high) in [(a, a + 1), (a + 2, a + 3), (a, a + 2)] {
            emit!(self, "faddp v{low}.4s,v{low}.4s,v{high}.4s");
        }
    }

    /// There are only four lanes.
    fn max_of_fours(&mut self, _value: Vector, _spare: Vector) {}

    fn prepare_to_narrow(&mut self, [below_half, one, _]: [Vector; 3], spare: Word) {
        if self.stored() == DType::Bf16 {
            self.fill(below_half, BELOW_HALF, spare);
            self.fill(one, 1, spare);
        }
    }

    fn store_narrowed(&mut self, from: Vector, base: Word, offset: usize, own: [Vector; 3]) {
        let (Vector(value), [Vector(below_half), Vector(one), Vector(odd)]) = (from, own);
        match Widening::of(self.stored()) {
            Widening::None => return self.store(from, base, offset),
            Widening::FromF16 => emit!(self, "fcvtn v{value}.4h,v{value}.4s"),
            Widening::FromBf16 => {
                emit!(self, "ushr v{odd}.4s,v{value}.4s,#16\nand v{odd}.16b,v{odd}.16b,v{one}.16b");
                emit!(self, "add v{odd}.4s,v{odd}.4s,v{below_half}.4s");
                emit!(self, "addhn v{value}.4h,v{value}.4s,v{odd}.4s");
            }
        }
        emit!(self, "str d{value},[{},#{offset}]", name(base));
    }
}
