//! A product's bits do not depend on the floating-point mode of any thread.

use std::arch::asm;
use std::collections::HashSet;
use std::sync::{Barrier, Mutex};
use std::thread;

use tilebake::cpu::__private::ScheduleExt;
use tilebake::cpu::{Inputs, Tile};
use tilebake::{DType, Gemm, Layout};

use super::cpus;

/// The standard mode, and one that flushes subnormal numbers and rounds towards zero.
const MODES: [u64; 2] =
    if cfg!(target_arch = "x86_64") { [0x1f80, 0xffc0] } else { [0, 0b111 << 22] };

/// Sets this thread's mode, and gives the one that it had.
fn exchange(mode: u64) -> u64 {
    let mut former = 0u64;
    #[cfg(target_arch = "x86_64")]
    // SAFETY: it writes only `former`, and the test itself computes with no floats.
    unsafe {
        asm!("stmxcsr [{}]", "ldmxcsr [{}]", in(reg) &raw mut former, in(reg) &raw const mode);
        // The lowest bits record exceptions.
        former &= !0x3f;
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: the test itself computes with no floats.
    unsafe {
        asm!("mrs {}, fpcr", "msr fpcr, {}", inout(reg) former, in(reg) mode);
    }
    former
}

#[test]
fn subnormal_numbers_and_rounding_are_the_same_on_every_thread() {
    // Even rows are subnormal. The sum of an odd one is rounded up, to nearest.
    let a = [[1e-42f32, 0.0], [1.0, 0.75 * f32::EPSILON]].repeat(12).concat();
    let want = [[1e-42f32.to_bits(); 32], [1f32.next_up().to_bits(); 32]].repeat(12).concat();
    let gemm = Gemm::new(24, 32, 2, DType::F32, Layout::NN);
    for cpu in cpus() {
        let cpu = cpu.with_threads(2);
        let schedule =
            cpu.plan(gemm).unwrap().schedule().with_blocking("pack", [6, 16, 6, 16, 8, 1], true);
        let plan = cpu.plan_with(schedule.with_threads(2, false), gemm).unwrap();
        // The first call starts the worker, which inherits the caller's mode.
        for mode in [MODES[1], MODES[0]] {
            let (threads, barrier) = (Mutex::new(HashSet::new()), Barrier::new(2));
            let both_take_part = |_: Tile<'_, f32>| {
                if threads.lock().unwrap().insert(thread::current().id()) {
                    barrier.wait();
                }
            };
            let (inputs, mut d) = (Inputs::new(&a, &[1.0f32; 64]), [f32::NAN; 24 * 32]);
            exchange(mode);
            let outcome = plan.run_then(&mut cpu.workspace(), inputs, &mut d, both_take_part);
            assert_eq!(exchange(MODES[0]), mode, "the caller keeps its mode");
            outcome.unwrap();
            assert_eq!(d.map(f32::to_bits)[..], want, "{} in mode {mode:#x}", cpu.isa());
        }
    }
}
