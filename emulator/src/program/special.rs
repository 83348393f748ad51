//! The special registers whose values are fixed for the life of a thread.

use std::array::from_fn;

use crate::ptx::Type;

/// A thread's place in a launch.
pub(crate) struct Thread {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    /// The blocks of a cluster, if the launch gave it any.
    pub cluster: Option<[u32; 3]>,
    pub cluster_index: u64,
    /// The block's place in its cluster.
    pub rank: u32,
    pub index: u32,
    pub multiprocessors: u32,
    pub warps_per_multiprocessor: u32,
    pub dynamic_shared_bytes: u32,
}

impl Thread {
    pub fn coordinates(&self) -> [u64; 3] {
        coordinates(self.index.into(), self.block)
    }

    fn cluster_extent(&self) -> [u32; 3] {
        self.cluster.unwrap_or([1; 3])
    }

    fn cluster_blocks(&self) -> u64 {
        self.cluster_extent().iter().product::<u32>().into()
    }

    fn clusters(&self) -> [u32; 3] {
        from_fn(|axis| self.grid[axis] / self.cluster_extent()[axis])
    }

    fn cluster_coordinates(&self) -> [u64; 3] {
        coordinates(self.cluster_index, self.clusters())
    }

    fn coordinates_in_cluster(&self) -> [u64; 3] {
        coordinates(self.rank.into(), self.cluster_extent())
    }

    pub fn block_coordinates(&self) -> [u64; 3] {
        let (cluster, within) = (self.cluster_coordinates(), self.coordinates_in_cluster());
        from_fn(|axis| cluster[axis] * u64::from(self.cluster_extent()[axis]) + within[axis])
    }

    fn multiprocessor(&self) -> u64 {
        (self.cluster_index * self.cluster_blocks() + u64::from(self.rank))
            % u64::from(self.multiprocessors)
    }

    fn lane_bit(&self) -> u64 {
        1 << (self.index % 32)
    }
}

/// The position of the `index`th element of a box, x varying fastest.
pub(crate) fn coordinates(index: u64, extent: [u32; 3]) -> [u64; 3] {
    let [x, y, _] = extent.map(u64::from);
    [index % x, index / x % y, index / x / y]
}

#[derive(Clone, Copy)]
pub(crate) struct Special {
    pub ty: Type,
    axis: usize,
    read: fn(&Thread, usize) -> u64,
}

impl Special {
    pub fn parse(name: &str, component: Option<&str>) -> Option<Self> {
        let axis = match component {
            Some(component) => ["x", "y", "z"].iter().position(|&axis| axis == component)?,
            None => 0,
        };
        let read: fn(&Thread, usize) -> u64 = match (name, component) {
            ("%tid", Some(_)) => |thread, axis| thread.coordinates()[axis],
            ("%ntid", Some(_)) => |thread, axis| thread.block[axis].into(),
            ("%ctaid", Some(_)) => |thread, axis| thread.block_coordinates()[axis],
            ("%nctaid", Some(_)) => |thread, axis| thread.grid[axis].into(),
            ("%laneid", None) => |thread, _| (thread.index % 32).into(),
            ("%warpid", None) => |thread, _| (thread.index / 32).into(),
            ("%nwarpid", None) => |thread, _| thread.warps_per_multiprocessor.into(),
            ("%smid", None) => |thread, _| thread.multiprocessor(),
            ("%nsmid", None) => |thread, _| thread.multiprocessors.into(),
            ("%lanemask_eq", None) => |thread, _| thread.lane_bit(),
            ("%lanemask_lt", None) => |thread, _| thread.lane_bit() - 1,
            ("%lanemask_le", None) => |thread, _| 2 * thread.lane_bit() - 1,
            ("%lanemask_ge", None) => |thread, _| !(thread.lane_bit() - 1),
            ("%lanemask_gt", None) => |thread, _| !(2 * thread.lane_bit() - 1),
            ("%dynamic_smem_size", None) => |thread, _| thread.dynamic_shared_bytes.into(),
            ("%clusterid", Some(_)) => |thread, axis| thread.cluster_coordinates()[axis],
            ("%nclusterid", Some(_)) => |thread, axis| thread.clusters()[axis].into(),
            ("%cluster_ctaid", Some(_)) => |thread, axis| thread.coordinates_in_cluster()[axis],
            ("%cluster_nctaid", Some(_)) => |thread, axis| thread.cluster_extent()[axis].into(),
            ("%cluster_ctarank", None) => |thread, _| thread.rank.into(),
            ("%cluster_nctarank", None) => |thread, _| thread.cluster_blocks(),
            ("%is_explicit_cluster", None) => |thread, _| thread.cluster.is_some().into(),
            _ => return None,
        };
        let ty = if name == "%is_explicit_cluster" { Type::Pred } else { Type::U32 };
        Some(Self { ty, axis, read })
    }

    pub fn value(self, thread: &Thread) -> u64 {
        (self.read)(thread, self.axis)
    }
}
