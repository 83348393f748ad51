//! Matrices on the host, laid out as their device buffers are.

use std::f32::consts::TAU;
use std::ops::Range;

use anyhow::{Result, ensure};
use cudarc::driver::{DeviceRepr, ValidAsZeroBits};
use tilebake::{Element, Operand, bf16, f16};

use super::{Case, Fill};

/// A multiple of 16 bytes in every type, so that it leaves alignment to the case.
const MARGIN: usize = 64;
/// Drawing a value is slower than copying one. A prime, so that no two nearby rows are alike.
const POOL: usize = 1_048_573;
/// Each buffer is held twice on the host, and again by the emulator.
const MAX_BUFFER_BYTES: u64 = 4 << 30;

/// An element type that the reference can read and round to.
pub trait Number: Element + DeviceRepr + ValidAsZeroBits + Send + Sync {
    /// The largest relative error of rounding to nearest.
    const UNIT_ROUNDOFF: f64;
    /// The smallest positive value.
    const SMALLEST: f64;

    fn round(value: f32) -> Self;
    fn widen(self) -> f64;
    fn bits(self) -> u32;
}

macro_rules! numbers {
    ($($type:ident: $round:expr),*) => {$(
        impl Number for $type {
            const UNIT_ROUNDOFF: f64 = 1.0 / (1u64 << $type::MANTISSA_DIGITS) as f64;
            const SMALLEST: f64 =
                1.0 / (1u128 << (1 - $type::MIN_EXP)) as f64 * 2.0 * Self::UNIT_ROUNDOFF;

            fn round(value: f32) -> Self {
                $round(value)
            }

            fn widen(self) -> f64 {
                self.into()
            }

            fn bits(self) -> u32 {
                self.to_bits().into()
            }
        }
    )*};
}

numbers!(f16: f16::from_f32, bf16: bf16::from_f32, f32: f32::from);

/// Calls `function::<T, U>(arguments)` with the types of a product's inputs and output.
macro_rules! with_types {
    ($gemm:expr, $function:ident($($argument:expr),*)) => {{
        use tilebake::{DType, bf16, f16};
        match ($gemm.dtype(), $gemm.output()) {
            (DType::F16, DType::F16) => $function::<f16, f16>($($argument),*),
            (DType::F16, DType::F32) => $function::<f16, f32>($($argument),*),
            (DType::Bf16, DType::Bf16) => $function::<bf16, bf16>($($argument),*),
            (DType::Bf16, DType::F32) => $function::<bf16, f32>($($argument),*),
            (dtype, output) => Err(anyhow::anyhow!("there is no reference for {dtype}->{output}")),
        }
    }};
}

pub(crate) use with_types;

/// Values for `count` elements, to be repeated if they are too few. With no fill, NaN.
fn pool<T: Number>(fill: Option<Fill>, operand: Operand, count: usize) -> Vec<T> {
    // Neighbouring seeds give correlated streams, so each is hashed first.
    let mut rng = fastrand::Rng::with_seed(operand as u64).fork();
    let mut next = || match fill {
        None => f32::NAN,
        Some(Fill::Ones) => 1.0,
        Some(Fill::Signs) => f32::from(rng.i8(-1..=1)),
        Some(Fill::Integers) => f32::from(rng.i8(-3..=3)),
        Some(Fill::Random) => 2.0 * rng.f32() - 1.0,
        // The Box-Muller transform.
        Some(Fill::Normal) => (-2.0 * (1.0 - rng.f32()).ln()).sqrt() * (TAU * rng.f32()).cos(),
    };
    (0..count.min(POOL)).map(|_| T::round(next())).collect()
}

/// An operand with its margins and the padding between its rows.
pub struct HostMatrix<T> {
    pub buffer: Vec<T>,
    /// From the first element to just past the last.
    pub view: Range<usize>,
    rows: usize,
    columns: usize,
    pitch: usize,
}

impl<T: Number> HostMatrix<T> {
    /// The operand as the kernel will find it. Whatever it must not read is NaN.
    pub fn new(case: &Case, operand: Operand) -> Result<Self> {
        let (gemm, storage) = (&case.gemm, case.gemm.storage(operand));
        ensure!(
            storage.span() <= MAX_BUFFER_BYTES / size_of::<T>() as u64,
            "{operand} is over the {} GiB that can be checked",
            MAX_BUFFER_BYTES >> 30
        );
        let margin = if case.margins { MARGIN } else { 0 };
        let start = margin + case.offsets[operand as usize];
        let view = start..start + storage.span() as usize;
        let outside = T::round(if operand == Operand::D { -7.25 } else { f32::NAN });
        let (rows, columns, pitch) = (storage.rows, storage.columns, storage.pitch);
        let mut matrix =
            Self { buffer: vec![outside; view.end + margin], view, rows, columns, pitch };

        let is_read = match operand {
            Operand::A | Operand::B => gemm.alpha() != 0.0,
            _ => gemm.beta() != 0.0 && case.separate_c == (operand == Operand::C),
        };
        let pool = pool(is_read.then_some(case.fill), operand, rows * columns);
        let mut values = pool.iter().copied().cycle();
        for row in (0..rows).take_while(|_| columns > 0) {
            let first = matrix.index(row, 0);
            let elements = matrix.buffer[first..first + columns].iter_mut();
            elements.zip(&mut values).for_each(|(element, value)| *element = value);
        }
        Ok(matrix)
    }

    fn index(&self, row: usize, column: usize) -> usize {
        self.view.start + row * self.pitch + column
    }

    /// Where each row lies in the buffer.
    pub fn row_ranges(&self) -> impl Iterator<Item = Range<usize>> {
        (0..self.rows).map(|row| self.index(row, 0)..self.index(row, self.columns))
    }

    pub fn get(&self, row: usize, column: usize) -> f64 {
        self.buffer[self.index(row, column)].widen()
    }

    /// Row `index`, or if `transposed`, that column.
    pub fn line(&self, index: usize, transposed: bool) -> Vec<f32> {
        if transposed {
            (0..self.rows).map(|row| self.get(row, index) as f32).collect()
        } else {
            (0..self.columns).map(|column| self.get(index, column) as f32).collect()
        }
    }

    /// The same matrix with what a kernel left in its buffer.
    pub fn with_buffer(&self, buffer: Vec<T>) -> Self {
        Self { buffer, view: self.view.clone(), ..*self }
    }

    /// The first place outside the matrix's elements at which `after` differs, from its start.
    pub fn first_stray_write(&self, after: &Self) -> Option<isize> {
        let rows = if self.columns == 0 { 0 } else { self.rows };
        let gap_starts = (0..rows).map(|row| self.index(row, self.columns));
        let gap_ends = (0..rows).map(|row| self.index(row, 0));
        let gaps = [0].into_iter().chain(gap_starts).zip(gap_ends.chain([self.buffer.len()]));
        let changed = |&index: &usize| self.buffer[index].bits() != after.buffer[index].bits();
        let index = gaps.flat_map(|(start, end)| start..end).find(changed)?;
        Some(index as isize - self.view.start as isize)
    }
}
