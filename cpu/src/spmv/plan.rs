//! A sparse matrix that is ready to multiply.

use std::sync::Arc;
use std::{fmt, slice};

use tilebake_dispatch::internal::{Float, Format, check_elements, named};
use tilebake_dispatch::{Operand, Parameter, Pattern, Spmv};
use tilebake_weights::internal::{Accuracy, narrow};
use tilebake_weights::{Csr, CsrIndex, CsrValue};

use super::kernel::{Compute, Scaled, SpmvEntry, Task};
use super::layout::{Sliced, TASK_SIZE};
use crate::element::Slice;
use crate::threads::{Executor, StandardMode};
use crate::vector::Compensated;
use crate::{Cpu, Element, Error, Isa, Workspace};

static VECTORS: [Parameter; 2] = [named("x"), named("y")];

/// A sparse matrix in the kernel's own layout. It can be shared between threads, and clones share
/// the matrix.
///
/// ```
/// use tilebake::Csr;
///
/// #[tilebake::spmv_kernels(arch = "cpu", storage = "f16", compute = "f32")]
/// mod kernels {}
///
/// fn main() -> Result<(), tilebake::cpu::Error> {
///     let cpu = kernels::CPU_SET.load();
///     let matrix = Csr::new(2, 3, &[0, 2, 3], &[0, 2, 1], &[1.0, 0.5, 4.0])?;
///     let plan = cpu.plan_spmv(kernels::SPMV, &matrix)?;
///
///     let mut y = [0.0f32; 2];
///     plan.run(&mut cpu.workspace(), &[1.0, 2.0, 4.0], &mut y)?;
///     assert_eq!(y, [3.0, 8.0]);
///     Ok(())
/// }
/// ```
#[derive(Clone)]
pub struct SpmvPlan {
    entry: SpmvEntry,
    isa: Isa,
    executor: Executor,
    pattern: Pattern,
    accuracy: Accuracy,
    matrix: Arc<Sliced>,
    alpha: f64,
    beta: f64,
}

impl Cpu {
    /// Rounds a matrix's values and copies it into the kernel's layout. Demands for an algorithm or
    /// for lanes are for GPUs, and change nothing here.
    ///
    /// # Errors
    ///
    /// If these types were not declared, or a value would overflow them.
    pub fn plan_spmv<I: CsrIndex, V: CsrValue>(
        &self,
        spmv: Spmv,
        matrix: &Csr<'_, I, V>,
    ) -> Result<SpmvPlan, Error> {
        let is_suitable = |entry: &&SpmvEntry| entry.types == [spmv.storage(), spmv.compute()];
        let entry = *self.set.tables.spmvs.iter().find(is_suitable).ok_or(Error::NoSpmv(spmv))?;
        let _mode = StandardMode::enter();
        Ok(SpmvPlan {
            entry,
            isa: self.isa(),
            executor: self.executor.clone(),
            pattern: matrix.pattern(),
            accuracy: Accuracy::measure(spmv, matrix)?,
            matrix: Arc::new(Sliced::new(matrix, spmv.storage())),
            alpha: 1.0,
            beta: 0.0,
        })
    }
}

impl SpmvPlan {
    /// The same matrix, for y = alpha A x + beta y. Both are rounded to the compute type.
    ///
    /// A new plan has an alpha of 1 and a beta of 0, with which y is not read.
    #[must_use]
    pub fn scaled(&self, alpha: f64, beta: f64) -> Self {
        Self { alpha, beta, ..self.clone() }
    }

    /// The matrix's size, and how its entries are spread.
    pub fn pattern(&self) -> Pattern {
        self.pattern
    }

    /// The memory of the matrix: values, indices and padding.
    pub fn footprint_bytes(&self) -> u64 {
        self.matrix.bytes() as u64
    }

    /// How many values were too small for their type, and have become 0.
    pub fn flushed(&self) -> usize {
        self.accuracy.flushed
    }

    /// The most that any element of y can differ from the exact result on the values as they were
    /// given, if no element of x, or of y before the call, exceeds these magnitudes.
    ///
    /// It is infinite if a sum could overflow, or the matrix has a value that is not finite.
    pub fn error_bound(&self, greatest_x: f64, greatest_y: f64) -> f64 {
        self.accuracy.bound(self.alpha, greatest_x, self.beta, greatest_y)
    }

    /// Computes y = alpha A x + beta y.
    ///
    /// # Errors
    ///
    /// If a slice is too short, or is not of the compute type.
    pub fn run<T: Element>(
        &self,
        scratch: &mut Workspace,
        x: &[T],
        y: &mut [T],
    ) -> Result<(), Error> {
        self.execute(scratch, Slice::new(x), Slice::writable(y))
    }

    pub(crate) fn execute(
        &self,
        scratch: &mut Workspace,
        x: Slice<'_>,
        y: Slice<'_>,
    ) -> Result<(), Error> {
        let [_, compute] = self.entry.types;
        let needed = [self.pattern.columns(), self.pattern.rows()];
        for ((name, given), len) in VECTORS.iter().zip([x, y]).zip(needed) {
            check_elements(
                Operand::Extra(name),
                Format::Plain(compute),
                len as u64,
                given.dtype,
                given.len,
            )?;
        }
        let pieces = Slice::of_scratch::<f64>(scratch, self.matrix.pieces())?;
        // SAFETY: both slices have the type and the length, and y is borrowed exclusively.
        unsafe {
            match compute.expect_float() {
                Float::F32 => self.multiply::<f32>(x, y, pieces),
                Float::F64 => self.multiply::<f64>(x, y, pieces),
                Float::F16 | Float::Bf16 => unreachable!("no kernel sums in 16 bits"),
            }
        }
        Ok(())
    }

    unsafe fn multiply<C: Compute>(&self, x: Slice<'_>, y: Slice<'_>, pieces: Slice<'_>) {
        let _mode = StandardMode::enter();
        let Sliced { slices, words, values, starts, cut_rows } = &*self.matrix;
        let [alpha, beta] = [self.alpha, self.beta].map(|scalar| narrow(C::DTYPE, scalar).1);
        let result = || Scaled { alpha, beta, y: { y }.start.cast_mut() };
        let sums = || { pieces }.start.cast_mut().cast::<f64>();
        if alpha == 0.0 {
            // SAFETY: y has every row.
            return (0..self.pattern.rows())
                .for_each(|row| unsafe { result().write::<C, 1>(row, [0.0]) });
        }

        let tasks = starts.len() - 1;
        let threads =
            self.executor.threads_for(self.pattern.entries() + self.pattern.rows(), TASK_SIZE);
        self.executor.share(tasks, threads, &|_, task| {
            let [start, end] = [starts[task], starts[task + 1]];
            let task = Task {
                slices: &slices[start.slice..end.slice],
                words: words[start.word..].as_ptr(),
                values: values[start.value_byte..].as_ptr(),
                x: { x }.start,
                result: result(),
                pieces: sums(),
            };
            // SAFETY: the instructions were detected. Each row and piece is in one task.
            unsafe { (self.entry.run)(self.isa, &task) }
        });

        // SAFETY: the tasks have written them all.
        let sums = unsafe { slice::from_raw_parts(sums(), pieces.len) };
        for cut in cut_rows {
            let sum = sums[cut.pieces.clone()]
                .iter()
                .copied()
                .fold(Compensated::default(), Compensated::plus);
            // SAFETY: no task has written this row.
            unsafe { result().write::<C, 1>(cut.row, [sum.value()]) };
        }
    }
}

impl fmt::Debug for SpmvPlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("SpmvPlan");
        fields
            .field("types", &self.entry.types)
            .field("pattern", &self.pattern)
            .finish_non_exhaustive()
    }
}
