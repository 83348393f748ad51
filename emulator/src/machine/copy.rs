//! `cp.async` and its groups.
//!
//! From its issue until its thread waits for it, a copy holds its destination: any access to it is
//! a fault, under every schedule. So all that remains of landing early or late is when the source
//! is read.

use super::address::{Place, Touched};
use super::execute::Executor;
use super::ledger::Use;
use super::order::IN_FLIGHT;
use super::race::{Access, Kind};
use super::{Result, each, first};
use crate::FaultKind;
use crate::program::{AsyncCopy, WARP_SIZE};

/// One warp's copies in flight.
#[derive(Default)]
pub(super) struct Copies {
    pending: Vec<Pending>,
    /// The lane, group and completion of copies that an mbarrier tracks and no wait has covered.
    tracked: Vec<(usize, u32, u32)>,
    /// How many groups each lane has committed.
    committed: [u32; WARP_SIZE],
}

/// One lane's copy.
struct Pending {
    access: Access,
    offset: u32,
    /// How many groups the lane had committed when it issued the copy.
    group: u32,
    /// The address and length to read at the wait, if the copy lands late.
    late_source: Option<(u64, u8)>,
}

impl Copies {
    pub fn commit(&mut self, lanes: u32) {
        each(lanes).for_each(|lane| self.committed[lane] += 1);
    }
}

impl Executor<'_> {
    pub fn copy_async(&mut self, copy: &AsyncCopy, active: u32) -> Result {
        let lands_late = self.launch.schedule.copies_land_late();
        let mut touched = Touched::default();
        for lane in each(active) {
            let len = self.warp[copy.src_bytes][lane] as u32 as usize;
            if len > copy.bytes {
                let detail =
                    format!("src-size is {len}, more than the {} bytes copied", copy.bytes);
                return Err(self.site(lane).violation(FaultKind::InvalidOperand, detail));
            }
            let (mut value, mut late_source) = (0, None);
            if len == 0 {
                self.check_alignment(&copy.src, lane, copy.bytes)?;
            } else {
                let source = self.locate(&copy.src, lane, (len, copy.bytes), &mut touched)?;
                value = self.read(source, lane, len, Kind::Read)?;
                if let (Place::Global(allocation, offset), true) = (source, lands_late) {
                    late_source = Some((allocation.base + offset as u64, len as u8));
                }
            }
            let offset =
                self.locate_shared(&copy.dst, lane, (copy.bytes, copy.bytes), &mut touched)?;
            let access = self.access(Kind::Copy, 1 << lane, offset, copy.bytes);
            let access = Access { time: IN_FLIGHT, ..access };
            let (shared, viewer) = self.shared(self.warp.rank());
            shared.write(offset, copy.bytes, value, access, viewer)?;
            let Copies { pending, committed, .. } = &mut self.warp.copies;
            pending.push(Pending {
                access,
                offset: offset as u32,
                group: committed[lane],
                late_source,
            });
        }
        self.account(&touched, copy.bytes, Use::READ).map(drop)
    }

    /// Lands every committed copy of the `active` lanes but those in their `latest` groups.
    pub fn wait_for_copies(&mut self, latest: u32, active: u32) {
        let (mut copies, time) = (std::mem::take(&mut self.warp.copies), self.warp.order.now);
        let committed = copies.committed;
        let is_due =
            |lane: usize, group| active >> lane & 1 == 1 && committed[lane] - group > latest;
        for copy in
            copies.pending.extract_if(.., |copy| is_due(first(copy.access.lanes), copy.group))
        {
            self.land_copy(&copy, Access { time, ..copy.access });
        }
        for (.., id) in copies.tracked.extract_if(.., |&mut (lane, group, _)| is_due(lane, group)) {
            self.common.completions[id as usize].waited = time;
        }
        self.warp.copies = copies;
    }

    /// Hands the copies of `lanes` to an mbarrier, and returns the completions that it is to signal.
    pub fn track_copies(&mut self, lanes: u32) -> Vec<u32> {
        let mut copies = std::mem::take(&mut self.warp.copies);
        let (mut latest, mut completions) = ([None; WARP_SIZE], Vec::new());
        for copy in copies.pending.extract_if(.., |copy| copy.access.lanes & lanes != 0) {
            let lane = first(copy.access.lanes);
            let id = match latest[lane] {
                Some((group, id)) if group == copy.group => id,
                _ => {
                    let id = self.common.begin_operation();
                    latest[lane] = Some((copy.group, id));
                    copies.tracked.push((lane, copy.group, id));
                    completions.push(id);
                    id
                }
            };
            self.land_copy(&copy, Access { kind: Kind::TrackedCopy, time: id, ..copy.access });
        }
        self.warp.copies = copies;
        completions
    }

    fn land_copy(&mut self, copy: &Pending, landed: Access) {
        let (memory, offset) = (self.launch.memory, copy.offset as usize);
        let shared = &mut self.block().shared;
        shared.land(offset, copy.access, landed);
        if let Some((address, len)) = copy.late_source
            && let Some((allocation, at)) = memory.find(address, len.into())
        {
            shared.set(offset, landed.bytes.count_ones() as usize, allocation.load(at, len.into()));
        }
    }
}
