//! Selection over the stock set. It needs no device.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use tilebake::{CudaVersion, DType, Device, Gemm, Layout, Mismatch, Operand, PtxVersion};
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
        assert!(tiles.is_sorted() && tiles[1] == 16 && tiles[5] == 128, "{device}: {tiles:?}");
    }
}

#[test]
fn an_error_says_what_to_change() {
    let gemm = linear(8, 8, 8);
    let most = Gemm::MAX_EXTENT;
    for (device, gemm, advice) in [
        (Device::L4, Gemm::new(8, 8, 8, DType::F16, Layout::NT), "add \"f16\" to `dtype`"),
        (Device::L4, gemm.with_output(DType::F32), "add \"f32\" to `output`"),
        (Device::L4, Gemm::new(8, 8, 8, DType::Bf16, Layout::TN), "add \"tn\" to `layouts`"),
        (Device::ORIN, gemm, "add \"sm87\" to `arch`"),
        (Device::T4, gemm, "need sm80 or later"),
        (
            Device::L4,
            Gemm::new(8, 8, 8, DType::F32, Layout::NT),
            "there are no kernels for f32 inputs",
        ),
        (Device::L4, gemm.with_output(DType::F16), "bf16 inputs give bf16 or f32 output"),
        (Device::L4.with_driver(CudaVersion::new(11, 7)), gemm, "needs a driver for CUDA 11.8"),
        (Device::L4, linear(most, most, 8), "needs more than 2147483647 blocks"),
        (Device::L4, gemm.with_k(most + 1), "m, n and k can be at most 2147483647"),
        (
            Device::L4,
            gemm.with_pitch(Operand::B, 7),
            "the pitch of B is 7, but must lie between the length of its rows, 8",
        ),
        (Device::L4, gemm.with_pitch(Operand::D, 0), "the pitch of D is 0"),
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

fn extent() -> impl Strategy<Value = usize> {
    prop_oneof![4 => 0..5000usize, 2 => 0..=Gemm::MAX_EXTENT, 1 => any::<usize>(), 1 => Just(Gemm::MAX_EXTENT)]
}

proptest! {
    #![proptest_config(Config { cases: 4000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn at_any_size_the_pick_can_run_and_nothing_is_cheaper(
        device in prop::sample::select(Device::DESCRIBED),
        layout in prop::sample::select(Layout::ALL),
        (m, n, k) in (extent(), extent(), extent()),
        pitch in prop::option::weighted(0.2, extent()),
    ) {
        let gemm = Gemm::new(m, n, k, DType::F16, layout);
        let gemm = pitch.map_or(gemm, |pitch| gemm.with_pitch(Operand::A, pitch));
        let estimates: Vec<_> = stock::SET.kernels().iter().flat_map(|kernel| kernel.estimate(device, gemm)).collect();
        match stock::try_select(device, gemm) {
            Ok(choice) => {
                let (kernel, time) = (choice.kernel(), choice.estimate().microseconds());
                prop_assert_eq!((kernel.dtype(), kernel.output(), kernel.layout()), (DType::F16, DType::F16, layout));
                prop_assert!(kernel.shared_bytes() <= device.hardware().shared_bytes_per_block);
                prop_assert!(choice.estimate().blocks() <= i32::MAX as u64);
                prop_assert!(time.is_finite() && estimates.iter().all(|other| time <= other.microseconds()));
            }
            Err(error) => {
                prop_assert!(estimates.is_empty());
                prop_assert!(matches!(error.mismatch(), Mismatch::Invalid(_) | Mismatch::Grid) || device == Device::T4);
            }
        }
    }
}
