//! Checks each use of global memory against the launch's other blocks, and against earlier
//! launches that may still be running.

use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use super::execute::Executor;
use super::flags::Flags;
use super::ledger::{Entry, Ledger, Use};
use super::order::{IN_FLIGHT, Level, Stamp};
use super::warp::Warp;
use super::{Other, Result, Site};
use crate::FaultKind;

/// What all the clusters of a launch act on.
#[derive(Default)]
pub(super) struct Global {
    pub ledger: Ledger,
    pub flags: Flags,
    /// Held through an atomic on a flag, so that the ledger has them in the order that memory does.
    pub atomics: Mutex<()>,
    /// Whether some block ran `griddepcontrol.wait` before it let dependent launches start.
    pub waits_first: AtomicBool,
}

impl Warp {
    /// Whether an access by another block is in the past of this warp, which is in `cluster`.
    fn follows(&mut self, earlier: &Entry, cluster: u64, flags: &Flags) -> bool {
        let stamp = Stamp { agent: earlier.site.warp_id(), time: earlier.time };
        let level = if earlier.how.writes { Level::Cluster } else { Level::Done };
        if earlier.cluster == cluster && self.order.known.knows_at(level, stamp) {
            return true;
        }
        let proven = self.proven.entry((earlier.cluster, stamp.agent)).or_default();
        if *proven < stamp.time && flags.connect(earlier.cluster, stamp, &self.order.known) {
            *proven = stamp.time;
        }
        stamp.time <= *proven
    }
}

impl Executor<'_> {
    pub fn wait_for_grids(&mut self, lanes: u32) {
        self.warp.order.grid_waits |= lanes;
        if !self.block().has_launched_dependents {
            self.global.waits_first.store(true, Ordering::Relaxed);
        }
    }

    /// Checks and records a use of `range` by the thread at `site`, which is over at `time`.
    pub fn use_global(&mut self, range: Range<u64>, how: Use, site: Site, time: u32) -> Result {
        let (order, memory) = (&self.warp.order, self.launch.memory);
        if !order.known.has_grid_wait && order.grid_waits >> (site.thread % 32) & 1 == 0 {
            for earlier in self.launch.prerequisites {
                if let Some(conflict) = earlier.conflict_at(&range, how.writes) {
                    let what = conflict.describe(&memory.describe(conflict.address), &earlier.name);
                    let detail =
                        format!("it {what}, with no `griddepcontrol.wait` for that launch");
                    return Err(site.violation(FaultKind::MissingGridWait, detail));
                }
            }
        }
        let (cluster, global) = (self.common.index, self.global);
        let follows = |earlier: &Entry| self.warp.follows(earlier, cluster, &global.flags);
        match global.ledger.add(range, Entry { cluster, site, time, how }, follows) {
            Ok(is_new) => {
                self.common.slice.progressed |= is_new;
                Ok(())
            }
            Err((address, earlier)) => {
                let [this, that] =
                    [how, earlier.how].map(|how| if how.writes { "write" } else { "read" });
                let why = match earlier.time {
                    IN_FLIGHT => {
                        "which has not waited for it by `cp.async.bulk.wait_group` without `.read`"
                    }
                    _ => "with no release and acquire between them",
                };
                let place = memory.describe(address);
                let detail =
                    format!("this {this} meets a {that} of {place} by another block, {why}");
                let mut violation = site.violation(FaultKind::GlobalRace, detail);
                let (cluster, site) = (Some(earlier.cluster), earlier.site);
                violation.others.push(Other { cluster, site, note: String::new() });
                Err(violation)
            }
        }
    }
}
