//! What a Hopper tile takes from an SM: whether it can be built, and the choices left open.

use tilebake_dispatch::internal::{Record, Schedule, Signature};
use tilebake_dispatch::{Arch, DType, Form, Layout, Scaling, Tile};

use super::memory::Memory;
use crate::ops::gemm::forms::limits::{self, Misfit, Request, STAGES};
use crate::ops::gemm::forms::promotion;
use crate::ops::gemm::output;
use crate::ptx::WARPGROUP_SIZE;
use crate::tiles::ring::wgmma::{SLICE_BYTES, WGMMA_M};
use crate::tiles::{BANK_ROW_BYTES, MMA_M, MMA_N, Roles, WARPS_PER_GROUP, occupancy, quantised};

/// The longest side of a TMA box, and the most columns of one `wgmma`.
pub(super) const LONGEST_SIDE: u32 = 256;
/// More would only lengthen the set-up: this covers DRAM's latency several times over.
const MOST_DEFAULT_STAGES: u32 = 12;
/// With fewer, too little is in flight.
const LEAST_SHARING_STAGES: u32 = 4;
/// TMA needs fewer than either. Loads through registers like the first, and get by with the second.
const PRODUCER_REGISTERS: [u32; 2] = [56, 40];

/// The consumer warpgroups of a block.
pub(super) fn consumers(schedule: &Schedule) -> u32 {
    schedule.threads / WARPGROUP_SIZE - 1
}

/// From m and n to the side of `wgmma` that has 64 lines and the one that has any multiple of 8, or back.
pub(super) fn oriented<T>(form: Form, [m, n]: [T; 2]) -> [T; 2] {
    if form.facts().swaps_factors { [n, m] } else { [m, n] }
}

fn sides(form: Form, tile: Tile) -> [u32; 2] {
    oriented(form, [tile.m, tile.n])
}

/// `wgmma` takes only 16-bit types with m or n contiguous, and neither true f32 nor f64.
pub(in crate::ops::gemm) fn has_wgmma(arch: Arch, signature: Signature) -> bool {
    let Signature { dtype, layout, .. } = signature;
    let is_narrow = dtype != DType::F64 && signature.uses_tensor_cores(arch);
    arch == Arch::Sm90a && (dtype.bytes() == 2 || (is_narrow && layout == Layout::NT))
}

pub(super) fn roles(signature: Signature, schedule: &Schedule) -> Roles {
    let [roomy, tight] = PRODUCER_REGISTERS
        .map(|producer_registers| Roles { consumers: consumers(schedule), producer_registers });
    // Only two accumulators are worth squeezing the producer for.
    let squeezes =
        signature.promotes() && registers(signature, schedule) > roomy.consumer_registers();
    if squeezes { tight } else { roomy }
}

/// Checks a tile for one of Hopper's forms, and chooses the stages if they are not given.
pub(super) fn fit(request: Request) -> Result<Schedule, Misfit> {
    let Request { arch, signature, form, tile, overrides } = request;
    if arch != Arch::Sm90a {
        return Err(Misfit::Form(format!(
            "the {form} form needs `wgmma`, which {arch} lacks; use sm90 or sm90a"
        )));
    } else if !has_wgmma(arch, signature) {
        return Err(Misfit::Form(format!(
            "the {form} form takes f16 and bf16 in any layout, and fp8, i8 and tf32 as nt; for {} {}, use multistage",
            signature.dtype.name_under(signature.math),
            signature.layout
        )));
    }
    check_shape(signature, form, tile)?;
    if overrides.warps.is_some() {
        return Err(Misfit::Warps(format!(
            "in the {form} form the tile decides the warps; leave `warps` out"
        )));
    }
    let cluster = overrides.cluster.unwrap_or([1, 1]);
    if ![[1, 1], [2, 1], [1, 2], [1, 4]].contains(&cluster) {
        let [down, across] = cluster;
        return Err(Misfit::Cluster(format!(
            "a cluster can be 1x1, 2x1, 1x2 or 1x4, not {down}x{across}"
        )));
    } else if cluster[0] > 1 && signature.weights.is_some() {
        return Err(Misfit::Cluster(
            "blocks cannot share quantised weights; use 1x1, 1x2 or 1x4".to_owned(),
        ));
    } else if !tile.m.is_multiple_of(MMA_N * cluster[1]) {
        let across = cluster[1];
        return Err(Misfit::Cluster(format!(
            "{across} blocks cannot each load a multiple of {MMA_N} of the {} rows of {tile}",
            tile.m
        )));
    }
    // Cooperating warpgroups have an equal number of bands.
    let (consumers, sharing) =
        match (form.facts().takes_turns, sides(form, tile)[0].div_ceil(WGMMA_M)) {
            (true, _) => (2, 1),
            (false, 4) => (2, 2),
            (false, bands) => (bands, bands),
        };
    let mut schedule = Schedule {
        form,
        tile,
        warps: oriented(form, [sharing * WARPS_PER_GROUP, 1]),
        cluster,
        stages: 0,
        splits: overrides.splits.unwrap_or(false),
        threads: (consumers + 1) * WARPGROUP_SIZE,
        shared_bytes: 0,
        blocks_per_sm: 1,
    };
    check_registers(signature, &schedule)?;

    let bytes = |stages| Memory::new(signature, &Schedule { stages, ..schedule }).bytes();
    let limit = arch.shared_bytes_per_block();
    let fitting = STAGES.rev().find(|&stages| bytes(stages) <= limit);
    // A tile for decoding leaves half of the SM to the next kernel, so that it can start early.
    let half = occupancy::half_of_shared_bytes(arch);
    let sharing =
        (LEAST_SHARING_STAGES..=MOST_DEFAULT_STAGES).rfind(|&stages| bytes(stages) <= half);
    let stages = overrides
        .stages
        .or(sharing.filter(|_| tile.m < WGMMA_M))
        .or(fitting.map(|most| most.min(MOST_DEFAULT_STAGES)))
        .unwrap_or(*STAGES.start());
    let shared_bytes = bytes(stages);
    if shared_bytes > limit {
        return Err(Misfit::Tile(format!(
            "{tile} with {stages} stages needs {} KiB of shared memory; sm90a allows {} KiB; {}",
            shared_bytes.div_ceil(1024),
            limit / 1024,
            fitting.map_or("use a shallower tile".to_owned(), |most| format!("{most} stages fit")),
        )));
    }
    (schedule.stages, schedule.shared_bytes) = (stages, shared_bytes);
    Ok(schedule)
}

fn check_shape(signature: Signature, form: Form, tile: Tile) -> Result<(), Misfit> {
    if form.facts().swaps_factors && signature.scaling == Scaling::Block {
        return Err(Misfit::Form(
            "the swapped form does not take block scales; use another form".to_owned(),
        ));
    }
    if signature.weights.is_some() && !form.facts().swaps_factors {
        return Err(Misfit::Form(format!(
            "the {form} form does not take quantised weights; use swapped, multistage or skinny"
        )));
    }
    let dtype = signature.dtype;
    let n = if dtype == DType::I8 && tile.n > 32 { 2 * MMA_N } else { MMA_N };
    let [m, n] = if form.facts().swaps_factors {
        [MMA_M, WGMMA_M]
    } else {
        [if is_short(signature, tile) { MMA_M } else { WGMMA_M }, n]
    };
    let unit = Tile { m, n, k: SLICE_BYTES / dtype.bytes() as u32 };
    let largest = Tile { m: LONGEST_SIDE, n: LONGEST_SIDE, k: LONGEST_SIDE };
    limits::check_sides(tile, unit, largest, "`wgmma` instructions")?;
    limits::check_record_depth(signature, tile)?;
    promotion::check_depth(signature, tile)
}

/// Whether a tile loads fewer rows of A than `wgmma` reads. The others are whatever follows them in
/// the stage, so B has to be long enough. Their sums are thrown away.
fn is_short(signature: Signature, tile: Tile) -> bool {
    let panels = (tile.k * signature.dtype.bytes() as u32).div_ceil(BANK_ROW_BYTES);
    tile.m < WGMMA_M && !signature.layout.transposes_a() && tile.m + panels * tile.n >= WGMMA_M
}

/// The bands of 16 rows that each warp sums.
pub(super) fn bands(schedule: &Schedule) -> u32 {
    sides(schedule.form, schedule.tile)[0].div_ceil(WGMMA_M) * WARPS_PER_GROUP
        / schedule.tile_warps()
}

/// The registers that a consumer's thread needs, in the main loop or in the epilogue.
///
/// The allowances come from what ptxas uses, and a test sweeps them over many tiles.
fn registers(signature: Signature, schedule: &Schedule) -> u32 {
    let (n, bands) = (schedule.tile.n, bands(schedule));
    let band =
        oriented(schedule.form, [schedule.tile.m, Memory::new(signature, schedule).columns])[1] / 2;
    let scratch = if signature.promotes() { band } else { 0 };
    let scales = promotion::registers(signature, [bands * MMA_M, n]);
    // Two slices of each band are in registers at once.
    let all_bands = signature.products() * bands;
    let widening = signature
        .weights
        .map_or(0, |weights| quantised::registers(&Record::of(weights), all_bands) + 8 * all_bands);
    let jobs = match (schedule.splits, schedule.form.facts().takes_turns) {
        (false, _) if signature.groups.is_some() => 8,
        (false, _) => 0,
        (true, true) => 24,
        (true, false) => 8,
    };
    let finishing = 68 + output::extra_registers(signature);
    signature.products() * bands * band + jobs + (scratch + scales + widening + 24).max(finishing)
}

fn check_registers(signature: Signature, schedule: &Schedule) -> Result<(), Misfit> {
    let Schedule { form, tile, .. } = *schedule;
    let limit = roles(signature, schedule).consumer_registers();
    let [fixed, flexible] = sides(form, tile);
    let resized = |side| {
        let [m, n] = oriented(form, [fixed, side]);
        Tile { m, n, ..tile }
    };
    let needed = |side| registers(signature, &Schedule { tile: resized(side), ..*schedule });
    if needed(flexible) <= limit {
        return Ok(());
    }
    let longest =
        (1..=flexible / 16).rev().map(|sixteens| 16 * sixteens).find(|&side| needed(side) <= limit);
    Err(Misfit::Tile(format!(
        "{tile} in the {form} form needs about {} registers for each thread, and has {limit}; {} fits",
        needed(flexible),
        resized(longest.unwrap_or(MMA_N)),
    )))
}
