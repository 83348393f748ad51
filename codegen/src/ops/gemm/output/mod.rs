//! From sums to elements of D: scales, alpha, C, the epilogue, and one rounding.
//!
//! Every form and path comes through here, so all take the same steps in the same order.

mod in_place;
pub(super) mod staging;

use tilebake_dispatch::internal::Signature;
use tilebake_dispatch::{DType, Operand, Role, Scaling};

use crate::expression::Program;
use crate::ops::gemm::closure::{Declaration, Input};
use crate::ops::gemm::operands::{Operands, weights};
use crate::ptx::{Builder, Cache, Loaded, Number, Pred, Sum, U32};
use crate::tiles::{CHUNK_BYTES, Matrix, Point};

const RUNS_IN_FLIGHT: usize = 4;

/// Where the value of one of the epilogue's parameters comes from.
#[derive(Clone, Copy)]
enum Source<'k> {
    Product(usize),
    Scalar(Number<'k>),
    Index(Axis),
    Vector(Axis, Matrix<'k>),
    Matrix(Matrix<'k>),
    C,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Axis {
    Rows,
    Columns,
}

/// What all elements of one row, or of one column, have in common.
struct Line<'k> {
    /// With row scales, one for each product.
    scales: Vec<Number<'k>>,
    /// For each source that goes by this axis.
    values: Vec<Option<Number<'k>>>,
}

/// Whether each element of D needs an access of its own besides its store.
pub(super) fn is_scattered(signature: Signature) -> bool {
    let is_matrix = signature.epilogue.parameters().iter().any(|each| each.role() == Role::Matrix);
    is_matrix
        || signature.epilogue.spec().takes_c
        || signature.indexed_rows
        || signature.groups.is_some()
}

/// Whether each column of D has a scale: that of a row of the weights.
fn has_row_scales(signature: Signature) -> bool {
    signature.scaling == Scaling::Row
        || signature.weights.is_some_and(|weights| weights.encoding().has_row_scale)
}

/// The registers that a thread needs beyond those of a plain product, while it finishes a run.
pub(super) fn extra_registers(signature: Signature) -> u32 {
    let parameters = signature.epilogue.parameters();
    let buffers = parameters.iter().filter(|each| each.role() != Role::Scalar).count() as u32
        + u32::from(signature.epilogue.spec().takes_c);
    let scales = if has_row_scales(signature) { 1 + signature.products() } else { 0 };
    // Each has an address and a run's values, of which the allowance for C covers two. A matrix or a
    // table is read for all the runs in flight.
    let loads =
        (8 * (buffers + scales)).saturating_sub(if is_scattered(signature) { 0 } else { 16 });
    if signature.epilogue.is_none() { loads } else { loads.max(8) }
}

/// The elements of D in one store: 16 bytes of them, but no more than a block of sums has columns.
pub(super) fn widest_run(output: DType) -> u32 {
    (CHUNK_BYTES / output.bytes() as u32).min(8)
}

pub(super) struct Output<'k> {
    k: &'k Builder,
    pub(super) gemm: Operands<'k>,
    c: Matrix<'k>,
    d: Matrix<'k>,
    /// For each product.
    alphas: Vec<Number<'k>>,
    beta: Number<'k>,
    /// With beta = 0 only an epilogue that takes C reads it. Otherwise it may hold NaN, or not exist.
    adds_c: Pred<'k>,
    program: Program,
    sources: Vec<Source<'k>>,
}

impl<'k> Output<'k> {
    pub(super) fn new(gemm: Operands<'k>) -> Self {
        let (k, signature, beta) = (gemm.k, gemm.config.signature, gemm.beta());
        let epilogue = signature.epilogue;
        let declaration = Declaration::reread(epilogue).expect("planning has read it");
        let [rows, columns] = match epilogue.spec().column_major {
            Some(true) => [Axis::Columns, Axis::Rows],
            _ => [Axis::Rows, Axis::Columns],
        };
        let mut operands = epilogue.parameters().iter();
        let source = |(position, &input)| match input {
            Input::Product => Source::Product(position),
            Input::C => Source::C,
            Input::Row => Source::Index(rows),
            Input::Column => Source::Index(columns),
            Input::Given(role, _) => {
                let parameter = operands.next().expect("each has a parameter");
                match (role, Operand::Extra(parameter)) {
                    (Role::PerRow, operand) => Source::Vector(rows, gemm.matrix(operand)),
                    (Role::PerColumn, operand) => Source::Vector(columns, gemm.matrix(operand)),
                    (Role::Matrix, operand) => Source::Matrix(gemm.matrix(operand)),
                    _ => Source::Scalar(gemm.scalar(parameter)),
                }
            }
        };
        Self {
            k,
            gemm,
            c: gemm.matrix(Operand::C),
            d: gemm.matrix(Operand::D),
            alphas: weights(signature).iter().map(|&weights| gemm.alpha(weights)).collect(),
            beta,
            adds_c: if signature.products() > 1 { k.constant(false) } else { !beta.eq(0.0) },
            program: declaration.compile(signature.output).expect("planning has compiled it"),
            sources: declaration.inputs.iter().enumerate().map(source).collect(),
        }
    }

    /// Whether [`Self::store`] can take runs of this length, in a tile whose columns end at `end`.
    pub(super) fn takes_runs(&self, run: u32, end: U32<'k>) -> Pred<'k> {
        let is_aligned =
            |matrix: Matrix<'k>| matrix.is_aligned(CHUNK_BYTES.min(run * matrix.element_bytes()));
        let plain = is_aligned(self.d)
            & (is_aligned(self.c) | !self.adds_c)
            & self.d.columns.has_whole_runs(run, end);
        self.sources.iter().fold(plain, |all, source| match *source {
            Source::Vector(Axis::Columns, matrix) | Source::Matrix(matrix) => {
                all & is_aligned(matrix)
            }
            Source::C => all & is_aligned(self.c),
            Source::Product(_)
            | Source::Scalar(_)
            | Source::Index(_)
            | Source::Vector(Axis::Rows, _) => all,
        })
    }

    /// `count` rows or columns from `base + apart` on. Several must be aligned, and all inside or
    /// outside. Lines with one `base` share the register for their address.
    fn lines(&self, axis: Axis, (base, apart): (U32<'k>, u32), count: usize) -> Vec<Line<'k>> {
        let (gemm, zero, first) = (self.gemm, self.k.constant(0), base + apart);
        let extent = if axis == Axis::Rows { gemm.m() } else { gemm.n() };
        // Only columns come several at a time.
        let is_grouped = axis == Axis::Rows && gemm.config.signature.groups.is_some();
        let reads_row = |source: &Source<'k>| {
            matches!(source, Source::Index(Axis::Rows) | Source::Vector(Axis::Rows, _))
        };
        let (base, apart) = if is_grouped && self.sources.iter().any(reads_row) {
            (gemm.epilogue_row(first), 0)
        } else {
            (base, apart)
        };
        let load = |source: &Source<'k>| match *source {
            Source::Index(own) if own == axis => {
                (0..count as u32).map(|next| (base + apart + next).into()).collect()
            }
            Source::Vector(own, vector) if own == axis => {
                let address = vector
                    .at(Point { row: zero, column: base })
                    .plus(apart * vector.element_bytes());
                address.load_run(vector.dtype, count, Cache::Default, extent.covers(first)).widen()
            }
            Source::Product(_)
            | Source::Scalar(_)
            | Source::Index(_)
            | Source::Vector(..)
            | Source::Matrix(_)
            | Source::C => Vec::new(),
        };
        let values: Vec<_> = self.sources.iter().map(load).collect();
        let scaled = match (gemm.config.signature.scaling, axis) {
            (Scaling::Row, Axis::Rows) => &[Operand::A],
            (Scaling::Row, Axis::Columns) => weights(gemm.config.signature),
            _ => &[],
        };
        let has_own_scales = axis == Axis::Columns && has_row_scales(gemm.config.signature);
        let packed: Vec<_> = weights(gemm.config.signature)
            .iter()
            .filter(|_| has_own_scales)
            .filter_map(|&operand| gemm.packed(operand))
            .collect();
        let line = |next: usize| Line {
            scales: scaled
                .iter()
                .map(|&factor| gemm.scale(factor, first + next as u32, zero))
                .chain(packed.iter().filter_map(|packed| {
                    let row = first + next as u32;
                    packed.row_scale(row, extent.covers(row) & gemm.multiplies())
                }))
                .collect(),
            values: values.iter().map(|run| run.get(next).copied()).collect(),
        };
        (0..count).map(line).collect()
    }

    /// One product's sum with its scales and alpha.
    fn scaled(
        &self,
        product: usize,
        sum: Number<'k>,
        row: &Line<'k>,
        column: &Line<'k>,
    ) -> Number<'k> {
        let (sum, alpha) = (sum.cast(self.beta.dtype), self.alphas[product]);
        let both = |scale| row.scales.first().map_or(scale, |&own| own * scale);
        column.scales.get(product).map_or(sum, |&scale| sum * both(scale)) * alpha
    }

    /// The epilogue of one element. `cell` gives the sources that differ from element to element.
    fn evaluate(
        &self,
        row: &Line<'k>,
        column: &Line<'k>,
        cell: impl Fn(usize) -> Number<'k>,
    ) -> Number<'k> {
        let value = |(position, source): (usize, &Source<'k>)| match *source {
            Source::Scalar(scalar) => scalar,
            Source::Product(_)
            | Source::Index(_)
            | Source::Vector(..)
            | Source::Matrix(_)
            | Source::C => {
                row.values[position].or(column.values[position]).unwrap_or_else(|| cell(position))
            }
        };
        self.program.emit(self.k, &self.sources.iter().enumerate().map(value).collect::<Vec<_>>())
            [0]
    }

    /// Finishes and writes a run of `count` columns from `left` on in each of `rows`, as far as they
    /// lie inside D. A single element may have any alignment.
    ///
    /// `sums(nth)` gives each product's part of the run in `rows[nth]`.
    pub(super) fn store(
        &self,
        rows: &[U32<'k>],
        (left, count): (U32<'k>, usize),
        sums: impl Fn(usize) -> Vec<Vec<Number<'k>>>,
    ) {
        let columns = self.lines(Axis::Columns, (left, 0), count);
        let matrices =
            self.sources.iter().filter(|source| matches!(source, Source::Matrix(_) | Source::C));
        // No load passes a store, so the loads of several runs go out before the first is stored.
        let batch = (RUNS_IN_FLIGHT / matrices.count().max(1)).max(1);
        for first in (0..rows.len()).step_by(batch) {
            let begin = |nth: usize| {
                self.begin(Point { row: rows[nth], column: left }, &columns, sums(nth))
            };
            let runs: Vec<_> = (first..rows.len().min(first + batch)).map(begin).collect();
            self.k.when(self.adds_c, || self.add_c(&runs));
            let cells: Vec<_> = runs.iter().map(|run| self.cells(run)).collect();
            for (run, cells) in runs.iter().zip(cells) {
                self.finish(run, &columns, cells);
            }
        }
    }

    fn finish(&self, run: &Run<'k>, columns: &[Line<'k>], cells: Vec<Loaded<'k>>) {
        // A branch keeps ptxas from starting the epilogues of all runs at once, and then spilling.
        let (branch, mask) = if self.gemm.config.signature.epilogue.is_none() {
            (self.k.constant(true), run.mask)
        } else {
            (
                self.d.masked(self.k).contains(run.point)
                    & self.gemm.has_output_row(run.target.row),
                self.k.constant(true),
            )
        };
        self.k.when(branch, || {
            let cells: Vec<_> = cells.into_iter().map(Loaded::widen).collect();
            let element =
                |(next, column)| self.evaluate(&run.row, column, |position| cells[position][next]);
            let elements: Vec<_> = columns.iter().enumerate().map(element).collect();
            self.d.at(run.target).store_run(self.d.dtype, mask, &elements);
        });
    }

    fn begin(&self, point: Point<'k>, columns: &[Line<'k>], sums: Vec<Vec<Number<'k>>>) -> Run<'k> {
        let row = self.lines(Axis::Rows, (point.row, 0), 1).remove(0);
        let scaled = |(product, sums): (usize, Vec<Number<'k>>)| {
            let each = |(sum, column)| Sum::new(self.scaled(product, sum, &row, column));
            sums.into_iter().zip(columns).map(each).collect()
        };
        let target = Point { row: self.gemm.output_row(point.row), ..point };
        Run {
            point,
            target,
            mask: self.d.contains(point) & self.gemm.has_output_row(target.row),
            products: sums.into_iter().enumerate().map(scaled).collect(),
            row,
        }
    }

    fn add_c(&self, runs: &[Run<'k>]) {
        let load = |run: &Run<'k>| self.c.load(run.target, run.products[0].len(), run.mask);
        for (run, addends) in runs.iter().zip(runs.iter().map(load).collect::<Vec<_>>()) {
            for (sum, addend) in run.products[0].iter().zip(addends.widen()) {
                sum.add_product(addend.cast(self.beta.dtype), self.beta);
            }
        }
    }

    /// A run's values for each source that differs from element to element.
    fn cells(&self, run: &Run<'k>) -> Vec<Loaded<'k>> {
        let values = |source: &Source<'k>| match *source {
            Source::Product(product) => {
                Loaded::Numbers(run.products[product].iter().map(|sum| sum.peek()).collect())
            }
            Source::Matrix(matrix) => {
                let point = Point { row: self.gemm.epilogue_row(run.point.row), ..run.point };
                matrix.load(point, run.products[0].len(), run.mask)
            }
            Source::C => self.c.load(run.target, run.products[0].len(), run.mask),
            Source::Scalar(_) | Source::Index(_) | Source::Vector(..) => {
                Loaded::Numbers(Vec::new())
            }
        };
        self.sources.iter().map(values).collect()
    }
}

/// Adjacent elements of one row, on their way to D.
struct Run<'k> {
    /// In the product.
    point: Point<'k>,
    /// In C and D.
    target: Point<'k>,
    mask: Pred<'k>,
    row: Line<'k>,
    /// Each product's scaled sums.
    products: Vec<Vec<Sum<'k>>>,
}
