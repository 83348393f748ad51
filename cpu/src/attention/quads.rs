//! A task of few rows, on one split of a sequence's keys. It reads the cache where it lies.
//!
//! It takes all of its heads over a short run of keys before the next run, since they are usually
//! neighbours in memory. Each quad leaves a part for each split, and the sequence's last task merges
//! them.

use std::ops::Range;
use std::{ptr, slice};

use tilebake_dispatch::internal::cpu_attention::{
    BlockArgs, KEYS_IN_TURN, QUAD_ROWS, RowTable, STRIP, STRIP_BYTES,
};

use super::rows::{Call, NO_SCORE, Parts, blocks};
use super::sequence::{MOST_SPLITS, Sequence};

/// Enough to repay a softmax's fixed cost.
const BLOCK_KEYS: usize = 128;
/// A run prefetches the next, and has a key for each lane of a vector, or at least so many. Longer runs
/// were measured to draw less from memory.
const LEAST_RUN_KEYS: usize = 8;
/// With room for a whole last turn.
const PADDED_KEYS: usize = BLOCK_KEYS + KEYS_IN_TURN;
/// Three of the longest vectors.
const STATE_FLOATS: usize = 3 * STRIP;
/// A state that shrinks no sums, for every run of a block but the first.
static UNCHANGED: [f32; STATE_FLOATS] = [1.0; _];

/// A sequence's partial results, as `[kv_heads][quads][splits]`. Each is a state and a quad's sums.
#[derive(Clone, Copy)]
pub(super) struct Partials<'a> {
    pub(super) call: &'a Call<'a>,
    pub(super) sequence: &'a Sequence,
    pub(super) splits: usize,
    pub(super) start: *mut f32,
}

impl Partials<'_> {
    fn part_floats(call: &Call<'_>) -> usize {
        STATE_FLOATS + QUAD_ROWS * call.depth
    }

    pub(super) fn floats(call: &Call<'_>, sequence: &Sequence) -> usize {
        call.attention.kv_heads() * sequence.quads() * sequence.splits() * Self::part_floats(call)
    }

    /// The state and the sums of one.
    fn part(&self, kv_head: usize, quad: usize, split: usize) -> [*mut f32; 2] {
        let number = (kv_head * self.sequence.quads() + quad) * self.splits + split;
        let state = self.start.wrapping_add(number * Self::part_floats(self.call));
        [state, state.wrapping_add(STATE_FLOATS)]
    }

    /// Writes the sequence's rows. Every part must be complete, and no other thread have the rows.
    pub(super) unsafe fn merge(&self) {
        let Self { call, sequence, splits, .. } = *self;
        let lanes = call.kernels.common.lanes;
        let [mut greatest, mut totals] = [[0.0; MOST_SPLITS]; 2];
        for kv_head in 0..call.attention.kv_heads() {
            for row in 0..sequence.rows() {
                let [quad, lane] = [row / QUAD_ROWS, row % QUAD_ROWS];
                for split in 0..splits {
                    // SAFETY: a state has three lines, and the caller vouches that it is complete.
                    let state = unsafe {
                        slice::from_raw_parts(self.part(kv_head, quad, split)[0], 2 * lanes)
                    };
                    greatest[split] = state[lane];
                    totals[split] = state[lanes + lane..].iter().step_by(QUAD_ROWS).sum();
                }
                let parts = Parts {
                    sums: self.part(kv_head, quad, 0)[1].wrapping_add(lane * call.depth),
                    pitch: Self::part_floats(call) * size_of::<f32>(),
                    greatest: &mut greatest[..splits],
                    totals: &totals[..splits],
                };
                // SAFETY: as the caller promises.
                unsafe { call.finish((sequence, kv_head), row, parts) };
            }
        }
    }
}

pub(super) struct Task<'a> {
    pub(super) partials: Partials<'a>,
    pub(super) kv_heads: Range<usize>,
    pub(super) split: usize,
    /// It has [`Self::scratch_floats`]: the quads, and then the queries of each.
    pub(super) scratch: *mut f32,
}

/// Some rows, with all that their steps need.
#[repr(C, align(64))]
struct Quad {
    scores: [f32; PADDED_KEYS * QUAD_ROWS],
    rows: Range<usize>,
    /// The bytes from the first head of K or V to its own.
    head_offset: usize,
    state: *mut f32,
    args: BlockArgs,
}

/// Some keys of K or V, as one call of a micro-kernel takes them.
struct Run {
    /// That of the first head.
    table: RowTable,
    /// Counted within the block.
    keys: Range<usize>,
}

impl Task<'_> {
    pub(super) fn scratch_floats(call: &Call<'_>, sequence: &Sequence) -> usize {
        let floats = size_of::<Quad>() / size_of::<f32>() + QUAD_ROWS * call.depth;
        call.attention.kv_heads() * sequence.quads() * floats
    }

    /// The caller must have the scratch, and the parts of these heads and this split, to itself.
    pub(super) unsafe fn run(&self) {
        let Partials { call, sequence, .. } = self.partials;
        let steps = &call.kernels.stored.quad;
        let [k, v] = call.cache(0);
        let keys = sequence.split(self.split);
        let run_keys = call.kernels.common.lanes.max(LEAST_RUN_KEYS);
        let mut offsets = [0; PADDED_KEYS];
        // SAFETY: as the caller promises.
        let quads = unsafe { self.begin() };
        for block in blocks(keys.clone(), BLOCK_KEYS) {
            call.locate(sequence, &block, &mut offsets);
            let mut next_block = [offsets[0]];
            if block.end < keys.end {
                call.locate(sequence, &(block.end..block.end + 1), &mut next_block);
            }
            let runs = |start, then| runs(&block, run_keys, &offsets, start, then);
            // SAFETY: each offset is that of a live key, and each step leaves what the next one needs.
            unsafe {
                for run in runs(k, v.wrapping_add(offsets[0])) {
                    take_over(quads, &run, steps.scores, true);
                }
                quads.iter_mut().for_each(|quad| self.weigh(quad, &block));
                for run in runs(v, k.wrapping_add(next_block[0])) {
                    take_over(quads, &run, steps.values, run.keys.start == 0);
                }
            }
        }
    }

    /// Fills the scratch, and clears the task's parts.
    unsafe fn begin<'a>(&self) -> &'a mut [Quad] {
        let Partials { call, sequence, .. } = self.partials;
        let count = self.kv_heads.len() * sequence.quads();
        let quads = self.scratch.cast::<Quad>();
        for number in 0..count {
            let kv_head = self.kv_heads.start + number / sequence.quads();
            let nth = number % sequence.quads();
            let rows = nth * QUAD_ROWS..sequence.rows().min((nth + 1) * QUAD_ROWS);
            let queries = quads.wrapping_add(count).cast::<f32>();
            let queries = queries.wrapping_add(number * QUAD_ROWS * call.depth);
            let [state, sums] = self.partials.part(kv_head, nth, self.split);
            let args = BlockArgs {
                queries,
                sums,
                state,
                scores: ptr::null_mut(),
                lines: 0,
                factors: &call.factors,
                block: RowTable { start: ptr::null(), offsets: ptr::null(), ahead: 0 },
                pitch: call.row_bytes(),
                keys: 0,
                depth: call.depth,
            };
            let head_offset = call.cache(kv_head)[0].addr().wrapping_sub(call.cache(0)[0].addr());
            let pitches = [STRIP_BYTES, QUAD_ROWS * STRIP_BYTES];
            // SAFETY: the scratch and the part are the task's, start on cache lines, and have room.
            unsafe {
                call.widen_queries(
                    (sequence, kv_head),
                    &rows,
                    &mut [0; QUAD_ROWS],
                    queries,
                    pitches,
                );
                state.write_bytes(0, Partials::part_floats(call));
                slice::from_raw_parts_mut(state, call.kernels.common.lanes).fill(NO_SCORE);
                quads.add(number).write(Quad { scores: [0.0; _], rows, head_offset, state, args });
            }
        }
        // SAFETY: they have just been written.
        unsafe { slice::from_raw_parts_mut(quads, count) }
    }

    /// Takes a quad's scores for a block to their weights.
    unsafe fn weigh(&self, quad: &mut Quad, block: &Range<usize>) {
        let Partials { call, sequence, .. } = self.partials;
        let steps = &call.kernels.stored.quad;
        let lanes = call.kernels.common.lanes;
        let lines = (block.len() * QUAD_ROWS).div_ceil(lanes);
        let args = |quad: &mut Quad| BlockArgs {
            scores: quad.scores.as_mut_ptr(),
            lines,
            state: quad.state,
            ..quad.args
        };
        if sequence.variant.soft_cap.is_some() {
            // SAFETY: the scores have so many lines.
            unsafe { (steps.cap)(&args(quad)) };
        }
        quad.scores[block.len() * QUAD_ROWS..lines * lanes].fill(f32::NEG_INFINITY);
        if sequence.tokens > 1 {
            sequence.mask(&quad.rows, block, &mut quad.scores, QUAD_ROWS);
        }
        // SAFETY: as above, and the caller vouches for the state.
        unsafe { (steps.weights)(&args(quad)) };
    }
}

/// Those of a block of K or V. Each prefetches the next, and the last what is at `then`.
fn runs(
    block: &Range<usize>,
    run_keys: usize,
    offsets: &[usize],
    start: *const u8,
    then: *const u8,
) -> impl Iterator<Item = Run> {
    blocks(block.clone(), run_keys).map(move |run| {
        let keys = run.start - block.start..run.end - block.start;
        let next = if run.end < block.end { start.wrapping_add(offsets[keys.end]) } else { then };
        let ahead = next.addr().wrapping_sub(start.wrapping_add(offsets[keys.start]).addr());
        Run { table: RowTable { start, offsets: offsets[keys.start..].as_ptr(), ahead }, keys }
    })
}

/// Takes each quad over a run by one of its products. Unless it `shrinks`, sums are only added to.
unsafe fn take_over(quads: &mut [Quad], run: &Run, product: unsafe fn(&BlockArgs), shrinks: bool) {
    for Quad { scores, head_offset, state, args, .. } in quads {
        args.block = RowTable { start: run.table.start.wrapping_add(*head_offset), ..run.table };
        args.keys = run.keys.end - run.keys.start;
        args.scores = scores.as_mut_ptr().wrapping_add(run.keys.start * QUAD_ROWS);
        args.state = if shrinks { *state } else { UNCHANGED.as_ptr().cast_mut() };
        // SAFETY: the caller vouches for the run and the quads. No product writes to a state.
        unsafe { product(args) };
    }
}
