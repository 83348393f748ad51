//! A checked call: where each row lies in each of its slices.

use std::mem::MaybeUninit;
use std::ops::Range;
use std::{ptr, slice};

use tilebake_dispatch::internal::{Extent, Given, Placement};
use tilebake_dispatch::{DType, Parameter, Transform};

use super::TransformPlan;
use super::arguments::sealed::Value;
use super::kept::Kept;
use super::seam::Seam;
use super::span::{GROUP, Reductions, Source, Span, Target};
use crate::Error;
use crate::element::Slice;
use crate::memory::CACHE_LINE_BYTES;
use crate::vector::Answers;

/// The least distance from a loop's loads to its prefetches.
const AHEAD_BYTES: usize = 2048;
/// Shorter rows would leave too many lines partly streamed.
const LEAST_STREAMED_COLUMNS: usize = 512;

/// Any `GROUP` neighbours of these are ones and then zeros.
static LIVE: [[i32; GROUP]; 2] = [[1; GROUP], [0; GROUP]];

const COPIES: usize = Transform::MAX_PARAMETERS + Transform::MAX_OUTPUTS;

pub(super) struct Call<'a> {
    transform: &'a Transform,
    pub(super) rows: usize,
    pub(super) columns: usize,
    /// Those of the first row, and the bytes to the next.
    sources: [(Source, usize); Transform::MAX_PARAMETERS],
    targets: [(Target, usize); Transform::MAX_OUTPUTS],
    /// Whether any target streams.
    pub(super) streams: bool,
    /// As a span has them.
    answers: Option<(&'a Answers, usize)>,
}

// SAFETY: it stands for slices of numbers, and a job gives each item of an output to one thread.
unsafe impl Sync for Call<'_> {}

impl<'a> Call<'a> {
    /// The arguments and outputs must have passed the transform's check, and the outputs be writable.
    #[inline(always)]
    pub(super) unsafe fn new(
        plan: &'a TransformPlan,
        arguments: &[Option<Value<'a>>; Transform::MAX_PARAMETERS],
        outputs: &[Option<Slice<'a>>; Transform::MAX_OUTPUTS],
    ) -> Result<Self, Error> {
        let transform = &plan.transform;
        let [rows, columns] = match transform.has_rows() {
            true => [transform.rows(), transform.columns()],
            false => [1, transform.len()],
        };
        // What outgrows the last cache would only push other data out of it.
        let streams = columns >= LEAST_STREAMED_COLUMNS
            && transform.traffic_bytes() > plan.executor.machine.caches[2] as u64;
        let mut targets = [(Target { start: ptr::null_mut(), streams: false }, 0); _];
        for (number, output) in outputs.iter().flatten().enumerate() {
            let pitch = transform.output_pitch(number) * output.dtype.bytes();
            // An indexed row may be written twice, and streams keep no order.
            let streams = streams && transform.placement(number) != Placement::Indexed;
            targets[number] = (Target { start: output.start.cast_mut(), streams }, pitch);
        }

        let nothing =
            Source { start: ptr::null(), word: 0, fetched: ptr::null(), shares_fetching: false };
        let mut sources = [(nothing, 0); _];
        for (number, (parameter, &value)) in
            transform.parameters().iter().zip(arguments.iter().flatten()).enumerate()
        {
            let (start, word) = match value {
                Value::Slice(slice) => (slice.start, slice.len as u64),
                Value::Other(Given::InPlace(output)) => {
                    // Its lines are in the cache by the time that they are written.
                    targets[output].0.streams = false;
                    (targets[output].0.start.cast_const(), 0)
                }
                Value::Other(number) => (ptr::null(), transform.scalar_bits(parameter, number)?),
            };
            let pitch = pitch(transform, parameter) * transform.parameter_dtype(parameter).bytes();
            let is_reread = transform.expression().rereads >> number & 1 == 1;
            // Later passes find their row in cache, so all the passes share the fetching of the next.
            let fits = (1..=plan.executor.machine.caches[1] / 4).contains(&pitch);
            let shares_fetching = is_reread && fits && transform.expression().writes_items();
            let ahead =
                if shares_fetching { AHEAD_BYTES.next_multiple_of(pitch) } else { AHEAD_BYTES };
            let fetched = start.wrapping_add(ahead);
            sources[number] = (Source { start, word, fetched, shares_fetching }, pitch);
        }
        let streams = targets.iter().any(|(target, _)| target.streams);
        Ok(Self { transform, rows, columns, sources, targets, streams, answers: None })
    }

    /// The same call, with an answer for each value of this input.
    pub(super) fn answered_by(&self, answers: &'a Answers, input: usize) -> Self {
        Self { answers: Some((answers, input)), ..*self }
    }

    /// One that is at no row yet.
    #[inline(always)]
    pub(super) fn span(&self, reductions: &'a Reductions, kept: Option<Kept<'a>>) -> Span<'a> {
        Span {
            sources: self.sources.map(|(source, _)| source),
            targets: self.targets.map(|(target, _)| Target { streams: false, ..target }),
            row: 0,
            row_len: self.columns,
            columns: 0..0,
            live: None,
            resumes: false,
            reductions,
            kept,
            answers: self.answers,
        }
    }

    pub(super) fn is_indexed(&self) -> bool {
        self.transform.expression().row_indices.is_some()
    }

    /// The row of the `Indexed` outputs that a row goes to, unless there are none or it is skipped.
    pub(super) fn destination(&self, row: usize) -> Option<usize> {
        let number = self.transform.expression().row_indices?;
        let start = self.sources[number].0.start;
        // SAFETY: the indices are of one of these types, and there is one for each row.
        let index = unsafe {
            match self.transform.parameter_dtype(&self.transform.parameters()[number]) == DType::I64
            {
                true => start.cast::<i64>().add(row).read(),
                false => start.cast::<i32>().add(row).read().into(),
            }
        };
        usize::try_from(index).ok().filter(|&index| Some(index) < self.transform.indexed_rows())
    }

    pub(super) fn move_to(&self, span: &mut Span, row: usize) {
        span.row = row;
        for (own, (first, pitch)) in
            span.sources.iter_mut().zip(&self.sources).take(self.transform.parameters().len())
        {
            own.start = first.start.wrapping_add(row * pitch);
            own.fetched = first.fetched.wrapping_add(row * pitch);
        }
        for (number, (first, pitch)) in
            self.targets.iter().enumerate().take(self.transform.outputs())
        {
            let is_indexed = self.transform.placement(number) == Placement::Indexed;
            let row = if is_indexed { self.destination(row) } else { Some(row) };
            span.targets[number].start =
                row.map_or(ptr::null_mut(), |row| first.start.wrapping_add(row * pitch));
        }
    }

    /// The first of a span's columns at which the first output that has items starts a cache line,
    /// or a group of bytes.
    pub(super) fn aligned_column(&self, span: &Span) -> usize {
        let outputs = 0..self.transform.outputs();
        let first =
            outputs.into_iter().find(|&number| self.transform.placement(number).has_items());
        first.map_or(span.columns.start, |number| {
            let (address, bytes) = self.address(span, number);
            span.columns.start + address.wrapping_neg() % CACHE_LINE_BYTES / bytes % GROUP
        })
    }

    /// Has those outputs stream that should, and at the span's first column start a cache line.
    pub(super) fn choose_streams(&self, span: &mut Span) {
        for number in 0..self.transform.outputs() {
            let is_aligned = !span.targets[number].start.is_null()
                && self.address(span, number).0.is_multiple_of(CACHE_LINE_BYTES);
            span.targets[number].streams = self.targets[number].0.streams && is_aligned;
        }
    }

    /// Has `run` take fewer columns than a group, as padded copies. It may write only if there are `seams`.
    ///
    /// This thread must have those columns of the span's row to itself until it has dropped the seams
    /// and ended its streams. The span must not stream.
    pub(super) unsafe fn with_padding(
        &self,
        span: &mut Span,
        columns: Range<usize>,
        seams: &mut [Seam],
        run: impl FnOnce(&Span),
    ) {
        let transform = self.transform;
        let (sources, targets) = (span.sources, span.targets);
        let mut copies = [const { MaybeUninit::<[u64; GROUP]>::uninit() }; COPIES];
        let copies = copies.as_mut_ptr();
        // A loop adds the first column to where it takes a row to start.
        let place = |nth: usize, bytes: usize| {
            let copy = copies.wrapping_add(nth).cast::<u8>();
            (copy, columns.start * bytes, columns.len() * bytes)
        };
        let has_items = |&number: &usize| {
            transform.placement(number).has_items() && !targets[number].start.is_null()
        };
        let of_output = |number| {
            let bytes = transform.output_dtype(number).map_or(1, DType::bytes);
            place(Transform::MAX_PARAMETERS + number, bytes)
        };
        for (number, parameter) in transform.parameters().iter().enumerate() {
            if matches!(parameter.role().extent(), Extent::Elements | Extent::Columns) {
                let (copy, first, len) =
                    place(number, transform.parameter_dtype(parameter).bytes());
                // SAFETY: a copy has room for a group of any type, and the row has these columns.
                unsafe {
                    copy.cast::<[u64; GROUP]>().write([0; _]);
                    copy.copy_from_nonoverlapping(sources[number].start.add(first), len);
                }
                span.sources[number].start = copy.wrapping_sub(first);
            }
        }
        for number in (0..seams.len()).filter(has_items) {
            let (copy, first, _) = of_output(number);
            span.targets[number].start = copy.wrapping_sub(first);
        }
        span.columns = columns.start..columns.start + GROUP;
        span.live = LIVE.as_flattened()[GROUP - columns.len()..].first_chunk();
        run(span);
        for number in (0..seams.len()).filter(has_items) {
            let (copy, first, len) = of_output(number);
            // SAFETY: the loop has written the whole copy, and the caller has these columns.
            unsafe {
                let to = targets[number].start.add(first);
                match self.targets[number].0.streams {
                    true => seams[number].write(to, slice::from_raw_parts(copy, len)),
                    false => copy.copy_to_nonoverlapping(to, len),
                }
            }
        }
        (span.sources, span.targets, span.live) = (sources, targets, None);
    }

    /// That of the span's first item in an output, and the bytes of an item.
    fn address(&self, span: &Span, output: usize) -> (usize, usize) {
        let bytes = self.transform.output_dtype(output).map_or(1, DType::bytes);
        (span.targets[output].start.addr().wrapping_add(span.columns.start * bytes), bytes)
    }
}

/// The elements from what one row reads of a parameter to what the next does.
fn pitch(transform: &Transform, parameter: &Parameter) -> usize {
    match parameter.role().extent() {
        Extent::Elements => transform.pitch(parameter),
        Extent::Rows => 1,
        Extent::One | Extent::Columns | Extent::Indexed => 0,
    }
}
