//! Hands out numbered tasks: across clusters first, and then to the threads within each.

use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::threads::machine::MAX_CLUSTERS;

/// On cache lines of its own, which stay within the cluster.
#[derive(Default)]
#[repr(align(128))]
struct Counter(AtomicUsize);

pub(crate) struct Queue {
    taken: [Counter; MAX_CLUSTERS],
    clusters: usize,
    tasks: usize,
    grain: usize,
}

impl Queue {
    /// Each cluster has a run of neighbouring tasks, which its threads take `grain` at a time. A caller
    /// may count each thread as a cluster.
    pub(crate) fn new(tasks: usize, grain: usize, clusters: usize) -> Self {
        Self { taken: Default::default(), clusters: clusters.clamp(1, MAX_CLUSTERS), tasks, grain }
    }

    /// The tasks that fall to one thread of a cluster: its own, and then what others have left.
    pub(crate) fn tasks(&self, cluster: usize) -> impl Iterator<Item = usize> {
        let from =
            move |step| std::iter::from_fn(move || self.take((cluster + step) % self.clusters));
        (0..self.clusters).flat_map(from).flatten()
    }

    fn take(&self, cluster: usize) -> Option<Range<usize>> {
        let share = self.tasks.div_ceil(self.clusters);
        let end = self.tasks.min((cluster + 1) * share);
        let start = cluster * share + self.taken[cluster].0.fetch_add(self.grain, Relaxed);
        (start < end).then(|| start..end.min(start + self.grain))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thread_takes_its_clusters_tasks_before_the_others() {
        let queue = Queue::new(10, 2, 3);
        assert!(queue.tasks(0).take(2).eq([0, 1]));
        assert!(queue.tasks(1).eq([4, 5, 6, 7, 8, 9, 2, 3]));
        assert_eq!(queue.tasks(2).next(), None);
    }
}
