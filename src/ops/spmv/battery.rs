//! The cases that every SpMV kernel must pass.

use std::sync::Arc;

use fastrand::Rng;
use tilebake::SpmvKernel;

use crate::sparse::Matrix;

/// What A, x and y hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Values {
    /// Small integers. They are compared exactly, so one misplaced entry fails.
    Integers,
    /// The same, but some values of A are infinite, and x is NaN in each column that has no entry.
    /// Neither may reach another row.
    Poisoned,
    /// Compared under the plan's bound, and with the bits of further runs.
    Random,
    /// As random, but laid out for timing, and compared under a bound that also suits a peer.
    Timed,
}

/// y = alpha A x + beta y. With a beta of 0, y starts as NaN.
#[derive(Clone, Debug)]
pub struct Case {
    pub name: &'static str,
    pub matrix: Arc<Matrix>,
    pub values: Values,
    pub alpha: f64,
    pub beta: f64,
    /// Whether it is captured, and runs as a graph.
    pub graph: bool,
}

impl Case {
    /// Rows of these lengths. `column` gives that of an entry from its row and a random number.
    pub fn new(
        name: &'static str,
        values: Values,
        lengths: &[usize],
        columns: usize,
        column: impl Fn(usize, usize) -> usize,
    ) -> Self {
        let mut rng = Rng::with_seed(lengths.len() as u64).fork();
        let mut matrix = Matrix {
            rows: lengths.len(),
            columns,
            offsets: vec![0],
            indices: Vec::new(),
            values: Vec::new(),
        };
        for (row, &len) in lengths.iter().enumerate() {
            for _ in 0..len {
                matrix.indices.push((column(row, rng.usize(..1 << 30)) % columns) as u32);
                matrix.values.push(match values {
                    Values::Random | Values::Timed => 2.0 * rng.f64() - 1.0,
                    Values::Poisoned if row % 5 == 2 => f64::INFINITY,
                    Values::Integers | Values::Poisoned => rng.i8(-3..=3).into(),
                });
            }
            matrix.offsets.push(matrix.values.len() as u32);
        }
        Self::of(name, matrix.into(), values)
    }

    /// y = A x, with the values that the matrix has.
    pub fn of(name: &'static str, matrix: Arc<Matrix>, values: Values) -> Self {
        Self { name, matrix, values, alpha: 1.0, beta: 0.0, graph: false }
    }

    pub fn timed(matrix: Arc<Matrix>) -> Self {
        Self::of("timed", matrix, Values::Timed)
    }

    /// With the entries of this matrix, and values of its own.
    pub fn on_pattern(mut matrix: Matrix) -> Self {
        let mut rng = Rng::with_seed(0);
        matrix.values.fill_with(|| rng.i8(-3..=3).into());
        Self::of("pattern", matrix.into(), Values::Integers)
    }

    #[must_use]
    pub fn scaled(self, alpha: f64, beta: f64) -> Self {
        Self { alpha, beta, ..self }
    }
}

pub fn battery(kernel: &SpmvKernel) -> Vec<Case> {
    cases(kernel.lanes().is_none())
}

/// With rows that it takes as bands, and random values in rows that several threads share.
pub(super) fn for_the_cpu() -> Vec<Case> {
    let mut cases = cases(true);
    cases.push(Case::new("a diagonal", Values::Poisoned, &[1; 70], 90, |row, _| row + 7));
    cases.push(Case::new("shared rows", Values::Random, &[900; 50], 999, |_, random| random));
    cases
}

fn cases(cuts_rows: bool) -> Vec<Case> {
    use Values::{Integers, Poisoned, Random};
    let (anywhere, diagonal) = (|_, random| random, |row, _| row);
    let ragged: Vec<_> = (0..150).map(|row| row * 37 % 53 * (row % 3) / 2).collect();
    // Rows that end on a task's last entry and on its first, cut rows side by side, and runs of rows
    // with one entry or none.
    let skewed =
        [&[256, 257, 255, 3, 700, 300, 0, 241, 17][..], &[0; 300], &[1; 300], &[1100]].concat();
    // Three bands far apart, as in a stencil.
    let banded = |row, random: usize| row + random % 3 * 40_000 + random % 97;

    let mut cases = vec![
        Case::new("identity", Integers, &[1; 4], 4, diagonal),
        Case::new("a row at an odd offset", Integers, &[1, 64], 64, anywhere),
        Case::new("no entries", Integers, &[0; 4], 4, anywhere).scaled(1.0, 2.0),
        Case::new("no columns", Integers, &[0; 3], 0, anywhere),
        Case::new("no rows", Integers, &[], 4, anywhere),
        Case::new("ragged rows", Integers, &ragged, 211, anywhere).scaled(-2.0, 3.0),
        Case::new("skewed rows", Integers, &skewed, 70_000, anywhere).scaled(1.0, -1.0),
        Case::new("infinity and NaN", Poisoned, &ragged[..70], 90_000, banded),
        Case::new("infinity times 0", Poisoned, &skewed[..9], 500, anywhere).scaled(0.0, 0.5),
        Case {
            graph: true,
            ..Case::new("random", Random, &skewed[..9], 500, anywhere).scaled(0.7, 0.3)
        },
    ];
    if cuts_rows {
        // So long that a task has several steps, and that its pieces take several rounds to gather.
        cases.push(Case::new(
            "a huge row",
            Integers,
            &[&ragged, &[270_000][..], &skewed].concat(),
            1000,
            anywhere,
        ));
        cases.push(Case::new("infinity in cut rows", Poisoned, &skewed, 1 << 17, anywhere));
    }
    cases
}
