//! Which kernels run on which GPUs.

use tilebake::{Arch, Capability, Choice, DType, Device, Error, Gemm, Layout, Mismatch};
use tilebake_cli::ops::gemm::{self, Case, Fill};
use tilebake_cli::{shapes, stock};
use tilebake_emulator::Model;

use crate::{battery, emulate, kernel, model_for};

#[tilebake::gemm_kernels(manifest = "tests/gemm/forms.toml")]
mod forms {}

#[tilebake::gemm_kernels(arch = ["sm80", "sm90a"], layouts = "nn", tiles = [128x128x64], stages = 3)]
mod ampere_and_hopper {}

#[tilebake::gemm_kernels(arch = "sm90", layouts = "nn", tiles = [256x128x64], stages = 4)]
mod roomy {}

const SQUARE: Gemm = Gemm::new(96, 96, 96, DType::F16, Layout::NN);
const LARGE: Gemm = SQUARE.with_m(4096).with_n(4096).with_k(4096);

#[test]
fn each_gpu_takes_its_own_arch_and_each_form_passes_the_battery() {
    for arch in forms::SET.kernels().iter().map(|kernel| kernel.arch()) {
        let (_, gpu) = emulate(&forms::SET, model_for(arch));
        let plan = gpu.plan(Gemm::new(64, 64, 64, DType::F16, Layout::NT)).unwrap();
        assert_eq!(plan.kernel().arch(), arch);
    }
    battery::pass_on_own_gpus(&forms::SET, 0, |_| true);
}

#[test]
fn a_gpu_that_we_have_not_heard_of_takes_the_newest_ptx_that_it_can_run() {
    for ([major, minor], arch) in [
        ([8, 8], Arch::Sm87),
        ([10, 3], Arch::Sm100),
        ([11, 0], Arch::Sm100),
        ([12, 2], Arch::Sm121),
        ([15, 0], Arch::Sm121),
    ] {
        let mut hardware = Device::RTX5090.hardware();
        hardware.capability = Capability::new(major, minor);
        let device = Device::from_hardware(hardware);
        let pick = forms::select(device, Gemm::new(64, 64, 64, DType::F32, Layout::NT));
        assert_eq!(pick.kernel().arch(), arch, "{major}.{minor}");
        assert_every_shape_has_a_kernel(device);
    }
}

/// Whether the hardware can multiply a row's inputs, by NVIDIA's table of compute capabilities.
fn has_type(device: Device, gemm: &Gemm) -> bool {
    let least = match gemm.dtype() {
        DType::E4m3 | DType::E5m2 => Capability::new(8, 9),
        DType::Bf16 => Capability::new(8, 0),
        _ => Capability::new(7, 5),
    };
    device.hardware().capability >= least
}

fn assert_every_shape_has_a_kernel(device: Device) {
    for shape in shapes::parse(include_str!("../../benchmarks/shapes.csv")).unwrap() {
        let pick = stock::try_select(device, shape.gemm());
        assert_eq!(
            pick.is_ok(),
            has_type(device, &shape.gemm()),
            "{device}, {}: {pick:?}",
            shape.name
        );
    }
}

#[test]
fn every_benchmark_shape_has_a_stock_kernel_wherever_the_hardware_has_its_type() {
    Device::DESCRIBED.iter().copied().for_each(assert_every_shape_has_a_kernel);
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
        gemm::run(&gpu, kernel, &Case::new("square", SQUARE, Fill::Integers)).unwrap();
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
            (kernel.arch(), kernel.form().facts().uses_wgmma()),
            (arch, arch == Arch::Sm90a),
            "{model}"
        );
        gemm::run(&gpu, kernel, &Case::new("square", SQUARE, Fill::Integers)).unwrap();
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
    const PICK: Choice = ampere_and_hopper::select(Device::A100, SQUARE);
    let (device, t4) = emulate(&ampere_and_hopper::SET, Model::T4);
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
fn a_power_mode_leaves_an_orin_its_bandwidth() {
    for (model, sms, gb_per_s) in [(Model::Orin, 8, 204), (Model::OrinNx, 4, 102)] {
        let device = tilebake_emulator::Device::builder(model).multiprocessors(sms);
        let context = tilebake::context(device.install().unwrap().ordinal()).unwrap();
        assert_eq!(tilebake::describe(&context).unwrap().hardware().dram_gb_per_s, gb_per_s);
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
    // A tile made for few rows, and nearly two blocks for every SM.
    assert_eq!((PICK.kernel().tile().m, PICK.estimate().blocks()), (8, 256));
}
