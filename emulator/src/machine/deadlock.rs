//! Says who waits on what in a cluster that cannot go on.

use super::cluster::{Cluster, Slice};
use super::warp::{Wait, Warp};
use super::{Other, Site, Violation, first};
use crate::FaultKind;

/// The most distinct waits that a report lists.
const MAX_WAITS: usize = 12;

/// How likely a wait is to be the cause of a deadlock, and not a consequence.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Suspicion {
    Registers,
    /// An mbarrier that has all its arrivals, but not its bytes.
    Bytes,
    Arrivals,
    OtherWarps,
}

impl Cluster<'_> {
    /// The fault to report when no warp can run and nothing is left to land.
    pub fn deadlock(&self) -> Box<Violation> {
        let mut waits: Vec<(Suspicion, Site, String)> = Vec::new();
        for wait in self.live_warps().filter_map(|warp| self.describe_wait(warp)) {
            let place = |site: Site| (site.rank(), site.pc);
            if !waits.iter().any(|seen| place(seen.1) == place(wait.1) && seen.2 == wait.2) {
                waits.push(wait);
            }
        }
        waits.sort_by_key(|wait| wait.0);
        let mut waits = waits.into_iter().take(MAX_WAITS);
        let (suspicion, site, detail) = waits.next().expect("every live warp waits");
        let kind = match suspicion {
            Suspicion::Registers => FaultKind::RegisterPool,
            _ => FaultKind::Deadlock,
        };
        let detail = format!("{detail}, and every other warp has exited or is waiting");
        let others = waits.map(|(_, site, note)| Other { cluster: None, site, note }).collect();
        Box::new(Violation { kind, site, detail, others })
    }

    fn describe_wait(&self, warp: &Warp) -> Option<(Suspicion, Site, String)> {
        let (block, lane) = (&self.common.blocks[warp.rank()], first(warp.live));
        Some(match warp.wait {
            None => {
                let sleep = warp.sleep?;
                let (suspicion, detail) = block.mbarriers.describe_wait(sleep.offset);
                (suspicion, sleep.site, detail)
            }
            Some(Wait::Barrier) => {
                let (site, detail) = block.barriers.describe_wait(warp)?;
                (Suspicion::OtherWarps, site, detail)
            }
            Some(Wait::Cluster(pc)) => {
                let absent = self.live_warps().filter(|w| w.cluster_arrivals <= warp.cluster_waits);
                let detail = format!("the cluster's barrier lacks {} warps", absent.count());
                (Suspicion::OtherWarps, Site::new(warp.id, lane, pc), detail)
            }
            Some(Wait::Warpgroup) => {
                let (suspicion, detail) = block.warpgroups.describe_wait(warp.number() / 4);
                (suspicion, warp.site(lane), detail)
            }
        })
    }

    /// The fault to report when the cluster has gone on too long, `slice` being its latest.
    /// `absent` says which blocks of the launch are not running.
    pub fn why_endless(&self, slice: Slice, absent: &str) -> Box<Violation> {
        if let Some(poll) = slice.last_poll {
            let detail = "it keeps polling memory that no thread able to run is going to change";
            return poll.violation(FaultKind::Deadlock, format!("{detail}{absent}"));
        }
        let warp = self.live_warps().min_by_key(|warp| !warp.is_ready()).expect("a warp is live");
        let lanes = if warp.live == warp.parked { warp.live } else { warp.live & !warp.parked };
        let detail = "it has run for very long with no warp exiting and no new global address used";
        warp.site(first(lanes)).violation(FaultKind::EndlessLoop, detail)
    }
}
