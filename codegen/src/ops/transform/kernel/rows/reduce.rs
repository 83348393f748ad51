//! The reductions of one pass: over a thread's items, over its warp, and over its block.

use std::iter;
use std::mem::offset_of;

use tilebake_dispatch::DType;
use tilebake_dispatch::internal::{PARTIAL_BYTES, TransformArgs};

use crate::expression::{Pass, Reduction};
use crate::ops::transform::kernel::tile::{Sweep, Tile};
use crate::ptx::{Builder, IntoNumber, LongSum, Number, Pred, Sum, U32, WARP_SIZE};

/// Past every column, so that any item's wins over it.
const NO_COLUMN: f64 = i32::MAX as f64;

/// A reduction of some of a row's items.
#[derive(Clone, Copy)]
pub(super) struct Partial<'k> {
    reduction: Reduction,
    value: Number<'k>,
    /// For an argmax or an argmin, the first column that has the value.
    column: Option<Number<'k>>,
}

impl<'k> Partial<'k> {
    /// That of no items. For floats, `min` and `max` pass over a NaN. An integer's is its infinity,
    /// saturated.
    pub(super) fn identity(k: &'k Builder, (reduction, dtype): (Reduction, DType)) -> Self {
        let constant = match reduction {
            Reduction::Sum | Reduction::Mean => 0.0,
            _ if matches!(dtype, DType::F32 | DType::F64) => f64::NAN,
            Reduction::Max | Reduction::ArgMax => f64::NEG_INFINITY,
            Reduction::Min | Reduction::ArgMin => f64::INFINITY,
        };
        let column = reduction.gives_column().then(|| k.number(DType::I32, NO_COLUMN));
        Self { reduction, value: k.number(dtype, constant), column }
    }

    /// That of adjacent items, from the column `first` on.
    fn of_vector(reduction: Reduction, terms: &[Number<'k>], first: impl Fn() -> U32<'k>) -> Self {
        let value = by_halves(terms, &combine(reduction));
        let column = reduction.gives_column().then(|| {
            let first = Number::from(first());
            let earlier = |later: Number<'k>, (within, term): (usize, &Number<'k>)| {
                later.unless(term.eq(value), first + within as f64)
            };
            terms.iter().enumerate().rfold(NO_COLUMN.beside(first), earlier)
        });
        Self { reduction, value, column }
    }

    /// One for each of its slots.
    pub(super) fn numbers(self) -> impl Iterator<Item = Number<'k>> {
        iter::once(self.value).chain(self.column)
    }

    /// With each of its numbers replaced, in the same order.
    pub(super) fn map(self, mut replace: impl FnMut(Number<'k>) -> Number<'k>) -> Self {
        Self { value: replace(self.value), column: self.column.map(replace), ..self }
    }

    /// Its column, if it has the extreme value.
    fn column_of(self, extreme: Number<'k>) -> Option<Number<'k>> {
        self.column.map(|column| column.unless(!self.value.eq(extreme), NO_COLUMN))
    }

    /// That of all 32 lanes, in each of them.
    pub(super) fn over_warp(self) -> Self {
        let value = self.value.fold_over(WARP_SIZE, combine(self.reduction));
        let column = self.column_of(value).map(|own| own.fold_over(WARP_SIZE, |a, b| a.min(b)));
        Self { value, column, ..self }
    }
}

/// A reduction of what a thread has seen so far.
pub(super) struct Total<'k> {
    reduction: Reduction,
    value: Running<'k>,
    column: Option<Sum<'k>>,
}

enum Running<'k> {
    Sum(LongSum<'k>),
    Extreme(Sum<'k>),
}

impl<'k> Total<'k> {
    pub(super) fn new(k: &'k Builder, (reduction, dtype): (Reduction, DType)) -> Self {
        let identity = Partial::identity(k, (reduction, dtype));
        let value = match reduction {
            Reduction::Sum | Reduction::Mean => Running::Sum(LongSum::new(k, dtype)),
            Reduction::Max | Reduction::Min | Reduction::ArgMax | Reduction::ArgMin => {
                Running::Extreme(Sum::new(identity.value))
            }
        };
        Self { reduction, value, column: identity.column.map(Sum::new) }
    }

    pub(super) fn add_if(&self, exists: Pred<'k>, more: Partial<'k>) {
        match self.value {
            Running::Sum(sum) => sum.add(more.value.unless(!exists, 0.0)),
            Running::Extreme(own) => {
                let before = self.get();
                let value = combine(self.reduction)(before.value, more.value);
                if let (Some(column), Some(old), Some(new)) =
                    (self.column, before.column_of(value), more.column_of(value))
                {
                    column.set(column.get().unless(exists, old.min(new)));
                }
                own.set(before.value.unless(exists, value));
            }
        }
    }

    pub(super) fn get(&self) -> Partial<'k> {
        let value = match self.value {
            Running::Sum(sum) => sum.get(),
            Running::Extreme(own) => own.get(),
        };
        Partial { reduction: self.reduction, value, column: self.column.map(Sum::get) }
    }
}

/// One pass. Each of its numbers has a slot of its own in which warps and blocks exchange it, so the
/// pass needs only one barrier.
#[derive(Clone, Copy)]
pub(super) struct Reducer<'a, 'k> {
    pub(super) k: &'k Builder,
    pub(super) pass: &'a Pass,
    pub(super) first_slot: u32,
}

impl<'k> Reducer<'_, 'k> {
    pub(super) fn totals(self) -> Vec<Total<'k>> {
        self.pass.reductions.iter().map(|&own| Total::new(self.k, own)).collect()
    }

    pub(super) fn identities(self) -> Vec<Partial<'k>> {
        self.pass.reductions.iter().map(|&own| Partial::identity(self.k, own)).collect()
    }

    /// Its partials, each number of which `load` gives from its slot and type.
    pub(super) fn load(self, load: impl Fn(u32, Number<'k>) -> Number<'k>) -> Vec<Partial<'k>> {
        let mut slot = self.first_slot;
        let mut next = |identity| {
            slot += 1;
            load(slot - 1, identity)
        };
        self.identities().into_iter().map(|identity| identity.map(&mut next)).collect()
    }

    /// Each number of these partials, with its slot.
    pub(super) fn slots(self, partials: &[Partial<'k>]) -> impl Iterator<Item = (u32, Number<'k>)> {
        (self.first_slot..).zip(partials.iter().flat_map(|partial| partial.numbers()))
    }

    /// Each reduction over a tile, in all of its threads.
    pub(super) fn over_tile(
        self,
        tile: &Tile<'k>,
        sweep: Sweep<'_, 'k>,
        first_column: U32<'k>,
    ) -> Vec<Partial<'k>> {
        let totals = self.totals();
        let (tile, program) = tile.hoist(&self.pass.program);
        tile.compute(sweep, &program, |place, terms| {
            for (total, terms) in totals.iter().zip(terms) {
                let first = || first_column + place.item();
                total.add_if(place.exists, Partial::of_vector(total.reduction, &terms, first));
            }
        });
        let own: Vec<_> = totals.iter().map(|total| total.get().over_warp()).collect();
        if tile.threads > WARP_SIZE {
            self.across_warps(tile.threads / WARP_SIZE, &own)
        } else {
            own
        }
    }

    /// Every warp combines the partials of all, in the same order.
    fn across_warps(self, warps: u32, own: &[Partial<'k>]) -> Vec<Partial<'k>> {
        let k = self.k;
        let place = |slot: u32, warp: U32<'k>| {
            k.shared_memory().plus(slot * WARP_SIZE * PARTIAL_BYTES).plus(warp * PARTIAL_BYTES)
        };
        for (slot, number) in self.slots(own) {
            place(slot, k.warp_id()).store_if(k.lane_id().eq(0), number);
        }
        k.sync_block();
        let partials = self.load(|slot, identity| {
            let own = place(slot, k.lane_id().min(warps - 1)).load_run(identity.dtype, 1)[0];
            identity.unless(k.lane_id().lt(warps), own)
        });
        partials.into_iter().map(Partial::over_warp).collect()
    }

    /// What the closure sees of each reduction over a whole row.
    pub(super) fn finish(self, totals: &[Partial<'k>]) -> impl Iterator<Item = Number<'k>> {
        totals.iter().map(move |&Partial { reduction, value, column }| match column {
            Some(column) => column.unless(column.eq(NO_COLUMN), 0.0),
            None if reduction == Reduction::Mean => {
                let columns: U32 = self.k.argument(offset_of!(TransformArgs, columns));
                value / Number::from(columns).cast(value.dtype)
            }
            None => value,
        })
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

fn combine<'k>(reduction: Reduction) -> impl Fn(Number<'k>, Number<'k>) -> Number<'k> {
    move |a, b| match reduction {
        Reduction::Sum | Reduction::Mean => a + b,
        Reduction::Max | Reduction::ArgMax => a.max(b),
        Reduction::Min | Reduction::ArgMin => a.min(b),
    }
}
