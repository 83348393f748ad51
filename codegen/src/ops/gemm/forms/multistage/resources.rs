//! What a tile takes from an SM: whether it can be built, and the choices that the user left open.

use tilebake_dispatch::internal::{Schedule, Signature};
use tilebake_dispatch::{Arch, Operand, Tile};

use super::unit;
use crate::ops::gemm::forms::limits::{self, Misfit, Request, STAGES};
use crate::ops::gemm::forms::promotion;
use crate::ops::gemm::operands::{major, weights};
use crate::ops::gemm::output::staging;
use crate::ptx::WARP_SIZE;
use crate::tiles::{CHUNK_BYTES, MMA_M, MMA_N, Major, TileLayout, occupancy};

/// The longest side of a tile, and its greatest depth. Both bound the length of the PTX.
const LARGEST: Tile = Tile { m: 512, n: 512, k: 256 };
/// Each k of such a tile takes an instruction for each sum.
const DEEPEST_FOR_FMA: u32 = 32;
/// A ring of this size covers the latency of DRAM and leaves room for a second block.
const PREFERRED_RING_BYTES: u32 = 64 * 1024;

/// A tile on an architecture, with or without the loop over jobs that splitting K needs.
#[derive(Clone, Copy)]
pub(super) struct Block {
    pub(super) arch: Arch,
    pub(super) signature: Signature,
    pub(super) tile: Tile,
    pub(super) splits: bool,
}

/// Checks a tile against an architecture, and chooses the warps and stages that are not given.
pub(super) fn fit(request: Request) -> Result<Schedule, Misfit> {
    let Request { arch, signature, form, tile, overrides } = request;
    let block = Block { arch, signature, tile, splits: overrides.splits.unwrap_or(false) };
    if signature.uses_tensor_cores(arch) {
        limits::check_sides(tile, block.unit(), LARGEST, "tensor-core instructions")?;
    } else {
        limits::check_sides(
            tile,
            block.unit(),
            Tile { k: DEEPEST_FOR_FMA, ..LARGEST },
            "steps of FMAs",
        )?;
    }
    promotion::check_depth(signature, tile)?;
    limits::check_record_depth(signature, tile)?;
    let stages = overrides.stages.unwrap_or_else(|| block.choose_stages());
    if stages > 2 && !block.has_cp_async() {
        return Err(Misfit::Stages(format!(
            "{arch} has no `cp.async`, so it loads through registers into 2 stages; leave `stages` out"
        )));
    }
    block.check_ring(stages).map_err(Misfit::Tile)?;
    let warps = match overrides.warps {
        Some(warps) => block.check_warps(warps).map_err(Misfit::Warps)?,
        None => block.choose_warps().map_err(Misfit::Tile)?,
    };

    // The epilogue reuses the ring's memory. Registers bound its need to 64 KiB, which always fits.
    let staging_bytes = warps[0] * warps[1] * staging::bytes(signature, tile.n / warps[1]);
    let shared_bytes = staging_bytes.max(stages * block.stage_bytes());
    let threads = warps[0] * warps[1] * WARP_SIZE;
    Ok(Schedule {
        form,
        tile,
        warps,
        cluster: [1, 1],
        stages,
        splits: block.splits,
        threads,
        shared_bytes,
        blocks_per_sm: occupancy::blocks_per_sm(
            arch,
            threads,
            block.registers(warps),
            shared_bytes,
        ),
    })
}

impl Block {
    pub(super) fn has_cp_async(self) -> bool {
        self.arch.is_at_least(Arch::Sm80)
    }

    /// What a warp's tile is made of. Bytes are transposed 16 lines at a time, and so are weights packed.
    pub(super) fn unit(self) -> Tile {
        let Signature { dtype, layout, .. } = self.signature;
        let transposes = dtype.bytes() == 1 && major(layout, Operand::B) == Major::Mn;
        Tile {
            m: MMA_M,
            n: if transposes || self.signature.weights.is_some() { 2 * MMA_N } else { MMA_N },
            k: 2 * CHUNK_BYTES / dtype.bytes() as u32,
        }
    }

    /// The parts of a stage.
    pub(super) fn layouts(self) -> impl Iterator<Item = TileLayout> {
        let operands = [Operand::A].iter().chain(weights(self.signature));
        operands.map(move |&operand| unit::layout(self.arch, self.signature, self.tile, operand))
    }

    fn stage_bytes(self) -> u32 {
        self.layouts().map(TileLayout::bytes).sum()
    }

    fn stages_that_fit(self) -> u32 {
        self.arch.shared_bytes_per_block() / self.stage_bytes()
    }

    fn choose_stages(self) -> u32 {
        let half_an_sm = occupancy::half_of_shared_bytes(self.arch);
        let preferred = (PREFERRED_RING_BYTES.min(half_an_sm) / self.stage_bytes()).clamp(3, 6);
        let most = if self.has_cp_async() { self.stages_that_fit() } else { 2 };
        preferred.min(most).max(*STAGES.start())
    }

    fn check_ring(self, stages: u32) -> Result<(), String> {
        let (Self { arch, tile, .. }, fitting) = (self, self.stages_that_fit());
        if stages <= fitting {
            return Ok(());
        }
        let way_out = if STAGES.contains(&fitting) {
            format!("{fitting} stages fit")
        } else {
            let shallower =
                (1..tile.k / self.unit().k).map(|units| Tile { k: units * self.unit().k, ..tile });
            let fits = |&tile: &Tile| {
                stages <= Self { tile, ..self }.stages_that_fit()
                    && !self.signature.promotes()
                    && self.signature.weights.is_none()
            };
            match shallower.rev().find(fits) {
                Some(tile) => format!("{tile} fits"),
                None => "use a smaller tile and fewer stages".to_owned(),
            }
        };
        Err(format!(
            "{tile} with {stages} stages needs {} KiB of shared memory; {arch} allows {} KiB; {way_out}",
            (stages * self.stage_bytes()).div_ceil(1024),
            arch.shared_bytes_per_block() / 1024,
        ))
    }
}
