//! The battery and the emulator catch our own kernel when it is broken on purpose.

use tilebake::Kernel;
use tilebake_cli::ops::gemm;
use tilebake_cli::stock;

use crate::{edited, emulate, model_for};

#[tilebake::gemm_kernels(arch = sm80, layouts = nt, tiles = 64x64x64)]
mod sound {}

/// What the emulator, or else the comparison, says of the first case that fails.
pub fn first_failure(kernel: &'static Kernel) -> String {
    let (device, gpu) = emulate(&stock::SET, model_for(kernel.arch()));
    let error = gemm::battery(kernel).iter().find_map(|case| gemm::run(&gpu, kernel, case).err());
    let error = error.expect("the broken kernel passed");
    device.fault().map_or_else(|| format!("{error:#}"), |fault| format!("{:?}", fault.kind()))
}

fn with_edit(from: &str, to: &str) -> String {
    let kernel = sound::SET.kernels()[0];
    first_failure(edited(kernel, |ptx| ptx.replace(from, to)))
}

#[track_caller]
pub fn assert_says(failure: &str, words: &str) {
    assert!(failure.contains(words), "expected `{words}` in: {failure}");
}

#[test]
fn each_block_barrier_is_needed() {
    let kernel = sound::SET.kernels()[0];
    let barriers: Vec<_> = kernel.ptx().match_indices("bar.sync 0;").map(|(at, _)| at).collect();
    assert_eq!(barriers.len(), 4);
    for at in barriers {
        let failure =
            first_failure(edited(kernel, |ptx| format!("{}//{}", &ptx[..at], &ptx[at..])));
        assert!(
            ["Race", "AsyncCopy", "Uninitialized"].iter().any(|kind| failure.contains(kind)),
            "{failure}"
        );
    }
}

#[test]
fn a_wait_one_group_short_is_caught() {
    assert_says(&with_edit("wait_group 2", "wait_group 3"), "AsyncCopy");
}

#[test]
fn a_missing_warp_barrier_is_caught() {
    assert_says(&with_edit("bar.warp.sync -1;", ""), "Race");
}

#[test]
fn a_wrong_type_is_caught() {
    assert_says(&with_edit("f32.f16.f16.f32", "f32.bf16.bf16.f32"), "but should be");
}

#[test]
fn a_wrong_rounding_is_caught() {
    assert_says(&with_edit("cvt.rn.f16x2", "cvt.rz.f16x2"), "but should be");
}

#[test]
fn reading_c_when_beta_is_zero_is_caught() {
    // A C that is not to be read has no address.
    assert_says(&with_edit("setp.eq.f32", "setp.nan.f32"), "OutOfBounds");
}

#[test]
fn an_output_that_is_not_written_is_caught() {
    let silent = |ptx: &str| {
        ptx.split_inclusive('\n').filter(|line| !line.contains("st.global.v4")).collect()
    };
    assert_says(&first_failure(edited(sound::SET.kernels()[0], silent)), "it was not written");
}

#[test]
fn a_store_past_the_edge_is_caught() {
    let kernel = sound::SET.kernels()[0];
    let unmask = |line: &str| match line.find("st.global.v4") {
        Some(at) => line[at..].to_owned(),
        None => line.to_owned(),
    };
    let broken = edited(kernel, |ptx| ptx.lines().map(unmask).collect::<Vec<_>>().join("\n"));
    assert_says(&first_failure(broken), "was written, but is no part of it");
}
