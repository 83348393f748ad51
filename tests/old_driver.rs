//! The driver's version belongs to the process, so this test has one to itself.

use tilebake::{Arch, DType, Error, Gemm, Layout};
use tilebake_cli::ops::gemm::{self, Case, Fill};
use tilebake_emulator::{Model, set_driver_version};

#[tilebake::gemm_kernels(arch = ["sm80", "sm120"], dtype = "bf16", layouts = "nt", tiles = [32x32x32])]
mod both {}

#[tilebake::gemm_kernels(arch = "sm120", dtype = "bf16", layouts = "nt", tiles = [32x32x32])]
mod newest {}

#[test]
fn an_old_driver_gets_older_ptx_or_an_error_with_both_versions() {
    tilebake_emulator::install(Model::Rtx5090).unwrap();
    let gemm = Gemm::new(40, 40, 40, DType::Bf16, Layout::NT).with_beta(1.0);

    set_driver_version(10020);
    let error = tilebake::context(0).unwrap_err();
    assert!(matches!(error, Error::OldDriver { .. }) && !error.is_no_driver());
    assert_eq!(error.to_string(), "the NVIDIA driver is for CUDA 10.2; update it to 11.4 or later");

    for (version, arch) in [(11040, Arch::Sm80), (12000, Arch::Sm80), (12080, Arch::Sm120)] {
        set_driver_version(version);
        let gpu = both::SET.load(&tilebake::context(0).unwrap()).unwrap();
        gpu.preload().unwrap();
        let kernel = gpu.plan(gemm).unwrap().kernel();
        assert_eq!(kernel.arch(), arch);
        gemm::run(&gpu, kernel, &Case::new("old driver", gemm, Fill::Integers)).unwrap();
    }

    // Such a driver does not number its contexts, and still no handle loads a second copy.
    set_driver_version(11040);
    let device = tilebake_emulator::Device::builder(Model::A100).install().unwrap();
    for _ in 0..3 {
        let gpu = both::SET.load(&tilebake::context(device.ordinal()).unwrap()).unwrap();
        let kernel = gpu.plan(gemm).unwrap().kernel();
        gemm::run(&gpu, kernel, &Case::new("new handle", gemm, Fill::Integers)).unwrap();
    }
    assert_eq!(device.take_counters().modules_loaded(), 1);

    set_driver_version(12000);
    let gpu = newest::SET.load(&tilebake::context(0).unwrap()).unwrap();
    assert_eq!(
        gpu.plan(gemm).unwrap_err().to_string(),
        "no kernel fits 40x40x40 bf16 nt on this GPU (sm120): the nearest is PTX 8.7, which needs a \
         driver for CUDA 12.8, and this one is for CUDA 12.0; update the driver or bake an older arch"
    );
}
