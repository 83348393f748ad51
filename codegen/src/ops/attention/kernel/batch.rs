//! The lengths of a batch, which are in device memory and may be anything.
//!
//! A block holds each length that it uses to the plan's sizes. As unsigned numbers, negative ones are
//! too large, so one minimum does that. Reporting them is apart from this, and off every block's path.

use std::mem::offset_of;

use tilebake_dispatch::internal::{AttentionArgs, AttentionOperand, Fault};

use super::{AttentionConfig, address, argument, operand};
use crate::ptx::{Builder, Global, Pred, U32, WARP_SIZE};
use crate::tiles::{Divisor, WORD_BYTES};

/// One sequence, inside the buffers.
#[derive(Clone, Copy)]
pub(super) struct Sequence<'k> {
    pub(super) number: U32<'k>,
    pub(super) first_token: U32<'k>,
    pub(super) queries: U32<'k>,
    pub(super) keys: U32<'k>,
}

/// The sequence that a slot belongs to, and which of its tiles it is. That may be past its last.
pub(super) fn find<'k>(
    k: &'k Builder,
    config: &AttentionConfig,
    slot: U32<'k>,
) -> (Sequence<'k>, U32<'k>) {
    let tokens: U32 = argument!(k, tokens);
    let first_slot = |sequence: U32<'k>, token: U32<'k>| {
        sequence + token * config.variant.group() / config.blocking.rows
    };
    let has_starts = is_given(k, AttentionOperand::QueryStarts);
    let start_of =
        |sequence, mask| entry(k, AttentionOperand::QueryStarts, sequence, mask).min(tokens);

    let per_sequence = Divisor::argument(k, offset_of!(AttentionArgs, tiles_per_sequence));
    let (even_number, even_tile) = per_sequence.divide(slot);
    let found = k.var(even_number);
    k.when(has_starts, || {
        found.set(last_that(k, argument!(k, sequences), |sequence, exists| {
            first_slot(sequence, start_of(sequence, exists)).le(slot)
        }));
    });
    let number = found.get();
    let has_lengths = is_given(k, AttentionOperand::KeyLengths);
    let length = entry(k, AttentionOperand::KeyLengths, number, has_lengths);
    let [start, end] = [number, number + 1].map(|sequence| start_of(sequence, has_starts));

    let even_queries: U32 = argument!(k, queries);
    let max_keys: U32 = argument!(k, max_keys);
    // The shuffles tell ptxas that these are the same in all lanes, and so are the branches on them.
    let sequence = Sequence {
        number: number.broadcast(),
        first_token: has_starts.select(start, number * even_queries).broadcast(),
        queries: has_starts.select(end.saturating_sub(start), even_queries).broadcast(),
        keys: has_lengths.select(length.min(max_keys), max_keys).broadcast(),
    };
    (sequence, has_starts.select(slot - first_slot(number, start), even_tile).broadcast())
}

/// The last number below `count` that passes a test which all before it pass too, or else 0.
///
/// Each lane tries one, so a round of loads settles five bits.
fn last_that<'k>(
    k: &'k Builder,
    count: U32<'k>,
    passes: impl FnOnce(U32<'k>, Pred<'k>) -> Pred<'k>,
) -> U32<'k> {
    let bits = WARP_SIZE.ilog2();
    let found = k.var(0);
    let stride = k.var(k.constant(1) << (((count - 1) | 1).ilog2() / bits * bits));
    k.repeat(|| {
        let (from, step) = (found.get(), stride.get());
        let own = from + k.lane_id() * step;
        let exists = own.lt(count);
        found.set(from + ((exists & passes(own, exists)).ballot() | 1).ilog2() * step);
        stride.set(step >> bits);
        step.ne(1)
    });
    found.get()
}

/// Reports every bad length. Each block checks one sequence, and there are enough blocks.
pub(super) fn check_lengths(k: &Builder) {
    let sequence = k.block_id();
    let sequences: U32 = argument!(k, sequences);
    k.when(k.thread_id().eq(0) & sequence.lt(sequences), || {
        let read = |operand, index| entry(k, operand, index, is_given(k, operand));
        let [start, end] =
            [sequence, sequence + 1].map(|at| read(AttentionOperand::QueryStarts, at));
        let keys = read(AttentionOperand::KeyLengths, sequence);
        let tokens: U32 = argument!(k, tokens);
        let max_keys: U32 = argument!(k, max_keys);
        report_if(k, end.lt(start) | tokens.lt(end), Fault::QueryStarts, sequence);
        report_if(k, max_keys.lt(keys), Fault::KeyLength, sequence);
    });
}

pub(super) fn report_if<'k>(k: &'k Builder, mask: Pred<'k>, fault: Fault, sequence: U32<'k>) {
    let word = k.constant(fault.word()) - sequence * Fault::PER_SEQUENCE;
    Global::new(argument!(k, faults)).raise_if(mask, word);
}

fn is_given(k: &Builder, operand: AttentionOperand) -> Pred<'_> {
    !address(k, operand).is_zero()
}

/// 0 where `mask` does not hold.
fn entry<'k>(k: &'k Builder, table: AttentionOperand, index: U32<'k>, mask: Pred<'k>) -> U32<'k> {
    operand(k, table).item(index, WORD_BYTES as usize).load_element_if(WORD_BYTES, mask)
}
