//! Blocks that stay for tile after tile, and clusters of them.

use super::Sizes;
use crate::ops::gemm::Case;
use crate::ops::gemm::Fill::Integers;

pub(super) fn cases(sizes: &Sizes<'_>) -> Vec<Case> {
    let Sizes { kernel, m, n, k, stages, .. } = *sizes;
    if !kernel.form().facts().is_persistent {
        return Vec::new();
    }
    let cluster_size = kernel.config().schedule.cluster_size() as usize;
    // An odd count of tiles, so that two consumers that take turns do not end together. No count
    // of steps is a multiple of the stages, so each tile starts at another place in the ring.
    let case =
        |name, size, workers| sizes.case(name, size, Integers).on_sms(workers * cluster_size);
    let (longer, shorter) = ((stages + 1) * k, (stages - 1) * k);
    let mut cases = vec![
        case("three tiles to a block, stored by TMA", [m - 3, 3 * n - 8, longer], 1).rows_on(16),
        case("three tiles and two, with C", [5 * m - 3, n, shorter], 2).aligned().scaled(2.0, -1.0),
        case("three tiles to a block, A through registers", [m, 3 * n, shorter], 1)
            .offsets([1, 0, 0, 0]),
        case("five products to a block, one step each", [8, 8, k], 1).batches([1, 5]),
        case("three tiles to a block, nothing to sum", [3 * m, 8, k], 1).scaled(0.0, 0.0),
    ];
    if cluster_size > 1 {
        // The last cluster's second block has no part of D. It must still copy its half of what
        // they share, and release each stage in its peer.
        let tile = kernel.tile();
        let side = |whole: usize, own: u32| if whole > own as usize { whole + 8 } else { whole };
        let size = [side(m, tile.m), side(n, tile.n), longer];
        cases.push(case("a cluster with a block outside D, after a whole one", size, 1));
    }
    cases
}
