//! What the micro-kernels need of an instruction set.

use tilebake_dispatch::DType;

pub(crate) const CACHE_LINE_BYTES: usize = 64;

/// A general register, from 0 to 11.
#[derive(Clone, Copy)]
pub(crate) struct Word(pub(crate) usize);

/// A vector register.
#[derive(Clone, Copy)]
pub(crate) struct Vector(pub(crate) usize);

/// A field of the routine's arguments, by its offset on the machine that builds.
#[derive(Clone, Copy)]
pub(crate) struct Argument(pub(crate) usize);

impl Argument {
    /// The target's words have 8 bytes, whatever the builder's have.
    pub(crate) fn offset_bytes(self) -> usize {
        self.0 / size_of::<usize>() * 8
    }
}

/// The [`Argument`] that is this field of this type.
macro_rules! argument {
    ($args:ty, $($field:ident).+) => {
        $crate::cpu::Argument(std::mem::offset_of!($args, $($field).+))
    };
}
pub(crate) use argument;

/// What a load does to bring its elements to their sum type.
#[derive(Clone, Copy)]
pub(super) enum Widening {
    None,
    FromBf16,
    FromF16,
}

impl Widening {
    pub(super) fn of(dtype: DType) -> Self {
        let all = [
            (dtype.sum_type(), Self::None),
            (DType::Bf16, Self::FromBf16),
            (DType::F16, Self::FromF16),
        ];
        let found = all.into_iter().find(|&(own, _)| own == dtype);
        found.expect("the CPU's other types are refused when they are declared").1
    }
}

/// The text of one routine.
pub(crate) struct Listing {
    pub(crate) text: String,
    /// The type that is loaded. Registers hold its sum type.
    pub(crate) stored: DType,
    labels: usize,
}

impl Listing {
    pub(crate) fn new(stored: DType) -> Self {
        Self { text: String::new(), stored, labels: 0 }
    }

    /// Starts from 20, since Intel's syntax takes a label of ones and zeros for a number.
    pub(super) fn label(&mut self) -> usize {
        self.labels += 1;
        19 + self.labels
    }
}

macro_rules! emit {
    ($isa:expr, $($line:tt)*) => {{
        let line = format!($($line)*);
        $isa.listing().text.extend([&line, "\n"]);
    }};
}
pub(super) use emit;

/// The sums of a tile, in the first vector registers, and the pointers that feed them.
pub(crate) struct Accumulators<'a> {
    pub(crate) lines: &'a [Word],
    pub(crate) vectors: usize,
    pub(crate) v: Word,
    pub(crate) v_pitch: Word,
    pub(crate) v_ahead: Word,
}

impl Accumulators<'_> {
    pub(crate) fn sum(&self, line: usize, vector: usize) -> Vector {
        Vector(line * self.vectors + vector)
    }

    /// The registers that it leaves free, counted from the first.
    pub(crate) fn spare(&self, index: usize) -> Vector {
        Vector(self.lines.len() * self.vectors + index)
    }
}

/// An assembler for one routine.
pub(crate) trait Isa: Sized {
    /// What a tile of one vector is written in. It has too few sums to hide an FMA's latency, so twice
    /// as many of half the size do better.
    type Narrow: Isa;

    /// The variant of the runtime's `Isa`.
    const NAME: &str;
    const VECTOR_BYTES: usize;
    /// For a tile of one vector, two and so on, the most lines that the registers hold.
    const TILE_LINES: &[usize];
    /// The most rows of A in a dot kernel.
    const DOT_ROWS: usize;

    fn new(stored: DType) -> Self;
    fn listing(&mut self) -> &mut Listing;

    fn argument(&mut self, to: Word, argument: Argument);
    fn copy(&mut self, to: Word, from: Word);
    fn add(&mut self, to: Word, other: Word);
    fn add_argument(&mut self, to: Word, argument: Argument);
    fn add_constant(&mut self, to: Word, constant: usize);
    /// Subtracts, and jumps if whether that went below zero is `on_borrow`.
    fn count_down(&mut self, counter: Word, by: usize, on_borrow: bool, label: &str);
    fn jump_if_zero(&mut self, word: Word, label: &str);
    fn prefetch(&mut self, base: Word, offset: usize);
    fn prefetch_past(&mut self, base: Word, offset: Word);

    fn zero(&mut self, to: Vector);
    /// One vector of `dtype`, widened to its sum type.
    fn load(&mut self, to: Vector, dtype: DType, base: Word, offset: usize);
    fn store(&mut self, from: Vector, base: Word, offset: usize);
    fn multiply_add(&mut self, sum: Vector, a: Vector, b: Vector);
    /// So many steps of k. It moves the tile's pointers past them.
    fn tile_steps(&mut self, tile: &Accumulators<'_>, steps: usize);
    /// Adds the total of each of four registers to one of four sums in memory.
    fn add_totals(&mut self, first: Vector, sums: Word, spare: Vector);
    /// Transposes the first registers, one for each lane, and tells where the rows now are.
    fn transpose(&mut self) -> Vec<Vector>;
    fn leave(&mut self) {}

    fn stored(&mut self) -> DType {
        self.listing().stored
    }

    fn sum_type(&mut self) -> DType {
        self.stored().sum_type()
    }

    fn lanes(&mut self) -> usize {
        Self::VECTOR_BYTES / self.sum_type().bytes()
    }

    /// Runs `body` once for each whole `unit` in the counter, which keeps the remainder.
    fn for_each(&mut self, counter: Word, unit: usize, body: impl FnOnce(&mut Self)) {
        let (top, end) = (self.listing().label(), self.listing().label());
        self.count_down(counter, unit, true, &format!("{end}f"));
        emit!(self, ".p2align 4\n{top}:");
        body(self);
        self.count_down(counter, unit, false, &format!("{top}b"));
        emit!(self, "{end}:");
        self.add_constant(counter, unit);
    }

    fn unless_zero(&mut self, word: Word, body: impl FnOnce(&mut Self)) {
        let end = self.listing().label();
        self.jump_if_zero(word, &format!("{end}f"));
        body(self);
        emit!(self, "{end}:");
    }

    /// Points each of `lines` a pitch past the one before.
    fn spread(&mut self, lines: &[Word], [start, pitch]: [Argument; 2], spare: Word) {
        self.argument(lines[0], start);
        self.argument(spare, pitch);
        for pair in lines.windows(2) {
            self.copy(pair[1], pair[0]);
            self.add(pair[1], spare);
        }
    }
}
