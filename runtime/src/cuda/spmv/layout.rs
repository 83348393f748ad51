//! A matrix as the bytes that a kernel reads, and those on the device.

use std::ops::ControlFlow;
use std::sync::Arc;

use cudarc::driver::{CudaContext, CudaSlice, CudaStream, DevicePtr};
use tilebake_dispatch::internal::steps::{
    LANE_ENTRIES, PIECE_BYTES, STEP_ENTRIES, Task, steps_per_task,
};
use tilebake_dispatch::internal::{Method, SpmvArgs};
use tilebake_weights::internal::narrow;
use tilebake_weights::internal::steps::{self, StepEntries, Windows};

use crate::cuda::Doing;
use crate::cuda::memory::order;
use crate::{Csr, CsrIndex, CsrValue, DType, Error};

/// The fields are those of [`SpmvArgs`].
#[derive(Default)]
pub(super) struct Encoded {
    values: Bytes,
    columns: Bytes,
    index: Bytes,
    row_ends: Bytes,
    windows: Bytes,
    empty_rows: Bytes,
    count: u32,
    steps_per_task: u32,
}

#[derive(Default)]
struct Bytes(Vec<u8>);

impl Bytes {
    /// The low `size` bytes of `bits`.
    fn push(&mut self, bits: u64, size: usize) {
        // A copy of a fixed length needs no call.
        self.0.extend_from_slice(&bits.to_le_bytes());
        self.0.truncate(self.0.len() + size - size_of::<u64>());
    }

    fn push_words(&mut self, words: impl IntoIterator<Item = u32>) {
        words.into_iter().for_each(|word| self.0.extend_from_slice(&word.to_le_bytes()));
    }

    /// One array of a step: the first piece of every lane, then the second, and so on.
    fn push_step(&mut self, step: &StepEntries, size: usize, bits: impl Fn(Option<usize>) -> u64) {
        let (per_lane, per_piece) = (LANE_ENTRIES as usize, PIECE_BYTES as usize / size);
        for piece in (0..per_lane).step_by(per_piece) {
            for lane in (0..STEP_ENTRIES as usize).step_by(per_lane) {
                for entry in &step.entries[lane + piece..][..per_piece] {
                    self.push(bits(entry.map(|entry| entry as usize)), size);
                }
            }
        }
    }
}

impl Encoded {
    /// Plain CSR, padded so that a packed load of the last entry stays inside.
    pub(super) fn by_rows<I: CsrIndex, V: CsrValue>(csr: &Csr<'_, I, V>, storage: DType) -> Self {
        let pattern = csr.pattern();
        let mut own = Self::default();
        let entries = (0..pattern.entries().next_multiple_of(Method::PACK as usize))
            .map(|entry| entry.min(pattern.entries() - 1));
        entries.clone().for_each(|entry| {
            own.values.push(narrow(storage, csr.value(entry)).0, storage.bytes())
        });
        own.columns.push_words(entries.map(|entry| csr.column(entry)));
        own.index.push_words([0].into_iter().chain(csr.rows().map(|row| row.end as u32)));
        Self { count: pattern.rows() as u32, ..own }
    }

    pub(super) fn by_steps<I: CsrIndex, V: CsrValue>(csr: &Csr<'_, I, V>, storage: DType) -> Self {
        let pattern = csr.pattern();
        let mut own = Self::default();
        let tasks = steps::partition(&pattern, csr.rows(), |step| {
            let value =
                |entry: Option<usize>| entry.map_or(0, |entry| narrow(storage, csr.value(entry)).0);
            own.values.push_step(step, storage.bytes(), value);
            let windows =
                pattern.is_local().then(|| Windows::of(step, |entry| csr.column(entry))).flatten();
            let encode = |column| windows.as_ref().map_or(column, |windows| windows.encode(column));
            // In either form, 0 is some column of the matrix.
            let column =
                |entry: Option<usize>| entry.map_or(0, |entry| encode(csr.column(entry))).into();
            own.columns.push_step(step, if windows.is_some() { 2 } else { 4 }, column);
            own.windows.push_words(windows.iter().flat_map(Windows::addends));
            own.row_ends.0.extend(step.row_ends);
            ControlFlow::Continue(())
        });
        if pattern.empty_rows() > 0 {
            own.empty_rows.0.resize(pattern.rows().div_ceil(32) * 4, 0);
            for (row, entries) in csr.rows().enumerate() {
                own.empty_rows.0[row / 8] |= u8::from(entries.is_empty()) << (row % 8);
            }
        }
        let tasks = tasks.continue_value().unwrap_or_default();
        let words = |&Task { first_row, head_start, tail: [start, end] }: &Task| {
            [first_row, head_start, start, end]
        };
        own.index.push_words(tasks.iter().flat_map(words));
        Self { count: tasks.len() as u32, steps_per_task: steps_per_task(&pattern) as u32, ..own }
    }

    /// It waits for the copies, so that any stream can use them.
    #[inline]
    pub(super) fn upload(self, stream: &Arc<CudaStream>) -> Result<Uploaded, Error> {
        let action = "upload the matrix";
        order::check_uncaptured(stream, action)?;
        let mut arrays = Vec::new();
        let mut upload = |Bytes(bytes): &Bytes| -> Result<u64, Error> {
            if bytes.is_empty() {
                return Ok(0);
            }
            let array = stream.clone_htod(bytes).doing(action)?;
            let address = array.device_ptr(stream).0;
            arrays.push(array);
            Ok(address)
        };
        let args = SpmvArgs {
            values: upload(&self.values)?,
            columns: upload(&self.columns)?,
            index: upload(&self.index)?,
            row_ends: upload(&self.row_ends)?,
            windows: upload(&self.windows)?,
            empty_rows: upload(&self.empty_rows)?,
            count: self.count,
            steps_per_task: self.steps_per_task,
            ..SpmvArgs::default()
        };
        stream.synchronize().doing(action)?;
        Ok(Uploaded { context: Arc::clone(stream.context()), arrays, args })
    }
}

/// A matrix on the device. Nothing can change it.
#[derive(Debug)]
pub(super) struct Uploaded {
    pub(super) context: Arc<CudaContext>,
    arrays: Vec<CudaSlice<u8>>,
    /// With the fields that are the matrix's.
    pub(super) args: SpmvArgs,
}

impl Uploaded {
    pub(super) fn bytes(&self) -> u64 {
        self.arrays.iter().map(|array| array.len() as u64).sum()
    }
}

impl Drop for Uploaded {
    /// Launches record no event on the arrays, and may be on any number of streams.
    fn drop(&mut self) {
        self.context.record_err(self.context.synchronize());
    }
}
