//! What a device has been asked to do, in numbers.

use std::collections::BTreeMap;

use crate::memory::Allocation;

/// Counts of the work that a device has done, from [`Device::take_counters`].
///
/// A call from the host is charged to the device of the calling thread's current context.
///
/// [`Device::take_counters`]: crate::Device::take_counters
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    pub(crate) launches: u64,
    pub(crate) blocks: u64,
    pub(crate) instructions: u64,
    pub(crate) matrix_instructions: u64,
    pub(crate) global_sectors_read: u64,
    pub(crate) global_sectors_written: u64,
    pub(crate) bulk_bytes_read: u64,
    pub(crate) bulk_bytes_written: u64,
    /// By the start and end of each allocation.
    bytes_read: BTreeMap<(u64, u64), u64>,
    pub(crate) modules_loaded: u64,
    pub(crate) allocations: u64,
    pub(crate) synchronizations: u64,
    pub(crate) driver_calls: u64,
    pub(crate) graph_launches: u64,
    pub(crate) bytes_to_host: u64,
    pub(crate) bank_conflicts_by_line: BTreeMap<u32, u64>,
}

impl Counters {
    /// Kernel launches that the driver accepted. A captured one counts at each replay instead.
    pub fn launches(&self) -> u64 {
        self.launches
    }

    /// Blocks that ran to their end.
    pub fn blocks(&self) -> u64 {
        self.blocks
    }

    /// PTX instructions executed, counted once for each group of lanes that ran one together.
    pub fn instructions(&self) -> u64 {
        self.instructions
    }

    /// `mma` and `wgmma` instructions executed, counted once for each warp.
    pub fn matrix_instructions(&self) -> u64 {
        self.matrix_instructions
    }

    /// The distinct 32-byte sectors of global memory that each warp instruction read, summed.
    pub fn global_sectors_read(&self) -> u64 {
        self.global_sectors_read
    }

    /// The distinct 32-byte sectors of global memory that each warp instruction wrote, summed.
    pub fn global_sectors_written(&self) -> u64 {
        self.global_sectors_written
    }

    /// The global bytes that bulk and tensor copies read. A multicast counts once, and the part
    /// of a box that is out of bounds does not count.
    pub fn bulk_bytes_read(&self) -> u64 {
        self.bulk_bytes_read
    }

    /// The global bytes that bulk and tensor stores and reductions wrote.
    pub fn bulk_bytes_written(&self) -> u64 {
        self.bulk_bytes_written
    }

    /// The bytes that kernels read from the allocation that holds `address`, by any kind of load.
    ///
    /// Lanes of one instruction that read the same byte count it once, and so does a multicast.
    pub fn bytes_read_from(&self, address: u64) -> u64 {
        let found =
            self.bytes_read.iter().filter(|&(&(start, end), _)| (start..end).contains(&address));
        found.map(|(_, bytes)| bytes).sum()
    }

    /// Modules that loaded.
    pub fn modules_loaded(&self) -> u64 {
        self.modules_loaded
    }

    /// Allocations of device, pinned or managed memory.
    pub fn allocations(&self) -> u64 {
        self.allocations
    }

    /// Calls in which the host waits for the device: the synchronize calls, copies that are not
    /// asynchronous, and `cuMemFree`.
    pub fn synchronizations(&self) -> u64 {
        self.synchronizations
    }

    /// Calls of any driver function.
    pub fn driver_calls(&self) -> u64 {
        self.driver_calls
    }

    /// Replays of graphs.
    pub fn graph_launches(&self) -> u64 {
        self.graph_launches
    }

    /// The bytes that the host has copied from the device, outside any graph.
    pub fn bytes_to_host(&self) -> u64 {
        self.bytes_to_host
    }

    /// Shared-memory wavefronts beyond the fewest that accesses of their width could take.
    pub fn bank_conflicts(&self) -> u64 {
        self.bank_conflicts_by_line.values().sum()
    }

    /// Each PTX line that had bank conflicts, with how many, in line order.
    pub fn bank_conflict_lines(&self) -> Vec<(u32, u64)> {
        self.bank_conflicts_by_line.iter().map(|(&line, &count)| (line, count)).collect()
    }

    pub(crate) fn count_read(&mut self, allocation: &Allocation, bytes: u64) {
        let &Allocation { base, len, .. } = allocation;
        *self.bytes_read.entry((base, base + len as u64)).or_default() += bytes;
    }

    pub(crate) fn add(&mut self, other: &Self) {
        self.launches += other.launches;
        self.blocks += other.blocks;
        self.instructions += other.instructions;
        self.matrix_instructions += other.matrix_instructions;
        self.global_sectors_read += other.global_sectors_read;
        self.global_sectors_written += other.global_sectors_written;
        self.bulk_bytes_read += other.bulk_bytes_read;
        self.bulk_bytes_written += other.bulk_bytes_written;
        for (&allocation, &bytes) in &other.bytes_read {
            *self.bytes_read.entry(allocation).or_default() += bytes;
        }
        self.modules_loaded += other.modules_loaded;
        self.allocations += other.allocations;
        self.synchronizations += other.synchronizations;
        self.driver_calls += other.driver_calls;
        self.graph_launches += other.graph_launches;
        self.bytes_to_host += other.bytes_to_host;
        for (&line, &count) in &other.bank_conflicts_by_line {
            *self.bank_conflicts_by_line.entry(line).or_default() += count;
        }
    }
}
