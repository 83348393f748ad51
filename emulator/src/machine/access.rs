//! Loads, stores and atomics, checked lane by lane.

use super::address::{Place, Touched};
use super::execute::Executor;
use super::ledger::Use;
use super::order::Order;
use super::race::{Access, Kind, Viewer};
use super::shared::{Bytes, SharedMemory};
use super::{Result, Violation, each};
use crate::memory;
use crate::program::{Address, Atomic, Scope, Semantics, Transfer, WARP_SIZE};
use crate::ptx::Space;
use crate::{FaultKind, lock};

impl<'a> Executor<'a> {
    /// The shared memory of a block of the cluster, and what this warp knows of its past.
    pub fn shared(&mut self, rank: usize) -> (&mut SharedMemory, Viewer<'_>) {
        self.common.shared(self.launch, rank, &self.warp.order)
    }

    /// The record of a shared access that `lanes` are making now.
    pub fn access(&self, kind: Kind, lanes: u32, offset: usize, len: usize) -> Access {
        let (warp, time, pc) = (self.warp.id as u16, self.warp.order.now, self.pc as u32);
        Access { kind, warp, bytes: Bytes::mask(offset, len), lanes, time, pc }
    }

    /// Returned through memory, its value would be stored in halves and loaded whole, which stalls.
    #[inline(always)]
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
            self.observe(place, (len, *element_bytes), *semantics);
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
            self.publish(place, (len, *element_bytes), *semantics);
            self.write(place, lane, len, self.packed(store, lane), kind)?;
        }
        Ok(())
    }

    pub fn atomic(&mut self, atomic: &Atomic, active: u32) -> Result {
        let &Atomic { ref address, ref elements, element_bytes: size, semantics, .. } = atomic;
        let len = size * elements.len();
        let mut touched = self.begin_writing(semantics, active);
        let places = self.locate_all(address, len, active, &mut touched)?;
        let is_global = touched.global.first_address().is_some();
        let _in_order = (atomic.is_flag && is_global).then(|| lock(&self.global.atomics));
        let is_new = self.account(&touched, len, Use::UPDATE.with(semantics))?;
        for lane in each(active) {
            let place = places[lane];
            if atomic.is_flag {
                self.publish(place, (len, size), semantics);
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
                self.observe(place, (len, size), semantics);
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

    /// The second half of a release pattern: each element of a strong write carries what has
    /// been released.
    fn publish(&mut self, place: Place<'_>, (len, size): (usize, usize), semantics: Semantics) {
        let order = &self.warp.order;
        let Some(past) = order.released.as_ref().filter(|_| semantics.is_strong) else { return };
        for address in (place.generic_address()..).take(len).step_by(size) {
            self.common.releases.entry(address).or_default().join(past);
            if let (Place::Global(..), Scope::Device, Some(past)) =
                (place, semantics.scope, &order.released_to_device)
            {
                self.global.flags.release(address, self.common.index, past);
            }
        }
    }

    /// The first half of an acquire pattern: a strong read sees what writes carried.
    fn observe(&mut self, place: Place<'_>, (len, size): (usize, usize), semantics: Semantics) {
        if !semantics.is_strong {
            return;
        }
        let Order { known, observed, observed_in_device, .. } = &mut self.warp.order;
        for address in (place.generic_address()..).take(len).step_by(size) {
            if let Some(past) = self.common.releases.get(&address) {
                if semantics.acquires { &mut *known } else { &mut *observed }.join(past);
            }
            if let (Place::Global(..), Scope::Device) = (place, semantics.scope) {
                let clock = if semantics.acquires { &mut *known } else { &mut *observed_in_device };
                self.global.flags.observe(address, clock);
            }
        }
    }
}
