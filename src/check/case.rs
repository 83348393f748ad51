//! One test of one kernel.

use tilebake::{Gemm, Kernel, Operand};

/// What the inputs hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fill {
    /// Every sum is k. Compared exactly.
    Ones,
    /// -1, 0 or 1. Sums of a few hundred are exact even in bf16.
    Signs,
    /// Small integers, whose sums f32 holds exactly, so one misplaced element fails.
    Integers,
    /// Uniform in (-1, 1), compared under a derived bound.
    Random,
    /// Standard normal, which draws the power that real data does. Compared as `Random` is.
    Normal,
}

impl Fill {
    pub fn is_exact(self) -> bool {
        !matches!(self, Self::Random | Self::Normal)
    }
}

/// How the kernel comes to run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Launch {
    Direct,
    /// From a new thread on a new stream, with the inputs dropped at once.
    Elsewhere,
    /// Captured in a graph while A holds something else, and replayed twice.
    Graph,
    /// After the product has been added to D and taken away again this many times. D must come back
    /// to the bit, so one wrong element in any launch shows, with no download in between.
    AfterRoundTrips(usize),
}

#[derive(Clone, Debug)]
pub struct Case {
    pub name: &'static str,
    pub gemm: Gemm,
    pub fill: Fill,
    /// Whether buffers have margins: NaN around inputs, and a guard value around D. Without them,
    /// each ends where its allocation does, which the emulator checks to the byte.
    pub margins: bool,
    /// How many elements past an aligned address A, B, C and D start.
    pub offsets: [usize; 4],
    /// Whether C has a buffer of its own.
    pub separate_c: bool,
    pub launch: Launch,
    /// If only some blocks will run, how many.
    pub sampled_blocks: Option<usize>,
}

impl Case {
    pub fn new(name: &'static str, gemm: Gemm, fill: Fill) -> Self {
        Self {
            name,
            gemm,
            fill,
            margins: true,
            offsets: [0; 4],
            separate_c: false,
            launch: Launch::Direct,
            sampled_blocks: None,
        }
    }

    /// A dense product of the types and layout that `kernel` takes.
    pub fn sized(kernel: &Kernel, name: &'static str, size: [usize; 3], fill: Fill) -> Self {
        Self::new(name, kernel.product(size), fill)
    }

    /// Pads every row to a multiple of `multiple` elements, and then by `extra` more.
    pub fn padded(mut self, multiple: usize, extra: usize) -> Self {
        for operand in [Operand::A, Operand::B, Operand::D] {
            let columns = self.gemm.storage(operand).columns;
            self.gemm = self.gemm.with_pitch(operand, columns.next_multiple_of(multiple) + extra);
        }
        self
    }

    pub fn pitch(self, operand: Operand, pitch: usize) -> Self {
        Self { gemm: self.gemm.with_pitch(operand, pitch), ..self }
    }

    pub fn scaled(self, alpha: f64, beta: f64) -> Self {
        Self { gemm: self.gemm.with_alpha(alpha).with_beta(beta), ..self }
    }

    pub fn offsets(self, offsets: [usize; 4]) -> Self {
        Self { offsets, ..self }
    }

    pub fn launched(self, launch: Launch) -> Self {
        Self { launch, ..self }
    }

    pub fn separate_c(self) -> Self {
        Self { separate_c: true, ..self }
    }

    pub fn without_margins(self) -> Self {
        Self { margins: false, ..self }
    }
}
