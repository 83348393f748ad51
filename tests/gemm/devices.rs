//! Which kernels run on which GPUs.

use tilebake::{Arch, Choice, DType, Device, Error, Gemm, Layout, Mismatch};
use tilebake_cli::check::{self, Case, Fill};
use tilebake_cli::stock;
use tilebake_emulator::Model;

use crate::{battery, emulate, kernel};

#[tilebake::gemm_kernels(
    arch = [sm80, sm86, sm87, sm89, sm90, sm90a, sm100, sm120, sm121],
    dtype = bf16,
    layouts = nt,
    tiles = 32x32x32,
    stages = 3,
)]
mod every_arch {}

#[tilebake::gemm_kernels(arch = ["sm80", "sm90a"], layouts = "nn", tiles = [128x128x64], stages = 3)]
mod ampere_and_hopper {}

#[tilebake::gemm_kernels(arch = "sm90", layouts = "nn", tiles = [256x128x64], stages = 4)]
mod roomy {}

const SQUARE: Gemm = Gemm::new(96, 96, 96, DType::F16, Layout::NN);
const LARGE: Gemm = SQUARE.with_m(4096).with_n(4096).with_k(4096);

#[test]
fn each_gpu_takes_its_own_arch_and_passes_the_battery() {
    for (model, arch) in [
        (Model::A100, Arch::Sm80),
        (Model::Rtx3090, Arch::Sm86),
        (Model::Orin, Arch::Sm87),
        (Model::L4, Arch::Sm89),
        (Model::H200, Arch::Sm90a),
        (Model::B200, Arch::Sm100),
        (Model::Rtx5090, Arch::Sm120),
    ] {
        let (_, gpu) = emulate(&every_arch::SET, model);
        let plan = gpu.plan(Gemm::new(64, 64, 64, DType::Bf16, Layout::NT)).unwrap();
        assert_eq!(plan.kernel().arch(), arch, "{model}");
        battery::pass(&every_arch::SET, model, 0, |kernel| kernel.arch() == arch);
    }
}

#[test]
fn hopper_code_is_not_offered_to_later_gpus() {
    for (model, arch) in
        [(Model::H100, Arch::Sm90a), (Model::B200, Arch::Sm80), (Model::Rtx5090, Arch::Sm80)]
    {
        let (_, gpu) = emulate(&ampere_and_hopper::SET, model);
        gpu.preload().unwrap();
        let kernel = gpu.plan(LARGE).unwrap().kernel();
        assert_eq!(kernel.arch(), arch, "{model}");
        check::run(&gpu, kernel, &Case::new("square", SQUARE, Fill::Integers)).unwrap();
    }
}

#[test]
fn sm90_gives_hopper_its_own_kernels_and_later_gpus_portable_ones() {
    #[tilebake::gemm_kernels(arch = "sm90", layouts = "nn")]
    mod plain {}

    for (model, arch) in
        [(Model::H100, Arch::Sm90a), (Model::B200, Arch::Sm90), (Model::Rtx5090, Arch::Sm90)]
    {
        let (_, gpu) = emulate(&plain::SET, model);
        let kernel = gpu.plan(LARGE).unwrap().kernel();
        assert_eq!(
            (kernel.arch(), kernel.form().is_persistent()),
            (arch, arch == Arch::Sm90a),
            "{model}"
        );
        check::run(&gpu, kernel, &Case::new("square", SQUARE, Fill::Integers)).unwrap();
    }
}

#[test]
fn a_tile_too_large_for_the_gpu_is_passed_over_or_refused() {
    let large = Gemm::new(8192, 8192, 8192, DType::Bf16, Layout::NT);
    let (_, a100) = emulate(&stock::SET, Model::A100);
    assert_eq!(a100.plan(large).unwrap().kernel().tile().n, 256);
    let (_, l4) = emulate(&stock::SET, Model::L4);
    assert_eq!(l4.plan(large).unwrap().kernel().tile().n, 128);
    let forced = l4.plan_with(kernel("general_sm80_bf16_nt_128x256x64_s3"), large);
    assert!(matches!(forced, Err(Error::NoKernel(_))));

    let (_, rtx5090) = emulate(&roomy::SET, Model::Rtx5090);
    assert_eq!(
        rtx5090.plan(SQUARE).unwrap_err().to_string(),
        "no kernel fits 96x96x96 f16 nn on this GPU (sm120): the nearest needs 196608 bytes of \
         shared memory, and the GPU allows 101376; bake a smaller tile or fewer stages"
    );
}

#[test]
fn a_gpu_without_kernels_is_an_error_however_they_are_loaded() {
    const PICK: Choice = stock::select(Device::A100, SQUARE);
    let (device, t4) = emulate(&stock::SET, Model::T4);
    for error in [t4.plan(SQUARE).err(), t4.preload().err(), PICK.load(t4.context()).err()] {
        assert!(
            matches!(error, Some(Error::NoKernel(error)) if error.mismatch() == Mismatch::Arch)
        );
    }
    assert_eq!(device.take_counters().modules_loaded(), 0);
}

/// The emulator's figures were written down apart from ours.
#[test]
fn descriptions_agree_with_what_the_driver_reports() {
    assert_eq!(Model::ALL.len(), Device::DESCRIBED.len());
    for &model in Model::ALL {
        let described = Device::from_name(model.name()).unwrap().hardware();
        assert_eq!(emulate(&stock::SET, model).1.device().hardware(), described, "{model}");
    }
}

#[test]
fn a_constant_pick_is_the_run_time_pick() {
    const DECODE: Gemm = Gemm::new(8, 4096, 4096, DType::Bf16, Layout::NT);
    const PICK: Choice = stock::select(Device::H100, DECODE);
    let (_, gpu) = emulate(&stock::SET, Model::H100);
    let plan = gpu.plan(DECODE).unwrap();
    assert!(std::ptr::eq(plan.kernel(), PICK.kernel()));
    assert_eq!(plan.estimate(), PICK.estimate());
    // A tile made for few rows, and a block for nearly every SM.
    assert_eq!((PICK.kernel().tile().m, PICK.estimate().blocks()), (8, 128));
}
