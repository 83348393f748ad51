//! Sparse products, on a matrix that has every kind of slice.

use fastrand::Rng;
use tilebake::cpu::{Element, Error, SpmvPlan, Workspace};
use tilebake::{Csr, DType, InvalidCsr, Spmv};

use super::cpus;
use crate::kernels;

const COLUMNS: usize = 500;

struct Matrix {
    offsets: Vec<usize>,
    indices: Vec<usize>,
    values: Vec<f64>,
}

impl Matrix {
    /// Bands, ragged and empty rows, and rows at each limit of a slice. Column 0 has no entry.
    fn new(longest: usize, mut value: impl FnMut(&mut Rng) -> f64) -> Self {
        let mut rng = Rng::with_seed(1);
        let mut rows =
            Vec::from_iter((1..38).map(|row| Vec::from_iter((0..19).map(|at| row + 7 * at))));
        let lengths = (0..40)
            .map(|row| row * 7 % 23)
            .chain([0; 17])
            .chain([128, 129, 1024, 1025, longest, 3]);
        rows.extend(lengths.map(|len| Vec::from_iter((0..len).map(|_| rng.usize(1..COLUMNS)))));
        let mut offsets = vec![0];
        rows.iter().for_each(|row| offsets.push(offsets[offsets.len() - 1] + row.len()));
        let indices = rows.concat();
        Self { offsets, values: indices.iter().map(|_| value(&mut rng)).collect(), indices }
    }

    fn csr(&self) -> Csr<'_, usize, f64> {
        Csr::new(self.offsets.len() - 1, COLUMNS, &self.offsets, &self.indices, &self.values)
            .unwrap()
    }

    fn times(&self, x: &[f64]) -> Vec<f64> {
        let term = |entry: usize| self.values[entry] * x[self.indices[entry]];
        self.offsets.windows(2).map(|ends| (ends[0]..ends[1]).map(term).sum()).collect()
    }
}

fn run(plan: &SpmvPlan, compute: DType, x: &[f64], y: f64) -> Vec<f64> {
    fn of<T: Element + Into<f64>>(plan: &SpmvPlan, x: Vec<T>, y: T) -> Vec<f64> {
        let mut y = vec![y; plan.pattern().rows()];
        plan.run(&mut Workspace::default(), &x, &mut y).unwrap();
        y.into_iter().map(Into::into).collect()
    }
    if compute == DType::F64 {
        return of(plan, x.to_vec(), y);
    }
    of(plan, x.iter().map(|&x| x as f32).collect(), y as f32)
}

/// Padding reads the first element, and must not let it in.
fn vector() -> Vec<f64> {
    (0..COLUMNS).map(|at| if at == 0 { f64::NAN } else { (at % 7) as f64 - 3.0 }).collect()
}

#[test]
fn small_integers_are_exact_in_every_type() {
    let (matrix, x) = (Matrix::new(2500, |rng| rng.i8(-3..=3).into()), vector());
    let product = matrix.times(&x);
    for cpu in cpus() {
        for storage in [DType::F32, DType::F64, DType::F16, DType::Bf16] {
            for compute in [DType::F32, DType::F64] {
                let plan = cpu.plan_spmv(Spmv::new(storage, compute), &matrix.csr()).unwrap();
                assert_eq!(run(&plan, compute, &x, f64::NAN), product, "{storage} in {compute}");
                let scaled = Vec::from_iter(product.iter().map(|sum| 15.0 - 2.0 * sum));
                assert_eq!(run(&plan.scaled(-2.0, 3.0), compute, &x, 5.0), scaled);
                let without = run(&plan.scaled(0.0, 2.0), compute, &[f64::NAN; COLUMNS], 5.0);
                assert!(without.iter().all(|&y| y == 10.0));
            }
        }
    }
}

#[test]
fn sums_keep_their_bound_and_their_bits() {
    // Terms of one sign show a sum that is not compensated.
    let (matrix, x) = (Matrix::new(60_000, |_| 0.1), vec![1.0; COLUMNS]);
    let product = matrix.times(&x);
    let single =
        kernels::CPU_SET.load().with_threads(1).plan_spmv(kernels::SPMV, &matrix.csr()).unwrap();
    let first = run(&single, DType::F32, &x, 0.0);
    let bound = single.error_bound(1.0, 0.0);
    assert!(
        bound < 0.02
            && first.iter().zip(product).all(|(found, right)| (found - right).abs() <= bound)
    );
    for cpu in cpus() {
        assert_eq!(
            run(&cpu.plan_spmv(kernels::SPMV, &matrix.csr()).unwrap(), DType::F32, &x, 0.0),
            first
        );
    }
}

#[test]
fn a_matrix_may_have_no_rows_or_no_columns() {
    let cpu = kernels::CPU_SET.load();
    for [rows, columns] in [[0, 3], [20, 0]] {
        let offsets = vec![0; rows + 1];
        let plan = cpu.plan_spmv(
            kernels::SPMV,
            &Csr::<_, f32>::new(rows, columns, &offsets, &[], &[]).unwrap(),
        );
        assert_eq!(run(&plan.unwrap(), DType::F32, &vec![1.0; columns], f64::NAN), vec![0.0; rows]);
    }
}

#[test]
fn wrong_vectors_types_and_values_are_refused() {
    let (cpu, matrix) = (kernels::CPU_SET.load(), Csr::new(1, 2, &[0, 1], &[1], &[1e9]).unwrap());
    let (plan, mut scratch) = (cpu.plan_spmv(kernels::SPMV, &matrix).unwrap(), cpu.workspace());
    assert!(matches!(plan.run(&mut scratch, &[0f32], &mut [0.0]), Err(Error::ShortBuffer { .. })));
    assert!(matches!(plan.run(&mut scratch, &[0f32; 2], &mut []), Err(Error::ShortBuffer { .. })));
    assert!(matches!(plan.run(&mut scratch, &[0f64; 2], &mut [0.0]), Err(Error::WrongType { .. })));
    let plan_for = |storage| cpu.plan_spmv(Spmv::new(storage, DType::F32), &matrix).unwrap_err();
    assert!(matches!(plan_for(DType::F16), Error::Matrix(InvalidCsr::Overflow { .. })));
    assert!(matches!(plan_for(DType::I8), Error::NoSpmv(_)));
}
