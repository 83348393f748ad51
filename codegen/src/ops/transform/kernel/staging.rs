//! A whole tile of each input, brought into shared memory.
//!
//! Asynchronous copies move aligned pieces of 16 bytes. A copy therefore lies as far from alignment as
//! its source does, and what is over at the two ends goes by plain loads. Nothing outside the tile is
//! read, since in place its neighbours may be writing there.
//!
//! ```text
//! global     |   .....|................|................|....    |
//!                head            body                    tail
//! ```

use tilebake_dispatch::internal::{DType, Policy, Transform};

use super::arguments::Buffer;
use super::tile::Tile;
use crate::ops::transform::closure;
use crate::ptx::{Barrier, Builder, Global, Shared, U32};

const PIECE_BYTES: u32 = 16;
/// Hopper's bulk copies are slower between addresses that are not multiples of this.
const SLOT_ALIGNMENT: u32 = 128;

fn slot_bytes(policy: Policy, dtype: DType) -> u32 {
    (policy.tile() * dtype.bytes() as u32 + PIECE_BYTES).next_multiple_of(SLOT_ALIGNMENT)
}

/// A slot for each input, and then any barrier.
pub(super) fn shared_bytes(transform: Transform, policy: Policy, in_bulk: bool) -> u32 {
    let slots: u32 = closure::inputs(transform).map(|dtype| slot_bytes(policy, dtype)).sum();
    slots + if in_bulk { Barrier::BYTES } else { 0 }
}

/// Copies the inputs and waits for them. It gives the first item of each.
pub(super) fn stage<'k>(
    k: &'k Builder,
    tile: &Tile<'k>,
    policy: Policy,
    in_bulk: bool,
) -> Vec<Shared<'k>> {
    let mut copies = Vec::new();
    let mut free = k.shared_memory();
    for input in tile.inputs() {
        copies.push(Copy::new(input, free, policy));
        free = free.plus(slot_bytes(policy, input.dtype));
    }
    let copy_ends = || copies.iter().for_each(|copy| copy.ends(k));

    if in_bulk {
        let barrier = Barrier::at(free);
        k.when(k.uniform_warp_id().eq(0) & k.elect_one(), || {
            barrier.init(1);
            k.fence_async_proxy();
            barrier.arrive_expecting(
                copies.iter().fold(k.constant(0), |sum, copy| sum + copy.body_bytes),
            );
            for copy in &copies {
                let (source, target) = copy.body();
                target.copy_bulk(source, copy.body_bytes, barrier);
            }
        });
        copy_ends();
        // Until this, the other threads do not know that the barrier is initialised.
        k.sync_block();
        barrier.wait(k.constant(0));
    } else {
        copies.iter().for_each(|copy| copy.body_by_threads(k, policy.threads));
        k.commit_copies();
        copy_ends();
        k.wait_copies(0);
        k.sync_block();
    }
    copies.iter().map(|copy| copy.target).collect()
}

struct Copy<'k> {
    source: Buffer<'k>,
    target: Shared<'k>,
    bytes: u32,
    /// With the tail's, 0 or a whole piece.
    head_bytes: U32<'k>,
    body_bytes: U32<'k>,
}

impl<'k> Copy<'k> {
    fn new(source: Buffer<'k>, slot: Shared<'k>, policy: Policy) -> Self {
        let (bytes, skew) =
            (policy.tile() * source.dtype.bytes() as u32, source.start.low_bits() % PIECE_BYTES);
        Self {
            source,
            target: slot.plus(skew),
            bytes,
            head_bytes: ((skew ^ (PIECE_BYTES - 1)) + 1) % PIECE_BYTES,
            body_bytes: skew.eq(0).select(bytes, bytes - PIECE_BYTES),
        }
    }

    fn body(&self) -> (Global<'k>, Shared<'k>) {
        (self.source.start.item(self.head_bytes, 1), self.target.plus(self.head_bytes))
    }

    fn body_by_threads(&self, k: &'k Builder, threads: u32) {
        let ((source, target), own) = (self.body(), k.thread_id() * PIECE_BYTES);
        let (source, target, round) =
            (source.item(own, 1), target.plus(own), threads * PIECE_BYTES);
        for done in (0..self.bytes).step_by(round as usize) {
            let exists = if done + round < self.bytes {
                k.constant(true)
            } else {
                (own + done).lt(self.body_bytes)
            };
            target.plus(done).copy_async_if(
                exists,
                source.plus(done),
                (PIECE_BYTES, k.constant(PIECE_BYTES)),
            );
        }
    }

    /// The head and the tail, a thread to an item.
    fn ends(&self, k: &'k Builder) {
        let item_bytes = self.source.dtype.bytes();
        let own = k.thread_id() * item_bytes as u32;
        k.when(self.head_bytes.ne(0) & own.lt(PIECE_BYTES), || {
            let offset = own + own.lt(self.head_bytes).select(0, self.body_bytes);
            self.target.plus(offset).copy_element(self.source.start.item(offset, 1), item_bytes);
        });
    }
}
