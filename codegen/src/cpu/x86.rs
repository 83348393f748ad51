//! x86-64: AVX2 with FMA and F16C, and AVX-512.

use tilebake_dispatch::DType;

use super::assembly::{
    Accumulators, Argument, CACHE_LINE_BYTES, Isa, Listing, Vector, Widening, Word, emit,
};

/// Those that the runtime's `asm!` gives up. The arguments are at `rdi`.
pub(super) const WORDS: [&str; 12] =
    ["rax", "rcx", "rdx", "rsi", "r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15"];

/// With vectors of so many bytes.
pub(crate) struct X86<const BYTES: usize>(Listing);

pub(crate) type Avx2 = X86<32>;
pub(crate) type Avx512 = X86<64>;

impl<const BYTES: usize> X86<BYTES> {
    pub(super) const IS_512: bool = BYTES == 64;
    pub(super) const REGISTERS: usize = if Self::IS_512 { 32 } else { 16 };

    pub(super) fn whole(Vector(index): Vector) -> String {
        format!("{}mm{index}", if Self::IS_512 { 'z' } else { 'y' })
    }

    /// The last letter of an instruction on the sums' type.
    fn suffix(&mut self) -> char {
        if self.sum_type() == DType::F64 { 'd' } else { 's' }
    }

    /// One round of a transposition: both instructions on each pair of rows `distance` apart.
    fn interleave(&mut self, rows: &mut [Vector], distance: usize, both: [(&str, &str); 2]) {
        for low in (0..rows.len()).filter(|low| low & distance == 0) {
            let [a, b] = [rows[low], rows[low + distance]].map(Self::whole);
            for (place, (opcode, control)) in [low, low + distance].into_iter().zip(both) {
                rows[place].0 ^= Self::REGISTERS / 2;
                emit!(self, "{opcode} {},{a},{b}{control}", Self::whole(rows[place]));
            }
        }
    }
}

impl<const BYTES: usize> Isa for X86<BYTES> {
    type Narrow = Avx2;

    const NAME: &str = if Self::IS_512 { "Avx512" } else { "Avx2" };
    const VECTOR_BYTES: usize = BYTES;
    // Two FMA pipes with a latency of 4 or 5 need 10 sums in flight. Three quarters of the registers
    // leave room for the factors, and there are pointers for 6 lines.
    const TILE_LINES: &[usize] = if Self::IS_512 { &[6, 6, 6, 6] } else { &[6, 6, 4] };
    const DOT_ROWS: usize = if Self::IS_512 { 4 } else { 3 };

    fn new(stored: DType) -> Self {
        Self(Listing::new(stored))
    }

    fn listing(&mut self) -> &mut Listing {
        &mut self.0
    }

    fn argument(&mut self, to: Word, argument: Argument) {
        emit!(self, "mov {},[rdi+{}]", WORDS[to.0], argument.offset_bytes());
    }

    fn copy(&mut self, to: Word, from: Word) {
        emit!(self, "mov {},{}", WORDS[to.0], WORDS[from.0]);
    }

    fn add(&mut self, to: Word, other: Word) {
        emit!(self, "add {},{}", WORDS[to.0], WORDS[other.0]);
    }

    fn add_argument(&mut self, to: Word, argument: Argument) {
        emit!(self, "add {},[rdi+{}]", WORDS[to.0], argument.offset_bytes());
    }

    fn add_constant(&mut self, to: Word, constant: usize) {
        emit!(self, "add {},{constant}", WORDS[to.0]);
    }

    fn count_down(&mut self, counter: Word, by: usize, on_borrow: bool, label: &str) {
        let jump = if on_borrow { "jb" } else { "jae" };
        emit!(self, "sub {},{by}\n{jump} {label}", WORDS[counter.0]);
    }

    fn jump_if_zero(&mut self, word: Word, label: &str) {
        emit!(self, "test {0},{0}\njz {label}", WORDS[word.0]);
    }

    fn prefetch(&mut self, base: Word, offset: usize) {
        emit!(self, "prefetcht1 [{}+{offset}]", WORDS[base.0]);
    }

    fn prefetch_past(&mut self, base: Word, offset: Word) {
        emit!(self, "prefetcht0 [{}+{}]", WORDS[base.0], WORDS[offset.0]);
    }

    /// The instructions of AVX2 clear the rest of a register, but name only the first 16.
    fn zero(&mut self, Vector(to): Vector) {
        emit!(self, "{} xmm{to},xmm{to},xmm{to}", if to < 16 { "vxorps" } else { "vpxord" });
    }

    fn load(&mut self, to: Vector, dtype: DType, base: Word, offset: usize) {
        let (to, from) = (Self::whole(to), format!("[{}+{offset}]", WORDS[base.0]));
        match Widening::of(dtype) {
            Widening::FromBf16 => emit!(self, "vpmovzxwd {to},{from}\nvpslld {to},{to},16"),
            Widening::FromF16 => emit!(self, "vcvtph2ps {to},{from}"),
            Widening::None => emit!(self, "vmovups {to},{from}"),
        }
    }

    fn store(&mut self, from: Vector, base: Word, offset: usize) {
        emit!(self, "vmovups [{}+{offset}],{}", WORDS[base.0], Self::whole(from));
    }

    fn multiply_add(&mut self, sum: Vector, a: Vector, b: Vector) {
        let (suffix, [sum, a, b]) = (self.suffix(), [sum, a, b].map(Self::whole));
        emit!(self, "vfmadd231p{suffix} {sum},{a},{b}");
    }

    fn tile_steps(&mut self, tile: &Accumulators<'_>, steps: usize) {
        let (stored, suffix, bytes) = (self.stored(), self.suffix(), self.sum_type().bytes());
        let vector_bytes = self.lanes() * stored.bytes();
        let offsets: Vec<_> = (0..steps).map(|step| (step * bytes).to_string()).collect();
        // The assembler unrolls it, which keeps the generated source short.
        emit!(self, ".irp at,{}", offsets.join(","));
        for vector in 0..tile.vectors {
            self.load(tile.spare(vector), stored, tile.v, vector * vector_bytes);
        }
        let (v, ahead) = (WORDS[tile.v.0], WORDS[tile.v_ahead.0]);
        for line in 0..(tile.vectors * vector_bytes / CACHE_LINE_BYTES).max(1) {
            emit!(self, "prefetcht0 [{v}+{ahead}+{}]", line * CACHE_LINE_BYTES);
        }
        self.add(tile.v, tile.v_pitch);
        let x = tile.spare(tile.vectors);
        for (line, pointer) in tile.lines.iter().enumerate() {
            emit!(self, "vbroadcasts{suffix} {},[{}+\\at]", Self::whole(x), WORDS[pointer.0]);
            for vector in 0..tile.vectors {
                self.multiply_add(tile.sum(line, vector), tile.spare(vector), x);
            }
        }
        emit!(self, ".endr");
        tile.lines.iter().for_each(|&line| self.add_constant(line, steps * bytes));
    }

    fn add_totals(&mut self, Vector(a): Vector, sums: Word, Vector(spare): Vector) {
        let ([b, c, d], sums, suffix) = ([a + 1, a + 2, a + 3], WORDS[sums.0], self.suffix());
        // Horizontal additions stop at 32 bytes, and at the first 16 registers.
        for sum in [a, b, c, d].into_iter().filter(|_| Self::IS_512) {
            emit!(self, "vextractf64x4 ymm{spare},zmm{sum},1");
            emit!(self, "vaddp{suffix} ymm{sum},ymm{sum},ymm{spare}");
        }
        emit!(self, "vhaddp{suffix} ymm{a},ymm{a},ymm{b}\nvhaddp{suffix} ymm{c},ymm{c},ymm{d}");
        let size = if suffix == 'd' {
            emit!(self, "vperm2f128 ymm{b},ymm{a},ymm{c},0x21\nvblendpd ymm{a},ymm{a},ymm{c},12");
            "ymm"
        } else {
            emit!(self, "vhaddps ymm{a},ymm{a},ymm{c}\nvextractf128 xmm{b},ymm{a},1");
            "xmm"
        };
        emit!(self, "vaddp{suffix} {size}{a},{size}{a},{size}{b}");
        emit!(self, "vaddp{suffix} {size}{a},{size}{a},[{sums}]\nvmovups [{sums}],{size}{a}");
    }

    /// First within each 16 bytes, and then those as wholes.
    fn transpose(&mut self) -> Vec<Vector> {
        let mut rows: Vec<_> = (0..self.lanes()).map(Vector).collect();
        let (side, pairs) = (16 / self.sum_type().bytes(), [("vunpcklpd", ""), ("vunpckhpd", "")]);
        if side == 4 {
            self.interleave(&mut rows, 1, [("vunpcklps", ""), ("vunpckhps", "")]);
        }
        self.interleave(&mut rows, side / 2, pairs);
        if Self::IS_512 {
            let evens_and_odds = [("vshuff32x4", ",0x88"), ("vshuff32x4", ",0xdd")];
            self.interleave(&mut rows, side, evens_and_odds);
            self.interleave(&mut rows, 2 * side, evens_and_odds);
        } else {
            self.interleave(&mut rows, side, [("vperm2f128", ",0x20"), ("vperm2f128", ",0x31")]);
        }
        if side == 4 {
            // The first two rounds leave each four rows in the order 0, 2, 1, 3.
            rows.chunks_mut(4).for_each(|four| four.swap(1, 2));
        }
        rows
    }

    /// SSE code would otherwise wait on the registers' upper halves.
    fn leave(&mut self) {
        emit!(self, "vzeroupper");
    }
}
