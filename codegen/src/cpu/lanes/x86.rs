//! AVX2 with or without AVX-VNNI, and AVX-512 with BW and VNNI.

use super::{Activation, Address, Bytes, Dot, Lanes, Narrow, Op, Shift, Source};
use crate::cpu::assembly::{Isa, Vector, Word, emit};
use crate::cpu::x86::{WORDS, X86};

fn memory(Address { base, index, offset }: Address) -> String {
    match index {
        Some(index) => format!("[{}+{}+{offset}]", WORDS[base.0], WORDS[index.0]),
        None => format!("[{}+{offset}]", WORDS[base.0]),
    }
}

impl<const BYTES: usize> X86<BYTES> {
    fn source(source: impl Into<Source>) -> String {
        match source.into() {
            Source::Register(vector) => Self::whole(vector),
            Source::Memory(address) => memory(address),
            Source::Constant(label) => format!("[rip+{label}f]"),
        }
    }

    fn binary(&mut self, opcode: &str, to: Vector, a: Vector, b: impl Into<Source>) {
        emit!(self, "{opcode} {},{},{}", Self::whole(to), Self::whole(a), Self::source(b));
    }

    fn unary(&mut self, opcode: &str, to: Vector, from: impl Into<Source>) {
        emit!(self, "{opcode} {},{}", Self::whole(to), Self::source(from));
    }
}

impl<const BYTES: usize> Lanes for X86<BYTES> {
    const FREE_VECTORS: usize = Self::REGISTERS;
    const DOTS: &[Dot] = if Self::IS_512 { &[Dot::Unsigned] } else { &[Dot::Unsigned, Dot::Pairs] };
    // Taller tiles decode less for each row, but measure slower: scaling their sums takes too long to
    // overlap with the next block.
    const FLOAT_TILES: &[[usize; 2]] =
        if Self::IS_512 { &[[1, 6], [2, 4], [4, 4], [6, 2]] } else { &[[1, 3], [2, 2], [5, 1]] };
    const BYTE_TILES: &[[usize; 2]] =
        if Self::IS_512 { &[[1, 4], [2, 4], [4, 4], [6, 2]] } else { &[[1, 2], [2, 1], [4, 1]] };

    fn set(&mut self, to: Word, value: isize) {
        emit!(self, "mov {},{value}", WORDS[to.0]);
    }

    fn advance(&mut self, word: Word, by: isize) {
        emit!(self, "add {},{by}", WORDS[word.0]);
    }

    fn jump(&mut self, label: &str) {
        emit!(self, "jmp {label}");
    }

    fn prefetch_at(&mut self, address: Address) {
        emit!(self, "prefetcht0 {}", memory(address));
    }

    fn fetch(&mut self, to: Vector, from: Source) {
        self.unary("vmovups", to, from);
    }

    fn fetch_narrow(&mut self, to: Vector, narrow: Narrow, from: Address) {
        let opcode = match narrow {
            Narrow::F16 => "vcvtph2ps",
            Narrow::I8 => "vpmovsxbd",
            Narrow::U8 => "vpmovzxbd",
        };
        self.unary(opcode, to, from);
    }

    fn broadcast(&mut self, to: Vector, from: Address) {
        self.unary("vbroadcastss", to, from);
    }

    fn load_activation(&mut self, Activation { register, nth }: Activation, block: Address) {
        self.broadcast(register, Address { offset: block.offset + 4 * nth, ..block });
    }

    fn store_first_lane(&mut self, Vector(from): Vector, to: Address) {
        emit!(self, "vmovss {},xmm{from}", memory(to));
    }

    fn store_bytes(&mut self, from: &[Vector], to: Address) {
        if let &[a, b, c, d] = from {
            // Packing works within each half, so the halves' words alternate in the result.
            self.binary("vpackssdw", a, a, b);
            self.binary("vpackssdw", c, c, d);
            self.binary("vpacksswb", a, a, c);
            let [a, b, c] = [a.0, b.0, c.0];
            emit!(self, "vextracti128 xmm{b},ymm{a},1");
            emit!(self, "vpunpckhdq xmm{c},xmm{a},xmm{b}\nvpunpckldq xmm{a},xmm{a},xmm{b}");
            emit!(self, "vinserti128 ymm{a},ymm{a},xmm{c},1\nvmovups {},ymm{a}", memory(to));
        } else {
            for (offset, &vector) in (to.offset..).step_by(BYTES / 4).zip(from) {
                let to = memory(Address { offset, ..to });
                emit!(self, "vpmovsdb {to},{}", Self::whole(vector));
            }
        }
    }

    fn apply(&mut self, op: Op, to: Vector, a: Vector, b: impl Into<Source>) {
        let opcode = match op {
            Op::And if Self::IS_512 => "vpandd",
            Op::And => "vpand",
            Op::Xor if Self::IS_512 => "vpxord",
            Op::Xor => "vpxor",
            Op::Add => "vpaddd",
            Op::Multiply => "vpmulld",
            Op::MaxUnsigned => "vpmaxud",
            Op::AddFloats => "vaddps",
            Op::MultiplyFloats => "vmulps",
            Op::DivideFloats => "vdivps",
            Op::Pick => "vpshufb",
        };
        self.binary(opcode, to, a, b);
    }

    fn shift(&mut self, shift: Shift, to: Vector, from: impl Into<Source>, bits: u32) {
        let mut from = from.into();
        if !Self::IS_512 && !matches!(from, Source::Register(_)) {
            self.fetch(to, from);
            from = to.into();
        }
        let opcode = match shift {
            Shift::Left => "vpslld",
            Shift::Right => "vpsrld",
            Shift::RightSigned => "vpsrad",
        };
        emit!(self, "{opcode} {},{},{bits}", Self::whole(to), Self::source(from));
    }

    fn merge(&mut self, to: Vector, from: Vector, mask: Source) {
        if Self::IS_512 {
            let [to, from] = [to, from].map(Self::whole);
            emit!(self, "vpternlogd {to},{from},{},0xf8", Self::source(mask));
        } else {
            self.apply(Op::And, from, from, mask);
            self.binary("vpor", to, to, from);
        }
    }

    fn reduce(&mut self, op: Op, vector: Vector, spare: Vector) {
        let (own, other) = (Self::whole(vector), Self::whole(spare));
        let across: &[_] = if Self::IS_512 {
            &[("vshuff32x4", 0x4e), ("vshuff32x4", 0xb1)]
        } else {
            &[("vperm2f128", 1)]
        };
        for (opcode, control) in across.iter().chain(&[("vshufps", 0x4e), ("vshufps", 0xb1)]) {
            emit!(self, "{opcode} {other},{own},{own},{control}");
            self.apply(op, vector, vector, spare);
        }
    }

    fn convert_to_float(&mut self, vector: Vector) {
        self.unary("vcvtdq2ps", vector, vector);
    }

    fn round(&mut self, vector: Vector) {
        self.unary("vcvtps2dq", vector, vector);
    }

    fn magnitudes_of_bytes(&mut self, to: Vector, from: Vector) {
        self.unary("vpabsb", to, from);
    }

    fn multiply_word(&mut self, sum: Vector, weights: Vector, x: Activation) {
        self.multiply_add(sum, weights, x.register);
    }

    fn dot(&mut self, sum: Vector, bytes: Bytes, x: Activation, spare: Vector) {
        if bytes.dot == Dot::Unsigned {
            // Without the prefix it would be AVX-512's encoding. `asm!` takes a doubled brace for one.
            let opcode = if Self::IS_512 { "vpdpbusd" } else { "{{vex}} vpdpbusd" };
            return self.binary(opcode, sum, bytes.weights, x.register);
        }
        if let Some(magnitudes) = bytes.magnitudes {
            self.binary("vpsignb", spare, x.register, bytes.weights);
            self.binary("vpmaddubsw", spare, magnitudes, spare);
        } else {
            self.binary("vpmaddubsw", spare, bytes.weights, x.register);
        }
        if let Some(ones) = bytes.ones {
            self.join_pairs(spare, ones);
        }
        self.binary(if bytes.ones.is_some() { "vpaddd" } else { "vpaddw" }, sum, sum, spare);
    }

    fn join_pairs(&mut self, sum: Vector, ones: Source) {
        self.binary("vpmaddwd", sum, sum, ones);
    }

    fn scale_onto(&mut self, sum: Vector, factor: Vector, total: Address) {
        self.binary("vfmadd213ps", sum, factor, total);
    }
}
