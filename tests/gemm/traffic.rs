//! What the emulator counts while the kernels run.

use std::collections::BTreeSet;

use cudarc::driver::DevicePtr;
use tilebake::{DType, Form, Gemm, Kernel, Layout, Operand, Pointers, Split};
use tilebake_cli::ops::gemm::{self, Case, Division, Fill};
use tilebake_cli::stock;
use tilebake_emulator::{Counters, Model};

use crate::{all_kernels, edited, emulate, kernel, model_for, yardstick};

/// Enough for the steady loop to run.
fn steps(kernel: &Kernel) -> usize {
    kernel.stages() as usize + 2
}

/// Counts one whole tile, through both loops and the epilogue.
fn count(kernel: &'static Kernel, adjust: impl FnOnce(Case) -> Case) -> Counters {
    let (device, gpu) = emulate(&stock::SET, model_for(kernel.arch()));
    let [m, n, k] = [kernel.tile().m, kernel.tile().n, kernel.tile().k].map(|side| side as usize);
    let gemm = kernel.product([m, n, steps(kernel) * k]).with_split(Split::Parts(1));
    gemm::run(
        &gpu,
        kernel,
        &adjust(Case::new("one tile", gemm, Fill::Integers).divided(Division::One)),
    )
    .unwrap();
    device.take_counters()
}

/// A declared shape changes no address in shared memory, nor does bf16 in place of f16.
fn general_kernels() -> impl Iterator<Item = &'static Kernel> {
    let repeats = |kernel: &Kernel| {
        kernel.dtype() == DType::F16
            && stock::SET.kernels().iter().any(|own| own.name() == kernel.name())
    };
    all_kernels().into_iter().filter(move |kernel| !kernel.is_specialised() && !repeats(kernel))
}

#[test]
fn no_kernel_has_a_bank_conflict() {
    let mut conflicts = Vec::new();
    for kernel in general_kernels() {
        for bytes in BTreeSet::from([16, 4, 1].map(|bytes| kernel.dtype().bytes().max(bytes))) {
            let lines = count(kernel, |case| case.rows_on(bytes)).bank_conflict_lines();
            if let Some(&(line, _)) = lines.first() {
                let text = kernel.ptx().lines().nth(line as usize - 1).unwrap();
                let total: u64 = lines.iter().map(|(_, count)| count).sum();
                conflicts.push(format!("{}, rows on {bytes}: {total}, from{text}", kernel.name()));
            }
        }
    }
    assert!(conflicts.is_empty(), "{}", conflicts.join("\n"));
}

#[test]
fn the_swizzle_is_what_removes_them() {
    // 48 masks the two bits that the swizzle of a 64-byte row changes.
    let unmask = |line: &str| {
        if line.contains("and.b32") { line.replace(",48;", ",0;") } else { line.to_owned() }
    };
    let unswizzled = edited(yardstick(), |ptx| ptx.split_inclusive('\n').map(unmask).collect());
    assert!(count(unswizzled, |case| case).bank_conflicts() > 500);
}

#[test]
fn each_sector_is_read_once_and_written_once_by_a_warp() {
    let stock = stock::SET.kernels().iter().filter(|kernel| !kernel.is_specialised());
    // These also read a table.
    let stock = stock.filter(|kernel| !kernel.has_indexed_rows());
    let stock = stock.filter(|kernel| kernel.smallest_product().groups().is_none());
    let kernels: Vec<_> = stock.filter(|kernel| kernel.form() == Form::Multistage).collect();
    assert!(!kernels.is_empty());
    for &kernel in kernels {
        let (tile, counters) = (kernel.tile(), count(kernel, |case| case));
        let read = (tile.m + tile.n * kernel.epilogue().products())
            * tile.k
            * (steps(kernel) * kernel.dtype().bytes()) as u32;
        let written = tile.m * tile.n * kernel.output().bytes() as u32;
        assert_eq!(counters.global_sectors_read(), u64::from(read / 32), "{}", kernel.name());
        assert_eq!(counters.global_sectors_written(), u64::from(written / 32), "{}", kernel.name());
    }
}

#[test]
fn a_cluster_reads_the_tile_that_it_shares_once() {
    let kernel = kernel("general_sm90a_bf16_nt_128x256x64_s4_c2x1_split");
    let counters = count(kernel, |case| case.with(|gemm| gemm.with_m(256)));
    assert_eq!(counters.bulk_bytes_read(), (256 + 256) * 64 * steps(kernel) as u64 * 2);
}

#[test]
fn unaligned_operands_stay_on_tensor_cores() {
    let multiplies = 128 / 16 * (128 / 8) * 2 * steps(yardstick()) as u64;
    assert_eq!(count(yardstick(), |case| case).matrix_instructions(), multiplies);
    let odd = count(yardstick(), |case| case.padded(2, 1).offsets([1; 4]));
    assert_eq!(odd.matrix_instructions(), multiplies);
}

/// Every block runs, at full size: a declared layer, and for each form one that is not.
#[test]
fn decoding_reads_the_weights_once_for_each_row_of_tiles() {
    let linear = |m, n, k| Gemm::new(m, n, k, DType::Bf16, Layout::NT);
    let products = [
        linear(1, 896, 4864),
        linear(8, 1000, 4008),
        linear(24, 2056, 2048),
        linear(100, 520, 8192),
        Gemm::new(3, 2048, 2000, DType::F16, Layout::NN),
    ];
    for model in [Model::A100, Model::H100] {
        let (device, gpu) = emulate(&stock::SET, model);
        let stream = gpu.context().default_stream();
        for gemm in products {
            let plan = gpu.plan(gemm).unwrap();
            let buffers = [Operand::A, Operand::B, Operand::D]
                .map(|operand| stream.alloc_zeros::<u16>(gemm.elements(operand)).unwrap());
            let [a, b, d] = buffers.each_ref().map(|buffer| buffer.device_ptr(&stream).0);
            // SAFETY: the buffers fit the product, and the emulator has finished on return.
            unsafe {
                plan.run_raw(&stream, &mut plan.workspace(&stream).unwrap(), Pointers::new(a, b, d))
            }
            .unwrap();

            let counters = device.take_counters();
            let share = counters.bytes_read_from(b) as f64 / buffers[1].num_bytes() as f64;
            let down = plan.estimate().partition().down;
            assert!(down == 1 || gemm.m() > 8, "{gemm} on {model}");
            let share = share / f64::from(down);
            assert!((1.0..=1.05).contains(&share), "{gemm} on {}: {share}", plan.kernel().name());
        }
    }
}
