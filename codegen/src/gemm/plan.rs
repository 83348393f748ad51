//! Everything that decides a kernel's text.

use tilebake_dispatch::{Arch, DType, Layout, Tile, TileOrder};

use crate::ptx::WARP_SIZE;

/// One kernel, checked: generating it cannot fail.
#[derive(Clone, Debug)]
pub(crate) struct Plan {
    /// The name of the declaration that it comes from.
    pub(crate) entry: String,
    pub(crate) arch: Arch,
    pub(crate) dtype: DType,
    pub(crate) output: DType,
    pub(crate) layout: Layout,
    pub(crate) order: TileOrder,
    pub(crate) schedule: Schedule,
}

/// How a block's work is divided, and what that takes from an SM.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Schedule {
    pub(crate) tile: Tile,
    /// Along m and along n.
    pub(crate) warps: [u32; 2],
    pub(crate) stages: u32,
    pub(crate) shared_bytes: u32,
    /// The blocks that share an SM's registers.
    pub(crate) blocks_per_sm: u32,
}

impl Plan {
    /// Such as `general_sm80_bf16_nt_128x128x32_s4`, with `_f32` after the type for f32 output.
    pub(crate) fn name(&self) -> String {
        let Self { entry, arch, dtype, output, layout, schedule, .. } = self;
        let output = if output == dtype { String::new() } else { format!("_{output}") };
        format!("{entry}_{arch}_{dtype}{output}_{layout}_{}_s{}", schedule.tile, schedule.stages)
    }
}

impl Schedule {
    pub(crate) fn threads(&self) -> u32 {
        self.warps[0] * self.warps[1] * WARP_SIZE
    }

    /// The rows and columns of D that one warp sums.
    pub(crate) fn warp_tile(&self) -> [u32; 2] {
        [self.tile.m / self.warps[0], self.tile.n / self.warps[1]]
    }
}
