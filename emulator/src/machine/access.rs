//! Loads, stores and atomics, checked lane by lane.

use super::execute::Executor;
use super::ledger::Use;
use super::race::{Access, Kind, Viewer};
use super::shared::{Bytes, SHARED_BASE, SharedMemory, in_block, rank_of};
use super::traffic::Footprint;
use super::{Result, Violation, each};
use crate::FaultKind;
use crate::memory::{self, Allocation};
use crate::program::{Address, Atomic, Scope, Semantics, Transfer, WARP_SIZE};
use crate::ptx::Space;

/// An offset that has been checked against the bounds of its memory.
#[derive(Clone, Copy)]
pub(super) enum Place<'a> {
    Global(&'a Allocation, usize),
    /// In the block of this rank.
    Shared(usize, usize),
    Local(usize),
    Param(usize),
}

impl Place<'_> {
    fn generic_address(self) -> u64 {
        match self {
            Self::Global(allocation, offset) => allocation.base + offset as u64,
            Self::Shared(rank, offset) => {
                Space::Shared.window() + in_block(SHARED_BASE + offset as u64, rank as u32)
            }
            Self::Local(offset) => Space::Local.window() + offset as u64,
            Self::Param(offset) => Space::Param.window() + offset as u64,
        }
    }
}

/// What the lanes of one instruction have touched so far.
#[derive(Default)]
pub(super) struct Touched<'a> {
    global: Footprint,
    shared: Footprint,
    /// Where the previous lane's address lay, and the next lane's probably does.
    allocation: Option<&'a Allocation>,
}

impl<'a> Executor<'a> {
    /// A lane's address, in the space that it really points into.
    pub fn evaluate(&self, address: &Address, lane: usize) -> (Space, u64) {
        let sum = self.warp[address.base][lane].wrapping_add_signed(address.offset);
        let value = address.width.truncate(sum);
        match address.space {
            Space::Generic => (Space::of(value), value - Space::of(value).window()),
            space => (space, value),
        }
    }

    pub fn check_alignment(&self, address: &Address, lane: usize, align: usize) -> Result {
        let (space, at) = self.evaluate(address, lane);
        if at & (align as u64 - 1) == 0 {
            return Ok(());
        }
        let detail = format!("{align}-byte alignment is needed at {}", self.describe(space, at));
        Err(self.site(lane).violation(FaultKind::Misaligned, detail))
    }

    /// Finds the `len` bytes that a lane addresses, which must be aligned to `align`.
    #[inline]
    pub fn locate(
        &self,
        address: &Address,
        lane: usize,
        (len, align): (usize, usize),
        touched: &mut Touched<'a>,
    ) -> Result<Place<'a>> {
        let (space, at) = self.evaluate(address, lane);
        let within = |offset: u64, size: usize| {
            (offset.saturating_add(len as u64) <= size as u64).then_some(offset as usize)
        };
        let place = match space {
            Space::Shared | Space::Cluster => {
                let (rank, own) = (rank_of(at), self.warp.rank());
                if rank == own {
                    touched.shared.add(lane, at, len);
                }
                let block =
                    self.common.blocks.get(rank).filter(|_| rank == own || space == Space::Cluster);
                let offset = in_block(at, 0).wrapping_sub(SHARED_BASE);
                block
                    .and_then(|block| within(offset, block.shared.len()))
                    .map(|at| Place::Shared(rank, at))
            }
            Space::Local => within(at, self.launch.kernel.local_bytes).map(Place::Local),
            Space::Param => within(at, self.launch.parameters.len()).map(Place::Param),
            Space::Global | Space::Const | Space::Generic => {
                if space == Space::Global {
                    touched.global.add(lane, at, len);
                }
                let found = (touched
                    .allocation
                    .and_then(|last| Some((last, last.offset_of(at, len)?))))
                .or_else(|| self.launch.memory.find(at, len).map(|(found, at)| (&**found, at)));
                touched.allocation = found.map(|(allocation, _)| allocation);
                found.map(|(allocation, offset)| Place::Global(allocation, offset))
            }
        };
        let place = place.ok_or_else(|| {
            let detail = format!("{len} bytes at {}", self.describe(space, at));
            self.site(lane).violation(FaultKind::OutOfBounds, detail)
        })?;
        self.check_alignment(address, lane, align).map(|()| place)
    }

    /// Like [`Self::locate`], for an instruction that works only on the cluster's shared memory.
    /// Returns the rank of the block, and the offset.
    pub fn locate_in_cluster(
        &self,
        address: &Address,
        lane: usize,
        extent: (usize, usize),
        touched: &mut Touched<'a>,
    ) -> Result<(usize, usize)> {
        match self.locate(address, lane, extent, touched)? {
            Place::Shared(rank, offset) => Ok((rank, offset)),
            _ => Err(self.site(lane).violation(FaultKind::OutOfBounds, "not a shared address")),
        }
    }

    /// Like [`Self::locate`], for an instruction that works only on the block's shared memory.
    pub fn locate_shared(
        &self,
        address: &Address,
        lane: usize,
        extent: (usize, usize),
        touched: &mut Touched<'a>,
    ) -> Result<usize> {
        let (rank, offset) = self.locate_in_cluster(address, lane, extent, touched)?;
        if rank != self.warp.rank() {
            let detail = "this instruction cannot reach the shared memory of another block";
            return Err(self.site(lane).violation(FaultKind::OutOfBounds, detail));
        }
        Ok(offset)
    }

    #[cold]
    fn describe(&self, space: Space, address: u64) -> String {
        let (rank, blocks) = (rank_of(address), self.common.blocks.len());
        let (offset, size, space) = match space {
            Space::Shared | Space::Cluster => {
                let offset = in_block(address, 0).wrapping_sub(SHARED_BASE);
                let memory = match space {
                    _ if rank == self.warp.rank() => "shared memory".to_owned(),
                    Space::Shared => format!("shared memory of rank {rank}, not of this block"),
                    _ => format!("shared memory of rank {rank}, in a cluster of {blocks}"),
                };
                (offset, self.launch.shared_bytes() as usize, memory)
            }
            Space::Local => (address, self.launch.kernel.local_bytes, format!("{space} memory")),
            Space::Param => (address, self.launch.parameters.len(), format!("{space} memory")),
            _ => return self.launch.memory.describe(address),
        };
        format!("offset {} of the {size} bytes of {space}", offset as i64)
    }

    /// The shared memory of a block of the cluster, and what this warp knows of its past.
    pub fn shared(&mut self, rank: usize) -> (&mut SharedMemory, Viewer<'_>) {
        self.common.shared(self.launch, rank, &self.warp.order)
    }

    /// The record of a shared access that `lanes` are making now.
    pub fn access(&self, kind: Kind, lanes: u32, offset: usize, len: usize) -> Access {
        let (warp, time, pc) = (self.warp.id as u16, self.warp.order.now, self.pc as u32);
        Access { kind, warp, bytes: Bytes::mask(offset, len), lanes, time, pc }
    }

    #[inline]
    pub fn read(&mut self, place: Place<'_>, lane: usize, len: usize, kind: Kind) -> Result<u128> {
        let value = match place {
            Place::Global(allocation, offset) => {
                allocation.is_written(offset, len).then(|| allocation.load(offset, len))
            }
            Place::Shared(rank, offset) => {
                self.visit(rank, lane, None)?;
                let access = self.access(kind, 1 << lane, offset, len);
                let (shared, viewer) = self.shared(rank);
                return shared.read(offset, len, access, viewer);
            }
            Place::Local(offset) => {
                self.warp.local[offset / 16 * WARP_SIZE + lane].read(offset, len)
            }
            Place::Param(offset) => {
                let bytes = &self.launch.parameters[offset..offset + len];
                Some(bytes.iter().rfold(0, |value, &byte| value << 8 | u128::from(byte)))
            }
        };
        value.ok_or_else(|| {
            self.bad_place(FaultKind::Uninitialized, place, lane, len, "hold no value")
        })
    }

    fn write(
        &mut self,
        place: Place<'_>,
        lane: usize,
        len: usize,
        value: u128,
        kind: Kind,
    ) -> Result {
        match place {
            Place::Global(allocation, offset) if allocation.kind != memory::Kind::Constant => {
                allocation.store(offset, len, value);
            }
            Place::Shared(rank, offset) => {
                self.visit(rank, lane, None)?;
                let access = self.access(kind, 1 << lane, offset, len);
                let (shared, viewer) = self.shared(rank);
                shared.write(offset, len, value, access, viewer)?;
            }
            Place::Local(offset) => {
                self.warp.local[offset / 16 * WARP_SIZE + lane].write(offset, len, value);
            }
            _ => {
                return Err(self.bad_place(
                    FaultKind::OutOfBounds,
                    place,
                    lane,
                    len,
                    "are read-only",
                ));
            }
        }
        Ok(())
    }

    #[cold]
    fn bad_place(
        &self,
        kind: FaultKind,
        place: Place<'_>,
        lane: usize,
        len: usize,
        why: &str,
    ) -> Box<Violation> {
        let address = place.generic_address();
        let place = self.describe(Space::of(address), address - Space::of(address).window());
        self.site(lane).violation(kind, format!("some of the {len} bytes at {place} {why}"))
    }

    pub fn count_bank_conflicts(&mut self, touched: &Touched<'_>, bytes: usize) {
        let conflicts = touched.shared.bank_conflicts(bytes);
        if conflicts > 0 {
            let line = self.launch.kernel.code[self.pc].line;
            *self.counters.bank_conflicts_by_line.entry(line).or_default() += conflicts;
        }
    }

    /// Counts an instruction's traffic and checks its global accesses against other blocks'.
    /// Returns whether its global addresses break new ground.
    pub fn account(&mut self, touched: &Touched<'_>, bytes: usize, how: Use) -> Result<bool> {
        self.count_bank_conflicts(touched, bytes);
        let Some(address) = touched.global.first_address() else { return Ok(false) };
        let sectors = touched.global.sectors();
        self.counters.global_sectors_read += if how.reads { sectors } else { 0 };
        self.counters.global_sectors_written += if how.writes { sectors } else { 0 };
        let now = self.warp.order.now;
        touched.global.for_each_run(self.warp.order.grid_waits, |range, lane| {
            if how.reads
                && let Some((allocation, _)) = self.launch.memory.find(range.start, 0)
            {
                self.counters.count_read(allocation, range.end - range.start);
            }
            self.use_global(range, how, self.site(lane), now)
        })?;
        Ok(self.common.reach(self.pc, address))
    }

    /// The registers of a store, as one value.
    pub fn packed(&self, store: &Transfer, lane: usize) -> u128 {
        store.registers.iter().rfold(0, |value, &reg| {
            let element = store.element.truncate(self.warp[reg][lane]);
            value << (8 * store.element_bytes) | u128::from(element)
        })
    }

    pub fn load(&mut self, load: &Transfer, active: u32) -> Result {
        let Transfer { address, registers, element_bytes, element, semantics } = load;
        let len = element_bytes * registers.len();
        let kind = if semantics.is_strong { Kind::StrongRead } else { Kind::Read };
        let mut touched = Touched::default();
        for lane in each(active) {
            let place = self.locate(address, lane, (len, len), &mut touched)?;
            let value = self.read(place, lane, len, kind)?;
            self.observe(place, *semantics);
            for (index, &reg) in registers.iter().enumerate() {
                self.warp[reg][lane] =
                    element.extend((value >> (8 * element_bytes * index)) as u64);
            }
        }
        let is_new = self.account(&touched, len, Use::READ.with(*semantics))?;
        if semantics.is_strong && !is_new {
            self.note_poll(active);
        }
        Ok(())
    }

    pub fn store(&mut self, store: &Transfer, active: u32) -> Result {
        let Transfer { address, registers, element_bytes, semantics, .. } = store;
        let len = element_bytes * registers.len();
        let kind = if semantics.is_strong { Kind::StrongWrite } else { Kind::Write };
        let mut touched = self.begin_writing(*semantics, active);
        let places = self.locate_all(address, len, active, &mut touched)?;
        self.account(&touched, len, Use::WRITE.with(*semantics))?;
        for lane in each(active) {
            let place = places[lane];
            self.publish(place, *semantics);
            self.write(place, lane, len, self.packed(store, lane), kind)?;
        }
        Ok(())
    }

    pub fn atomic(&mut self, atomic: &Atomic, active: u32) -> Result {
        let &Atomic { ref address, ref elements, element_bytes: size, semantics, .. } = atomic;
        let len = size * elements.len();
        let mut touched = self.begin_writing(semantics, active);
        let places = self.locate_all(address, len, active, &mut touched)?;
        let is_new = self.account(&touched, len, Use::UPDATE.with(semantics))?;
        for lane in each(active) {
            let place = places[lane];
            if atomic.is_flag {
                self.publish(place, semantics);
            }
            for (index, &(dst, operands)) in elements.iter().enumerate() {
                let operands = operands.map(|reg| self.warp[reg][lane]);
                let update = |old, space| (atomic.update)(old, operands, space);
                self.warp[dst][lane] = match place {
                    Place::Global(allocation, offset)
                        if allocation.kind != memory::Kind::Constant =>
                    {
                        self.read(place, lane, len, Kind::StrongRead)?;
                        allocation
                            .update(offset + index * size, size, |old| update(old, Space::Global))
                    }
                    Place::Shared(..) if elements.len() == 1 => {
                        let old = self.read(place, lane, len, Kind::StrongRead)? as u64;
                        let new = update(old, Space::Shared).into();
                        self.write(place, lane, len, new, Kind::StrongWrite).map(|()| old)?
                    }
                    _ => {
                        let why = "are in no memory that this atomic can act on";
                        return Err(self.bad_place(FaultKind::OutOfBounds, place, lane, len, why));
                    }
                };
            }
            if atomic.observes {
                self.observe(place, semantics);
            }
        }
        if atomic.observes && !is_new {
            self.note_poll(active);
        }
        Ok(())
    }

    fn begin_writing(&mut self, semantics: Semantics, active: u32) -> Touched<'a> {
        each(active).for_each(|lane| self.warp.last_stores[lane] = Some(self.pc as u32));
        if semantics.releases {
            self.warp.order.release(semantics.scope);
        }
        Touched::default()
    }

    /// Locates a write in every lane, so that it can be recorded before another host thread can
    /// see it.
    fn locate_all(
        &self,
        address: &Address,
        len: usize,
        active: u32,
        touched: &mut Touched<'a>,
    ) -> Result<[Place<'a>; WARP_SIZE]> {
        let mut places = [Place::Param(0); _];
        for lane in each(active) {
            places[lane] = self.locate(address, lane, (len, len), touched)?;
        }
        Ok(places)
    }

    /// The second half of a release pattern: a strong write carries what has been released.
    fn publish(&mut self, place: Place<'_>, semantics: Semantics) {
        let order = &self.warp.order;
        let Some(past) = order.released.as_ref().filter(|_| semantics.is_strong) else { return };
        let address = place.generic_address();
        self.common.releases.entry(address).or_default().join(past);
        if let (Place::Global(..), Scope::Device, Some(past)) =
            (place, semantics.scope, &order.released_to_device)
        {
            self.global.flags.release(address, self.common.index, past);
        }
    }

    /// The first half of an acquire pattern: a strong read sees what a write carried.
    fn observe(&mut self, place: Place<'_>, semantics: Semantics) {
        if !semantics.is_strong {
            return;
        }
        let (order, address) = (&mut self.warp.order, place.generic_address());
        if let Some(past) = self.common.releases.get(&address) {
            if semantics.acquires { &mut order.known } else { &mut order.observed }.join(past);
        }
        if let (Place::Global(..), Scope::Device) = (place, semantics.scope) {
            let clock =
                if semantics.acquires { &mut order.known } else { &mut order.observed_in_device };
            self.global.flags.observe(address, clock);
        }
    }
}
