//! Release and acquire between clusters, through global memory.
//!
//! A clock cannot have a time for every warp of a grid. It holds, for each address through which it
//! has acquired, how many releases had been made there. Whether an access by another cluster is in
//! its past is worked out from those, and only when two accesses conflict.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use super::order::{Clock, Stamp};
use crate::lock;

#[derive(Default)]
pub(super) struct Flags {
    is_used: AtomicBool,
    releases: Mutex<Releases>,
}

#[derive(Default)]
struct Releases {
    by_address: HashMap<u64, Flag>,
    /// The releases of each cluster, as an address and a place among the releases made there.
    by_cluster: HashMap<u64, Vec<(u64, u32)>>,
}

#[derive(Default)]
struct Flag {
    pasts: Vec<Arc<Clock>>,
    has_grid_wait: bool,
}

impl Flags {
    /// Notes that a strong write, which is still to be made, will carry `past`.
    pub fn release(&self, address: u64, cluster: u64, past: &Arc<Clock>) {
        let Releases { by_address, by_cluster } = &mut *lock(&self.releases);
        let flag = by_address.entry(address).or_default();
        if !flag.pasts.last().is_some_and(|last| Arc::ptr_eq(last, past)) {
            by_cluster.entry(cluster).or_default().push((address, flag.pasts.len() as u32));
            flag.pasts.push(past.clone());
            flag.has_grid_wait |= past.has_grid_wait;
        }
        self.is_used.store(true, Ordering::Release);
    }

    /// Adds to `clock` the releases that a strong read, which has just been made, may have seen.
    pub fn observe(&self, address: u64, clock: &mut Clock) {
        if self.is_used.load(Ordering::Acquire)
            && let Some(flag) = lock(&self.releases).by_address.get(&address)
        {
            clock.learn_flag(address, flag.pasts.len() as u32);
            clock.has_grid_wait |= flag.has_grid_wait;
        }
    }

    /// Whether a chain of releases and acquires leads from a moment in `cluster` to `clock`.
    pub fn connect(&self, cluster: u64, stamp: Stamp, clock: &Clock) -> bool {
        let Releases { by_address, by_cluster } = &*lock(&self.releases);
        let releases = by_cluster.get(&cluster).into_iter().flatten();
        let starts: Vec<_> = releases
            .filter(|(address, index)| by_address[address].pasts[*index as usize].knows(stamp))
            .collect();
        let is_start = |&(address, count): &(u64, u32)| {
            starts.iter().any(|start| start.0 == address && start.1 < count)
        };
        let (mut next, mut searched) = (clock.flags().to_vec(), HashMap::new());
        while !next.is_empty() && !next.iter().any(is_start) {
            for (address, count) in std::mem::take(&mut next) {
                let from: &mut u32 = searched.entry(address).or_default();
                let pasts = by_address[&address].pasts.get(*from as usize..count as usize);
                next.extend(pasts.into_iter().flatten().flat_map(|past| past.flags()));
                *from = count.max(*from);
            }
        }
        !next.is_empty()
    }
}
