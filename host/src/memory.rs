//! Whether the host has room for a piece of work. It is asked beforehand, because a failed
//! allocation aborts the process, and one that the system has granted on credit gets it killed.

use std::fmt::Display;

use anyhow::{Result, ensure};
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

/// Less than this is not worth asking the system about.
const SMALL_BYTES: f64 = (32 << 20) as f64;

/// `bytes` is a float so that no product of sizes can overflow it.
pub fn ensure_room(bytes: f64, what: impl Display) -> Result<()> {
    if bytes < SMALL_BYTES {
        return Ok(());
    }
    let room = room_bytes() as f64;
    let [needed, free] = [bytes, room].map(|bytes| bytes / f64::from(1 << 30));
    ensure!(
        bytes <= room,
        "{what} needs about {needed:.2} GiB of the host's memory, and {free:.2} GiB is free"
    );
    Ok(())
}

/// What this process can still take: of the machine, of its container or job, and under `ulimit -v`.
pub fn room_bytes() -> u64 {
    let Ok(mut system) = System::new() else { return u64::MAX };
    let own = sysinfo::get_current_pid().ok();
    system.refresh_memory();
    let only_memory = ProcessRefreshKind::nothing().without_tasks().with_memory();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(own.as_slice()), false, only_memory);
    let process = own.and_then(|own| system.process(own));

    // A system that does not say gives 0.
    let machine = Some(system.available_memory() + system.free_swap()).filter(|&bytes| bytes > 0);
    // A group's own figure for what is free leaves out cached files, which give way.
    let group = process.and_then(|process| process.cgroup_limits());
    let group = group.filter(|group| group.total_memory < system.total_memory());
    let group = group.map(|group| group.total_memory.saturating_sub(group.rss));
    let mapped = process.map_or(0, |process| process.virtual_memory());
    let addresses = address_limit().map(|limit| limit.saturating_sub(mapped));
    [machine, group, addresses].into_iter().flatten().min().unwrap_or(u64::MAX)
}

#[cfg(target_os = "linux")]
fn address_limit() -> Option<u64> {
    rustix::process::getrlimit(rustix::process::Resource::As).current
}

#[cfg(not(target_os = "linux"))]
fn address_limit() -> Option<u64> {
    None
}
