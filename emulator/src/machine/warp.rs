//! One warp: its registers, and where each of its lanes is in the code.

use std::collections::HashMap;
use std::ops::{Index, IndexMut};

use super::bulk::BulkGroups;
use super::copy::Copies;
use super::order::Order;
use super::shared::{Bytes, SHARED_BASE, in_block};
use super::{Launch, Site, each, select};
use crate::program::{Predicate, Preset, Reg, Row, WARP_SIZE};

/// What a whole warp waits for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Wait {
    Barrier,
    /// The cluster's barrier, at this instruction.
    Cluster(usize),
    /// The other warps of its warpgroup, or registers for it. Its lanes are at that instruction.
    Warpgroup,
}

/// Lanes whose test of an mbarrier failed, and which would only repeat it.
#[derive(Clone, Copy)]
pub(super) struct Sleep {
    pub lanes: u32,
    /// The latest such test, and the offset of its mbarrier.
    pub site: Site,
    pub offset: usize,
    /// How many phases the block's mbarriers had completed. The next one wakes the lanes.
    pub phases: u64,
}

#[derive(Default)]
pub(super) struct Warp {
    /// `32 * rank` plus the warp's number in its block.
    pub id: usize,
    pub rows: Vec<Row>,
    pub pcs: [usize; WARP_SIZE],
    /// The lanes that exist and have not exited.
    pub live: u32,
    /// The lanes that wait, at the instruction they are about to run, for others of this warp.
    pub parked: u32,
    /// The lanes that were spinning, and run again only when no others can.
    pub deferred: u32,
    pub wait: Option<Wait>,
    pub sleep: Option<Sleep>,
    /// How many times it has arrived at the cluster's barrier, and how many of them it has awaited.
    pub cluster_arrivals: u32,
    pub cluster_waits: u32,
    /// The latest store or atomic of each lane.
    pub last_stores: [Option<u32>; WARP_SIZE],
    /// Local memory in units of 16 bytes, the lanes interleaved.
    pub local: Vec<Bytes>,
    pub order: Order,
    /// For warps of other clusters, the latest time that has been shown to be in the past.
    pub proven: HashMap<(u64, usize), u32>,
    pub copies: Copies,
    pub bulk: BulkGroups,
    /// The instructions run so far, which is what `%clock` reads.
    pub ticks: u64,
}

/// Lanes at one instruction, which run on together.
pub(super) struct Strand {
    pub pc: usize,
    pub lanes: u32,
    /// The rank at which other lanes of the warp are waiting to run.
    pub next_rank: u32,
}

impl Warp {
    pub fn reset(&mut self, launch: &Launch<'_>, cluster_index: u64, id: usize) {
        let kernel = launch.kernel;
        let first_thread = 32 * (id % 32) as u32;
        let shared = in_block(SHARED_BASE, id as u32 / 32);
        let (mut rows, mut local) =
            (std::mem::take(&mut self.rows), std::mem::take(&mut self.local));
        rows.resize(kernel.register_count.max(rows.len()), Row::default());
        for &(reg, preset) in &kernel.presets {
            rows[reg.0 as usize] = match preset {
                Preset::Constant(value) => [value; _],
                Preset::Variable(index) => [launch.variables[index]; _],
                Preset::Shared(offset) => [shared + offset as u64; _],
                Preset::DynamicShared => [shared + u64::from(kernel.static_shared_bytes); _],
                Preset::Special(special) => std::array::from_fn(|lane| {
                    special.value(&launch.thread(cluster_index, Site::new(id, lane, 0)))
                }),
            };
        }
        local.clear();
        local.resize(kernel.local_bytes.div_ceil(16) * WARP_SIZE, Bytes::default());
        let live = u32::MAX >> (first_thread + 32).saturating_sub(launch.threads_per_block());
        *self = Self { id, rows, local, live, order: Order::new(id), ..Self::default() };
    }

    /// Its place among the warps of its block.
    pub fn number(&self) -> usize {
        self.id % 32
    }

    /// Its block's place in the cluster.
    pub fn rank(&self) -> usize {
        self.id / 32
    }

    fn runnable(&self) -> u32 {
        self.live & !self.parked & !self.sleep.map_or(0, |sleep| sleep.lanes)
    }

    /// Whether a turn would get anywhere.
    pub fn is_ready(&self) -> bool {
        self.live != 0 && self.wait.is_none() && (self.sleep.is_none() || self.runnable() != 0)
    }

    /// Lets parked lanes go on past their instructions.
    pub fn unpark(&mut self, lanes: u32) {
        self.parked &= !lanes;
        each(lanes).for_each(|lane| self.pcs[lane] += 1);
    }

    pub fn site(&self, lane: usize) -> Site {
        Site::new(self.id, lane, self.pcs[lane])
    }

    /// The lanes that should run next: of those that can, the ones furthest behind.
    pub fn next_strand(&mut self, ranks: &[u32]) -> Option<Strand> {
        let runnable = self.runnable();
        if runnable & !self.deferred == 0 {
            self.deferred = 0;
        }
        let candidates = runnable & !self.deferred;
        let pc = each(candidates).map(|lane| self.pcs[lane]).min_by_key(|&pc| ranks[pc])?;
        let lanes = self.lanes_at(pc, runnable);
        let next_rank = each(candidates & !lanes).map(|lane| ranks[self.pcs[lane]]).min();
        Some(Strand { pc, lanes, next_rank: next_rank.unwrap_or(u32::MAX) })
    }

    pub fn lanes_at(&self, pc: usize, among: u32) -> u32 {
        select(among, |lane| self.pcs[lane] == pc)
    }

    pub fn jump(&mut self, lanes: u32, pc: usize) {
        each(lanes).for_each(|lane| self.pcs[lane] = pc);
    }

    pub fn lanes_where(&self, Predicate { reg, negated }: Predicate) -> u32 {
        let lanes = self[reg].iter().rfold(0, |lanes, &value| lanes << 1 | value as u32 & 1);
        if negated { !lanes } else { lanes }
    }

    pub fn write(&mut self, reg: Reg, lanes: u32, values: &Row) {
        let row = &mut self[reg];
        match lanes {
            u32::MAX => *row = *values,
            _ => each(lanes).for_each(|lane| row[lane] = values[lane]),
        }
    }
}

impl Index<Reg> for Warp {
    type Output = Row;

    fn index(&self, reg: Reg) -> &Row {
        &self.rows[reg.0 as usize]
    }
}

impl IndexMut<Reg> for Warp {
    fn index_mut(&mut self, reg: Reg) -> &mut Row {
        &mut self.rows[reg.0 as usize]
    }
}
