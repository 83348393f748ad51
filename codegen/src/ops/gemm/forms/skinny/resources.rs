//! What a skinny tile takes from an SM.

use tilebake_dispatch::internal::{Schedule, Signature};
use tilebake_dispatch::{Layout, Operand, Scaling, Tile};

use crate::ops::gemm::forms::limits::{self, Misfit, Request};
use crate::ops::gemm::operands::record;
use crate::ptx::WARP_SIZE;
use crate::tiles::occupancy::{self, register_limit};
use crate::tiles::{CHUNK_BYTES, MMA_M, MMA_N};

pub(super) const WARPS: u32 = 8;
/// Past this, a tile gains from a ring in shared memory.
const LONGEST_SIDE: u32 = 64;
const MOST_CHUNKS: u32 = 8;

/// Whether B, and not A, goes on the instruction's side of 16.
pub(super) fn is_swapped(signature: Signature, tile: Tile) -> bool {
    tile.m <= tile.n || signature.weights.is_some()
}

/// The K that a block covers with one chunk for each lane and line, or one record for each warp.
pub(in crate::ops::gemm) fn least_depth(signature: Signature) -> u32 {
    let plain = 4 * CHUNK_BYTES / signature.dtype.bytes() as u32;
    WARPS * record(signature, Operand::B).map_or(plain, |record| record.depth)
}

pub(super) fn fit(request: Request) -> Result<Schedule, Misfit> {
    let Request { arch, signature, form, tile, overrides } = request;
    let Signature { dtype, layout, scaling, .. } = signature;
    let refuse = |what: String| {
        Err(Misfit::Form(format!("the skinny form does not take {what}; use another form")))
    };
    if !signature.uses_tensor_cores(arch) {
        return refuse(format!("{dtype} inputs, which {arch} multiplies without tensor cores"));
    } else if scaling == Scaling::Block {
        return refuse("block scales".to_owned());
    } else if layout != Layout::NT {
        return Err(Misfit::Form(format!(
            "the skinny form needs K contiguous in A and B, as {layout} has not; set `layouts = \"nt\"`"
        )));
    } else if overrides.warps.is_some() {
        return Err(Misfit::Warps(format!(
            "in the skinny form {WARPS} warps share K; leave `warps` out"
        )));
    } else if overrides.stages.is_some() {
        return Err(Misfit::Stages("the skinny form has no stages; leave `stages` out".to_owned()));
    }
    let (m, n) = if is_swapped(signature, tile) { (MMA_N, MMA_M) } else { (MMA_M, MMA_N) };
    let largest =
        Tile { m: LONGEST_SIDE, n: LONGEST_SIDE, k: MOST_CHUNKS * least_depth(signature) };
    limits::check_sides(
        tile,
        Tile { m, n, k: least_depth(signature) },
        largest,
        "steps of the skinny form",
    )?;

    let (splits, threads) = (overrides.splits.unwrap_or(false), WARPS * WARP_SIZE);
    let (needed, limit) = (registers(signature, tile, splits), register_limit(WARPS));
    let shared_bytes = WARPS * tile.m * tile.n * signature.sum_bytes();
    if needed > limit {
        return Err(Misfit::Tile(format!(
            "{tile} in the skinny form needs about {needed} registers for each thread; {arch} allows \
             {limit}; use a smaller tile"
        )));
    }
    if shared_bytes > arch.shared_bytes_per_block() {
        return Err(Misfit::Tile(format!(
            "{tile} in the skinny form needs {} KiB of shared memory; {arch} allows {} KiB; use a \
             smaller tile",
            shared_bytes / 1024,
            arch.shared_bytes_per_block() / 1024
        )));
    }
    Ok(Schedule {
        form,
        tile,
        warps: [1, 1],
        cluster: [1, 1],
        stages: 1,
        splits,
        threads,
        shared_bytes,
        blocks_per_sm: occupancy::blocks_per_sm(arch, threads, needed, shared_bytes),
    })
}

/// Sums, a step's chunks, an address for each line, and what ptxas needs besides.
fn registers(signature: Signature, tile: Tile, splits: bool) -> u32 {
    let sums = tile.m * tile.n * signature.sum_bytes() / 4 / WARP_SIZE;
    if let Some(record) = record(signature, Operand::B) {
        let bands = signature.products() * tile.n / MMA_M;
        let words = record.low.words + record.high.words + record.scales.words;
        let a = tile.m / MMA_N * record.depth / 8;
        let buffers = tile.k / least_depth(signature) * (bands * words + a);
        // ptxas keeps the addresses of each further 8 rows of A, for each record.
        let buffers = buffers + 6 * (tile.m / MMA_N - 1) * (tile.k / least_depth(signature));
        // An A that has to be gathered takes a register for each element.
        return sums
            + buffers.max(bands * words + 2 * a)
            + (8 + 2 * record.scales.words) * bands
            + if splits { 48 } else { 40 };
    }
    let (dtype, lines) = (signature.dtype, (tile.m + signature.products() * tile.n) / 8);
    // An unaligned chunk has a register for each element.
    let loads =
        lines * (4 * tile.k / least_depth(signature)).max(CHUNK_BYTES / dtype.bytes() as u32);
    let widened = if dtype.is_fp8() { 8 } else { 0 };
    sums + loads + 2 * lines + widened + 16
}
