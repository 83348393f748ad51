//! Advanced SIMD, with the dot products of Armv8.2 for activations that are bytes.

use super::{Activation, Address, Bytes, Dot, Lanes, Narrow, Op, Shift, Source};
use crate::cpu::assembly::{Isa, Vector, Word, emit};
use crate::cpu::neon::{Neon, TEMPORARY, name};

/// Holds the operands that x86 would take from memory.
const LOADED: Vector = Vector(31);

impl Neon {
    /// No addressing mode has both an index and an offset.
    fn memory(&mut self, Address { base, index, offset }: Address) -> String {
        let base = index.map_or(base, |index| {
            emit!(self, "add {},{},{}", name(TEMPORARY), name(base), name(index));
            TEMPORARY
        });
        format!("[{},#{offset}]", name(base))
    }

    /// `opcode` on the part of a register that `size` names.
    fn access(&mut self, opcode: &str, size: char, Vector(vector): Vector, address: Address) {
        let address = self.memory(address);
        emit!(self, "{opcode} {size}{vector},{address}");
    }

    fn register(&mut self, source: impl Into<Source>) -> usize {
        match source.into() {
            Source::Register(vector) => vector.0,
            source @ (Source::Memory(_) | Source::Constant(_)) => {
                self.fetch(LOADED, source);
                LOADED.0
            }
        }
    }
}

impl Lanes for Neon {
    const FREE_VECTORS: usize = LOADED.0;
    const DOTS: &[Dot] = &[Dot::Signed];
    const FLOAT_TILES: &[[usize; 2]] = &[[1, 2], [2, 2], [4, 1]];
    const BYTE_TILES: &[[usize; 2]] = &[[1, 2], [2, 2], [4, 1]];

    fn set(&mut self, to: Word, value: isize) {
        emit!(self, "mov {},#{value}", name(to));
    }

    fn advance(&mut self, word: Word, by: isize) {
        let opcode = if by < 0 { "sub" } else { "add" };
        emit!(self, "{opcode} {0},{0},#{1}", name(word), by.abs());
    }

    fn jump(&mut self, label: &str) {
        emit!(self, "b {label}");
    }

    fn prefetch_at(&mut self, address: Address) {
        let address = self.memory(address);
        emit!(self, "prfm pldl1keep,{address}");
    }

    fn fetch(&mut self, to: Vector, from: Source) {
        match from {
            Source::Register(from) => emit!(self, "mov v{}.16b,v{}.16b", to.0, from.0),
            Source::Memory(address) => self.access("ldr", 'q', to, address),
            Source::Constant(label) => emit!(self, "ldr q{},{label}f", to.0),
        }
    }

    fn fetch_narrow(&mut self, vector @ Vector(to): Vector, narrow: Narrow, from: Address) {
        let extend = match narrow {
            Narrow::F16 => {
                self.access("ldr", 'd', vector, from);
                return emit!(self, "fcvtl v{to}.4s,v{to}.4h");
            }
            Narrow::I8 => "sxtl",
            Narrow::U8 => "uxtl",
        };
        self.access("ldr", 's', vector, from);
        emit!(self, "{extend} v{to}.8h,v{to}.8b\n{extend} v{to}.4s,v{to}.4h");
    }

    fn broadcast(&mut self, to: Vector, from: Address) {
        self.access("ldr", 's', to, from);
        emit!(self, "dup v{0}.4s,v{0}.s[0]", to.0);
    }

    /// A load takes four words, and each multiply names its lane.
    fn load_activation(&mut self, Activation { register, nth }: Activation, block: Address) {
        if nth.is_multiple_of(4) {
            self.access("ldr", 'q', register, Address { offset: block.offset + 4 * nth, ..block });
        }
    }

    fn store_first_lane(&mut self, from: Vector, to: Address) {
        self.access("str", 's', from, to);
    }

    fn store_bytes(&mut self, from: &[Vector], to: Address) {
        for (offset, four) in (to.offset..).step_by(16).zip(from.as_chunks::<4>().0) {
            let [a, b, c, d] = four.map(|vector| vector.0);
            emit!(self, "uzp1 v{a}.8h,v{a}.8h,v{b}.8h\nuzp1 v{c}.8h,v{c}.8h,v{d}.8h");
            emit!(self, "uzp1 v{a}.16b,v{a}.16b,v{c}.16b");
            self.access("str", 'q', four[0], Address { offset, ..to });
        }
    }

    fn apply(&mut self, op: Op, Vector(to): Vector, Vector(a): Vector, b: impl Into<Source>) {
        let b = self.register(b);
        let (opcode, all) = match op {
            Op::And => ("and", "16b"),
            Op::Xor => ("eor", "16b"),
            Op::Add => ("add", "4s"),
            Op::Multiply => ("mul", "4s"),
            Op::MaxUnsigned => ("umax", "4s"),
            Op::AddFloats => ("fadd", "4s"),
            Op::MultiplyFloats => ("fmul", "4s"),
            Op::DivideFloats => ("fdiv", "4s"),
            // `asm!` takes a doubled brace for one.
            Op::Pick => return emit!(self, "tbl v{to}.16b,{{{{v{a}.16b}}}},v{b}.16b"),
        };
        emit!(self, "{opcode} v{to}.{all},v{a}.{all},v{b}.{all}");
    }

    fn shift(&mut self, shift: Shift, Vector(to): Vector, from: impl Into<Source>, bits: u32) {
        let from = self.register(from);
        let opcode = match shift {
            Shift::Left => "shl",
            Shift::Right => "ushr",
            Shift::RightSigned => "sshr",
        };
        emit!(self, "{opcode} v{to}.4s,v{from}.4s,#{bits}");
    }

    fn merge(&mut self, Vector(to): Vector, Vector(from): Vector, mask: Source) {
        let mask = self.register(mask);
        emit!(self, "bit v{to}.16b,v{from}.16b,v{mask}.16b");
    }

    fn reduce(&mut self, op: Op, vector: Vector, spare: Vector) {
        for bytes in [8, 4] {
            emit!(self, "ext v{0}.16b,v{1}.16b,v{1}.16b,#{bytes}", spare.0, vector.0);
            self.apply(op, vector, vector, spare);
        }
    }

    fn convert_to_float(&mut self, Vector(vector): Vector) {
        emit!(self, "scvtf v{vector}.4s,v{vector}.4s");
    }

    fn round(&mut self, Vector(vector): Vector) {
        emit!(self, "fcvtns v{vector}.4s,v{vector}.4s");
    }

    fn magnitudes_of_bytes(&mut self, Vector(to): Vector, Vector(from): Vector) {
        emit!(self, "abs v{to}.16b,v{from}.16b");
    }

    fn multiply_word(&mut self, Vector(sum): Vector, Vector(weights): Vector, x: Activation) {
        emit!(self, "fmla v{sum}.4s,v{weights}.4s,v{}.s[{}]", x.register.0, x.nth % 4);
    }

    /// By its encoding, since an assembler refuses the mnemonic unless the whole target has it.
    fn dot(&mut self, Vector(sum): Vector, bytes: Bytes, x: Activation, _: Vector) {
        const SDOT_BY_ELEMENT: usize = 0x4f80_e000;
        let lane = (x.nth % 2) << 21 | (x.nth / 2 % 2) << 11;
        let registers = x.register.0 << 16 | bytes.weights.0 << 5 | sum;
        emit!(self, ".inst {:#x}", SDOT_BY_ELEMENT | lane | registers);
    }

    fn join_pairs(&mut self, Vector(sum): Vector, _: Source) {
        emit!(self, "saddlp v{sum}.4s,v{sum}.8h");
    }

    fn scale_onto(&mut self, sum: Vector, factor: Vector, total: Address) {
        self.fetch(LOADED, total.into());
        self.multiply_add(LOADED, sum, factor);
        self.fetch(sum, LOADED.into());
    }
}
