//! What the emulator counts while the kernels run.

use tilebake::Kernel;
use tilebake_cli::check::{self, Case, Fill};
use tilebake_cli::stock;
use tilebake_emulator::{Counters, Model};

use crate::{emulate, variants, yardstick};

const STEPS: usize = 12;

/// Counts one whole tile, through both loops and the epilogue.
fn count(kernel: &'static Kernel, adjust: impl FnOnce(Case) -> Case) -> Counters {
    let (device, gpu) = emulate(&stock::SET, Model::A100);
    let [m, n, k] = [kernel.tile().m, kernel.tile().n, kernel.tile().k].map(|side| side as usize);
    let gemm = kernel.product([m, n, STEPS * k]);
    check::run(&gpu, kernel, &adjust(Case::new("one tile", gemm, Fill::Integers))).unwrap();
    device.take_counters()
}

#[test]
fn no_kernel_has_a_bank_conflict() {
    for kernel in [stock::SET.kernels(), variants::SET.kernels()].concat() {
        for (multiple, extra) in [(8, 0), (4, 2), (2, 1)] {
            let counters = count(kernel, |case| case.padded(multiple, extra));
            assert_eq!(counters.bank_conflict_lines(), [], "{}, padded by {extra}", kernel.name());
        }
    }
}

#[test]
fn the_swizzle_is_what_removes_them() {
    // 48 masks the two bits that the swizzle of a 64-byte row changes.
    let unmask = |line: &str| {
        if line.contains("and.b32") { line.replace(",48;", ",0;") } else { line.to_owned() }
    };
    let unswizzled =
        crate::edited(yardstick(), |ptx| ptx.split_inclusive('\n').map(unmask).collect());
    assert!(count(unswizzled, |case| case).bank_conflicts() > 1000);
}

#[test]
fn each_sector_is_read_once_and_written_once_by_a_warp() {
    for &kernel in stock::SET.kernels() {
        let (tile, counters) = (kernel.tile(), count(kernel, |case| case));
        let read = (tile.m + tile.n) * tile.k * STEPS as u32 * 2;
        // A warp with only 8 columns of 16-bit output shares each sector with its neighbour.
        let warps_across = kernel.spec().warps[1];
        let warp_row_bytes = tile.n / warps_across * kernel.output().bytes() as u32;
        let written = tile.m * warps_across * warp_row_bytes.max(32);
        assert_eq!(counters.global_sectors_read(), u64::from(read / 32), "{}", kernel.name());
        assert_eq!(counters.global_sectors_written(), u64::from(written / 32), "{}", kernel.name());
    }
}

#[test]
fn unaligned_operands_stay_on_tensor_cores() {
    let multiplies = 128 / 16 * (128 / 8) * 2 * STEPS as u64;
    assert_eq!(count(yardstick(), |case| case).matrix_instructions(), multiplies);
    let odd = count(yardstick(), |case| case.padded(2, 1).offsets([1; 4]));
    assert_eq!(odd.matrix_instructions(), multiplies);
}
