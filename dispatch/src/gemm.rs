//! The description of one matrix product.

use core::fmt;

use crate::DType;
use crate::message::Message;

/// How A and B are stored. Every matrix is row-major; `T` marks one stored transposed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Layout {
    /// A is m x k and B is k x n.
    NN,
    /// A is m x k and B is n x k: a Linear layer.
    NT,
    /// A is k x m and B is k x n.
    TN,
    /// A is k x m and B is n x k.
    TT,
}

impl Layout {
    /// All four layouts.
    pub const ALL: &[Self] = &[Self::NN, Self::NT, Self::TN, Self::TT];

    /// The name in a manifest, such as `"nt"`.
    pub const fn name(self) -> &'static str {
        match self {
            Self::NN => "nn",
            Self::NT => "nt",
            Self::TN => "tn",
            Self::TT => "tt",
        }
    }

    /// The layout with this name, in any letter case.
    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|layout| layout.name().eq_ignore_ascii_case(name))
    }

    /// Whether A is stored as k x m.
    pub const fn transposes_a(self) -> bool {
        matches!(self, Self::TN | Self::TT)
    }

    /// Whether B is stored as n x k.
    pub const fn transposes_b(self) -> bool {
        matches!(self, Self::NT | Self::TT)
    }
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// One of the matrices in D = alpha A B + beta C.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Operand {
    /// The left factor.
    A,
    /// The right factor.
    B,
    /// The addend.
    C,
    /// The output.
    D,
}

impl Operand {
    const ALL: [Self; 4] = [Self::A, Self::B, Self::C, Self::D];

    const fn name(self) -> &'static str {
        ["A", "B", "C", "D"][self as usize]
    }
}

impl fmt::Display for Operand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// A product D = alpha A B + beta C, where D is m x n and the sums run over k.
///
/// It holds shapes, types and pitches, and no data.
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Gemm {
    m: usize,
    n: usize,
    k: usize,
    dtype: DType,
    output: DType,
    layout: Layout,
    pitches: [Option<usize>; 4],
    alpha: f64,
    beta: f64,
}

/// An operand as it lies in memory, in elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Storage {
    pub rows: usize,
    pub columns: usize,
    pub pitch: usize,
    pub dtype: DType,
}

impl Storage {
    /// The distance from the first element to just past the last.
    pub const fn span(self) -> u64 {
        if self.rows == 0 || self.columns == 0 {
            return 0;
        }
        (self.rows as u64 - 1).saturating_mul(self.pitch as u64).saturating_add(self.columns as u64)
    }

    /// The pitch that a kernel is given. A lone row has none, so it never counts as unaligned.
    pub const fn effective_pitch(self) -> usize {
        if self.rows > 1 { self.pitch } else { 0 }
    }
}

impl Gemm {
    /// The largest dimension or pitch. Offsets are 64-bit, so their products have no such limit.
    pub const MAX_EXTENT: usize = i32::MAX as usize;

    /// D = A B on dense matrices, with output of the inputs' type.
    pub const fn new(m: usize, n: usize, k: usize, dtype: DType, layout: Layout) -> Self {
        Self { m, n, k, dtype, output: dtype, layout, pitches: [None; 4], alpha: 1.0, beta: 0.0 }
    }

    /// The same product with another m. Pitches that were not set follow it.
    pub const fn with_m(self, m: usize) -> Self {
        Self { m, ..self }
    }

    /// The same product with another n. Pitches that were not set follow it.
    pub const fn with_n(self, n: usize) -> Self {
        Self { n, ..self }
    }

    /// The same product with another k. Pitches that were not set follow it.
    pub const fn with_k(self, k: usize) -> Self {
        Self { k, ..self }
    }

    /// Sets the type of C and D.
    pub const fn with_output(self, output: DType) -> Self {
        Self { output, ..self }
    }

    /// Sets the distance, in elements, between an operand's rows as they are stored.
    ///
    /// It is at least the length of a row, or 0 to repeat one row of an input. C has D's pitch
    /// unless it is given its own.
    pub const fn with_pitch(mut self, operand: Operand, pitch: usize) -> Self {
        self.pitches[operand as usize] = Some(pitch);
        self
    }

    /// Scales A B. With 0, A and B are not read. Kernels round it to their accumulator's type.
    pub const fn with_alpha(self, alpha: f64) -> Self {
        Self { alpha, ..self }
    }

    /// Scales C. With 0, C is not read. Kernels round it to their accumulator's type.
    pub const fn with_beta(self, beta: f64) -> Self {
        Self { beta, ..self }
    }

    /// The rows of D.
    pub const fn m(&self) -> usize {
        self.m
    }

    /// The columns of D.
    pub const fn n(&self) -> usize {
        self.n
    }

    /// The length of each sum.
    pub const fn k(&self) -> usize {
        self.k
    }

    /// The type of A and B.
    pub const fn dtype(&self) -> DType {
        self.dtype
    }

    /// The type of C and D.
    pub const fn output(&self) -> DType {
        self.output
    }

    /// How A and B are stored.
    pub const fn layout(&self) -> Layout {
        self.layout
    }

    /// The scale of A B.
    pub const fn alpha(&self) -> f64 {
        self.alpha
    }

    /// The scale of C.
    pub const fn beta(&self) -> f64 {
        self.beta
    }

    /// The distance, in elements, between an operand's stored rows.
    pub const fn pitch(&self, operand: Operand) -> usize {
        self.storage(operand).pitch
    }

    /// The fewest elements that a buffer for `operand` can have.
    pub const fn elements(&self, operand: Operand) -> u64 {
        self.storage(operand).span()
    }

    #[doc(hidden)]
    pub const fn storage(&self, operand: Operand) -> Storage {
        let (rows, columns, dtype) = match operand {
            Operand::A if self.layout.transposes_a() => (self.k, self.m, self.dtype),
            Operand::A => (self.m, self.k, self.dtype),
            Operand::B if self.layout.transposes_b() => (self.n, self.k, self.dtype),
            Operand::B => (self.k, self.n, self.dtype),
            Operand::C | Operand::D => (self.m, self.n, self.output),
        };
        let pitch = match (self.pitches[operand as usize], operand) {
            (Some(pitch), _) => pitch,
            (None, Operand::C) => self.pitch(Operand::D),
            (None, _) => columns,
        };
        Storage { rows, columns, pitch, dtype }
    }

    pub(crate) const fn validate(&self) -> Result<(), InvalidGemm> {
        if self.m > Self::MAX_EXTENT || self.n > Self::MAX_EXTENT || self.k > Self::MAX_EXTENT {
            return Err(InvalidGemm::TooLarge);
        }
        // Backwards, so that a bad pitch that C inherits is blamed on D.
        let mut index = Operand::ALL.len();
        while index > 0 {
            index -= 1;
            let operand = Operand::ALL[index];
            let Storage { columns, pitch, .. } = self.storage(operand);
            let broadcast = pitch == 0 && !matches!(operand, Operand::D);
            if pitch > Self::MAX_EXTENT || (pitch < columns && !broadcast) {
                return Err(InvalidGemm::Pitch { operand, pitch, columns });
            }
        }
        Ok(())
    }

    pub(crate) const fn signature(&self) -> Signature {
        let Self { m, n, k, dtype, output, layout, .. } = *self;
        Signature { m, n, k, dtype, output, layout }
    }
}

/// The part of a [`Gemm`] that names it in a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Signature {
    m: usize,
    n: usize,
    k: usize,
    pub(crate) dtype: DType,
    pub(crate) output: DType,
    pub(crate) layout: Layout,
}

impl Signature {
    pub(crate) const fn describe(&self, out: &mut Message) {
        out.number(self.m as u64).text("x").number(self.n as u64).text("x").number(self.k as u64);
        out.text(" ").text(self.dtype.name());
        if self.output as u8 != self.dtype as u8 {
            out.text("->").text(self.output.name());
        }
        out.text(" ").text(self.layout.name());
    }
}

impl fmt::Display for Gemm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut message = Message::new();
        self.signature().describe(&mut message);
        f.pad(message.as_str())
    }
}

/// Why no kernel could run a [`Gemm`], whatever was baked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum InvalidGemm {
    /// m, n or k is above [`Gemm::MAX_EXTENT`].
    TooLarge,
    /// A pitch is shorter than a row, or above [`Gemm::MAX_EXTENT`].
    #[non_exhaustive]
    Pitch {
        /// Whose pitch it is.
        operand: Operand,
        /// The pitch that was set.
        pitch: usize,
        /// The length of the operand's stored rows.
        columns: usize,
    },
}

impl InvalidGemm {
    pub(crate) const fn describe(self, out: &mut Message) {
        match self {
            Self::TooLarge => out.text("m, n and k can be at most "),
            Self::Pitch { operand, pitch, columns } => {
                out.text("the pitch of ").text(operand.name()).text(" is ").number(pitch as u64);
                out.text(", but must lie between the length of its rows, ").number(columns as u64);
                out.text(", and ")
            }
        };
        out.number(Gemm::MAX_EXTENT as u64);
    }
}
