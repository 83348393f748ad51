//! `cp.async` and its groups.
//!
//! From its issue until its thread waits for it, a copy holds its destination: any access to it is
//! a fault, under every schedule. So all that remains of landing early or late is when the source
//! is read.

use super::access::{Place, Touched};
use super::execute::Executor;
use super::shared::{Access, IN_FLIGHT, Kind};
use super::{Result, each};
use crate::FaultKind;
use crate::program::{AsyncCopy, WARP_SIZE};

/// One warp's copies in flight.
#[derive(Default)]
pub(super) struct Copies {
    pending: Vec<Pending>,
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
            let offset = self.locate_shared(&copy.dst, lane, copy.bytes, &mut touched)?;
            let access = self.access(Kind::AsyncWrite, 1 << lane, offset, copy.bytes);
            let access = Access { time: IN_FLIGHT, ..access };
            self.common.shared.write(offset, copy.bytes, value, access, &self.warp.order)?;
            let Copies { pending, committed } = &mut self.warp.copies;
            pending.push(Pending {
                access,
                offset: offset as u32,
                group: committed[lane],
                late_source,
            });
        }
        self.counters.global_sectors_read += self.account(&touched, copy.bytes).0;
        Ok(())
    }

    /// Lands every committed copy of the `active` lanes but those in their `latest` groups.
    pub fn wait_for_copies(&mut self, latest: u32, active: u32) {
        let Copies { pending, committed } = &mut self.warp.copies;
        let is_due = |copy: &mut Pending| {
            let lanes = copy.access.lanes;
            lanes & active != 0 && committed[super::first(lanes)] - copy.group > latest
        };
        for copy in pending.extract_if(.., is_due) {
            let value = copy.late_source.and_then(|(address, len)| {
                let (allocation, offset) = self.launch.memory.find(address, len.into())?;
                Some(allocation.load(offset, len.into()))
            });
            self.common.shared.land(copy.offset as usize, copy.access, self.warp.order.now, value);
        }
    }
}
