//! Products whose K is shared among blocks, and the workspace that they need.

use std::sync::Arc;
use std::thread;

use cudarc::driver::sys::{CUgraphInstantiate_flags, CUstreamCaptureMode};
use cudarc::driver::{CudaGraph, CudaSlice, CudaStream, DevicePtr};
use tilebake::{
    DType, Device, Error, Gemm, Gpu, Layout, Operand, Plan, Pointers, Split, Workspace, f16,
};
use tilebake_cli::ops::gemm::{self, Case, Fill};
use tilebake_cli::stock;
use tilebake_emulator::{FaultKind, Model, Schedule};

use crate::{edited, emulate, kernel};

#[tilebake::gemm_kernels(arch = [sm80, sm90a], output = f32, layouts = nt, tiles = 64x32x64, stages = 3, split = true)]
mod kernels {}

const GPUS: [Model; 2] = [Model::A100, Model::H100];

const fn deep(k: usize) -> Gemm {
    Gemm::new(64, 64, k, DType::F16, Layout::NT).with_output(DType::F32)
}

/// A product of constants on a stream of its own.
struct Side {
    stream: Arc<CudaStream>,
    plan: Plan,
    a: CudaSlice<f16>,
    b: CudaSlice<f16>,
    d: CudaSlice<f32>,
}

impl Side {
    fn new(gpu: &Gpu, stream: Arc<CudaStream>, gemm: Gemm, a: f32) -> Self {
        let filled =
            |value, operand| stream.clone_htod(&vec![f16::from_f32(value); gemm.elements(operand)]);
        let (a, b) = (filled(a, Operand::A).unwrap(), filled(1.0, Operand::B).unwrap());
        let (plan, d) = (gpu.plan(gemm).unwrap(), stream.alloc_zeros(gemm.m() * gemm.n()).unwrap());
        assert!(plan.estimate().parts() > 1, "{gemm} is not split");
        Self { stream, plan, a, b, d }
    }

    fn run(&mut self, scratch: &mut Workspace) -> Result<(), Error> {
        self.plan.run(&self.stream, scratch, &self.a, &self.b, &mut self.d)
    }

    fn capture(&self, scratch: &mut Workspace) -> CudaGraph {
        let stream = &self.stream;
        let pointers = Pointers::new(
            self.a.device_ptr(stream).0,
            self.b.device_ptr(stream).0,
            self.d.device_ptr(stream).0,
        );
        stream.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL).unwrap();
        // SAFETY: the buffers fit the product, and the emulator checks that they outlive each replay.
        unsafe { self.plan.run_raw(stream, scratch, pointers) }.unwrap();
        let flags = CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH;
        stream.end_capture(flags).unwrap().unwrap()
    }

    #[track_caller]
    fn assert_all(&self, value: f32) {
        assert!(self.stream.clone_dtoh(&self.d).unwrap().iter().all(|&sum| sum == value));
    }
}

#[test]
fn a_deep_k_is_split_until_the_sms_are_busy() {
    for device in [Device::A100, Device::H100] {
        let estimate =
            stock::select(device, Gemm::new(16, 1024, 500_000, DType::F16, Layout::NT)).estimate();
        assert!(
            estimate.parts() > 1 && estimate.blocks() * 100 >= 85 * u64::from(device.sms()),
            "{device}"
        );
    }
}

#[test]
fn a_ragged_last_wave_is_shared_out_and_full_waves_are_not() {
    let kernel = kernel("general_sm90a_bf16_nt_128x256x64_s4_c2x1_split");
    let deal = |tiles: usize| {
        kernel
            .estimate(Device::H100, kernel.product([256, 256 * tiles, 16384]))
            .unwrap()
            .partition()
    };
    // 66 clusters make a wave.
    assert_eq!((deal(132).whole_tiles, deal(132).shared_tiles), (132, 0));
    let ragged = deal(132 + 20);
    assert_eq!((ragged.whole_tiles, ragged.shared_tiles, ragged.sharers), (132, 20, 60));
    let streamed = kernel.product([256, 256 * 172, 16384]).with_split(Split::Stream);
    let streamed = kernel.estimate(Device::H100, streamed).unwrap().partition();
    assert_eq!((streamed.whole_tiles, streamed.shared_tiles, streamed.sharers), (132, 40, 66));
    assert_eq!(streamed.span, streamed.steps);
}

#[test]
fn two_streams_with_a_workspace_each_do_not_disturb_each_other() {
    for model in GPUS {
        let (device, gpu) = emulate(&kernels::SET, model);
        thread::scope(|scope| {
            for a in [1.0, 2.0] {
                let (device, gpu) = (&device, &gpu);
                scope.spawn(move || {
                    let mut side =
                        Side::new(gpu, gpu.context().new_stream().unwrap(), deep(16384), a);
                    let mut scratch = gpu.workspace(&side.stream).unwrap();
                    for round in 0..3 {
                        device.set_schedule(Schedule::seeded(round));
                        side.run(&mut scratch).unwrap();
                        side.assert_all(16384.0 * a);
                    }
                });
            }
        });
    }
}

#[test]
fn a_workspace_serves_no_other_stream() {
    let (_, gpu) = emulate(&kernels::SET, Model::A100);
    let mut side = Side::new(&gpu, gpu.context().per_thread_stream(), deep(4096), 1.0);
    let mut foreign = gpu.workspace(&gpu.context().new_stream().unwrap()).unwrap();
    assert_eq!(side.run(&mut foreign), Err(Error::ForeignWorkspace));

    let mut scratch = gpu.workspace(&side.stream).unwrap();
    side.run(&mut scratch).unwrap();
    side.assert_all(4096.0);
}

#[test]
fn a_first_call_can_be_captured_and_survives_a_larger_one() {
    for model in GPUS {
        let (device, gpu) = emulate(&kernels::SET, model);
        let stream = gpu.context().new_stream().unwrap();
        let mut small = Side::new(&gpu, stream.clone(), deep(2048), 1.0);
        let mut large = Side::new(&gpu, stream.clone(), deep(4096).with_n(160), 1.0);
        let mut scratch = gpu.workspace(&stream).unwrap();

        device.take_counters();
        let graph = small.capture(&mut scratch);
        large.run(&mut scratch).unwrap();
        let counters = device.take_counters();
        assert_eq!(
            (counters.launches(), counters.allocations(), counters.synchronizations()),
            (1, 0, 0)
        );

        for a in [3.0, 5.0] {
            stream.memcpy_htod(&vec![f16::from_f32(a); small.a.len()], &mut small.a).unwrap();
            graph.launch().unwrap();
            small.assert_all(2048.0 * a);
        }
        large.assert_all(4096.0);
    }
}

#[test]
fn a_workspace_cannot_be_made_inside_a_capture_and_leaves_it_whole() {
    let (_, gpu) = emulate(&kernels::SET, Model::A100);
    let stream = gpu.context().new_stream().unwrap();
    stream.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL).unwrap();
    assert_eq!(gpu.workspace(&stream).unwrap_err(), Error::Capturing);
    stream
        .end_capture(CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH)
        .unwrap();
}

#[test]
fn the_size_of_a_workspace_is_known_at_compile_time_and_checked_at_a_launch() {
    const FOR_SET: u64 = kernels::SET.workspace_bytes(Device::A100);
    const FOR_PLAN: u64 = kernels::select(Device::A100, deep(4096)).estimate().workspace_bytes();
    let (device, gpu) = emulate(&kernels::SET, Model::A100);
    let mut side = Side::new(&gpu, gpu.context().default_stream(), deep(4096), 1.0);
    assert_eq!(gpu.workspace(&side.stream).unwrap().bytes(), FOR_SET);
    assert_eq!(side.plan.workspace(&side.stream).unwrap().bytes(), FOR_PLAN);

    let mut none =
        gpu.plan(deep(4096).with_split(Split::Parts(1))).unwrap().workspace(&side.stream).unwrap();
    assert_eq!(
        side.run(&mut none).unwrap_err().to_string(),
        format!(
            "the workspace has 0 bytes, and the plan needs {FOR_PLAN}; make it with `plan.workspace`"
        )
    );
    assert_eq!(device.take_counters().launches(), 0);
}

#[test]
fn whichever_block_is_last_the_bits_are_the_same() {
    for name in [
        "pieces_sm80_f16_nt_48x24x32_s3_split",
        "skinny_sm80_f16_f32_nt_8x16x256_skinny_split",
        "tall_sm90a_f16_f32_tt_192x24x32_s2_split",
        "turns_sm90a_f16_nt_64x32x64_s3_pingpong_c2x1_split",
    ] {
        let ((device, gpu), kernel) = (emulate(&stock::SET, Model::H100), kernel(name));
        for split in [Split::Parts(7), Split::Stream] {
            let case =
                Case::sized(kernel, "random", [16, 72, 2048], Fill::Random).split(split).on_sms(16);
            assert!(gpu.plan_with(kernel, case.gemm).unwrap().estimate().parts() > 2, "{name}");
            let bits = |seed| {
                device.set_schedule(Schedule::seeded(seed));
                gemm::output_bits(&gpu, kernel, &case).unwrap()
            };
            let first = bits(0);
            assert!((1..6).all(|seed| bits(seed) == first), "{name}, {split:?}");
        }
    }
}

/// Runs a broken kernel twice on one workspace, and gives the emulator's fault if there is one.
fn with_edit(from: &str, to: &str) -> Option<FaultKind> {
    let (device, gpu) = emulate(&stock::SET, Model::A100);
    let broken =
        edited(kernel("pieces_sm80_f16_nt_16x16x32_s3_split"), |ptx| ptx.replace(from, to));
    let case = Case::sized(broken, "pieces", [16, 16, 512], Fill::Integers).split(Split::Parts(4));
    gemm::run(&gpu, broken, &case.launched(gemm::Launch::Repeated(2)))
        .expect_err("the broken kernel passed");
    device.fault().map(|fault| fault.kind())
}

#[test]
fn a_counter_that_publishes_nothing_or_is_not_reset_is_caught() {
    assert_eq!(with_edit("atom.acq_rel", "atom.relaxed"), Some(FaultKind::GlobalRace));
    with_edit("global.inc.u32", "global.add.u32");
}
