//! AArch64's Advanced SIMD: 32 registers of 16 bytes.

use tilebake_dispatch::DType;

use super::assembly::{Accumulators, Argument, Isa, Listing, Vector, Widening, Word, emit};

/// One past those that the kernels use.
pub(super) const TEMPORARY: Word = Word(12);

pub(crate) struct Neon(Listing);

/// The arguments are at `x0`.
pub(super) fn name(word: Word) -> String {
    format!("x{}", word.0 + 1)
}

impl Neon {
    /// The names of a whole register of sums, and of one lane.
    fn arrangement(&mut self) -> (&'static str, &'static str) {
        if self.sum_type() == DType::F64 { ("2d", "d") } else { ("4s", "s") }
    }
}

impl Isa for Neon {
    type Narrow = Self;

    const NAME: &str = "Neon";
    const VECTOR_BYTES: usize = 16;
    // 24 sums, a register for each line of X, and two for V.
    const TILE_LINES: &[usize] = &[6, 6, 6, 6];
    const DOT_ROWS: usize = 4;

    fn new(stored: DType) -> Self {
        Self(Listing::new(stored))
    }

    fn listing(&mut self) -> &mut Listing {
        &mut self.0
    }

    fn argument(&mut self, to: Word, argument: Argument) {
        emit!(self, "ldr {},[x0,#{}]", name(to), argument.offset_bytes());
    }

    fn copy(&mut self, to: Word, from: Word) {
        emit!(self, "mov {},{}", name(to), name(from));
    }

    fn add(&mut self, to: Word, other: Word) {
        emit!(self, "add {0},{0},{1}", name(to), name(other));
    }

    fn add_argument(&mut self, to: Word, argument: Argument) {
        self.argument(TEMPORARY, argument);
        self.add(to, TEMPORARY);
    }

    fn add_constant(&mut self, to: Word, constant: usize) {
        emit!(self, "add {0},{0},#{constant}", name(to));
    }

    fn count_down(&mut self, counter: Word, by: usize, on_borrow: bool, label: &str) {
        let condition = if on_borrow { "lo" } else { "hs" };
        emit!(self, "subs {0},{0},#{by}\nb.{condition} {label}", name(counter));
    }

    fn jump_if_zero(&mut self, word: Word, label: &str) {
        emit!(self, "cbz {},{label}", name(word));
    }

    fn prefetch(&mut self, base: Word, offset: usize) {
        emit!(self, "prfm pldl2keep,[{},#{offset}]", name(base));
    }

    fn prefetch_past(&mut self, base: Word, offset: Word) {
        emit!(self, "prfm pldl1keep,[{},{}]", name(base), name(offset));
    }

    fn zero(&mut self, Vector(to): Vector) {
        emit!(self, "movi v{to}.16b,#0");
    }

    fn load(&mut self, Vector(to): Vector, dtype: DType, base: Word, offset: usize) {
        let from = format!("[{},#{offset}]", name(base));
        match Widening::of(dtype) {
            Widening::FromBf16 => emit!(self, "ldr d{to},{from}\nshll v{to}.4s,v{to}.4h,#16"),
            Widening::FromF16 => emit!(self, "ldr d{to},{from}\nfcvtl v{to}.4s,v{to}.4h"),
            Widening::None => emit!(self, "ldr q{to},{from}"),
        }
    }

    fn store(&mut self, Vector(from): Vector, base: Word, offset: usize) {
        emit!(self, "str q{from},[{},#{offset}]", name(base));
    }

    fn multiply_add(&mut self, sum: Vector, a: Vector, b: Vector) {
        let (all, _) = self.arrangement();
        emit!(self, "fmla v{}.{all},v{}.{all},v{}.{all}", sum.0, a.0, b.0);
    }

    /// A load takes several steps of a line of X, and each multiply names its lane.
    fn tile_steps(&mut self, tile: &Accumulators<'_>, steps: usize) {
        let (stored, (all, lane), lanes) = (self.stored(), self.arrangement(), self.lanes());
        let (together, size) = if steps == 1 { (1, lane) } else { (lanes, "q") };
        let bytes = together * self.sum_type().bytes();
        emit!(self, ".rept {}", steps / together);
        for (line, &pointer) in tile.lines.iter().enumerate() {
            emit!(self, "ldr {size}{},[{}],#{bytes}", tile.spare(2 + line).0, name(pointer));
        }
        let indices: Vec<_> = (0..together).map(|index| index.to_string()).collect();
        emit!(self, ".irp at,{}", indices.join(","));
        for vector in 0..tile.vectors {
            let v = tile.spare(vector % 2);
            self.load(v, stored, tile.v, vector * lanes * stored.bytes());
            for line in 0..tile.lines.len() {
                let (sum, x) = (tile.sum(line, vector).0, tile.spare(2 + line).0);
                emit!(self, "fmla v{sum}.{all},v{}.{all},v{x}.{lane}[\\at]", v.0);
            }
        }
        self.prefetch_past(tile.v, tile.v_ahead);
        self.add(tile.v, tile.v_pitch);
        emit!(self, ".endr\n.endr");
    }

    fn add_totals(&mut self, Vector(a): Vector, sums: Word, Vector(spare): Vector) {
        let ([b, c, d], (all, _), dtype) =
            ([a + 1, a + 2, a + 3], self.arrangement(), self.sum_type());
        emit!(self, "faddp v{a}.{all},v{a}.{all},v{b}.{all}");
        emit!(self, "faddp v{c}.{all},v{c}.{all},v{d}.{all}");
        let totals: &[_] = if dtype == DType::F64 {
            &[(a, 0), (c, Self::VECTOR_BYTES)]
        } else {
            emit!(self, "faddp v{a}.4s,v{a}.4s,v{c}.4s");
            &[(a, 0)]
        };
        for &(total, offset) in totals {
            self.load(Vector(spare), dtype, sums, offset);
            emit!(self, "fadd v{total}.{all},v{total}.{all},v{spare}.{all}");
            self.store(Vector(total), sums, offset);
        }
    }

    /// A perfect shuffle, once for each bit of a lane's number.
    fn transpose(&mut self) -> Vec<Vector> {
        let ((all, _), lanes, mut first) = (self.arrangement(), self.lanes(), 0);
        for _ in 0..lanes.ilog2() {
            for row in 0..lanes {
                let (to, low) = (first + lanes + row, first + row / 2);
                let (half, high) = (1 + row % 2, low + lanes / 2);
                emit!(self, "zip{half} v{to}.{all},v{low}.{all},v{high}.{all}");
            }
            first += lanes;
        }
        (first..first + lanes).map(Vector).collect()
    }
}
