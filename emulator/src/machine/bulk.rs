//! Bulk copies and reductions, and the groups in which a thread waits for its stores.
//!
//! A store takes its data at its issue and holds its source until the wait for it. Under a late
//! schedule the data reaches global memory only at a wait without `.read`, or when the warp exits.

use super::address::Touched;
use super::execute::Executor;
use super::ledger::Use;
use super::mbarrier::Target;
use super::order::IN_FLIGHT;
use super::race::{Access, Kind};
use super::region::{CHUNK_BYTES, Layout};
use super::shared::low_bytes;
use super::signal::{Effect, MAX_IN_FLIGHT};
use super::{Result, Site, each};
use crate::FaultKind;
use crate::program::{Address, Bulk, Op, Reg, Region, Update, Updates, WARP_SIZE};
use crate::ptx::Space;

/// One warp's bulk stores that no wait has fully covered, oldest first.
#[derive(Default)]
pub(super) struct BulkGroups {
    stores: Vec<Store>,
    /// The lanes that have ever issued one. Often a whole warp waits for the stores of one lane.
    issuers: u32,
    /// How many groups each lane has committed.
    committed: [u32; WARP_SIZE],
}

struct Store {
    lane: usize,
    pc: usize,
    /// How many groups the lane had committed when it issued the store.
    group: u32,
    completion: u32,
    layout: Layout,
    /// The data, until it lands.
    values: Vec<u128>,
}

/// The size of the elements that a reduction combines in this layout, and how it combines them.
fn reduction_for<'u>(updates: &'u Updates, layout: &Layout) -> Option<(usize, &'u Update)> {
    let found = updates.iter().find(|(ty, _)| layout.element.is_none_or(|element| element == *ty));
    found.map(|(ty, update)| (ty.bytes(), update))
}

impl<'a> Executor<'a> {
    pub fn bulk(&mut self, bulk: &Bulk, lane: usize) -> Result {
        match bulk {
            Bulk::Load { dst, src, barrier, multicast } => {
                self.load_bulk(dst, src, barrier, *multicast, lane)
            }
            Bulk::Store { dst, src, reduction } => {
                self.store_bulk(dst, src, reduction.as_ref(), lane)
            }
            Bulk::ToPeer { dst, src, bytes, barrier, reduction } => {
                let reduction = reduction.as_ref().and_then(|updates| updates.first());
                let reduction = reduction.map(|(ty, update)| (ty.bytes(), update));
                self.copy_to_peer([dst, src, barrier], *bytes, reduction, lane)
            }
            Bulk::Prefetch(region) => self.layout(region, lane).map(drop),
            Bulk::Commit => {
                self.warp.bulk.committed[lane] += 1;
                Ok(())
            }
            Bulk::Wait { .. } if self.warp.bulk.issuers >> lane & 1 == 0 => Ok(()),
            &Bulk::Wait { latest, only_reads } => self.wait_for_stores(latest, only_reads, lane),
        }
    }

    /// Lets an operation hold the `len` bytes at `start` of a block's shared memory.
    fn claim_range(&mut self, rank: usize, start: usize, len: usize, access: Access) -> Result {
        self.hold(rank, access.time, super::first(access.lanes));
        self.common.slice.cost += (len / CHUNK_BYTES) as u64;
        let (shared, viewer) = self.shared(rank);
        let mut cells = (start..start + len).step_by(CHUNK_BYTES);
        cells.try_for_each(|at| shared.claim(at, access, viewer))
    }

    fn bulk_access(&self, kind: Kind, completion: u32, lane: usize) -> Access {
        Access { time: completion, ..self.access(kind, 1 << lane, 0, CHUNK_BYTES) }
    }

    /// Checks the global side of a copy against other blocks, and returns its bytes.
    fn use_layout(&mut self, layout: &Layout, how: Use, site: Site, time: u32) -> Result<u64> {
        layout.ranges().try_fold(0, |bytes, range| {
            let len = range.end - range.start;
            self.use_global(range, how, site, time).map(|()| bytes + len)
        })
    }

    fn load_bulk(
        &mut self,
        dst: &Address,
        src: &Region,
        barrier: &Address,
        multicast: Option<Reg>,
        lane: usize,
    ) -> Result {
        let (layout, site) = (self.layout(src, lane)?, self.site(lane));
        let touched = &mut Touched::default();
        let (rank, start) = self.locate_in_cluster(dst, lane, layout.extent(), touched)?;
        let (barrier_rank, offset) = self.locate_in_cluster(barrier, lane, (8, 8), touched)?;
        self.check_same_block(rank, Target { rank: barrier_rank, offset }, lane)?;
        let ranks = multicast.map_or(1 << rank, |mask| u32::from(self.warp[mask][lane] as u16));
        let blocks = self.common.blocks.len();
        if ranks == 0 || ranks >> blocks != 0 {
            let detail = format!("the multicast mask is {ranks:#b}, in a cluster of {blocks}");
            return Err(site.violation(FaultKind::InvalidOperand, detail));
        }
        let mut targets = Vec::new();
        for rank in each(ranks) {
            let target = self.check_mbarrier(Target { rank, offset }, site)?;
            let id = self.common.begin_operation();
            self.claim_range(
                rank,
                start,
                layout.bytes(),
                self.bulk_access(Kind::BulkWrite, id, lane),
            )?;
            targets.push((target, vec![id]));
        }
        let bytes = self.use_layout(&layout, Use::READ, site, self.warp.order.now)?;
        self.counters.bulk_bytes_read += bytes;
        if let Some(allocation) = layout.allocation() {
            self.counters.count_read(allocation, bytes);
        }
        self.send(lane, targets, Effect::Bytes(layout.bytes() as u32), Some((layout, start)))
    }

    fn copy_to_peer(
        &mut self,
        [dst, src, barrier]: [&Address; 3],
        bytes: Reg,
        reduction: Option<(usize, &Update)>,
        lane: usize,
    ) -> Result {
        let (len, own, touched) =
            (self.bulk_bytes(bytes, lane)?, self.warp.rank(), &mut Touched::default());
        let from = self.locate_shared(src, lane, (len, CHUNK_BYTES), touched)?;
        let (rank, to) = self.locate_in_cluster(dst, lane, (len, CHUNK_BYTES), touched)?;
        if rank == own {
            let detail = "a copy within shared memory must go to another block";
            return Err(self.site(lane).violation(FaultKind::InvalidOperand, detail));
        }
        let target = self.locate_mbarrier(barrier, lane, true)?;
        self.check_same_block(rank, target, lane)?;
        let id = self.common.begin_operation();
        let kind = if reduction.is_some() { Kind::BulkReduce } else { Kind::BulkWrite };
        let (read, write) =
            (self.bulk_access(Kind::BulkRead, id, lane), self.bulk_access(kind, id, lane));
        self.claim_range(own, from, len, read)?;
        self.claim_range(rank, to, len, write)?;
        for at in (0..len).step_by(CHUNK_BYTES) {
            let value = self.block().shared.get(from + at, CHUNK_BYTES, read)?;
            let peer = &mut self.common.blocks[rank].shared;
            let Some((size, update)) = reduction else {
                peer.set(to + at, CHUNK_BYTES, value);
                continue;
            };
            for byte in (0..CHUNK_BYTES).step_by(size) {
                let old = peer.get(to + at + byte, size, write)? as u64;
                let operand = (value >> (8 * byte) & low_bytes(size)) as u64;
                peer.set(to + at + byte, size, update(old, [operand, 0], Space::Shared).into());
            }
        }
        self.send(lane, vec![(target, vec![id])], Effect::Bytes(len as u32), None)
    }

    fn store_bulk(
        &mut self,
        dst: &Region,
        src: &Address,
        reduction: Option<&Updates>,
        lane: usize,
    ) -> Result {
        let (layout, site) = (self.layout(dst, lane)?, self.site(lane));
        if layout.starts_below_zero {
            let detail = "the coordinates of a tensor store cannot be negative";
            return Err(site.violation(FaultKind::InvalidOperand, detail));
        } else if reduction.is_some_and(|updates| reduction_for(updates, &layout).is_none()) {
            let detail = "this reduction does not exist for the type of the tensor map";
            return Err(site.violation(FaultKind::InvalidOperand, detail));
        } else if layout.is_read_only() {
            return Err(site.violation(FaultKind::OutOfBounds, "constant memory is read-only"));
        }
        let start = self.locate_shared(src, lane, layout.extent(), &mut Touched::default())?;
        let completion = self.common.begin_operation();
        let access = self.bulk_access(Kind::BulkRead, completion, lane);
        self.claim_range(self.warp.rank(), start, layout.bytes(), access)?;
        let shared = &self.block().shared;
        let values = layout.chunks(start).map(|chunk| shared.get(chunk.shared, chunk.len, access));
        let values = values.collect::<Result<_>>()?;
        let group = self.warp.bulk.committed[lane];
        let mut store = Store { lane, pc: self.pc, group, completion, layout, values };
        self.counters.bulk_bytes_written += self.record_store(&store, IN_FLIGHT)?;
        if !self.launch.schedule.copies_land_late() || self.warp.bulk.stores.len() >= MAX_IN_FLIGHT
        {
            self.land_store(&mut store)?;
        }
        self.warp.bulk.stores.push(store);
        self.warp.bulk.issuers |= 1 << lane;
        Ok(())
    }

    fn reduction_of(&self, store: &Store) -> Option<(usize, &'a Update)> {
        match &self.launch.kernel.code[store.pc].op {
            Op::Bulk(bulk) if let Bulk::Store { reduction: Some(updates), .. } = &**bulk => {
                reduction_for(updates, &store.layout)
            }
            _ => None,
        }
    }

    /// Records that a store writes global memory until `time`, and returns its bytes.
    fn record_store(&mut self, store: &Store, time: u32) -> Result<u64> {
        let how = Use { is_strong: self.reduction_of(store).is_some(), ..Use::WRITE };
        self.use_layout(&store.layout, how, Site::new(self.warp.id, store.lane, store.pc), time)
    }

    fn land_store(&self, store: &mut Store) -> Result {
        let (values, site) =
            (std::mem::take(&mut store.values), Site::new(self.warp.id, store.lane, store.pc));
        store.layout.store(self.launch, &values, self.reduction_of(store), site)
    }

    fn wait_for_stores(&mut self, latest: u32, only_reads: bool, lane: usize) -> Result {
        let (mut stores, now) = (std::mem::take(&mut self.warp.bulk.stores), self.warp.order.now);
        let committed = self.warp.bulk.committed[lane];
        let is_due = |store: &Store| store.lane == lane && committed - store.group > latest;
        for store in stores.iter().rev().filter(|store| is_due(store)) {
            match &mut self.common.completions[store.completion as usize].waited {
                waited @ &mut IN_FLIGHT => *waited = now,
                _ => break,
            }
        }
        if !only_reads {
            for mut store in stores.extract_if(.., |store| is_due(store)) {
                self.land_store(&mut store)?;
                self.record_store(&store, now)?;
            }
        }
        self.warp.bulk.stores = stores;
        Ok(())
    }

    /// Lands what is left when the warp has exited.
    pub fn land_bulk_stores(&mut self) -> Result {
        std::mem::take(&mut self.warp.bulk.stores)
            .iter_mut()
            .try_for_each(|store| self.land_store(store))
    }
}
