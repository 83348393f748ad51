//! The sm80 family: `mma.sync` fed by `ldmatrix` from a ring of `cp.async` stages.
//!
//! Every kernel takes any shape, pitch and alignment, because its K steps are shared between two
//! loops. The steady loop runs while the step that it fetches is whole and aligned, and has no
//! masks on K to compute. The general loop takes the rest: the steps that fetch a ragged end or
//! nothing at all, or every step if an operand is unaligned. Both multiply on tensor cores.

mod fragments;
mod loader;
mod resources;
mod ring;

pub(crate) use resources::{Misfit, STAGES, default_tiles, fit};

use self::fragments::{MMA_K, WarpReader};
use self::loader::{Loader, Major, Stream};
use self::ring::{Ring, Vacant};
use super::accumulator::Accumulator;
use super::epilogue::Epilogue;
use super::operands::{Operands, Point};
use super::{Plan, Schedule, scheduler};
use crate::ptx::{Builder, U32};

/// Copies are spread among a step's slices, but at least this many together: ptxas puts three idle
/// loads before each burst that follows an `ldmatrix`.
const LEAST_BURST: usize = 4;

pub(super) fn kernel(k: &Builder, plan: &Plan) {
    let Schedule { tile, warps, stages, .. } = plan.schedule;
    let gemm = Operands::read(k, plan);

    let (down, across) = (gemm.d.rows.div_ceil(tile.m), gemm.d.columns.div_ceil(tile.n));
    let position = scheduler::locate(plan.order, k.block_id(), down, across);
    let (top, left) = (position.row * tile.m, position.column * tile.n);
    let [warp_rows, warp_columns] = plan.schedule.warp_tile();
    let warp_top = k.warp_id() % warps[0] * warp_rows;
    let warp_left = k.warp_id() / warps[0] * warp_columns;

    let (threads, shared) = (plan.schedule.threads(), k.shared_memory());
    let a_major = if plan.layout.transposes_a() { Major::Mn } else { Major::K };
    let b_major = if plan.layout.transposes_b() { Major::K } else { Major::Mn };
    let a = Loader::new(k, threads, gemm.a, top, a_major.tile(shared, tile.m, tile.k));
    let b = Loader::new(k, threads, gemm.b, left, b_major.tile(a.tile.end(), tile.n, tile.k));

    let main_loop = MainLoop {
        k,
        plan,
        steps: gemm.depth.div_ceil(tile.k),
        ring: Ring::new(k, stages, a.tile.layout.bytes() + b.tile.layout.bytes()),
        reader: WarpReader::new(k, plan, (a.tile, warp_top), (b.tile, warp_left)),
        loaders: [a, b],
        sums: Accumulator::zeroed(k, [warp_rows, warp_columns]),
    };
    let whole_steps = (a.can_stream() & b.can_stream()).select(gemm.depth / tile.k, 0);
    let steady_steps = whole_steps.saturating_sub(main_loop.ring.lead());

    k.if_else(
        steady_steps.eq(0),
        || main_loop.ring.prime(|stage, step| main_loop.fetch(stage, step)),
        || main_loop.steady(steady_steps),
    );
    main_loop.general(steady_steps);

    // The last step ended with a barrier and no copy in flight, so the ring's memory is free.
    let corner = Point { row: top + warp_top, column: left + warp_left };
    Epilogue::new(k, &gemm, &main_loop.sums, shared).store(corner);
}

struct MainLoop<'a, 'k> {
    k: &'k Builder,
    plan: &'a Plan,
    steps: U32<'k>,
    ring: Ring<'k>,
    loaders: [Loader<'k>; 2],
    reader: WarpReader<'k>,
    sums: Accumulator<'k>,
}

impl<'k> MainLoop<'_, 'k> {
    /// The parts of a K step that one round of `mma` covers.
    fn slices(&self) -> u32 {
        self.plan.schedule.tile.k / MMA_K
    }

    /// Starts to load a step's operands, if there is such a step.
    fn fetch(&self, stage: &Vacant<'k>, step: U32<'k>) {
        self.k.when(step.lt(self.steps), || {
            for loader in &self.loaders {
                loader.fill(stage, step);
            }
        });
    }

    /// Primes the ring and runs the first `steps` steps, each of which fetches a whole one.
    ///
    /// Fragments are loaded one slice ahead of their use, across steps too. So the step's one
    /// barrier comes before its last slice, whose `mma`s cover the first loads from the next stage.
    fn steady(&self, steps: U32<'k>) {
        let Self { k, ring, reader, sums, .. } = self;
        let streams = self.loaders.map(Loader::stream);
        let copies = || streams.iter().flat_map(Stream::copies);
        ring.prime(|stage, _| {
            copies().for_each(|copy| copy.start(stage));
            streams.iter().for_each(Stream::advance);
        });

        let burst = copies().count().div_ceil(self.slices().max(2) as usize - 1).max(LEAST_BURST);
        let carried = reader.load(&ring.filled(), 0).into_vars(k);
        k.for_range(k.constant(0)..steps, 1, |_| {
            let (filled, vacant) = (ring.filled(), ring.vacant());
            let (mut copies, mut fragments) = (copies(), carried.get());
            for slice in 1..self.slices() {
                let next = reader.load(&filled, slice);
                copies.by_ref().take(burst).for_each(|copy| copy.start(&vacant));
                fragments.multiply_into(k, sums);
                fragments = next;
            }
            copies.for_each(|copy| copy.start(&vacant));
            streams.iter().for_each(Stream::advance);
            ring.advance(filled, vacant);
            carried.set(&reader.load(&ring.filled(), 0));
            fragments.multiply_into(k, sums);
        });
    }

    /// Runs the steps from `first` on. No fragment is held across a fetch, which leaves their
    /// registers to the loads of unaligned operands.
    fn general(&self, first: U32<'k>) {
        let Self { k, ring, reader, sums, .. } = self;
        k.for_range(first..self.steps, 1, |step| {
            let (filled, vacant) = (ring.filled(), ring.vacant());
            self.fetch(&vacant, step + ring.lead());
            for slice in 0..self.slices() {
                reader.load(&filled, slice).multiply_into(k, sums);
            }
            ring.advance(filled, vacant);
        });
    }
}
