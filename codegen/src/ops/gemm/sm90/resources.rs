//! What a Hopper tile takes from an SM: whether it can be built, and the choices left open.

use tilebake_dispatch::internal::{Schedule, Signature, reserved_shared_bytes};
use tilebake_dispatch::{Arch, DType, Form, Scaling, Tile};

use super::WARPS_PER_GROUP;
use super::memory::Memory;
use crate::ops::gemm::accumulator::{MMA_M, MMA_N};
use crate::ops::gemm::layout::BANK_ROW_BYTES;
use crate::ops::gemm::limits::{
    self, Misfit, Overrides, STAGES, register_limit, shared_bytes_per_sm,
};
use crate::ops::gemm::{output, scales};
use crate::ptx::WARPGROUP_SIZE;

/// The rows of one `wgmma`.
pub(in crate::ops::gemm) const WGMMA_M: u32 = 64;
/// Its depth, in any type.
pub(super) const SLICE_BYTES: u32 = 32;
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
    if form == Form::Swapped { [n, m] } else { [m, n] }
}

fn sides(form: Form, tile: Tile) -> [u32; 2] {
    oriented(form, [tile.m, tile.n])
}

/// The registers of each thread after `setmaxnreg`.
#[derive(Clone, Copy)]
pub(super) struct Registers {
    pub(super) producer: u32,
    pub(super) consumer: u32,
}

impl Registers {
    /// Nothing for a lone consumer, which starts with all that a thread can have.
    pub(super) fn of(signature: Signature, schedule: &Schedule) -> Option<Self> {
        // The pool is what the block was launched with. A request beyond it would wait for ever, and
        // ptxas does not check.
        let consumers = consumers(schedule);
        let pool = (consumers + 1) * register_limit((consumers + 1) * WARPS_PER_GROUP);
        let [roomy, tight] = PRODUCER_REGISTERS
            .map(|producer| Self { producer, consumer: (pool - producer) / consumers / 8 * 8 });
        // Only two accumulators are worth squeezing the producer for.
        let squeezes = signature.promotes() && registers(signature, schedule) > roomy.consumer;
        (consumers > 1).then_some(if squeezes { tight } else { roomy })
    }
}

/// Checks a tile for one of the persistent forms, and chooses the stages if they are not given.
pub(in crate::ops::gemm) fn fit(
    signature: Signature,
    form: Form,
    tile: Tile,
    overrides: &Overrides,
) -> Result<Schedule, Misfit> {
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
    } else if !tile.m.is_multiple_of(MMA_N * cluster[1]) {
        let across = cluster[1];
        return Err(Misfit::Cluster(format!(
            "{across} blocks cannot each load a multiple of {MMA_N} of the {} rows of {tile}",
            tile.m
        )));
    }
    // Cooperating warpgroups have an equal number of bands.
    let (consumers, sharing) = match (form, sides(form, tile)[0].div_ceil(WGMMA_M)) {
        (Form::PingPong, _) => (2, 1),
        (_, 4) => (2, 2),
        (_, bands) => (bands, bands),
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
    let limit = Arch::Sm90a.shared_bytes_per_block();
    let fitting = STAGES.rev().find(|&stages| bytes(stages) <= limit);
    // A tile for decoding leaves half of the SM to the next kernel, so that it can start early.
    let half =
        shared_bytes_per_sm(Arch::Sm90a) / 2 - reserved_shared_bytes(Arch::Sm90a.capability());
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
    if form == Form::Swapped && signature.scaling == Scaling::Block {
        return Err(Misfit::Form(
            "the swapped form does not take block scales; use another form".to_owned(),
        ));
    }
    let dtype = signature.dtype;
    let n = if dtype == DType::I8 && tile.n > 32 { 2 * MMA_N } else { MMA_N };
    let [m, n] = match form {
        Form::Swapped => [MMA_M, WGMMA_M],
        _ if is_short(signature, tile) => [MMA_M, n],
        _ => [WGMMA_M, n],
    };
    let unit = Tile { m, n, k: SLICE_BYTES / dtype.bytes() as u32 };
    let largest = Tile { m: LONGEST_SIDE, n: LONGEST_SIDE, k: LONGEST_SIDE };
    limits::check_sides(tile, unit, largest, "`wgmma` instructions")?;
    scales::check_depth(signature, tile)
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
    let scales = scales::registers(signature, [bands * MMA_M, n]);
    let jobs = match (schedule.splits, schedule.form) {
        (false, _) => 0,
        (true, Form::PingPong) => 24,
        (true, _) => 8,
    };
    let finishing = 68 + output::extra_registers(signature);
    signature.products() * bands * band + jobs + (scratch + scales + 24).max(finishing)
}

fn check_registers(signature: Signature, schedule: &Schedule) -> Result<(), Misfit> {
    let Schedule { form, tile, .. } = *schedule;
    let limit =
        Registers::of(signature, schedule).map_or(register_limit(8), |share| share.consumer);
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
