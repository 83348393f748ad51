//! A warp or a block to each row: a pass for each level of reductions, and then one that writes.
//!
//! Each pass computes what it needs from the inputs again. After the first they come from L1 or L2, so
//! DRAM's traffic is that of one pass, for a row of any length. A thread has the same items in all of
//! them, which makes it sound in place.

use std::mem::offset_of;

use tilebake_dispatch::internal::{DType, Policy, Transform, TransformArgs};

use super::arguments::{Argument, Origin, widened};
use super::tile::{Source, Sweep, Tile};
use crate::expression::{Pass, Program, Reduction};
use crate::ops::transform::closure::Input;
use crate::ptx::{Builder, LongSum, Number, Shared, Sum, U32, WARP_SIZE};

/// Each reduction has a place of its own for each warp's part, so a pass needs only one barrier.
const PART_BYTES: u32 = 8;
const REDUCTION_BYTES: u32 = WARP_SIZE * PART_BYTES;

pub(super) fn shared_bytes(passes: &[Pass]) -> u32 {
    passes.iter().map(|pass| pass.reductions.len() as u32 * REDUCTION_BYTES).sum()
}

pub(super) fn kernel(
    k: &Builder,
    declared: (Transform, &[Input]),
    policy: Policy,
    rows: u32,
    (passes, last): (Vec<Pass>, Program),
) {
    let row = widened(k.block_id()) * f64::from(rows)
        + widened(if rows > 1 { k.uniform_warp_id() } else { k.constant(0) });
    let columns: U32 = k.argument(offset_of!(TransformArgs, columns));
    let index = row * widened(columns);
    k.when(index.lt(k.number_argument(DType::I64, offset_of!(TransformArgs, len))), || {
        let tile = Tile::new(k, declared, policy, Origin { index, row }, columns);
        let run = |width, unroll| {
            let (mut tile, sweep) =
                (tile.clone(), Sweep { source: Source::Partial, width, unroll });
            let mut parts = k.shared_memory();
            for pass in &passes {
                let mut totals = by_warps(k, &tile, sweep, pass);
                if policy.threads / rows > WARP_SIZE {
                    totals = across_warps(k, policy.threads / WARP_SIZE, &mut parts, pass, totals);
                }
                for (total, &(reduction, dtype)) in totals.into_iter().zip(&pass.reductions) {
                    let is_mean = reduction == Reduction::Mean;
                    tile.arguments.push(Argument::Fixed(if is_mean {
                        total / Number::from(columns).cast(dtype)
                    } else {
                        total
                    }));
                }
            }
            tile.store(sweep, &last);
        };
        k.if_else(
            tile.is_aligned(),
            || run(policy.vector, policy.unroll),
            || run(1, super::EDGE_UNROLL),
        );
    });
}

/// Each reduction over this warp's items, in all of its lanes.
fn by_warps<'k>(
    k: &'k Builder,
    tile: &Tile<'k>,
    sweep: Sweep<'_, 'k>,
    pass: &Pass,
) -> Vec<Number<'k>> {
    let totals: Vec<_> =
        pass.reductions.iter().map(|&(reduction, dtype)| Total::new(k, reduction, dtype)).collect();
    tile.compute(sweep, &pass.program, |place, terms| {
        for ((total, &(reduction, _)), terms) in totals.iter().zip(&pass.reductions).zip(terms) {
            let vector = by_halves(&terms, &combine(reduction));
            match total {
                Total::Sum(sum) => sum.add(vector.unless(!place.exists, 0.0)),
                Total::Extreme(own) => {
                    own.set(own.get().unless(place.exists, combine(reduction)(own.get(), vector)));
                }
            }
        }
    });
    let over_the_warp = |(total, &(reduction, _)): (&Total<'k>, &(Reduction, DType))| {
        total.get().fold_over(WARP_SIZE, combine(reduction))
    };
    totals.iter().zip(&pass.reductions).map(over_the_warp).collect()
}

/// A reduction of the items that a thread has seen so far.
enum Total<'k> {
    Sum(LongSum<'k>),
    Extreme(Sum<'k>),
}

impl<'k> Total<'k> {
    fn new(k: &'k Builder, reduction: Reduction, dtype: DType) -> Self {
        match reduction {
            Reduction::Sum | Reduction::Mean => Self::Sum(LongSum::new(k, dtype)),
            Reduction::Max | Reduction::Min => {
                Self::Extreme(Sum::new(identity(k, reduction, dtype)))
            }
        }
    }

    fn get(&self) -> Number<'k> {
        match self {
            Self::Sum(sum) => sum.get(),
            Self::Extreme(own) => own.get(),
        }
    }
}

/// Each of 16 terms meets only four roundings this way.
fn by_halves<'k>(
    terms: &[Number<'k>],
    combine: &impl Fn(Number<'k>, Number<'k>) -> Number<'k>,
) -> Number<'k> {
    match terms.split_at(terms.len() / 2) {
        ([], only) => only[0],
        (left, right) => combine(by_halves(left, combine), by_halves(right, combine)),
    }
}

/// The same over the block. Every warp combines all the parts, in the same order.
fn across_warps<'k>(
    k: &'k Builder,
    warps: u32,
    free: &mut Shared<'k>,
    pass: &Pass,
    own: Vec<Number<'k>>,
) -> Vec<Number<'k>> {
    let places: Vec<_> =
        (0..own.len() as u32).map(|nth| free.plus(nth * REDUCTION_BYTES)).collect();
    *free = free.plus(own.len() as u32 * REDUCTION_BYTES);
    for (place, own) in places.iter().zip(own) {
        place.plus(k.warp_id() * PART_BYTES).store_if(k.lane_id().eq(0), own);
    }
    k.sync_block();
    let total = |(place, &(reduction, dtype)): (&Shared<'k>, &(Reduction, DType))| {
        let part = place.plus(k.lane_id().min(warps - 1) * PART_BYTES).load_run(dtype, 1)[0];
        identity(k, reduction, dtype)
            .unless(k.lane_id().lt(warps), part)
            .fold_over(WARP_SIZE, combine(reduction))
    };
    places.iter().zip(&pass.reductions).map(total).collect()
}

fn combine<'k>(reduction: Reduction) -> impl Fn(Number<'k>, Number<'k>) -> Number<'k> {
    move |a, b| match reduction {
        Reduction::Sum | Reduction::Mean => a + b,
        Reduction::Max => a.max(b),
        Reduction::Min => a.min(b),
    }
}

/// For floats, `min` and `max` pass over a NaN. An integer's is its infinity, saturated.
fn identity(k: &Builder, reduction: Reduction, dtype: DType) -> Number<'_> {
    let constant = match reduction {
        Reduction::Sum | Reduction::Mean => 0.0,
        Reduction::Max | Reduction::Min if matches!(dtype, DType::F32 | DType::F64) => f64::NAN,
        Reduction::Max => f64::NEG_INFINITY,
        Reduction::Min => f64::INFINITY,
    };
    k.number(dtype, constant)
}
