//! The caches of this machine, and which processors share the last of them.

use std::num::NonZero;
use std::sync::OnceLock;
use std::{fs, thread};

/// Clusters past this many share queues.
pub(crate) const MAX_CLUSTERS: usize = 16;

#[derive(Clone, Debug)]
pub struct Machine {
    /// Those that this process may use.
    pub threads: usize,
    /// The data caches of one core, and the last level of one cluster, in bytes.
    pub caches: [usize; 3],
    /// For each processor, the cluster that it is in, counted from 0. It may be empty.
    pub clusters: Vec<usize>,
    /// The processor that the calling thread is on.
    pub processor: fn() -> usize,
}

impl Machine {
    pub fn detect() -> &'static Self {
        static MACHINE: OnceLock<Machine> = OnceLock::new();
        MACHINE.get_or_init(|| Self::read("/sys/devices/system/cpu"))
    }

    /// From Linux's description. Without one, it is one cluster with modest caches.
    pub fn read(folder: &str) -> Self {
        let read = |processor: usize, index: usize, file: &str| {
            let path = format!("{folder}/cpu{processor}/cache/index{index}/{file}");
            fs::read_to_string(path).ok().map(|text| text.trim().to_owned())
        };
        let (mut caches, mut last) = ([32 << 10, 512 << 10, 8 << 20], 0);
        for (index, kind) in (0..).map_while(|index| Some((index, read(0, index, "type")?))) {
            let level = read(0, index, "level").and_then(|level| level.parse::<usize>().ok());
            let kib = read(0, index, "size").and_then(|size| size.strip_suffix('K')?.parse().ok());
            if let (Some(level @ 1..=3), Some(kib @ 8..=0x10_0000usize)) = (level, kib)
                && kind != "Instruction"
            {
                (caches[level - 1], last) = (kib << 10, index);
            }
        }
        // Where L2 is the last level and each core has its own, cores are no nearer to some than to others.
        let is_shared = |list: &String| list.contains(['-', ',']);
        let mut lists = Vec::new();
        let clusters = (0..)
            .map_while(|processor| read(processor, last, "shared_cpu_list").filter(is_shared))
            .map(|list| {
                lists.iter().position(|known| *known == list).unwrap_or_else(|| {
                    lists.push(list);
                    lists.len() - 1
                })
            });
        let threads = thread::available_parallelism().map_or(1, NonZero::get);
        Self { threads, caches, clusters: clusters.collect(), processor }
    }

    pub(crate) fn cluster_count(&self) -> usize {
        self.clusters.iter().max().map_or(1, |last| last + 1)
    }

    /// The cluster that the calling thread is in.
    pub(crate) fn cluster(&self) -> usize {
        self.clusters.get((self.processor)()).copied().unwrap_or(0)
    }
}

fn processor() -> usize {
    #[cfg(any(target_os = "linux", target_os = "android"))]
    {
        // SAFETY: that is its signature in every C library, and it touches no memory of ours.
        unsafe extern "C" {
            safe fn sched_getcpu() -> std::ffi::c_int;
        }
        sched_getcpu() as usize
    }
    #[cfg(not(any(target_os = "linux", target_os = "android")))]
    0
}
