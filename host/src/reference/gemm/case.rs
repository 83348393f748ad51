//! One test of one kernel.

use tilebake::{Gemm, Kernel, Operand, Role, Split};

use super::Division;
use super::host::{in_whole_blocks, is_quantised};
use crate::reference::Fill;

/// How the kernel comes to run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Launch {
    Direct,
    /// From a new thread on a new stream, with the inputs dropped at once.
    Elsewhere,
    /// Captured in a graph and replayed while A holds something else, and then replayed again.
    Graph,
    /// After the product has been added to D and taken away again this many times. D must come back
    /// to the bit, so one wrong element in any launch shows, with no download in between.
    AfterRoundTrips(usize),
    /// This many times on a workspace that another product has just used, with the same bits each
    /// time.
    Repeated(usize),
    /// Added to D twice and taken away once, by raw launches with nothing between them. Where the
    /// kernel takes such sizes, other launches of it in that chain write A and B.
    Chain,
}

/// An operand's element from its row and column: of A as m x k and B as k x n, however stored.
/// An epilogue's vector or scalar is one row.
pub type Elements = fn(usize, usize) -> f64;

/// The rows that a D with indexed rows has beyond those that are written.
const SPARE_ROWS: usize = 3;

#[derive(Clone, Debug)]
pub struct Case {
    pub name: &'static str,
    pub gemm: Gemm,
    pub fill: Fill,
    /// For each operand, what it holds in place of the fill. The fill still says how to compare.
    pub elements: [Option<Elements>; Operand::COUNT],
    /// The share of the right sum that it may be off by before it is rounded, in place of what
    /// the fill allows.
    pub tolerance: Option<f64>,
    /// Whether buffers have margins: NaN around inputs, and a guard value around D. Without them,
    /// each ends where its allocation does, which the emulator checks to the byte.
    pub margins: bool,
    /// How many elements past an aligned address each operand starts.
    pub offsets: [usize; Operand::COUNT],
    /// Whether C has a buffer of its own.
    pub separate_c: bool,
    /// Whether a table of rows skips some.
    pub skips_rows: bool,
    /// Whether the products are rounded to D's type before the epilogue, as two kernels would.
    /// Quantised weights are then rounded to A's type with all of their scales.
    pub unfused: bool,
    /// Whether the groups of int4 weights are scattered along k.
    pub has_act_order: bool,
    /// How a grouped product's rows are divided.
    pub division: Division,
    pub launch: Launch,
}

impl Case {
    pub fn new(name: &'static str, gemm: Gemm, fill: Fill) -> Self {
        Self {
            name,
            gemm,
            fill,
            elements: [None; _],
            tolerance: None,
            margins: true,
            offsets: [0; _],
            separate_c: false,
            skips_rows: false,
            unfused: false,
            has_act_order: false,
            division: Division::Skewed,
            launch: Launch::Direct,
        }
    }

    /// A dense product of the types and layout that `kernel` takes, with k rounded up to whole blocks.
    /// If it has groups, few of them have rows.
    pub fn sized(kernel: &Kernel, name: &'static str, size: [usize; 3], fill: Fill) -> Self {
        let gemm = in_whole_blocks(kernel.product(size));
        let spare = gemm.indexed_rows().map(|rows| gemm.with_indexed_rows(rows + SPARE_ROWS));
        Self::new(name, spare.unwrap_or(gemm), fill).divided(Division::Few)
    }

    /// Changes the product in a way that has no method here.
    pub fn with(self, change: impl FnOnce(Gemm) -> Gemm) -> Self {
        Self { gemm: change(self.gemm), ..self }
    }

    /// Pads every row to a multiple of `multiple` elements, and then by `extra` more.
    pub fn padded(self, multiple: usize, extra: usize) -> Self {
        self.with_pitches(|columns, _| columns.next_multiple_of(multiple) + extra)
    }

    /// Pads every row to a multiple of 16 bytes, and no further.
    pub fn aligned(self) -> Self {
        self.with_pitches(|columns, element_bytes| columns.next_multiple_of(16 / element_bytes))
    }

    /// Leaves a gap after every row, and puts rows an odd multiple of `bytes` apart. For an operand
    /// with larger elements, an odd number of those.
    pub fn rows_on(self, bytes: usize) -> Self {
        self.with_pitches(|columns, element_bytes| {
            let unit = (bytes / element_bytes).max(1);
            columns.next_multiple_of(2 * unit) + unit
        })
    }

    /// A, a plain B, D and the epilogue's matrices. C and a second B follow the pitches of D and B.
    pub fn matrices(&self) -> impl Iterator<Item = Operand> + use<> {
        let gemm = self.gemm;
        gemm.operands().filter(move |&operand| !is_quantised(&gemm, operand)).filter(|operand| {
            matches!(operand, Operand::A | Operand::B | Operand::D)
                || matches!(operand, Operand::Extra(own) if own.role() == Role::Matrix)
        })
    }

    fn with_pitches(self, pitch: impl Fn(usize, usize) -> usize) -> Self {
        self.matrices().fold(self, |case, operand| {
            let storage = case.gemm.storage(operand);
            case.pitch(operand, pitch(storage.columns, storage.format.dtype().bytes()))
        })
    }

    /// Quantised weights have no pitch or strides, and stay as they are.
    pub fn pitch(self, operand: Operand, pitch: usize) -> Self {
        self.with_plain(operand, |gemm| gemm.with_pitch(operand, pitch))
    }

    fn with_plain(self, operand: Operand, change: impl FnOnce(Gemm) -> Gemm) -> Self {
        if is_quantised(&self.gemm, operand) { self } else { self.with(change) }
    }

    pub fn batches(self, batches: [usize; 2]) -> Self {
        self.with(|gemm| gemm.with_batches(batches))
    }

    pub fn strides(self, operand: Operand, strides: [usize; 2]) -> Self {
        self.with_plain(operand, |gemm| gemm.with_strides(operand, strides))
    }

    pub fn split(self, split: Split) -> Self {
        self.with(|gemm| gemm.with_split(split))
    }

    pub fn on_sms(self, sms: usize) -> Self {
        self.with(|gemm| gemm.with_sm_limit(sms as u32))
    }

    /// Two products have no C, so their beta stays 0.
    pub fn scaled(self, alpha: f64, beta: f64) -> Self {
        let beta = if self.gemm.epilogue().products() == 1 { beta } else { 0.0 };
        self.with(|gemm| gemm.with_alpha(alpha).with_beta(beta))
    }

    /// Gives every matrix of `operand` these elements.
    pub fn holding(mut self, operand: Operand, elements: Elements) -> Self {
        self.elements[operand.index()] = Some(elements);
        self
    }

    pub fn within(self, share: f64) -> Self {
        Self { tolerance: Some(share), ..self }
    }

    /// Those of A, B, C and D. Scales follow A and B.
    pub fn offsets(mut self, [a, b, c, d]: [usize; 4]) -> Self {
        for (operand, offset) in Operand::PLAIN.into_iter().zip([a, b, c, d, a, b]) {
            self = self.offset(operand, offset);
        }
        self
    }

    pub fn offset(mut self, operand: Operand, elements: usize) -> Self {
        self.offsets[operand.index()] = elements;
        self
    }

    pub fn divided(self, division: Division) -> Self {
        Self { division, ..self }
    }

    pub fn launched(self, launch: Launch) -> Self {
        Self { launch, ..self }
    }

    pub fn separate_c(self) -> Self {
        Self { separate_c: true, ..self }
    }

    pub fn with_act_order(self) -> Self {
        Self { has_act_order: true, ..self }
    }

    pub fn without_margins(self) -> Self {
        Self { margins: false, ..self }
    }
}
