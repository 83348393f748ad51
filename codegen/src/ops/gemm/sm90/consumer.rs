//! A consumer warpgroup: from the ring through the tensor cores to D.

use tilebake_dispatch::internal::GemmConfig;
use tilebake_dispatch::{Form, Operand};

use super::memory::{Memory, Part};
use super::resources::{SLICE_BYTES, WGMMA_M, bands, oriented};
use super::ring::{Barriers, Consumer, Turn};

use super::{WARPS_PER_GROUP, store};
use crate::ops::gemm::accumulator::{self, Accumulator, Arrangement, MMA_M};
use crate::ops::gemm::matrix::Point;
use crate::ops::gemm::output::Output;
use crate::ops::gemm::scales::Promotion;
use crate::ops::gemm::scheduler::{Job, Scheduler};
use crate::ops::gemm::tile::Major;
use crate::ops::gemm::{pieces, staging};
use crate::ptx::{Batch, Builder, Descriptor, Sum, U32};

pub(super) fn consume<'k>(
    k: &'k Builder,
    config: &'k GemmConfig,
    memory: &Memory,
    barriers: Barriers<'k>,
    warp: U32<'k>,
) {
    let (schedule, consumer) = (&config.schedule, warp / WARPS_PER_GROUP);
    let (form, tile_warps) = (schedule.form, schedule.tile_warps());
    let takes_turns = form == Form::PingPong;
    // A warpgroup has lines of its own in one factor, and in each 64 of them its warps have 16 each.
    let warp_lines = bands(schedule) * MMA_M;
    let group_first = if tile_warps > WARPS_PER_GROUP {
        consumer * (WARPS_PER_GROUP * warp_lines)
    } else {
        k.constant(0)
    };
    let warp_first = group_first + warp % WARPS_PER_GROUP * MMA_M;
    let [a_first, b_first] = oriented(form, [group_first, k.constant(0)]);
    let first_line = |part: &Part| if part.operand == Operand::A { a_first } else { b_first };
    let [_, columns] = oriented(form, [schedule.tile.m, memory.columns]);
    let arrangement = Arrangement { band_pitch: WGMMA_M, ..Arrangement::of_mma(k) };
    let accumulator =
        |_| Accumulator::new(k, config.signature.dtype, [warp_lines, columns], arrangement);
    let main_loop = MainLoop {
        k,
        config,
        memory,
        ring: Consumer::new(barriers),
        turn: takes_turns.then(|| Turn::new(barriers, consumer)),
        descriptors: memory.parts.iter().map(|part| describe(k, *part, first_line(part))).collect(),
        sums: (0..config.signature.products()).map(accumulator).collect(),
    };

    let compute = |job: &Job<'k>| {
        let [below, right] = oriented(form, [warp_first, k.constant(0)]);
        let corner = job.corner.plus(below, right);
        main_loop.run(job, corner);

        let [lines, stored] = oriented(form, [schedule.tile.m, schedule.tile.n]);
        let sums: Vec<_> = main_loop.sums.iter().map(|sums| sums.narrowed(stored)).collect();
        let (gemm, staging) = (job.gemm, memory.staging(k, warp));
        let finish = || match form {
            Form::Swapped => staging::store_transposed(&Output::new(gemm), corner, &sums, staging),
            _ => store::store(gemm, corner, &sums, staging),
        };
        // In a short tile, the later warps have multiplied what is no part of A.
        let has_lines = if lines < WGMMA_M { warp_first.lt(lines) } else { k.constant(true) };
        let place =
            (if takes_turns { warp % tile_warps } else { warp }, tile_warps.min(lines / MMA_M));
        k.when(has_lines, || {
            pieces::combine(job, place, corner, &accumulator::registers(&sums), finish)
        });
    };
    let next_consumer = takes_turns.then(|| k.var(0));
    Scheduler::new(k, config).for_each_job(|job| match next_consumer {
        None => compute(job),
        Some(next) => {
            let skip = || main_loop.ring.skip(job.steps.end - job.steps.start);
            k.if_else(next.get().eq(consumer), || compute(job), skip);
            next.set(next.get() ^ 1);
        }
    });
    store::drain(k, config);
}

/// A factor in the ring's first stage, from `side` along m or n, which is a multiple of 64.
fn describe<'k>(k: &'k Builder, part: Part, side: U32<'k>) -> Descriptor<'k> {
    let layout = part.layout;
    let start = part.tile(k, k.constant(0)).base;
    Descriptor::new(start, layout.row_bytes(), layout.panel_bytes(), part.major == Major::Mn)
        .strided(layout.plain_offset(part.major.orient(WGMMA_M, 0)), side / WGMMA_M)
}

struct MainLoop<'a, 'k> {
    k: &'k Builder,
    config: &'k GemmConfig,
    memory: &'a Memory,
    ring: Consumer<'k>,
    turn: Option<Turn<'k>>,
    /// One for each of the memory's parts.
    descriptors: Vec<Descriptor<'k>>,
    /// One for each product.
    sums: Vec<Accumulator<'k>>,
}

impl<'k> MainLoop<'_, 'k> {
    /// Leaves the job's sums in `sums`. `corner` is where this warp's first band lies in D.
    fn run(&self, job: &Job<'k>, corner: Point<'k>) {
        let multiply = || {
            self.turn.iter().for_each(Turn::take);
            if self.config.signature.promotes() {
                self.promoting(job, corner)
            } else {
                self.pipelined(job)
            }
        };
        self.k.if_else(job.gemm.multiplies(), multiply, || {
            self.sums.iter().for_each(Accumulator::clear)
        });
    }

    /// Each band of each product.
    fn bands(&self) -> impl Iterator<Item = (usize, u32)> {
        self.sums
            .iter()
            .enumerate()
            .flat_map(|(product, sums)| (0..sums.bands()).map(move |band| (product, band)))
    }

    /// The sums of each `wgmma` of a slice, with their product and band. Where one can take both Bs,
    /// A is read from shared memory once.
    fn runs(&self) -> Vec<(usize, u32, Vec<Sum<'k>>)> {
        if self.config.schedule.form != Form::Swapped && self.memory.weights_are_joined() {
            let both =
                |band| (0, band, [0, 1].map(|product| self.sums[product].band(band)).concat());
            return (0..self.sums[0].bands()).map(both).collect();
        }
        self.bands()
            .map(|(product, band)| (product, band, self.sums[product].band(band).to_vec()))
            .collect()
    }

    /// Issues one band's multiplies for one slice of a stage.
    fn multiply(
        &self,
        batch: &Batch<'k>,
        stage: U32<'k>,
        (product, band, slice): (usize, u32, u32),
        sums: &[Sum<'k>],
        accumulate: bool,
    ) {
        let (Memory { parts, stage_bytes, .. }, dtype) = (self.memory, self.config.signature.dtype);
        let depth = slice * SLICE_BYTES / dtype.bytes() as u32;
        let [fixed, flexible] = oriented(self.config.schedule.form, [0, 1 + product]);
        let factors = [(fixed, band * WGMMA_M), (flexible, 0)].map(|(index, side)| {
            let offset = parts[index].layout.plain_offset(parts[index].major.orient(side, depth));
            self.descriptors[index].strided(*stage_bytes, stage).plus(offset)
        });
        batch.multiply(dtype, sums, factors, accumulate);
    }

    fn slices(&self) -> u32 {
        self.config.schedule.tile.k * self.config.signature.dtype.bytes() as u32 / SLICE_BYTES
    }

    /// Keeps one step's batch in flight behind the next, so that the tensor cores never run dry.
    fn pipelined(&self, job: &Job<'k>) {
        let (Self { k, ring, .. }, runs) = (self, self.runs());
        // The first multiply of a job overwrites the sums, which saves clearing them.
        let start_step = |is_first: bool| {
            let stage = ring.wait_full();
            k.start_batch(|batch| {
                for slice in 0..self.slices() {
                    for (product, band, sums) in &runs {
                        self.multiply(
                            batch,
                            stage,
                            (*product, *band, slice),
                            sums,
                            !is_first || slice > 0,
                        );
                    }
                }
            });
            stage
        };
        let previous = k.var(start_step(true));
        k.for_range(job.steps.start + 1..job.steps.end, 1, |_| {
            let stage = start_step(false);
            ring.release(previous.get(), k.wait_batches(1));
            previous.set(stage);
        });
        self.turn.iter().for_each(Turn::hand_over);
        ring.release(previous.get(), k.wait_batches(0));
    }

    /// Each band of each step goes through one scratch band, and is promoted while another consumer
    /// multiplies.
    fn promoting(&self, job: &Job<'k>, corner: Point<'k>) {
        let Self { k, config, ring, sums, .. } = self;
        let scratch = Accumulator::new(
            k,
            config.signature.dtype,
            [MMA_M, sums[0].columns],
            sums[0].arrangement,
        );
        sums.iter().for_each(Accumulator::clear);
        k.for_range(job.steps.clone(), 1, |step| {
            // Asked for first, so that the wait for the stage and its multiplies covers their latency.
            let promotion =
                Promotion::new(job.gemm, corner, (&sums[0], config.schedule.tile.n), step);
            let stage = ring.wait_full();
            for (product, band) in self.bands() {
                k.start_batch(|batch| {
                    for slice in 0..self.slices() {
                        self.multiply(
                            batch,
                            stage,
                            (product, band, slice),
                            scratch.band(0),
                            slice > 0,
                        );
                    }
                });
                let retired = k.wait_batches(0);
                if self.bands().last() == Some((product, band)) {
                    ring.release(stage, retired);
                }
                promotion.apply((&scratch, 0), (&sums[product], band), product);
            }
        });
        self.turn.iter().for_each(Turn::hand_over);
    }
}
