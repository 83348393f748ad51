//! A product of small integers, whose every element is compared exactly.
//!
//! Whatever must not be read holds NaN, and so does whatever of D must not be written.

use fastrand::Rng;
use tilebake::cpu::{Inputs, Packed, Plan, RowIndices, Weights, Workspace};
use tilebake::{DType, Gemm, Operand, Quantised, Role, f16};

use super::buffer::{Buffer, with_element};
use crate::kernels;

const SCALAR: f64 = 3.0;

#[derive(Clone, Copy, Debug)]
pub(super) struct Trial {
    pub(super) gemm: Gemm,
    pub(super) activations: DType,
    /// For each B.
    pub(super) packs: [bool; 2],
    pub(super) separate_c: bool,
}

/// An operand, by the rows and columns that the product has.
struct Matrix {
    buffer: Buffer,
    /// Between outer and inner matrices, rows and columns.
    steps: [usize; 4],
}

impl Matrix {
    fn new(gemm: &Gemm, operand: Operand, dtype: DType, rng: Option<&mut Rng>) -> Self {
        let (storage, layout) = (gemm.storage(operand), gemm.layout());
        let ([outer, inner], pitch) =
            (storage.strides.map(|stride| stride as usize), storage.pitch);
        let turned =
            |is_turned| if is_turned != gemm.is_column_major() { [1, pitch] } else { [pitch, 1] };
        let [row, column] = match operand {
            Operand::A => turned(layout.transposes_a()),
            Operand::B | Operand::SecondB => turned(layout.transposes_b()),
            Operand::Extra(own) if own.role() == Role::PerRow => [1, 0],
            Operand::Extra(own) if own.role() == Role::PerColumn => [0, 1],
            _ => turned(false),
        };
        let mut buffer = Buffer::new(dtype, storage.span() as usize);
        if let Some(rng) = rng {
            for [x, y] in products(gemm) {
                for start in (0..storage.rows).map(|row| x * outer + y * inner + row * pitch) {
                    (start..start + storage.columns)
                        .for_each(|at| buffer.set(at, rng.i8(-3..=3).into()));
                }
            }
        }
        Self { buffer, steps: [outer, inner, row, column] }
    }

    fn place(&self, [outer, inner]: [usize; 2], i: usize, j: usize) -> usize {
        outer * self.steps[0] + inner * self.steps[1] + i * self.steps[2] + j * self.steps[3]
    }

    fn get(&self, product: [usize; 2], i: usize, j: usize) -> f64 {
        self.buffer.get(self.place(product, i, j))
    }
}

fn products(gemm: &Gemm) -> impl Iterator<Item = [usize; 2]> {
    let [outer, inner] = gemm.batches();
    (0..outer * inner).map(move |number| [number / inner, number % inner])
}

/// What the battery's manifest declares.
fn epilogue(gemm: &Gemm, sums: &[f64], given: &[f64], c: f64, [i, j]: [usize; 2]) -> f64 {
    let is = |entry: Gemm| gemm.epilogue() == entry.epilogue();
    match (sums, given) {
        (&[acc], &[bias, _, gate]) if is(kernels::FUSED) && (i + 2 * j) % 3 == 0 => {
            (acc + bias).max(0.0) * gate
        }
        (&[acc], &[_, scale, _]) if is(kernels::FUSED) => acc * scale - SCALAR,
        (&[acc], &[bias, scale, gate]) => {
            (acc + bias) * scale + gate + SCALAR * i as f64 - j as f64
        }
        (&[acc], &[w]) if is(kernels::ACCUMULATE) => c + w * acc,
        (&[acc], &[residual]) => acc + residual,
        (&[gate, up], _) => gate.max(0.0) * up,
        _ => sums[0],
    }
}

impl Trial {
    pub(super) fn new(gemm: Gemm) -> Self {
        Self { gemm, activations: gemm.dtype(), packs: [false; 2], separate_c: false }
    }

    /// Runs each plan on the same operands.
    pub(super) fn run(&self, plans: &[Plan], scratch: &mut Workspace) {
        let (gemm, rng) = (&self.gemm, &mut Rng::with_seed(7));
        let mut new = |operand, dtype, is_read: bool| {
            Matrix::new(gemm, operand, dtype, is_read.then_some(&mut *rng))
        };
        let (multiplies, reads_c) = (gemm.alpha() != 0.0, gemm.beta() != 0.0);
        let a = new(Operand::A, self.activations, multiplies);
        let bs =
            [Operand::B, Operand::SecondB].into_iter().take(gemm.epilogue().products() as usize);
        let bs: Vec<_> = bs.map(|operand| new(operand, gemm.dtype(), multiplies)).collect();
        let has_c = reads_c || gemm.epilogue() == kernels::ACCUMULATE.epilogue();
        let c = new(if self.separate_c { Operand::C } else { Operand::D }, gemm.output(), has_c);
        let (scalars, buffers): (Vec<_>, Vec<_>) =
            gemm.epilogue().parameters().iter().partition(|own| own.role() == Role::Scalar);
        let given: Vec<_> = buffers
            .iter()
            .map(|&own| new(Operand::Extra(own), own.dtype(gemm.output()), true))
            .collect();
        let mut rows: Vec<_> = (0..gemm.indexed_rows().unwrap_or(gemm.m()) as u32).collect();
        let table = gemm.indexed_rows().map(|count| {
            rng.shuffle(&mut rows);
            rows.iter_mut().filter(|_| rng.u8(..5) == 0).for_each(|row| *row = RowIndices::SKIP);
            RowIndices::new(&rows[..gemm.m()], count).unwrap()
        });

        let before = || {
            let mut d = Matrix::new(gemm, Operand::D, gemm.output(), None);
            if !self.separate_c {
                (0..d.buffer.len).for_each(|at| d.buffer.set(at, c.buffer.get(at)));
            }
            d
        };
        let mut want = before();
        for product in products(gemm) {
            let k = if multiplies { gemm.k() } else { 0 };
            let columns = |b: &Matrix| -> Vec<Vec<_>> {
                (0..gemm.n())
                    .map(|j| (0..k).map(|step| b.get(product, step, j)).collect())
                    .collect()
            };
            let columns: Vec<_> = bs.iter().map(columns).collect();
            for (i, &row) in
                rows[..gemm.m()].iter().enumerate().filter(|(_, row)| **row != RowIndices::SKIP)
            {
                let line: Vec<_> = (0..k).map(|step| a.get(product, i, step)).collect();
                for j in 0..gemm.n() {
                    let addend =
                        if reads_c { gemm.beta() * c.get(product, row as usize, j) } else { 0.0 };
                    let sums: Vec<_> =
                        columns.iter().map(|b| gemm.alpha() * dot(&line, &b[j]) + addend).collect();
                    let given: Vec<_> = given.iter().map(|own| own.get(product, i, j)).collect();
                    want.buffer.set(
                        want.place(product, row as usize, j),
                        epilogue(gemm, &sums, &given, c.get(product, row as usize, j), [i, j]),
                    );
                }
            }
        }

        for plan in plans {
            let mut d = before().buffer;
            with_element!(gemm.dtype(), B => {
                let hold = |index: usize| -> Box<dyn Weights + '_> {
                    if gemm.weights().is_some() {
                        return Box::new(as_q8_0(gemm, &bs[index]));
                    }
                    let b = bs[index].buffer.slice::<B>();
                    let pack = [Plan::pack, Plan::pack_second][index];
                    if self.packs[index] { Box::new(pack(plan, b).unwrap()) } else { Box::new(b) }
                };
                let bs: Vec<_> = (0..bs.len()).map(hold).collect();
                let mut inputs = with_element!(self.activations, A => Inputs::new(a.buffer.slice::<A>(), &*bs[0]));
                inputs = bs.get(1).map_or(inputs, |second| inputs.with_second(&**second));
                inputs = table.as_ref().map_or(inputs, |table| inputs.with_rows(table));
                inputs = scalars.iter().fold(inputs, |inputs, own| inputs.with_scalar(own.name(), SCALAR));
                for (own, Matrix { buffer, .. }) in buffers.iter().zip(&given) {
                    inputs = with_element!(buffer.dtype, T => inputs.with(own.name(), buffer.slice::<T>()));
                }
                launch(plan, scratch, inputs, self.separate_c.then_some(&c.buffer), &mut d);
            });
            for at in 0..d.len {
                let (got, want) = (d.get(at), want.buffer.get(at));
                let is_right = got == want || (got.is_nan() && want.is_nan());
                assert!(
                    is_right,
                    "element {at} is {got} and not {want}: {gemm}; {}; {self:?}",
                    plan.schedule()
                );
            }
        }
    }
}

/// With scales of 1. A B that must not be read becomes zeros.
fn as_q8_0(gemm: &Gemm, b: &Matrix) -> Packed {
    let mut blocks = Vec::new();
    for at in 0..gemm.n() * gemm.k() {
        if at % 32 == 0 {
            blocks.extend(f16::ONE.to_le_bytes());
        }
        blocks.push((b.buffer.get(at) as i8).cast_unsigned());
    }
    let weights = Quantised::gguf(tilebake::Weights::Q8_0, [gemm.n(), gemm.k()], &blocks).unwrap();
    Packed::new(&kernels::CPU_SET.load(), &weights).unwrap()
}

fn launch(
    plan: &Plan,
    scratch: &mut Workspace,
    inputs: Inputs<'_>,
    c: Option<&Buffer>,
    d: &mut Buffer,
) {
    with_element!(d.dtype, T => {
        let inputs = c.map_or(inputs, |c| inputs.with_c(c.slice::<T>()));
        plan.run_with(scratch, inputs, d.slice_mut::<T>()).unwrap();
    });
}

/// Without iterators, which are slow in a test's build.
fn dot(a: &[f64], b: &[f64]) -> f64 {
    let (mut sum, mut k) = (0.0, 0);
    while k < a.len() {
        sum += a[k] * b[k];
        k += 1;
    }
    sum
}
