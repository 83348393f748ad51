//! A whole pipelined tensor-core kernel, right and wrong.

use half::bf16;
use tilebake_emulator::{Counters, Fault, FaultKind, Model, Schedule};

use crate::harness::{Gpu, schedules};

pub const PTX: &str = include_str!("gemm.ptx");

/// Multiplies 8 x k by k x n, and checks the product exactly.
fn multiply(ptx: &str, schedule: Schedule, n: usize, k: usize) -> Result<Counters, Fault> {
    let gpu = Gpu::scheduled(Model::A100, schedule);
    let fill =
        |len| (0..len).map(|i: usize| (i.wrapping_mul(0x9e37_79b9) >> 13) as i32 % 4).collect();
    let (a, b): (Vec<i32>, Vec<i32>) = (fill(8 * k), fill(n * k));
    let upload = |values: &[i32]| {
        let bits: Vec<_> =
            values.iter().map(|&value| bf16::from_f32(value as f32).to_bits()).collect();
        gpu.stream.clone_htod(&bits).unwrap()
    };
    let (gpu_a, gpu_b) = (upload(&a), upload(&b));
    let d = gpu.stream.clone_htod(&vec![f32::NAN; 8 * n]).unwrap();
    let arguments = [gpu.address(&gpu_a), gpu.address(&gpu_b), gpu.address(&d), n as u64, k as u64];
    gpu.launch(gpu.function(ptx), [n as u32 / 32, 1, 1], [128, 1, 1], 3 * 12288, &arguments);
    let found = gpu.stream.clone_dtoh(&d).map_err(|_| gpu.device.fault().unwrap())?;

    let dot = |a: &[i32], b: &[i32]| a.iter().zip(b).map(|(a, b)| a * b).sum::<i32>() as f32;
    assert!(a.chunks(k).flat_map(|a| b.chunks(k).map(|b| dot(a, b))).eq(found));
    Ok(gpu.device.take_counters())
}

#[test]
fn a_decode_projection_is_exact_and_reads_its_weights_once() {
    let counters = multiply(PTX, Schedule::default(), 4096, 4096).unwrap();
    assert_eq!(counters.blocks(), 128);
    assert_eq!(counters.matrix_instructions(), 4096 / 8 * 4096 / 16);
    assert_eq!(counters.global_sectors_read(), (4096 + 128 * 8) * 4096 * 2 / 32);
    assert_eq!(counters.global_sectors_written(), 8 * 4096 * 4 / 32);
    assert_eq!(counters.bank_conflicts(), 0);
}

#[test]
fn without_its_swizzle_it_is_right_but_conflicts() {
    let lines: Vec<_> = PTX.lines().filter(|line| !line.ends_with("// swizzle")).collect();
    let counters = multiply(&lines.join("\n"), Schedule::default(), 32, 128).unwrap();
    // Each of four warps runs each `ldmatrix` four times, on four matrices that take 8 wavefronts.
    let loads = (1..).zip(lines).filter(|(_, line)| line.contains("ldmatrix"));
    let expected: Vec<_> = loads.map(|(line, _)| (line, 4 * 4 * 4 * 7)).collect();
    assert_eq!(counters.bank_conflict_lines(), expected);
}

#[test]
fn a_broken_ring_is_caught_under_every_schedule() {
    for schedule in schedules() {
        multiply(PTX, schedule, 64, 1024).unwrap();
        let kind =
            |from, to| multiply(&PTX.replace(from, to), schedule, 64, 1024).unwrap_err().kind();
        assert_eq!(kind("wait_group 1", "wait_group 2"), FaultKind::AsyncCopyNotAwaited);
        assert_eq!(kind("16, 0, %p", "16, 16, %p"), FaultKind::OutOfBounds);
        let unordered = kind("bar.sync 0;", "");
        assert!(matches!(unordered, FaultKind::AsyncCopyNotAwaited | FaultKind::Uninitialized));
    }
}
