//! The jobs of a grouped product, whose rows only the device has counted.
//!
//! Tiles are numbered group after group, and within a group down each column in turn, so that blocks
//! which run together share its weights. The host launches enough for the worst case. Each warp finds
//! its tile's group from the offsets for itself, and so all of its lanes must be here.

use std::mem::offset_of;

use tilebake_dispatch::internal::{GemmArgs, GroupArgs};

use super::{Job, Scheduler};
use crate::ops::gemm::operands::{Operands, argument};
use crate::ptx::{Builder, Global, Pred, U32, Var, WARP_SIZE};
use crate::tiles::{Divisor, Point, WORD_BYTES};

/// The neighbouring groups that a lane takes in one round of the search.
const MOST_PER_LANE: u32 = 4;

/// A group with some rows.
#[derive(Clone, Copy)]
struct Group<T> {
    number: T,
    start: T,
    end: T,
    /// The rows of tiles in the groups before it.
    tiles_above: T,
}

impl<T> Group<T> {
    fn fields(self) -> [T; 4] {
        [self.number, self.start, self.end, self.tiles_above]
    }

    fn from_fields([number, start, end, tiles_above]: [T; 4]) -> Self {
        Self { number, start, end, tiles_above }
    }
}

impl<'k> Group<Var<'k, u32>> {
    fn set(self, group: Group<U32<'k>>) {
        self.fields().into_iter().zip(group.fields()).for_each(|(field, value)| field.set(value));
    }
}

pub(super) fn for_each_job<'k>(scheduler: Scheduler<'k>, groups: u32, body: impl FnOnce(&Job<'k>)) {
    let Scheduler { k, config, .. } = scheduler;
    let search = Search { k, gemm: Operands::first(k, config), groups };
    let across = Divisor::argument(k, offset_of!(GemmArgs, groups.across));
    let tile = config.schedule.tile;

    // It tells whether a later tile may exist.
    let take = |index: U32<'k>| {
        let found = Group::from_fields([0; 4].map(|zero| k.var(zero)));
        let (tile_row, _) = across.divide(index);
        let is_sorted = !search.gemm.is_routed(GroupArgs::UNSORTED);
        k.if_else(
            is_sorted,
            || search.by_offsets(tile_row, found),
            || search.by_id(tile_row, found),
        );

        // ptxas then knows that all lanes agree.
        let group = Group::from_fields(found.fields().map(|field| field.get().broadcast()));
        let exists = group.start.lt(group.end);
        k.when(exists, || {
            let down = (group.end - group.start + (tile.m - 1)) / tile.m;
            let (column, row) = (index - group.tiles_above * across.value).div_rem(down);
            body(&Job {
                gemm: Operands::of_group(k, config, group.number, group.end),
                corner: Point { row: group.start + row * tile.m, column: column * tile.n },
                steps: k.constant(0)..argument!(k, partition.steps),
                is_piece: k.constant(false),
                shared_tile: k.constant(0),
            });
        });
        exists | !is_sorted
    };
    if !config.schedule.form.facts().is_persistent {
        take(scheduler.worker());
        return;
    }
    let index = k.var(scheduler.worker());
    k.repeat(|| {
        let goes_on = take(index.get());
        let workers: U32 = argument!(k, partition.workers);
        index.set(index.get() + workers);
        goes_on & index.get().lt(scheduler.whole_tiles())
    });
}

/// Each way leaves `found` alone if no group has the row of tiles.
struct Search<'k> {
    k: &'k Builder,
    gemm: Operands<'k>,
    groups: u32,
}

impl<'k> Search<'k> {
    fn entry(&self, index: U32<'k>) -> U32<'k> {
        let table = Global::new(argument!(self.k, groups.table));
        table.item(index, size_of::<u32>()).load_element_if(WORD_BYTES, self.k.constant(true))
    }

    fn report(&self, is_bad: Pred<'k>) {
        Global::new(argument!(self.k, groups.status)).set_bits_if(is_bad, 1);
    }

    /// With few rows nothing sorts them, and each has a row of tiles to itself.
    fn by_id(&self, row: U32<'k>, found: Group<Var<'k, u32>>) {
        let k = self.k;
        let first: U32 = argument!(k, groups.first);
        let all: U32 = argument!(k, groups.all);
        let id = self.entry(row);
        self.report(all.le(id));
        // An id below the first wraps.
        let number = id - first;
        k.when(number.lt(self.groups), || {
            found.set(Group { number, start: row, end: row + 1, tiles_above: row })
        });
    }

    /// The groups from the first bad offset on count as empty, so no two ever share a row.
    fn by_offsets(&self, tile_row: U32<'k>, found: Group<Var<'k, u32>>) {
        let Self { k, gemm, groups } = *self;
        let rows = gemm.m().len;
        let height = gemm.config.schedule.tile.m;
        let per_lane = groups.div_ceil(WARP_SIZE).min(MOST_PER_LANE);
        let earlier_rounds = k.var(0);
        let was_bad = k.var(false);
        k.for_range(0..groups, per_lane * WARP_SIZE, |round| {
            let first = round + k.lane_id() * per_lane;
            let offsets: Vec<_> =
                (0..=per_lane).map(|next| self.entry((first + next).min(groups))).collect();
            let faults: Vec<_> =
                offsets.windows(2).map(|pair| pair[1].lt(pair[0]) | rows.lt(pair[1])).collect();
            let has_fault = faults.iter().fold(k.constant(false), |any, &fault| any | fault);
            self.report(has_fault);
            let bad_lanes = has_fault.ballot();
            let mut is_bad =
                was_bad.get() | (bad_lanes & ((k.constant(1) << k.lane_id()) - 1)).ne(0);
            was_bad.set(was_bad.get() | bad_lanes.ne(0));

            let height_of = |(pair, &fault): (&[U32<'k>], _)| {
                is_bad = is_bad | fault;
                is_bad.select(0, (pair[1] - pair[0] + (height - 1)) / height)
            };
            let heights: Vec<_> = offsets.windows(2).zip(&faults).map(height_of).collect();
            let own = heights.iter().fold(k.constant(0), |sum, &tiles| sum + tiles);
            let so_far = earlier_rounds.get() + own.running_total();
            earlier_rounds.set(so_far.of_lane(WARP_SIZE - 1));

            let mut tiles_above = so_far - own;
            let mut has_it = k.constant(false);
            let mut best = [k.constant(0); 4];
            for (next, &tiles) in heights.iter().enumerate() {
                let is_it = (tile_row - tiles_above).lt(tiles);
                let group = Group {
                    number: first + next as u32,
                    start: offsets[next],
                    end: offsets[next + 1],
                    tiles_above,
                };
                best =
                    std::array::from_fn(|field| is_it.select(group.fields()[field], best[field]));
                has_it = has_it | is_it;
                tiles_above = tiles_above + tiles;
            }
            let owners = has_it.ballot();
            k.when(owners.ne(0), || {
                found.set(Group::from_fields(best.map(|field| field.of_lane(owners.ilog2()))))
            });
        });
    }
}
