//! One SpMV to check.

use std::sync::Arc;

use fastrand::Rng;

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
        Self::drawn(name, values, lengths, columns, &column)
    }

    fn drawn(
        name: &'static str,
        values: Values,
        lengths: &[usize],
        columns: usize,
        column: &dyn Fn(usize, usize) -> usize,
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
