//! The sizes that each algorithm can have, and those that an entry bakes.

use tilebake_dispatch::internal::{Blocking, Variant};
use tilebake_dispatch::{Arch, AttentionAlgorithm};

use super::AttentionConfig;
use crate::tiles::{MMA_M, occupancy};

/// With larger steps of K or V, fewer stages would fit and no more would be in flight.
const USUAL_STAGE_BYTES: u32 = 16 * 1024;

/// Rows, keys and warps.
type Tile = [u32; 3];

const PREFILL_TILES: [Tile; 7] = [
    [128, 64, 4],
    [128, 32, 4],
    [64, 64, 4],
    [64, 32, 4],
    [128, 64, 8],
    [128, 128, 8],
    [128, 128, 4],
];
const WGMMA_TILES: [Tile; 2] = [[128, 128, 8], [128, 64, 8]];

/// The kernels that an entry bakes for one of its archs.
pub(super) fn declared(
    arch: Arch,
    variant: Variant,
    algorithms: &[AttentionAlgorithm],
) -> Vec<AttentionConfig> {
    let target = |algorithm| match (algorithm, arch) {
        (AttentionAlgorithm::Wgmma, Arch::Sm90 | Arch::Sm90a) => Some(Arch::Sm90a),
        (AttentionAlgorithm::Wgmma, _) => None,
        // That is for the GPUs after Hopper, which do not run sm90a.
        (AttentionAlgorithm::Prefill, Arch::Sm90a)
            if algorithms.contains(&AttentionAlgorithm::Wgmma) =>
        {
            None
        }
        _ => Some(arch),
    };
    algorithms
        .iter()
        .filter_map(|&algorithm| Some(usual(target(algorithm)?, variant, algorithm)))
        .collect()
}

/// The first that any later GPU has room for too, and if possible room for two.
fn usual(arch: Arch, variant: Variant, algorithm: AttentionAlgorithm) -> AttentionConfig {
    let mut all = all(arch, variant, algorithm);
    if algorithm == AttentionAlgorithm::Wgmma {
        return all[0];
    }
    all.retain(|own| own.shared_bytes() <= Arch::Sm86.shared_bytes_per_block());
    let first = all[0];
    let is_alike = |own: &&AttentionConfig| {
        Blocking { stages: first.blocking.stages, ..own.blocking } == first.blocking
    };
    let fits_twice =
        |own: &&AttentionConfig| own.shared_bytes() <= occupancy::half_of_shared_bytes(arch);
    all.iter().filter(is_alike).find(fits_twice).copied().unwrap_or(first)
}

/// All that can be built, the most promising first. There is always one if the arch has the algorithm.
pub(super) fn all(
    arch: Arch,
    variant: Variant,
    algorithm: AttentionAlgorithm,
) -> Vec<AttentionConfig> {
    let tiles = if algorithm == AttentionAlgorithm::Decode {
        decode_tiles(variant)
    } else if algorithm == AttentionAlgorithm::Prefill {
        PREFILL_TILES.to_vec()
    } else {
        WGMMA_TILES.into_iter().filter(|_| arch == Arch::Sm90a).collect()
    };
    let stages: &[u32] = if algorithm == AttentionAlgorithm::Wgmma { &[6, 5, 4] } else { &[5, 3] };
    let with_stages = |[rows, keys, warps]: Tile| {
        let blocking = move |&stages| Blocking { algorithm, rows, keys, warps, stages };
        stages.iter().map(blocking).map(move |blocking| AttentionConfig { arch, variant, blocking })
    };
    tiles.into_iter().flat_map(with_stages).filter(fits).collect()
}

fn decode_tiles(variant: Variant) -> Vec<Tile> {
    let usual_keys = (USUAL_STAGE_BYTES / (2 * variant.head_dim.next_power_of_two())).min(128);
    // First the fewest rows that hold a whole group, so that K and V are read once for it.
    let least = variant.group().next_power_of_two().clamp(MMA_M, 128);
    let mut heights = [16u32, 32, 64, 128];
    heights.sort_by_key(|&rows| (rows < least, rows.abs_diff(least)));
    let of_height = |rows: u32| {
        [usual_keys, usual_keys / 2, 2 * usual_keys].map(|keys| [rows, keys, (rows / MMA_M).max(4)])
    };
    heights.into_iter().flat_map(of_height).collect()
}

fn fits(config: &AttentionConfig) -> bool {
    let Blocking { algorithm, keys, .. } = config.blocking;
    let sums = config.warp_rows() * (config.variant.head_dim + config.warp_keys()) / 32;
    let has_registers = if algorithm == AttentionAlgorithm::Wgmma {
        // It keeps the rounded weights too, in the 224 that the producer leaves it.
        sums + keys / 4 + 48 <= 224
    } else {
        sums + other_registers(config) <= occupancy::register_limit(config.blocking.warps)
    };
    has_registers
        && config.arch.is_at_least(Arch::Sm80)
        && config.variant.dtype.bytes() == 2
        && (16..=128).contains(&config.warp_keys())
        && keys <= 128
        && config.shared_bytes() <= config.arch.shared_bytes_per_block()
}

/// What a thread needs besides its two accumulators: fragments, addresses and the softmax's state.
/// ptxas keeps more of them at hand from sm90 on, and for heads of more than two panels.
fn other_registers(config: &AttentionConfig) -> u32 {
    match config.variant.head_dim {
        ..=128 if !config.arch.is_at_least(Arch::Sm90) => 60,
        ..=128 => 72,
        _ => 84,
    }
}
