//! Selection over the stock set. It needs no device.

mod model;
mod properties;
mod steering;

use tilebake::{
    CudaVersion, DType, Device, Form, Gemm, Kernel, Layout, Math, Operand, PtxVersion, Scaling,
    Split,
};
use tilebake_cli::stock;

const fn linear(m: usize, n: usize, k: usize) -> Gemm {
    Gemm::new(m, n, k, DType::Bf16, Layout::NT)
}

#[tilebake::gemm_kernels(arch = "sm89", dtype = "bf16", layouts = "nt", tiles = [16x8x16])]
mod narrow {}

#[test]
fn the_tile_grows_with_the_rows() {
    for device in [Device::A100, Device::H100] {
        let rows = |m| stock::select(device, linear(m, 4096, 4096)).kernel().tile().m;
        let tiles = [1, 8, 32, 128, 512, 4096].map(rows);
        assert!(tiles.is_sorted() && tiles[1] == 8 && tiles[5] == 128, "{device}: {tiles:?}");
    }
}

#[test]
fn with_a_short_k_one_tile_is_stored_while_another_is_multiplied() {
    for gemm in [linear(8192, 8192, 64), linear(2048, 2048, 128).with_batches([4, 8])] {
        assert_eq!(stock::select(Device::H100, gemm).kernel().form(), Form::PingPong, "{gemm}");
        let schedule = stock::select(Device::A100, gemm).kernel().config().schedule;
        assert!(schedule.blocks_per_sm > 1, "{gemm}");
    }
}

#[test]
fn the_layers_of_the_decoding_suites_are_declared() {
    let shapes = tilebake_cli::shapes::parse(include_str!("../../benchmarks/shapes.csv")).unwrap();
    let suites = ["trtllm", "llm-decode", "llm-batch"];
    let layers: Vec<_> = shapes.iter().filter(|shape| suites.contains(&&*shape.suite)).collect();
    assert!(!layers.is_empty());
    for shape in layers {
        let gemm = shape.gemm();
        let devices: &[_] = if gemm.dtype().is_fp8() || shape.suite == "llm-batch" {
            &[Device::H100]
        } else {
            &[Device::A100, Device::H100]
        };
        for &device in devices {
            let fits =
                |kernel: &&Kernel| kernel.is_specialised() && kernel.estimate(device, gemm).is_ok();
            assert!(stock::SET.kernels().iter().any(fits), "{} on {device}", shape.name);
        }
    }
}

#[test]
fn an_error_says_what_to_change() {
    let gemm = linear(8, 8, 8);
    let (most, int8) = (Gemm::MAX_EXTENT, Gemm::new(8, 8, 8, DType::I8, Layout::NT));
    for (device, gemm, advice) in [
        (Device::L4, Gemm::new(8, 8, 8, DType::F16, Layout::NT), "add \"f16\" to `dtype`"),
        (Device::L4, gemm.with_output(DType::F32), "add \"f32\" to `output`"),
        (Device::L4, Gemm::new(8, 8, 8, DType::Bf16, Layout::TN), "add \"tn\" to `layouts`"),
        (Device::ORIN, gemm, "add \"sm87\" to `arch`"),
        (Device::T4, gemm, "bf16 needs sm80 or later"),
        (Device::L4, Gemm::new(8, 8, 8, DType::F32, Layout::NT), "add \"f32\" to `dtype`"),
        (Device::L4, gemm.with_output(DType::F16), "bf16 inputs give bf16 or f32 output"),
        (Device::L4.with_driver(CudaVersion::new(11, 7)), gemm, "needs a driver for CUDA 11.8"),
        (Device::L4, linear(most, most, 8), "needs more than 2147483647 blocks"),
        (Device::L4, gemm.with_k(most + 1), "each batch dimension can be at most 2147483647"),
        (
            Device::L4,
            gemm.with_pitch(Operand::D, 7),
            "the pitch of D is 7, but must be at least the length of its rows, 8",
        ),
        (Device::L4, gemm.with_pitch(Operand::B, most + 1), "but can be at most 2147483647"),
        (Device::L4, gemm.with_pitch(Operand::D, 0), "the pitch of D is 0"),
        (Device::L4, gemm.with_batch(most + 1), "each batch dimension can be at most"),
        (Device::L4, gemm.with_batch(2).with_stride(Operand::D, 63), "the matrices of D overlap"),
        (Device::L4, gemm.with_batch(2).with_stride(Operand::D, 0), "the matrices of D overlap"),
        (
            Device::L4,
            gemm.with_batch(3).with_stride(Operand::A, 1 << 62),
            "A spans more than 2^63 bytes",
        ),
        (Device::L4, gemm.with_math(Math::Tf32), "tf32 math is for f32 inputs"),
        (Device::L4, gemm.with_scaling(Scaling::Row), "scales are for e4m3 and e5m2 inputs"),
        (Device::L4, gemm.with_sm_limit(0), "the limit on SMs must be 1 or more"),
        (Device::L4, gemm.with_split(Split::Parts(0)), "K can be split in 1 part or more"),
        (
            Device::L4,
            gemm.with_split(Split::Stream).with_batch_invariance(true),
            "in batch-invariant mode only in 1",
        ),
        (Device::L4, gemm.with_k(64).with_split(Split::Parts(2)), "bake it with `split = true`"),
        (Device::H100, int8, "add \"i8\" to `dtype`"),
        (Device::H100, int8.with_alpha(0.5), "alpha and beta must be whole numbers"),
        (Device::H100, int8.with_beta(f64::NAN), "alpha and beta must be whole numbers"),
    ] {
        let error = narrow::try_select(device, gemm).unwrap_err().to_string();
        assert!(error.starts_with(&format!("no kernel fits {gemm} on {device}: ")), "{error}");
        assert!(error.contains(advice), "{error}");
    }
}

#[test]
fn ptx_versions_map_to_the_releases_that_brought_them() {
    let release = |(major, minor)| PtxVersion::new(major, minor).oldest_driver().to_string();
    let versions = [(6, 3), (6, 5), (7, 0), (7, 8), (8, 0), (8, 5), (8, 6), (8, 8), (9, 0)];
    assert_eq!(
        versions.map(release),
        ["10.0", "10.2", "11.0", "11.8", "12.0", "12.5", "12.7", "12.9", "13.0"]
    );
}
