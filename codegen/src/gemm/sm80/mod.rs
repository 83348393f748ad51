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

use tilebake_dispatch::internal::{Design, Schedule};

pub(super) use self::resources::fit;

use self::fragments::{MMA_K, WarpReader};
use self::loader::{Loader, Stream};
use self::ring::{Ring, Vacant};
use super::accumulator::Accumulator;
use super::epilogue::{self, Epilogue, Output};
use super::scheduler::{Job, Scheduler};
use super::{dependent, pieces};
use crate::ptx::{Builder, U32};

/// Copies are spread among a step's slices, but at least this many together: ptxas puts three idle
/// loads before each burst that follows an `ldmatrix`.
const LEAST_BURST: usize = 4;

pub(super) fn kernel(k: &Builder, design: &Design) {
    dependent::overlap_with_neighbours(k, design);
    Scheduler::new(k, design).for_each_job(|job| {
        compute(job);
        if design.schedule.splits {
            // The next job's copies must not land on the sums that another warp is staging.
            k.sync_block();
        }
    });
}

fn compute(job: &Job<'_>) {
    let (k, design) = (job.gemm.k, job.gemm.design);
    let Schedule { tile, warps, stages, .. } = design.schedule;
    let [warp_rows, warp_columns] = design.schedule.warp_tile();
    let warp_top = k.warp_id() % warps[0] * warp_rows;
    let warp_left = k.warp_id() / warps[0] * warp_columns;

    let [a, b] = Loader::pair(job);
    let main_loop = MainLoop {
        k,
        slices: tile.k / MMA_K,
        steps: job.steps.end - job.steps.start,
        ring: Ring::new(k, stages, a.tile.layout.bytes() + b.tile.layout.bytes()),
        reader: WarpReader::new(k, design, (a.tile, warp_top), (b.tile, warp_left)),
        loaders: [a, b],
        sums: Accumulator::zeroed(k, [warp_rows, warp_columns]),
    };
    let whole_end = (a.can_stream() & b.can_stream()).select(job.gemm.depth().len / tile.k, 0);
    let steady_steps =
        whole_end.min(job.steps.end).saturating_sub(job.steps.start + main_loop.ring.lead());

    k.if_else(
        steady_steps.eq(0),
        || main_loop.ring.prime(|stage, step| main_loop.fetch(stage, step)),
        || main_loop.steady(steady_steps),
    );
    let job = &job.recall();
    let main_loop = MainLoop { loaders: Loader::pair(job), ..main_loop };
    main_loop.general(steady_steps);

    // The last step ended with a barrier and no copy in flight, so the ring's memory is free.
    let staging = k.shared_memory().plus(k.warp_id() * epilogue::staging_bytes(warp_columns));
    let (sums, corner) = (&main_loop.sums, job.corner.plus(warp_top, warp_left));
    pieces::combine(job, (k.warp_id(), warps[0] * warps[1]), corner, &sums.registers(), || {
        Epilogue::new(Output::new(job.gemm), sums, staging).store(corner);
    });
}

struct MainLoop<'k> {
    k: &'k Builder,
    /// The parts of a K step that one round of `mma` covers.
    slices: u32,
    steps: U32<'k>,
    ring: Ring<'k>,
    loaders: [Loader<'k>; 2],
    reader: WarpReader<'k>,
    sums: Accumulator<'k>,
}

impl<'k> MainLoop<'k> {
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

        let burst = streams
            .iter()
            .map(Stream::len)
            .sum::<usize>()
            .div_ceil(self.slices.max(2) as usize - 1)
            .max(LEAST_BURST);
        let carried = reader.load(&ring.filled(), 0).into_vars(k);
        k.for_range(k.constant(0)..steps, 1, |_| {
            let (filled, vacant) = (ring.filled(), ring.vacant());
            let (mut copies, mut fragments) = (copies(), carried.get());
            for slice in 1..self.slices {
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
            for slice in 0..self.slices {
                reader.load(&filled, slice).multiply_into(k, sums);
            }
            ring.advance(filled, vacant);
        });
    }
}
