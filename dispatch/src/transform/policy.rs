//! From an architecture's bytes in flight to the shape of a transform's kernel.
//!
//! By Little's law, an SM saturates its share of DRAM only while enough bytes are on their way. Each
//! thread therefore asks for all of its items before it uses any.

use super::{Transform, TransformAlgorithm};
use crate::hardware::Arch;
use crate::types::Role;

/// The widest access of one thread.
const ACCESS_BYTES: u32 = 16;
/// A line of L2.
const LINE_BYTES: u32 = 128;

/// The bytes of one item.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Footprint {
    pub inputs: u32,
    pub loaded: u32,
    pub stored: u32,
    pub widest_input: u32,
    /// Of inputs and outputs.
    pub widest: u32,
    pub has_rows: bool,
}

impl Footprint {
    /// The most items in one access.
    pub const fn widest_vector(&self) -> u32 {
        ACCESS_BYTES / self.widest
    }
}

impl Transform {
    #[doc(hidden)]
    pub const fn footprint(&self) -> Footprint {
        let (mut inputs, mut loaded, mut widest_input, mut rest) = (0, 0, 0, self.parameters());
        while let [parameter, others @ ..] = rest {
            let bytes = self.parameter_dtype(parameter).bytes() as u32;
            if matches!(parameter.role(), Role::PerItem) {
                (inputs, loaded) = (inputs + 1, loaded + bytes);
            }
            if matches!(parameter.role(), Role::PerItem | Role::PerColumn) {
                widest_input = max(widest_input, bytes);
            }
            rest = others;
        }
        let (mut output, mut stored, mut widest) = (0, 0, widest_input);
        while let Some(dtype) = self.output_dtype(output) {
            let bytes = dtype.bytes() as u32;
            (output, stored, widest) = (output + 1, stored + bytes, max(widest, bytes));
        }
        Footprint { inputs, loaded, stored, widest_input, widest, has_rows: self.has_rows() }
    }
}

/// The knobs that a manifest or the tuner has set. None is 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct TransformOverrides {
    pub algorithm: Option<TransformAlgorithm>,
    pub threads: Option<u32>,
    pub vector: Option<u32>,
    pub unroll: Option<u32>,
    pub items: Option<u32>,
    pub bytes_in_flight: Option<u32>,
    pub prefetch_stride: Option<u32>,
}

impl TransformOverrides {
    /// It leaves every choice to the policy.
    pub const NONE: Self = Self {
        algorithm: None,
        threads: None,
        vector: None,
        unroll: None,
        items: None,
        bytes_in_flight: None,
        prefetch_stride: None,
    };
}

/// The shape of one kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Policy {
    pub algorithm: TransformAlgorithm,
    pub threads: u32,
    /// The adjacent items in one access.
    pub vector: u32,
    /// The vectors that a thread loads before it stores the first.
    pub unroll: u32,
    /// For each thread.
    pub items: u32,
    /// The bytes between two prefetches, in a tile that is loaded an item at a time.
    pub prefetch_stride: u32,
}

impl Policy {
    /// Makes the choices that `overrides` leaves open. It does not check those that it is given.
    pub const fn derive(arch: Arch, footprint: Footprint, overrides: &TransformOverrides) -> Self {
        use TransformAlgorithm::{Async, Block, Bulk, Prefetch, Vector, Warp};
        let algorithm = or(overrides.algorithm, TransformAlgorithm::preferred(arch, footprint));
        let widest = match (algorithm, overrides.items) {
            (Prefetch, _) => 1,
            (_, Some(items)) => {
                divisor_up_to(1 << items.trailing_zeros(), footprint.widest_vector())
            }
            _ => footprint.widest_vector(),
        };
        let vector = or(overrides.vector, widest);

        let prefetch_stride = or(overrides.prefetch_stride, LINE_BYTES);
        if algorithm.is_for_rows() {
            // A row's length decides a thread's items, so these are only those of one turn.
            let threads = or(overrides.threads, if matches!(algorithm, Warp) { 128 } else { 256 });
            let unroll = or(overrides.unroll, 2);
            let items = vector * unroll;
            return Self { algorithm, threads, vector, unroll, items, prefetch_stride };
        }

        let in_flight = or(overrides.bytes_in_flight, arch.bytes_in_flight());
        // With no inputs, it is the stores that are in flight.
        let item_bytes = if footprint.inputs > 0 { footprint.loaded } else { footprint.stored };
        let needed = in_flight.div_ceil(arch.threads_per_sm() * item_bytes);
        let items = or(overrides.items, needed.next_multiple_of(vector * or(overrides.unroll, 1)));

        // Only where nothing else has asked for the bytes do a thread's own loads have to.
        let most_unrolled = match algorithm {
            Vector => max(1, 4 * ACCESS_BYTES * 2 / (vector * item_bytes)),
            Prefetch => 4,
            Async | Bulk | Warp | Block => 2,
        };
        let unroll = or(overrides.unroll, divisor_up_to(items / vector, min(most_unrolled, 8)));
        // Where one vector is already more than is needed, a smaller block makes a shorter tail.
        let threads = or(overrides.threads, if items >= 2 * needed { 128 } else { 256 });
        Self { algorithm, threads, vector, unroll, items, prefetch_stride }
    }

    /// For a transform that has rows.
    pub const fn rows_per_block(&self) -> Option<u32> {
        use TransformAlgorithm::{Async, Block, Bulk, Prefetch, Vector, Warp};
        match self.algorithm {
            Warp => Some(self.threads / 32),
            Block => Some(1),
            Prefetch | Vector | Async | Bulk => None,
        }
    }

    /// For any other, the items of one block.
    pub const fn tile(&self) -> u32 {
        self.threads * self.items
    }
}

const fn or<T: Copy>(given: Option<T>, otherwise: T) -> T {
    if let Some(given) = given { given } else { otherwise }
}

const fn max(a: u32, b: u32) -> u32 {
    if a > b { a } else { b }
}

const fn min(a: u32, b: u32) -> u32 {
    if a < b { a } else { b }
}

/// The greatest divisor of `count` that is at most `most`.
const fn divisor_up_to(count: u32, most: u32) -> u32 {
    if count.is_multiple_of(most) && most <= max(count, 1) {
        most
    } else {
        divisor_up_to(count, most - 1)
    }
}
