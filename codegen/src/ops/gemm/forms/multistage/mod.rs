//! The multistage form: every warp copies into a ring of stages, and multiplies from it with
//! `mma.sync` or with FMAs. It takes every type and layout, on every architecture.
//!
//! Every kernel takes any shape, pitch and alignment, because its K steps are shared between two
//! loops. The steady loop runs while the step that it fetches is whole and aligned, and has no
//! masks on K to compute. The general loop takes the rest: the steps that fetch a ragged end or
//! nothing at all, or every step if an operand is unaligned.

mod copies;
mod fma;
mod loader;
mod mma;
mod resources;
mod unit;
mod warps;
mod widening;

use tilebake_dispatch::Operand;
use tilebake_dispatch::internal::{GemmConfig, Schedule};

use self::copies::Copies;
use self::fma::Fma;
use self::loader::Loader;
use self::mma::Mma;
use self::unit::{Carried, Fragments, Unit};
use self::widening::Widening;
use super::{MainLoop, Misfit, Request};
use crate::ops::gemm::forms::promotion::Promotion;
use crate::ops::gemm::operands::record;
use crate::ops::gemm::output::Output;
use crate::ops::gemm::output::staging;
use crate::ops::gemm::scheduler::dependent;
use crate::ops::gemm::scheduler::pieces;
use crate::ops::gemm::scheduler::{Job, Scheduler};
use crate::ptx::{Builder, U32};
use crate::tiles::ring::cp_async::{Ring, Vacant};
use crate::tiles::{Accumulator, Point};

/// Copies are spread among a step's slices, but at least this many together: ptxas puts three idle
/// loads before each burst that follows an `ldmatrix`.
const LEAST_BURST: usize = 4;

pub(super) struct Multistage;

impl MainLoop for Multistage {
    fn fit(&self, request: Request) -> Result<Schedule, Misfit> {
        resources::fit(request)
    }

    fn write(&self, k: &Builder, config: &GemmConfig) {
        dependent::overlap_with_neighbours(k, config);
        Scheduler::new(k, config).for_each_job(|job| {
            compute(job);
            if config.schedule.splits {
                // The next job's copies must not land on the sums that another warp is staging.
                k.sync_block();
            }
        });
    }
}

fn compute<'k>(job: &Job<'k>) {
    let (k, config) = (job.gemm.k, job.gemm.config);
    let (signature, Schedule { tile, warps, stages, .. }) = (config.signature, config.schedule);
    let sides @ [warp_rows, warp_columns] = config.schedule.warp_tile();
    let place = Point {
        row: k.warp_id() % warps[0] * warp_rows,
        column: k.warp_id() / warps[0] * warp_columns,
    };

    let loaders = Loader::all(job);
    let parts = unit::warp_parts(loaders.iter().map(|loader| loader.tile), place, sides);
    let unit: &dyn Unit<'k> = if let Some(record) = record(signature, Operand::B) {
        &Widening::new(k, config, record, &parts)
    } else if config.uses_tensor_cores() {
        &Mma::new(k, signature.dtype, &parts)
    } else {
        &Fma::new(k, config, &parts)
    };
    let accumulators = |count| {
        (0..count)
            .map(|_| Accumulator::new(k, signature.dtype, sides, unit.arrangement()))
            .collect()
    };
    let main_loop = KLoop {
        k,
        job,
        place,
        slices: tile.k / unit::slice_depth(config.arch, signature),
        ring: Ring::new(
            k,
            config.arch,
            stages,
            loaders.iter().map(|loader| loader.tile.layout.bytes()).sum(),
        ),
        loaders,
        unit,
        sums: accumulators(signature.products()),
        scratch: accumulators(if signature.promotes() { signature.products() } else { 0 }),
    };
    main_loop.sums.iter().for_each(Accumulator::clear);
    let is_steady =
        main_loop.loaders.iter().fold(k.constant(true), |all, loader| all & loader.is_steady());
    let whole_end = is_steady.select(job.gemm.depth().len / tile.k, 0);
    let steady_steps =
        whole_end.min(job.steps.end).saturating_sub(job.steps.start + main_loop.ring.lead());

    k.if_else(
        steady_steps.eq(0),
        || main_loop.ring.prime(|stage, step| main_loop.fetch(stage, step)),
        || main_loop.steady(steady_steps),
    );
    let job = &job.recall();
    let main_loop = KLoop { job, loaders: Loader::all(job), ..main_loop };
    main_loop.general(steady_steps);

    // The last step ended with a barrier and no copy in flight, so the ring's memory is free.
    let memory = k.shared_memory().plus(k.warp_id() * staging::bytes(signature, warp_columns));
    let (sums, corner) = (&main_loop.sums, main_loop.corner());
    pieces::combine(
        job,
        (k.warp_id(), warps[0] * warps[1]),
        corner,
        &Accumulator::registers(sums),
        || {
            staging::store(&Output::new(job.gemm), corner, sums, memory);
        },
    );
}

struct KLoop<'a, 'k> {
    k: &'k Builder,
    job: &'a Job<'k>,
    /// Where this warp's part lies in the tile.
    place: Point<'k>,
    /// The parts of a K step that one round of multiplies covers.
    slices: u32,
    ring: Ring<'k>,
    loaders: Vec<Loader<'k>>,
    unit: &'a dyn Unit<'k>,
    /// One for each product.
    sums: Vec<Accumulator<'k>>,
    /// Where a step's sums start out, if they have to be promoted.
    scratch: Vec<Accumulator<'k>>,
}

impl<'k> KLoop<'_, 'k> {
    fn corner(&self) -> Point<'k> {
        self.job.corner.plus(self.place.row, self.place.column)
    }

    /// Starts to load a step's operands, if there is such a step.
    fn fetch(&self, stage: &Vacant<'k>, step: U32<'k>) {
        self.k.when(step.lt(self.job.step_count()), || {
            for loader in &self.loaders {
                loader.fill(stage, step);
            }
        });
    }

    /// Runs `slices`, which multiplies all of a step with the function that it is given.
    fn step(&self, step: U32<'k>, slices: impl FnOnce(&dyn Fn(&Fragments<'k>))) {
        let Self { job, unit, sums, scratch, .. } = self;
        if scratch.is_empty() {
            return slices(&|fragments| unit.multiply(fragments, sums));
        }
        let promotion = Promotion::new(
            job.gemm,
            self.corner(),
            (&sums[0], sums[0].columns),
            job.steps.start + step,
        );
        scratch.iter().for_each(Accumulator::clear);
        slices(&|fragments| unit.multiply(fragments, scratch));
        for (product, (scratch, sums)) in scratch.iter().zip(sums).enumerate() {
            (0..sums.bands())
                .for_each(|band| promotion.apply((scratch, band), (sums, band), product));
        }
    }

    /// Primes the ring and runs the first `steps` steps, each of which fetches a whole one.
    ///
    /// Fragments are loaded one slice ahead of their use, across steps too. So the step's one
    /// barrier comes before its last slice, whose multiplies cover the first loads from the next stage.
    fn steady(&self, steps: U32<'k>) {
        let Self { k, ring, unit, .. } = self;
        let operands: Vec<_> = self.loaders.iter().copied().map(Copies::new).collect();
        let copies = || operands.iter().flat_map(Copies::pending);
        ring.prime(|stage, _| {
            copies().for_each(|copy| copy.start(stage));
            operands.iter().for_each(|operand| operand.advance(stage));
        });

        // Loads through registers have only this one step to arrive, so they all go out at once.
        let bursts = if ring.is_asynchronous() { self.slices.max(2) as usize - 1 } else { 1 };
        let burst =
            operands.iter().map(Copies::len).sum::<usize>().div_ceil(bursts).max(LEAST_BURST);
        let carried = Carried::new(k, unit.load(&ring.filled(), None));
        k.for_range(k.constant(0)..steps, 1, |step| {
            self.step(step, |multiply| {
                let (filled, vacant) = (ring.filled(), ring.vacant());
                let (mut copies, mut fragments) = (copies(), carried.get());
                for _ in 1..self.slices {
                    let next = unit.load(&filled, Some(&fragments));
                    copies.by_ref().take(burst).for_each(|copy| copy.start(&vacant));
                    multiply(&fragments);
                    fragments = next;
                }
                copies.for_each(|copy| copy.start(&vacant));
                operands.iter().for_each(|operand| operand.advance(&vacant));
                ring.advance(filled, vacant);
                carried.set(&unit.load(&ring.filled(), None));
                multiply(&fragments);
            });
        });
    }

    /// Runs the steps from `first` on. No fragment is held across a fetch, which leaves their
    /// registers to the loads of unaligned operands.
    fn general(&self, first: U32<'k>) {
        let Self { k, ring, unit, .. } = self;
        k.for_range(first..self.job.step_count(), 1, |step| {
            let (filled, vacant) = (ring.filled(), ring.vacant());
            self.fetch(&vacant, step + ring.lead());
            self.step(step, |multiply| {
                let mut fragments = None;
                for _ in 0..self.slices {
                    let next = unit.load(&filled, fragments.as_ref());
                    multiply(fragments.insert(next));
                }
            });
            ring.advance(filled, vacant);
        });
    }
}
