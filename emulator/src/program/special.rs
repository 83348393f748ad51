//! The special registers whose values are fixed for the life of a thread.

use crate::ptx::Type;

/// A thread's place in a launch.
pub(crate) struct Thread {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub block_index: u64,
    pub index: u32,
    pub multiprocessors: u32,
    pub warps_per_multiprocessor: u32,
    pub dynamic_shared_bytes: u32,
}

impl Thread {
    pub fn coordinates(&self) -> [u64; 3] {
        coordinates(self.index.into(), self.block)
    }

    pub fn block_coordinates(&self) -> [u64; 3] {
        coordinates(self.block_index, self.grid)
    }

    fn lane_bit(&self) -> u64 {
        1 << (self.index % 32)
    }
}

fn coordinates(index: u64, extent: [u32; 3]) -> [u64; 3] {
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
            ("%smid", None) => |thread, _| thread.block_index % u64::from(thread.multiprocessors),
            ("%nsmid", None) => |thread, _| thread.multiprocessors.into(),
            ("%lanemask_eq", None) => |thread, _| thread.lane_bit(),
            ("%lanemask_lt", None) => |thread, _| thread.lane_bit() - 1,
            ("%lanemask_le", None) => |thread, _| 2 * thread.lane_bit() - 1,
            ("%lanemask_ge", None) => |thread, _| !(thread.lane_bit() - 1),
            ("%lanemask_gt", None) => |thread, _| !(2 * thread.lane_bit() - 1),
            ("%dynamic_smem_size", None) => |thread, _| thread.dynamic_shared_bytes.into(),
            _ => return None,
        };
        Some(Self { ty: Type::U32, axis, read })
    }

    pub fn value(self, thread: &Thread) -> u64 {
        (self.read)(thread, self.axis)
    }
}
