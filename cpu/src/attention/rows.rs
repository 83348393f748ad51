//! A checked call, and what both forms do with it: find rows in its buffers, and finish them.

use std::f32::consts::{LN_2, LOG2_E};
use std::ops::Range;

use tilebake_dispatch::Attention;
use tilebake_dispatch::internal::cpu_attention::{BlendArgs, RowTable, WidenArgs};

use super::AttentionInputs;
use super::routines::Kernels;
use super::sequence::Sequence;
use crate::element::Slice;

/// What a row's greatest score starts from. It is finite, so subtracting it from -∞ gives no NaN.
pub(super) const NO_SCORE: f32 = f32::MIN;

pub(super) struct Call<'a> {
    pub(super) attention: Attention,
    pub(super) kernels: Kernels,
    pub(super) inputs: AttentionInputs<'a>,
    out: Slice<'a>,
    lse: Option<Slice<'a>>,
    /// As the micro-kernels take them.
    pub(super) factors: [f32; 2],
    pub(super) depth: usize,
    element_bytes: usize,
}

/// A row's sums over each part of its keys.
pub(super) struct Parts<'a> {
    pub(super) sums: *const f32,
    pub(super) pitch: usize,
    /// The greatest score of each. [`Call::finish`] spoils them.
    pub(super) greatest: &'a mut [f32],
    /// The total of each one's weights.
    pub(super) totals: &'a [f32],
}

impl<'a> Call<'a> {
    /// The operands and the batch must have passed their checks, and the outputs be writable.
    pub(super) unsafe fn new(
        attention: Attention,
        kernels: Kernels,
        inputs: AttentionInputs<'a>,
        out: Slice<'a>,
        lse: Option<Slice<'a>>,
    ) -> Self {
        let log2_e = std::f64::consts::LOG2_E;
        let scale = f64::from(attention.scale()) * log2_e;
        let factors = match attention.variant().soft_cap.map(f64::from) {
            Some(cap) => [2.0 * scale / cap, cap * log2_e],
            None => [scale, 0.0],
        };
        Self {
            attention,
            kernels,
            inputs,
            out,
            lse,
            factors: factors.map(|factor| factor as f32),
            depth: attention.head_dim(),
            element_bytes: attention.dtype().bytes(),
        }
    }

    pub(super) fn sequence(&self, number: usize) -> Sequence {
        Sequence::new(&self.attention, &self.inputs, number)
    }

    /// The bytes of a row of f32.
    pub(super) fn row_bytes(&self) -> usize {
        self.depth * size_of::<f32>()
    }

    /// The token and the head of a row.
    fn place(sequence: &Sequence, kv_head: usize, row: usize) -> [usize; 2] {
        [
            sequence.first_token + row / sequence.group,
            kv_head * sequence.group + row % sequence.group,
        ]
    }

    /// Where one head of K and one of V start, for the first key of the first page.
    pub(super) fn cache(&self, kv_head: usize) -> [*const u8; 2] {
        let offset = kv_head.wrapping_mul(self.attention.cache_strides().head);
        [self.inputs.k, self.inputs.v]
            .map(|cache| cache.start.wrapping_add(offset.wrapping_mul(self.element_bytes)))
    }

    /// The bytes from there to each of some live keys. Any further offsets repeat the last.
    pub(super) fn locate(&self, sequence: &Sequence, keys: &Range<usize>, offsets: &mut [usize]) {
        let strides = self.attention.cache_strides();
        let page_size = self.attention.page_size();
        let table = sequence.number * self.attention.table_pitch();
        let step = strides.key * self.element_bytes;
        let (mut rest, padding) = offsets.split_at_mut(keys.len());
        let mut key = keys.start;
        let mut offset = 0;
        while key < keys.end {
            let slot = key % page_size;
            let page = match self.inputs.page_table {
                Some(pages) => pages[table + key / page_size] as usize,
                None => sequence.number,
            };
            let (run, others) = rest.split_at_mut(rest.len().min(page_size - slot));
            let start = page * strides.page * self.element_bytes + slot * step;
            for (nth, place) in run.iter_mut().enumerate() {
                offset = start + nth * step;
                *place = offset;
            }
            key += run.len();
            rest = others;
        }
        padding.fill(offset);
    }

    /// Copies some rows of Q into f32, and then the last again, until there is one for each offset.
    ///
    /// `to` must have room for them, with these bytes from row to row and from strip to strip.
    pub(super) unsafe fn widen_queries(
        &self,
        (sequence, kv_head): (&Sequence, usize),
        rows: &Range<usize>,
        offsets: &mut [usize],
        to: *mut f32,
        [row_pitch, strip_pitch]: [usize; 2],
    ) {
        let pitch = self.attention.q_pitch();
        for (row, offset) in (rows.start..).zip(&mut *offsets) {
            let [token, head] = Self::place(sequence, kv_head, row.min(rows.end - 1));
            *offset = (token * pitch + head * self.depth) * self.element_bytes;
        }
        let from = RowTable { start: self.inputs.q.start, offsets: offsets.as_ptr(), ahead: 0 };
        let args =
            WidenArgs { from, rows: offsets.len(), depth: self.depth, to, row_pitch, strip_pitch };
        // SAFETY: the rows are the sequence's, which lie in Q. The caller vouches for `to`.
        unsafe { (self.kernels.stored.widen)(&args) }
    }

    /// Merges a row's parts with its sink, and writes it. No other thread may have the row.
    pub(super) unsafe fn finish(
        &self,
        (sequence, kv_head): (&Sequence, usize),
        row: usize,
        Parts { sums, pitch, greatest: weights, totals }: Parts<'_>,
    ) {
        let [token, head] = Self::place(sequence, kv_head, row);
        let sink = self.inputs.sinks.map(|sinks| sinks[head] * LOG2_E);
        let greatest = weights.iter().fold(sink.unwrap_or(NO_SCORE), |most, &own| most.max(own));
        let weight = |score: f32| if score == greatest { 1.0 } else { (score - greatest).exp2() };
        let mut total = sink.map_or(0.0, weight);
        for (score, own) in weights.iter_mut().zip(totals) {
            *score = weight(*score);
            total += *score * own;
        }
        for weight in &mut *weights {
            // A row that sees no key gives zeros, and a sink's NaN must not bring its payload.
            *weight = match total {
                0.0 => 0.0,
                _ if total.is_nan() => f32::NAN,
                _ => *weight / total,
            };
        }

        let offset = (token * self.attention.out_pitch() + head * self.depth) * self.element_bytes;
        // SAFETY: the row lies in the outputs, and the caller has it and its parts to itself.
        unsafe {
            (self.kernels.stored.blend)(&BlendArgs {
                from: sums,
                pitch,
                weights: weights.as_ptr(),
                parts: weights.len(),
                depth: self.depth,
                to: self.out.start.cast_mut().add(offset),
            });
            if let Some(lse) = self.lse {
                let place =
                    lse.start.cast_mut().cast::<f32>().add(token * self.attention.heads() + head);
                place.write((greatest + total.log2()) * LN_2);
            }
        }
    }
}

/// A range in parts that end at multiples of `size`.
pub(super) fn blocks(
    Range { start, end }: Range<usize>,
    size: usize,
) -> impl Iterator<Item = Range<usize>> {
    let numbers = if start < end { start / size..end.div_ceil(size) } else { 0..0 };
    numbers.map(move |nth| start.max(nth * size)..end.min((nth + 1) * size))
}
