//! Loads, stores and atomics, checked lane by lane.

use super::execute::Executor;
use super::shared::{Access, Bytes, Kind};
use super::traffic::Footprint;
use super::{Result, SHARED_BASE, Violation, each};
use crate::FaultKind;
use crate::memory::{self, Allocation};
use crate::program::{Address, Atomic, Semantics, Transfer, WARP_SIZE};
use crate::ptx::Space;

/// An offset that has been checked against the bounds of its memory.
#[derive(Clone, Copy)]
pub(super) enum Place<'a> {
    Global(&'a Allocation, usize),
    Shared(usize),
    Local(usize),
    Param(usize),
}

impl Place<'_> {
    fn generic_address(self) -> u64 {
        match self {
            Self::Global(allocation, offset) => allocation.base + offset as u64,
            Self::Shared(offset) => Space::Shared.window() + SHARED_BASE + offset as u64,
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
    fn evaluate(&self, address: &Address, lane: usize) -> (Space, u64) {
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
            Space::Shared => {
                touched.shared.add(lane, at);
                within(at.wrapping_sub(SHARED_BASE), self.common.shared.len()).map(Place::Shared)
            }
            Space::Local => within(at, self.launch.kernel.local_bytes).map(Place::Local),
            Space::Param => within(at, self.launch.parameters.len()).map(Place::Param),
            Space::Global | Space::Const | Space::Generic => {
                if space == Space::Global {
                    touched.global.add(lane, at);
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

    /// Like [`Self::locate`], for an instruction that works only on shared memory.
    pub fn locate_shared(
        &self,
        address: &Address,
        lane: usize,
        len: usize,
        touched: &mut Touched<'a>,
    ) -> Result<usize> {
        match self.locate(address, lane, (len, len), touched)? {
            Place::Shared(offset) => Ok(offset),
            _ => Err(self.site(lane).violation(FaultKind::OutOfBounds, "not a shared address")),
        }
    }

    #[cold]
    fn describe(&self, space: Space, address: u64) -> String {
        let (offset, size) = match space {
            Space::Shared => (address.wrapping_sub(SHARED_BASE), self.common.shared.len()),
            Space::Local => (address, self.launch.kernel.local_bytes),
            Space::Param => (address, self.launch.parameters.len()),
            _ => return self.launch.memory.describe(address),
        };
        format!("offset {} of the {size} bytes of {space} memory", offset as i64)
    }

    /// The record of a shared access that `lanes` are making now.
    pub fn access(&self, kind: Kind, lanes: u32, offset: usize, len: usize) -> Access {
        let (warp, time, pc) = (self.warp.number as u8, self.warp.order.now, self.pc as u32);
        Access { kind, warp, bytes: Bytes::mask(offset, len), lanes, time, pc }
    }

    #[inline]
    pub fn read(&mut self, place: Place<'_>, lane: usize, len: usize, kind: Kind) -> Result<u128> {
        let value = match place {
            Place::Global(allocation, offset) => {
                allocation.is_written(offset, len).then(|| allocation.load(offset, len))
            }
            Place::Shared(offset) => {
                let access = self.access(kind, 1 << lane, offset, len);
                return self.common.shared.read(offset, len, access, &self.warp.order);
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
            Place::Shared(offset) => {
                let access = self.access(kind, 1 << lane, offset, len);
                self.common.shared.write(offset, len, value, access, &self.warp.order)?;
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

    /// Counts an instruction's bank conflicts, and returns its sectors and whether its global
    /// addresses break new ground.
    pub fn account(&mut self, touched: &Touched<'_>, bytes: usize) -> (u64, bool) {
        let conflicts = touched.shared.bank_conflicts(bytes);
        if conflicts > 0 {
            let line = self.launch.kernel.code[self.pc].line;
            *self.counters.bank_conflicts_by_line.entry(line).or_default() += conflicts;
        }
        match touched.global.first_address() {
            Some(address) => (touched.global.sectors(), self.common.reach(self.pc, address)),
            None => (0, false),
        }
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
        let (sectors, is_new) = self.account(&touched, len);
        self.counters.global_sectors_read += sectors;
        if semantics.is_strong && !is_new {
            self.note_poll(active);
        }
        Ok(())
    }

    pub fn store(&mut self, store: &Transfer, active: u32) -> Result {
        let Transfer { address, registers, element_bytes, element, semantics } = store;
        let len = element_bytes * registers.len();
        let kind = if semantics.is_strong { Kind::StrongWrite } else { Kind::Write };
        let mut touched = self.begin_writing(*semantics, active);
        for lane in each(active) {
            let place = self.locate(address, lane, (len, len), &mut touched)?;
            let value = registers.iter().rfold(0, |value, &reg| {
                value << (8 * element_bytes) | u128::from(element.truncate(self.warp[reg][lane]))
            });
            self.write(place, lane, len, value, kind)?;
            self.publish(place, *semantics);
        }
        self.counters.global_sectors_written += self.account(&touched, len).0;
        Ok(())
    }

    pub fn atomic(&mut self, atomic: &Atomic, active: u32) -> Result {
        let &Atomic { ref address, ref elements, element_bytes: size, semantics, .. } = atomic;
        let len = size * elements.len();
        let mut touched = self.begin_writing(semantics, active);
        for lane in each(active) {
            let place = self.locate(address, lane, (len, len), &mut touched)?;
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
                    Place::Shared(_) if elements.len() == 1 => {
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
            self.publish(place, semantics);
        }
        let (sectors, is_new) = self.account(&touched, len);
        self.counters.global_sectors_read += sectors;
        self.counters.global_sectors_written += sectors;
        if atomic.observes && !is_new {
            self.note_poll(active);
        }
        Ok(())
    }

    fn begin_writing(&mut self, semantics: Semantics, active: u32) -> Touched<'a> {
        each(active).for_each(|lane| self.warp.last_stores[lane] = Some(self.pc as u32));
        if semantics.releases {
            self.warp.order.release();
        }
        Touched::default()
    }

    /// The second half of a release pattern: a strong write carries what has been released.
    fn publish(&mut self, place: Place<'_>, semantics: Semantics) {
        if semantics.is_strong
            && let Some(past) = &self.warp.order.released
        {
            self.common.releases.entry(place.generic_address()).or_default().join(past);
        }
    }

    /// The first half of an acquire pattern: a strong read sees what a write carried.
    fn observe(&mut self, place: Place<'_>, semantics: Semantics) {
        if semantics.is_strong
            && let Some(past) = self.common.releases.get(&place.generic_address())
        {
            self.warp.order.observe(past);
            if semantics.acquires {
                self.warp.order.acquire(past);
            }
        }
    }
}
