//! What the generator bakes for a whole model's layers, judged by the cost model.

use std::sync::LazyLock;

use tilebake::__private::Tables;
use tilebake::{DType, Device, Gemm, KernelSet};
use tilebake_build::internal as build;

use crate::linear;

/// Llama 3 8B's: qkv, o, gate and up, down, and the logits.
const LAYERS: [[usize; 2]; 5] =
    [[6144, 4096], [4096, 4096], [28672, 4096], [4096, 14336], [128256, 4096]];

fn llama(arch: &str) -> KernelSet {
    let shapes = LAYERS.map(|[n, k]| format!("{{ m = '1..=8192', n = {n}, k = {k} }}")).join(", ");
    let manifest = format!("arch = '{arch}'\n[[gemm]]\ndtype = 'bf16'\nshapes = [{shapes}]");
    Tables {
        gemms: build::KernelSet::from_toml(&manifest, "").unwrap().leak::<Gemm>(),
        ..Tables::EMPTY
    }
    .into_set()
}

static HOPPER: LazyLock<KernelSet> = LazyLock::new(|| llama("sm90a"));

#[test]
fn one_more_row_past_a_power_of_two_costs_little() {
    let time = |gemm: Gemm| HOPPER.select(Device::H100, gemm).unwrap().estimate().microseconds();
    for m in [256, 512] {
        let steps = LAYERS.map(|[n, k]| time(linear(m + 1, n, k)) / time(linear(m, n, k)));
        let geomean = steps.iter().product::<f64>().powf(1.0 / steps.len() as f64);
        assert!(geomean <= 1.12, "past {m}: {geomean} from {steps:?}");
    }
}

#[test]
fn a_model_has_a_kernel_for_8_rows_in_each_layer_and_stays_small() {
    for set in [*HOPPER, llama("sm80")] {
        for [n, k] in LAYERS {
            let decodes = |kernel: &&tilebake::Kernel| {
                kernel.tile().m == 8 && kernel.estimate(Device::H100, linear(1, n, k)).is_ok()
            };
            assert!(set.kernels().iter().any(decodes), "{n}x{k}");
        }
        let bytes: usize = set.kernels().iter().map(|kernel| kernel.ptx().len()).sum();
        assert!(bytes < 2_500_000, "{bytes}");
    }
}

#[test]
fn a_part_with_slower_tensor_cores_is_not_rated_as_its_architecture() {
    let gemm = Gemm::new(8192, 8192, 8192, DType::Bf16, tilebake::Layout::NT);
    // Their data sheets give 148 and 165 TFLOP/s.
    for (device, rated) in [(Device::H20, 148.0), (Device::RTX4090, 165.0)] {
        let peak_us = tilebake_cli::stock::select(device, gemm).estimate().roofline_microseconds();
        let tflops = 2.0 * 8192f64.powi(3) / peak_us / 1e6;
        assert!((0.9..1.1).contains(&(tflops / rated)), "{device}: {tflops}");
    }
}
