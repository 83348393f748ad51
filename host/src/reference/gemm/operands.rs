//! All that a case gives a kernel, on the host.

use std::collections::HashSet;

use anyhow::{Result, bail};
use tilebake::{Operand, Role, RowIndices, Scaling};

use super::host::HostMatrix;
use super::{Case, HostGroups};
use crate::reference::number;
use crate::reference::quantised::{Checkpoint, Contents};

/// The quantised matrices that are drawn for a grouped product, whose groups take them in turn.
const MOST_CHECKPOINTS: usize = 11;

pub struct HostOperands {
    /// Each buffer that the kernel may only read.
    pub inputs: Vec<(Operand, HostMatrix)>,
    /// Each B, if they are quantised. They are then not among the inputs. With groups, each is here
    /// several times.
    pub weights: Vec<(Operand, Checkpoint)>,
    pub d: HostMatrix,
    /// The epilogue's, each as its type holds it.
    pub scalars: Vec<(Operand, f64)>,
    /// With indexed rows, every row of D in a random order. The first m are the table.
    pub rows: Option<Vec<u32>>,
    /// Whether the table skips every third row of the product instead.
    skips_rows: bool,
    pub groups: Option<HostGroups>,
}

impl HostOperands {
    pub fn new(case: &Case) -> Result<Self> {
        super::footprint::ensure_room_for_product(case)?;
        Self::with_output(case, HostMatrix::new(case, Operand::D)?)
    }

    /// The inputs of a case, beside a D of the caller's.
    pub fn with_output(case: &Case, d: HostMatrix) -> Result<Self> {
        let (gemm, mut inputs, mut scalars) = (&case.gemm, Vec::new(), Vec::new());
        let mut checkpoints = Vec::new();
        for operand in gemm.operands() {
            #[expect(
                clippy::wildcard_enum_match_arm,
                reason = "any other operand is a buffer to read"
            )]
            match operand {
                Operand::D | Operand::RowIndices | Operand::Groups => {}
                Operand::C if !case.separate_c => {}
                Operand::B | Operand::SecondB if let Some(weights) = gemm.weights() => {
                    let contents = Contents {
                        weights,
                        sides: [gemm.n(), gemm.k()],
                        fill: case.fill,
                        given: case.elements[operand.index()],
                        seed: operand.index() as u64,
                        has_act_order: case.has_act_order,
                    };
                    for group in 0..gemm.groups().unwrap_or(1).min(MOST_CHECKPOINTS) {
                        let seed = contents.seed + (group * Operand::COUNT) as u64;
                        checkpoints
                            .push((operand, Checkpoint::new(Contents { seed, ..contents })?));
                    }
                }
                Operand::ScaleA | Operand::ScaleB | Operand::SecondScaleB
                    if gemm.scaling() == Scaling::None => {}
                Operand::Extra(parameter) if parameter.role() == Role::Scalar => {
                    let dtype = gemm.format(operand).dtype();
                    let given = case.elements[operand.index()].map(|given| given(0, 0));
                    let value = given.unwrap_or(case.fill.scalar(operand, dtype));
                    scalars.push((operand, number::round(dtype, value)));
                }
                _ => inputs.push((operand, HostMatrix::new(case, operand)?)),
            }
        }
        let rows = gemm.indexed_rows().map(|count| {
            let mut rows: Vec<_> = (0..count as u32).collect();
            fastrand::Rng::with_seed(1).shuffle(&mut rows);
            rows
        });
        let groups = HostGroups::new(*gemm, &case.division);
        let skips_rows = case.skips_rows;
        Ok(Self { inputs, weights: checkpoints, d, scalars, rows, skips_rows, groups })
    }

    pub fn input(&self, operand: Operand) -> Option<&HostMatrix> {
        self.inputs.iter().find(|(own, _)| *own == operand).map(|(_, matrix)| matrix)
    }

    pub fn checkpoint(&self, operand: Operand) -> Option<&Checkpoint> {
        self.checkpoints(operand).next()
    }

    /// Those of each product or group in turn, without end.
    pub fn checkpoints(&self, operand: Operand) -> impl Iterator<Item = &Checkpoint> {
        let own = self.weights.iter().filter(move |(own, _)| *own == operand);
        own.map(|(_, weights)| weights).cycle()
    }

    /// An input that the product cannot be without.
    pub fn matrix(&self, operand: Operand) -> &HostMatrix {
        self.input(operand).expect("the case has that operand")
    }

    /// Gives an input what an earlier kernel has written.
    pub fn replace(&mut self, operand: Operand, matrix: HostMatrix) {
        self.inputs.retain(|(own, _)| *own != operand);
        self.inputs.push((operand, matrix));
    }

    pub fn scalar(&self, operand: Operand) -> f64 {
        self.scalars.iter().find(|(own, _)| *own == operand).expect("the case has that scalar").1
    }

    /// Whether a row of the product goes nowhere.
    pub fn skips(&self, i: usize) -> bool {
        self.skips_rows && i % 3 == 1
    }

    /// The table for a product of `m` rows, and the rows of D.
    pub fn table(&self, m: usize) -> Option<(Vec<u32>, usize)> {
        let rows = self.rows.as_ref()?;
        let index = |i| if self.skips(i) { RowIndices::SKIP } else { rows[i] };
        Some(((0..m).map(index).collect(), rows.len()))
    }

    /// The row of C and D that belongs to a row of the product.
    pub fn output_row(&self, i: usize) -> usize {
        match &self.groups {
            Some(groups) => groups.output_row(i),
            None => self.rows.as_ref().map_or(i, |rows| rows[i] as usize),
        }
    }

    /// Checks that a product of `m` rows has changed nothing of D's buffer but its own elements.
    pub fn check_untouched(&self, m: usize, after: &HostMatrix) -> Result<()> {
        if let Some(offset) = self.d.first_stray_write(after) {
            bail!("element {offset} from the start of D was written, but is no part of it");
        }
        let columns = 0..self.d.placement.columns;
        for row in self.groups.iter().flat_map(HostGroups::idle_rows) {
            if !self.d.bits(0, row, columns.clone()).eq(after.bits(0, row, columns.clone())) {
                bail!("row {row} of D was written, but is in no group");
            }
        }
        let Some((table, _)) = self.table(m) else { return Ok(()) };
        let written = HashSet::<u32>::from_iter(table);
        for (_, row, bytes) in self.d.placement.rows() {
            if !written.contains(&(row as u32))
                && self.d.buffer[bytes.clone()] != after.buffer[bytes]
            {
                bail!("row {row} of D was written, but is not in the table");
            }
        }
        Ok(())
    }
}
