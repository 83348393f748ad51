//! The choices that hardware is free to make: which warp runs, for how long, and which block next.

use fastrand::Rng;

/// An order in which to run a launch. A correct kernel gives the same answer under every one.
///
/// The default starts blocks in index order, gives each warp long turns in rotation, and lands
/// asynchronous copies as they are issued.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Schedule {
    seed: Option<u64>,
}

/// The instructions in a warp's turn under the default schedule.
const LONG_TURN: u32 = 4096;

impl Schedule {
    /// A schedule whose block order, warp order and turn lengths are drawn from `seed`.
    ///
    /// Asynchronous copies land as early as the ISA allows under an even seed, and as late as it
    /// allows under an odd one. Seeds 1, 5, 9 and so on start the blocks in reverse.
    pub const fn seeded(seed: u64) -> Self {
        Self { seed: Some(seed) }
    }

    pub(crate) fn copies_land_late(self) -> bool {
        self.seed.is_some_and(|seed| seed % 2 == 1)
    }

    pub(crate) fn block_order(self, count: u64) -> BlockOrder {
        let (Some(seed), 2..) = (self.seed, count) else {
            return BlockOrder { count, first: 0, stride: 1 };
        };
        if seed % 4 == 1 {
            return BlockOrder { count, first: count - 1, stride: count - 1 };
        }
        let mut rng = Rng::with_seed(seed);
        let first = rng.u64(..count);
        let stride = (rng.u64(1..count)..).find(|&stride| gcd(stride, count) == 1).unwrap_or(1);
        BlockOrder { count, first, stride }
    }

    pub(crate) fn turns(self, block: u64) -> Turns {
        let rng = self.seed.map(|seed| Rng::with_seed(seed ^ Rng::with_seed(block).u64(..)));
        Turns { rng, previous: 31 }
    }

    pub(crate) fn choices(self, cluster: u64) -> Choices {
        Choices { rng: self.turns(!cluster).rng, leader: None, previous: 0 }
    }
}

/// A permutation of `0..count` that takes no memory, since a grid may have 2^63 blocks.
pub(crate) struct BlockOrder {
    count: u64,
    first: u64,
    stride: u64,
}

impl BlockOrder {
    pub fn nth(&self, n: u64) -> Option<u64> {
        let position = u128::from(self.first) + u128::from(n) * u128::from(self.stride);
        (n < self.count).then(|| (position % u128::from(self.count)) as u64)
    }
}

/// Deals out turns to the warps of one block.
pub(crate) struct Turns {
    rng: Option<Rng>,
    previous: u32,
}

impl Turns {
    /// Picks a warp from the non-empty mask `ready`, and the instructions that it may run.
    pub fn next(&mut self, ready: u32) -> (usize, u32) {
        let (skipped, length) = match &mut self.rng {
            None => (0, LONG_TURN),
            Some(rng) => {
                let longest = LONG_TURN >> rng.u32(..12);
                (rng.u32(..ready.count_ones()), rng.u32(1..=longest))
            }
        };
        for _ in 0..=skipped {
            let start = self.previous + 1;
            self.previous = (start + ready.rotate_right(start).trailing_zeros()) % 32;
        }
        (self.previous as usize, length)
    }
}

/// Decides which block of a cluster runs next, and which of its copies lands next.
pub(crate) struct Choices {
    rng: Option<Rng>,
    /// The block that runs whenever it can, and so gets as far ahead as its peers let it.
    leader: Option<usize>,
    previous: usize,
}

impl Choices {
    /// One of `count` things.
    pub fn pick(&mut self, count: usize) -> usize {
        self.previous = match &mut self.rng {
            Some(rng) => rng.usize(..count),
            None => (self.previous + 1) % count,
        };
        self.previous
    }

    /// Gives the cluster a new leader, or now and then none.
    pub fn choose_leader(&mut self, blocks: usize) {
        self.leader =
            self.rng.as_mut().and_then(|rng| (rng.u8(..4) > 0).then(|| rng.usize(..blocks)));
    }

    /// The block to offer the next turn to first.
    pub fn first_block(&mut self, blocks: usize) -> usize {
        self.leader.unwrap_or_else(|| self.pick(blocks))
    }
}

fn gcd(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { gcd(b, a % b) }
}
