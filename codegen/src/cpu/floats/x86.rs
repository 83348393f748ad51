//! In AVX2 and AVX-512.

use tilebake_dispatch::DType;

use super::{Binary, Floats};
use crate::cpu::assembly::{Isa, Vector, Widening, Word, emit};
use crate::cpu::x86::{WORDS, X86};

/// With the lowest bit that bf16 keeps, it carries exactly when rounding to nearest even goes up.
const BELOW_HALF: u32 = 0x7fff;

impl<const BYTES: usize> Floats for X86<BYTES> {
    const VECTORS: usize = if Self::IS_512 { 32 } else { 16 };

    fn load_word(&mut self, to: Word, base: Word, offset: usize) {
        emit!(self, "mov {},[{}+{offset}]", WORDS[to.0], WORDS[base.0]);
    }

    fn prefetch_far(&mut self, base: Word, offset: Word) {
        emit!(self, "prefetcht1 [{}+{}]", WORDS[base.0], WORDS[offset.0]);
    }

    fn fill(&mut self, to: Vector, bits: u32, spare: Word) {
        emit!(self, "mov {0},{bits}\nvmovq xmm{1},{0}", WORDS[spare.0], to.0);
        emit!(self, "vbroadcastss {},xmm{}", Self::whole(to), to.0);
    }

    fn broadcast(&mut self, to: Vector, base: Word, offset: usize) {
        emit!(self, "vbroadcastss {},[{}+{offset}]", Self::whole(to), WORDS[base.0]);
    }

    fn binary(&mut self, operation: Binary, to: Vector, a: Vector, b: Vector) {
        let name = match operation {
            Binary::Add => "add",
            Binary::Subtract => "sub",
            Binary::Multiply => "mul",
            Binary::Divide => "div",
            Binary::Max => "max",
            Binary::Min => "min",
        };
        emit!(self, "v{name}ps {}", [to, a, b].map(Self::whole).join(","));
    }

    fn horner_step(&mut self, value: Vector, factor: Vector, addend: Vector) {
        emit!(self, "vfmadd213ps {}", [value, factor, addend].map(Self::whole).join(","));
    }

    fn shift_to_exponent(&mut self, value: Vector) {
        emit!(self, "vpslld {0},{0},23", Self::whole(value));
    }

    fn add_multiples(&mut self, pairs: &[[Vector; 2]], base: Word, offset: usize, spare: Vector) {
        self.broadcast(spare, base, offset);
        pairs.iter().for_each(|&[sum, vector]| self.multiply_add(sum, vector, spare));
    }

    /// Each round adds neighbours in two registers, to make one: first lanes, and then 16 bytes.
    fn totals(&mut self, Vector(first): Vector, spare: Vector) {
        for distance in (0..Self::LANES.ilog2()).map(|round| 1 << round) {
            let (opcode, [evens, odds]) = match (distance, Self::IS_512) {
                (1 | 2, _) => ("vshufps", [0x88, 0xdd]),
                (_, true) => ("vshuff32x4", [0x88, 0xdd]),
                (_, false) => ("vperm2f128", [0x20, 0x31]),
            };
            for low in (first..first + Self::LANES).step_by(2 * distance) {
                let [a, b, other] = [Vector(low), Vector(low + distance), spare].map(Self::whole);
                emit!(self, "{opcode} {other},{a},{b},{odds}\n{opcode} {a},{a},{b},{evens}");
                self.binary(Binary::Add, Vector(low), Vector(low), spare);
            }
        }
    }

    fn max_of_fours(&mut self, value: Vector, spare: Vector) {
        let swaps: &[_] = match Self::IS_512 {
            true => &[("vshuff32x4", 0x4e), ("vshuff32x4", 0xb1)],
            false => &[("vperm2f128", 0x01)],
        };
        for (opcode, control) in swaps {
            emit!(self, "{opcode} {},{1},{1},{control}", Self::whole(spare), Self::whole(value));
            self.binary(Binary::Max, value, value, spare);
        }
    }

    fn prepare_to_narrow(&mut self, [below_half, ..]: [Vector; 3], spare: Word) {
        if self.stored() == DType::Bf16 {
            self.fill(below_half, BELOW_HALF, spare);
        }
    }

    fn store_narrowed(&mut self, from: Vector, base: Word, offset: usize, own: [Vector; 3]) {
        let to = format!("[{}+{offset}]", WORDS[base.0]);
        let [value, below_half, odd] = [from, own[0], own[1]].map(Self::whole);
        match Widening::of(self.stored()) {
            Widening::None => self.store(from, base, offset),
            Widening::FromF16 => emit!(self, "vcvtps2ph {to},{value},0"),
            Widening::FromBf16 => {
                emit!(self, "vpslld {odd},{value},15\nvpsrld {odd},{odd},31");
                emit!(self, "vpaddd {value},{value},{below_half}\nvpaddd {value},{value},{odd}");
                emit!(self, "vpsrld {value},{value},16");
                if Self::IS_512 {
                    emit!(self, "vpmovdw {to},{value}");
                } else {
                    let [low, high] = [from.0, own[1].0];
                    emit!(self, "vextracti128 xmm{high},{value},1");
                    emit!(self, "vpackusdw xmm{low},xmm{low},xmm{high}\nvmovups {to},xmm{low}");
                }
            }
        }
    }
}
