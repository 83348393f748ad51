//! The loop over a task's slices, which a set has once for each pair of types that it declares.

use std::hint::select_unpredictable;
use std::marker::PhantomData;
use std::ops::{Add, Mul};

use tilebake_dispatch::DType;

use super::layout::{BATCH_STEPS, LANES, Slice};
use crate::Isa;
use crate::vector::{Item, Kernel, Unit, fold, lanes, launch};

/// How far past its loads of the matrix a kernel prefetches.
const AHEAD_BYTES: usize = 2048;

/// One declared pair of types.
#[derive(Clone, Copy, Debug)]
pub struct SpmvEntry {
    /// Those of storage and of the sums.
    pub types: [DType; 2],
    pub(super) run: unsafe fn(Isa, &Task),
}

impl SpmvEntry {
    pub const fn of<S: Item<Wide: Into<f64>>, C: Compute>() -> Self {
        Self { types: [S::DTYPE, C::DTYPE], run: launch::<Slices<S, C>, Task> }
    }
}

/// The type of x, y and the sums.
pub trait Compute: Item + Add<Output = Self> + Mul<Output = Self> + Into<f64> {
    fn nearest(value: f64) -> Self;
}

impl Compute for f32 {
    #[inline(always)]
    fn nearest(value: f64) -> Self {
        value as Self
    }
}

impl Compute for f64 {
    #[inline(always)]
    fn nearest(value: f64) -> Self {
        value
    }
}

/// The result's side of a call.
#[derive(Clone, Copy)]
pub(super) struct Scaled {
    pub(super) alpha: f64,
    pub(super) beta: f64,
    pub(super) y: *mut u8,
}

impl Scaled {
    /// Finishes neighbouring rows, which the caller must have to itself.
    #[inline(always)]
    pub(super) unsafe fn write<C: Compute, const N: usize>(self, first_row: usize, sums: [f64; N]) {
        // SAFETY: as the caller promises.
        let y = unsafe { &mut *self.y.cast::<C>().add(first_row).cast::<[C; N]>() };
        *y = if self.beta == 0.0 {
            lanes(|lane| C::nearest(self.alpha * sums[lane]))
        } else {
            lanes(|lane| C::nearest(self.alpha * sums[lane] + self.beta * y[lane].into()))
        };
    }
}

/// Some slices with their words and values. Whoever makes one vouches that x and y have all of the
/// matrix's columns and rows in the kernel's type, and that only it has these slices' rows and pieces.
pub(super) struct Task {
    pub(super) slices: *const [Slice],
    pub(super) words: *const u32,
    pub(super) values: *const u8,
    pub(super) x: *const u8,
    pub(super) result: Scaled,
    pub(super) pieces: *mut f64,
}

struct Slices<S, C>(PhantomData<(S, C)>);

/// The next words and values of a task.
struct Reader<S, C, U> {
    unit: U,
    words: *const u32,
    values: *const [S; LANES],
    x: *const C,
}

impl<S: Item<Wide: Into<f64>>, C: Compute, U: Unit> Reader<S, C, U> {
    #[inline(always)]
    unsafe fn words<'a, const N: usize>(&mut self) -> &'a [u32; N] {
        let next = self.words;
        self.words = next.wrapping_add(N);
        // SAFETY: the caller vouches that the slice has them.
        unsafe { &*next.cast() }
    }

    /// Each lane's sum over so many steps of a slice, or over its own length if that is less.
    #[inline(always)]
    unsafe fn sums<const IS_BAND: bool>(
        &mut self,
        steps: usize,
        lengths: [u32; LANES],
    ) -> [C; LANES] {
        let mut totals = [C::default(); LANES];
        for first in (0..steps).step_by(BATCH_STEPS) {
            let mut sums = [C::default(); LANES];
            for step in first..steps.min(first + BATCH_STEPS) {
                // SAFETY: the slice has the step, and each of its columns is one of x.
                let (values, x): (_, [C; LANES]) = unsafe {
                    let x = if IS_BAND {
                        self.x.add(self.words::<1>()[0] as usize).cast::<[C; LANES]>().read()
                    } else {
                        self.unit.prefetch(self.words.wrapping_byte_add(AHEAD_BYTES).cast());
                        let columns = self.words::<LANES>();
                        // Volatile, so that these stay plain loads: a gather instruction is slower on Zen.
                        lanes(|lane| self.x.add(columns[lane] as usize).read_volatile())
                    };
                    (S::widen_all(self.unit, self.values.read_unaligned()), x)
                };
                for line in 0..size_of::<[S; LANES]>().div_ceil(64) {
                    self.unit
                        .prefetch(self.values.wrapping_byte_add(AHEAD_BYTES + 64 * line).cast());
                }
                self.values = self.values.wrapping_add(1);
                sums = lanes(|lane| {
                    let sum = sums[lane] + C::nearest(values[lane].into()) * x[lane];
                    select_unpredictable(IS_BAND || (step as u32) < lengths[lane], sum, sums[lane])
                });
            }
            totals = lanes(|lane| totals[lane] + sums[lane]);
        }
        totals
    }

    /// The sum of entries that lie across the lanes.
    #[inline(always)]
    unsafe fn across(&mut self, entries: u16) -> f64 {
        let lengths = lanes(|lane| ((usize::from(entries) + LANES - 1 - lane) / LANES) as u32);
        // SAFETY: the caller vouches that the slice has them.
        fold(unsafe { self.sums::<false>(lengths[0] as usize, lengths) }, Add::add).into()
    }
}

impl<S: Item<Wide: Into<f64>>, C: Compute> Kernel<Task> for Slices<S, C> {
    #[inline(always)]
    fn run(unit: impl Unit, task: &Task) {
        let Task { slices, words, values, x, result, pieces } = *task;
        let mut reader = Reader::<S, C, _> { unit, words, values: values.cast(), x: x.cast() };
        // SAFETY: each slice takes the words and values that the layout gave it, and the task's
        // maker vouches for the rest.
        unsafe {
            for &slice in &*slices {
                match slice {
                    Slice::Band { first_row, steps } => {
                        let sums = reader.sums::<true>(steps.into(), [0; LANES]);
                        result
                            .write::<C, LANES>(first_row as usize, lanes(|lane| sums[lane].into()));
                    }
                    Slice::Rows { first_row, rows } => {
                        let words = reader.words::<LANES>();
                        let lengths = lanes(|lane| words[lane] & 0xff);
                        let sums = reader.sums::<false>(lengths[0] as usize, lengths);
                        for (word, sum) in words[..rows.into()].iter().zip(&sums) {
                            result
                                .write::<C, 1>((first_row + (word >> 8)) as usize, [(*sum).into()]);
                        }
                    }
                    Slice::Row { row, entries } => {
                        result.write::<C, 1>(row as usize, [reader.across(entries)]);
                    }
                    Slice::Piece { number, entries } => {
                        pieces.add(number as usize).write(reader.across(entries));
                    }
                }
            }
        }
    }
}
