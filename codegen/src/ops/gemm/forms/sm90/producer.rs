//! The producer warpgroup: from global memory to the ring.

use tilebake_dispatch::Operand;
use tilebake_dispatch::internal::{BAND_ROWS, LAST_ROWS_MAP, MatrixArgs};

use super::Block;
use super::gathered::GatheredRows;
use super::memory::Part;
use crate::ops::gemm::operands::Operands;
use crate::ops::gemm::scheduler::{Job, Scheduler};
use crate::ptx::{U32, WARPGROUP_SIZE};
use crate::tiles::quantised::PackedMatrix;
use crate::tiles::ring::tma::{Producer, Vacant};
use crate::tiles::{CHUNK_BYTES, Point, SharedTile};

/// Loads through registers wait several times in each step, so L2 is asked this far ahead.
const PREFETCH_STEPS: u32 = 2;

/// `warp` is this one's number in the warpgroup.
pub(super) fn produce<'k>(block: Block<'k>, warp: U32<'k>) {
    let Block { k, config, memory, .. } = block;
    let parts = &memory.parts;
    let is_mapped = |part: Part| {
        if part.is_packed() {
            k.constant(true)
        } else {
            Operands::first(k, config).has(part.operand, MatrixArgs::MAPPED)
        }
    };
    let is_leader = warp.eq(0) & k.elect_one();

    // It runs on into the next job while the consumers are still storing the last.
    let for_each_job = |fill: &dyn Fn(&Producer<'k>, &Job<'k>)| {
        let ring = block.ring.producer();
        Scheduler::new(k, config).for_each_job(|job| fill(&ring, job));
        ring.outlast_peers();
    };
    let for_each_step = |ring: &Producer<'k>, job: &Job<'k>, fill: &dyn Fn(&Step<'_, 'k>)| {
        k.for_range(job.steps.clone(), 1, |number| {
            fill(&Step { block, job, number, vacant: ring.wait_vacant() })
        });
    };

    let by_one_thread = |step: &Step<'_, 'k>| {
        step.vacant.full.arrive_expecting(
            parts.iter().fold(k.constant(0), |sum, &part| sum + step.copied_bytes(part)),
        );
        parts.iter().for_each(|&part| step.copy(part));
    };
    let by_all_threads = |step: &Step<'_, 'k>| {
        for &part in parts {
            k.when(is_mapped(part) & is_leader, || step.expect_and_copy(part));
        }
        for &part in parts {
            k.when(!is_mapped(part), || step.gather(part));
        }
        k.fence_async_proxy();
        k.sync_group(WARPGROUP_SIZE);
        step.vacant.full.arrive_if(is_leader);
    };
    // TMA cannot gather rows. Each thread looks its own up once, and copies 16 bytes of them at a time.
    let with_gathered_rows = |ring: &Producer<'k>, job: &Job<'k>| {
        let rows = GatheredRows::new(job, parts[0].slot);
        ring.fill_by_threads(job.steps.clone(), is_leader, |number, vacant| {
            let step = Step { block, job, number, vacant };
            k.when(is_leader, || parts[1..].iter().for_each(|&part| step.expect_and_copy(part)));
            rows.copy(step.vacant.tile(parts[0].slot), step.corner(parts[0]).column);
        });
    };

    let all_mapped =
        |parts: &[Part]| parts.iter().fold(k.constant(true), |all, &part| all & is_mapped(part));
    let is_grouped = config.signature.groups.is_some();
    // The search for a group takes a whole warp.
    let (walks, copies) =
        if is_grouped { (warp.eq(0), is_leader) } else { (is_leader, k.constant(true)) };
    k.if_else(
        all_mapped(parts),
        || {
            k.when(walks, || {
                for_each_job(&|ring, job| {
                    k.when(copies, || for_each_step(ring, job, &by_one_thread))
                })
            })
        },
        || {
            let is_aligned =
                || Operands::first(k, config).matrix(Operand::A).is_aligned(CHUNK_BYTES);
            k.if_else(
                if is_grouped { all_mapped(&parts[1..]) & is_aligned() } else { k.constant(false) },
                || for_each_job(&with_gathered_rows),
                || for_each_job(&|ring, job| for_each_step(ring, job, &by_all_threads)),
            );
        },
    );
}

/// One K step of a job, and the stage for it.
struct Step<'a, 'k> {
    block: Block<'k>,
    job: &'a Job<'k>,
    number: U32<'k>,
    vacant: Vacant<'k>,
}

impl<'k> Step<'_, 'k> {
    fn corner(&self, part: Part) -> Point<'k> {
        let Job { corner, gemm, .. } = self.job;
        let side = if part.operand == Operand::A { corner.row } else { corner.column };
        part.slot.major.point(side, self.number * gemm.config.schedule.tile.k)
    }

    /// The rows of a part that TMA writes.
    fn copied_rows(&self, part: Part) -> U32<'k> {
        let Job { corner, gemm, .. } = self.job;
        let rows = part.slot.layout.rows;
        if part.operand == Operand::A && gemm.config.trims_a() {
            gemm.m().inside(corner.row, rows)
        } else {
            self.block.k.constant(rows)
        }
    }

    fn copied_bytes(&self, part: Part) -> U32<'k> {
        self.copied_rows(part) * (part.slot.layout.bytes() / part.slot.layout.rows)
    }

    fn expect_and_copy(&self, part: Part) {
        self.vacant.full.expect(self.copied_bytes(part));
        self.copy(part);
    }

    /// Starts this block's share of the copies, into every block that needs the tile.
    fn copy(&self, part: Part) {
        let (k, gemm) = (self.block.k, self.job.gemm);
        if let Some(packed) = gemm.packed(part.operand) {
            return self.copy_records(packed, self.vacant.tile(part.slot));
        }
        let [rows, _] = part.copy_box();
        let top = Scheduler::new(k, gemm.config).rank() % part.sharers * rows;
        let tile = self.vacant.tile(part.slot);
        let [inner, outer] = gemm.batch_coordinates(part.operand);
        let copied_rows = self.copied_rows(part);
        let map = gemm
            .tensor_map(part.operand)
            .unless(copied_rows.lt(part.slot.layout.rows), || k.tensor_map(LAST_ROWS_MAP));
        let policy = gemm.eviction_policy(part.operand);
        k.when(copied_rows.ne(0), || {
            for left in part.slot.layout.panels() {
                let Point { row, column } = self.corner(part).plus(top, left);
                let target = tile
                    .base
                    .plus(top * part.slot.layout.row_bytes())
                    .plus(part.slot.layout.plain_offset([0, left]));
                map.load(
                    [column, row, inner, outer],
                    (target, self.vacant.full),
                    part.sharers,
                    policy,
                );
            }
        });
    }

    /// Each band's record is one run of bytes.
    fn copy_records(&self, packed: PackedMatrix<'k>, tile: SharedTile<'k>) {
        let bytes = packed.record.bytes();
        for band in 0..tile.layout.rows {
            let source = packed.at(self.job.corner.column + band * BAND_ROWS, self.number);
            tile.base.plus(band * bytes).copy_bulk(
                source,
                self.block.k.constant(bytes),
                self.vacant.full,
            );
        }
    }

    /// Fills this block's copy of the tile through registers.
    fn gather(&self, part: Part) {
        let k = self.block.k;
        let matrix = self.job.gemm.matrix(part.operand);
        // The extra columns of a padded tile may lie past the last whole one.
        let padded = self.block.memory.columns != self.block.config.schedule.tile.n;
        let matrix = if padded { matrix.masked(k) } else { matrix };
        let tile = self.vacant.tile(part.slot);
        let team = (k.thread_id() % WARPGROUP_SIZE, WARPGROUP_SIZE);
        let corner = self.corner(part);
        let [below, right] =
            part.slot.major.orient(0, PREFETCH_STEPS * self.block.config.schedule.tile.k);
        matrix.prefetch(
            k,
            team,
            corner.plus(below, right),
            [part.slot.layout.rows, part.slot.layout.columns],
        );
        tile.gather(k, team, matrix, corner);
    }
}
