//! What the generator has learnt from a transform's closure.

use crate::types::{DType, Parameter};

/// A transform's closure, as the generator writes it.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct Expression {
    /// A hash of `source`.
    pub id: u64,
    /// That of its entry.
    pub name: &'static str,
    pub source: &'static str,
    /// What a call gives, which leaves out the index.
    pub parameters: &'static [Parameter],
    pub outputs: &'static [OutputSpec],
    /// The parameter that says where each row of an indexed output goes. It has a value for each row.
    pub row_indices: Option<usize>,
    pub has_rows: bool,
    /// How often it goes over a row: once for each level of reductions, and once to write its items.
    pub passes: u32,
    /// A bit for each parameter that has a value for each item, and that several passes read.
    pub rereads: u32,
    /// A bit for each table that it reads straight along a row.
    pub gathers: u32,
    /// The numbers that its reductions keep: two for an argmax or an argmin, and one for any other.
    pub slots: u32,
}

impl PartialEq for Expression {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl Eq for Expression {}

impl Expression {
    /// One with nothing to read and one output.
    pub const CONSTANT: Self = Self {
        id: 0,
        name: "",
        source: "|| 0",
        parameters: &[],
        outputs: &[OutputSpec { dtype: None, placement: Placement::Dense }],
        row_indices: None,
        has_rows: false,
        passes: 1,
        rereads: 0,
        gathers: 0,
        slots: 0,
    };

    /// Whether any output has a value for each item.
    pub const fn writes_items(&self) -> bool {
        let mut rest = self.outputs;
        while let [output, others @ ..] = rest {
            if output.placement.has_items() {
                return true;
            }
            rest = others;
        }
        false
    }

    /// Whether anything that it writes depends on a reduction.
    pub const fn reduces(&self) -> bool {
        self.slots > 0
    }
}

/// One of a closure's results.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct OutputSpec {
    /// Nothing, for one that has the transform's `dtype`.
    pub dtype: Option<DType>,
    pub placement: Placement,
}

/// Where an output's values go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Placement {
    /// One for each item, with no gaps.
    Dense,
    /// The same in rows that are a pitch apart.
    Matrix,
    /// The same in the rows that a table names. An index outside the output skips its row.
    Indexed,
    /// One for each row.
    PerRow,
}

impl Placement {
    /// Whether it has a value for each item.
    pub const fn has_items(self) -> bool {
        !matches!(self, Self::PerRow)
    }

    /// Whether a transform can set its pitch.
    pub const fn has_pitch(self) -> bool {
        matches!(self, Self::Matrix | Self::Indexed)
    }
}
