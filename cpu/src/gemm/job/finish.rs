//! From a task's sums to its part of D: alpha, C, the epilogue and the one rounding.

use std::slice;

use super::{Grid, Job, Task};
use crate::Schedule;
use crate::element::{Number, with_float};
use crate::gemm::portable::Sum;
use crate::gemm::rows::stored_row;
use crate::gemm::{Extra, Finished, Form, FromScalar, Parameter, Row};

impl Job<'_> {
    fn sums_are_final(&self) -> bool {
        let gemm = &self.context.gemm;
        let is_plain = gemm.epilogue().is_none() && gemm.alpha() == 1.0 && self.call.c.is_none();
        is_plain && self.call.d.dtype == self.problem.routines.dtype
    }

    /// The task's part of D, if the sums need nothing more and can be kept there.
    pub(super) fn direct(&self, task: &Task) -> Option<Grid> {
        let d = &self.call.d;
        let Schedule { form, block: [_, _, depth], .. } = self.schedule;
        let stores_vectors = matches!(form, Form::Pack | Form::Stream);
        let unit = if stores_vectors { self.problem.routines.lanes } else { 1 };
        // Sums that are resumed often do better at the scratch's pitch, which suits the caches.
        let is_revisited = stores_vectors && depth < 64.min(self.problem.k);
        let is_revisited = is_revisited || form == Form::Decode;
        let fits = task.columns.len().is_multiple_of(unit) && self.call.rows.is_none();
        (self.sums_are_final() && fits && !is_revisited).then(|| {
            let start = d.at(task.band.product, task.band.rows.start, task.columns.start);
            Grid { start: start.cast_mut(), pitch: d.pitch }
        })
    }

    /// The sums must be complete and in scratch, and the task the caller's.
    pub(super) unsafe fn finish(&self, task: &Task, sums: [Grid; 2]) {
        let (call, product) = (self.call, task.band.product);
        let (first_column, len, factors) =
            (task.columns.start, task.columns.len(), self.problem.factors);
        let alpha = if self.problem.k == 0 { 1.0 } else { self.context.gemm.alpha() };
        let are_final = self.sums_are_final();
        for (place, index) in task.band.rows.clone().enumerate() {
            let Some(stored) = stored_row(call.rows, index) else { continue };
            let index = call.slots.map_or(index, |slots| slots[index] as usize);
            let sums = [0, factors - 1].map(|factor| sums[factor].at(place, 0).start);
            let output = call.d.at(product, stored, first_column).cast_mut();
            if are_final {
                // SAFETY: the row is inside the sums and inside D, which has their type.
                unsafe { output.copy_from_nonoverlapping(sums[0], len * call.d.dtype.bytes()) };
                continue;
            }
            let c = call.c.map(|c| c.at(product, stored, first_column));
            let addend =
                c.filter(|_| self.context.gemm.adds_c()).map(|c| (c, self.context.gemm.beta()));
            for &sums in &sums[..factors] {
                // SAFETY: the row is inside the sums and inside C, which has D's type.
                unsafe { with_float!(call.d.dtype, T => scale::<T>(sums, len, alpha, addend)) };
            }
            let mut extras = [Extra::Absent; _];
            for (extra, parameter) in extras.iter_mut().zip(&call.parameters) {
                *extra = match parameter {
                    Parameter::Absent => break,
                    Parameter::Scalar(value) => Extra::Scalar(*value),
                    Parameter::PerRow(own) => {
                        Extra::Values(own.at(product, 0, index), own.dtype, 1)
                    }
                    Parameter::Rows(own) => {
                        Extra::Values(own.at(product, index, first_column), own.dtype, len)
                    }
                };
            }
            let sums = sums.map(<*mut u8>::cast_const);
            let dtype = call.d.dtype;
            let c = c.unwrap_or(output);
            let row = Row { index, first_column, len, sums, extras: &extras, c, output, dtype };
            self.context.kernels.finish(row);
        }
    }

    pub(super) fn finished(&self, Task { band, columns, .. }: &Task) -> Finished<'_> {
        Finished {
            product: band.product[0] * self.context.gemm.batches()[1] + band.product[1],
            rows: band.rows.clone(),
            columns: columns.clone(),
            start: self.call.d.at(band.product, 0, columns.start).cast_mut(),
            pitch_bytes: self.call.d.pitch,
            table: self.call.rows,
        }
    }
}

/// Makes `len` sums alpha times themselves plus beta times C. Both must be valid.
unsafe fn scale<T: Number<Wide: Sum + FromScalar>>(
    sums: *mut u8,
    len: usize,
    alpha: f64,
    c: Option<(*const u8, f64)>,
) {
    // SAFETY: as the caller promises.
    let sums = unsafe { slice::from_raw_parts_mut(sums.cast::<T::Wide>(), len) };
    if alpha != 1.0 {
        let alpha = T::Wide::from_scalar(alpha);
        sums.iter_mut().for_each(|sum| *sum = *sum * alpha);
    }
    if let Some((c, beta)) = c {
        // SAFETY: as the caller promises.
        let (c, beta) =
            (unsafe { slice::from_raw_parts(c.cast::<T>(), len) }, T::Wide::from_scalar(beta));
        sums.iter_mut().zip(c).for_each(|(sum, c)| *sum = *sum + beta * c.widen());
    }
}
