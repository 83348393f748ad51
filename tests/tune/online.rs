//! Tuning by live calls.

use std::sync::Arc;
use std::thread;

use cudarc::driver::sys::{CUgraphInstantiate_flags_enum as Flags, CUstreamCaptureMode};
use cudarc::driver::{CudaContext, CudaSlice, CudaStream, DevicePtr};
use tilebake::__private::{Code, KernelTable, Tables, with_simulated_clock};
use tilebake::{
    Basis, DType, Gemm, Kernel, KernelSet, Layout, OnlineTuner, Plan, Pointers, Workspace, f16,
};

use crate::{a100, bake};

const MANIFEST: &str =
    "arch = 'sm80'\n[[gemm]]\nlayouts = 'nt'\ntiles = ['16x16x16', '32x32x16', '64x32x16']";
/// D += A B, which on ones adds 8.
const GEMM: Gemm = Gemm::new(8, 8, 8, DType::F16, Layout::NT).with_beta(1.0);

/// Against the model, it favours the highest tile.
fn clock(kernel: &Kernel) -> f64 {
    100.0 - f64::from(kernel.tile().m) / 4.0
}

fn tuner(set: KernelSet, context: &Arc<CudaContext>) -> OnlineTuner {
    with_simulated_clock(OnlineTuner::new(set.load(context).unwrap()), clock)
}

struct Caller {
    stream: Arc<CudaStream>,
    scratch: Workspace,
    ones: CudaSlice<f16>,
    d: CudaSlice<f16>,
    calls: u16,
}

impl Caller {
    fn new(tuner: &OnlineTuner) -> Self {
        let stream = tuner.gpu().context().new_stream().unwrap();
        let [ones, d] = [(); 2].map(|()| stream.clone_htod(&[f16::ONE; 64]).unwrap());
        Self { scratch: tuner.gpu().workspace(&stream).unwrap(), stream, ones, d, calls: 0 }
    }

    /// Each call must add the product exactly once.
    fn call(&mut self, plan: &Plan, times: u16) {
        for _ in 0..times {
            plan.run(&self.stream, &mut self.scratch, &self.ones, &self.ones, &mut self.d).unwrap();
            self.count_one();
        }
    }

    fn count_one(&mut self) {
        self.calls += 1;
        let expected = f16::from_f32(f32::from(1 + 8 * self.calls));
        assert_eq!(self.stream.clone_dtoh(&self.d).unwrap(), [expected; 64], "call {}", self.calls);
    }
}

#[test]
fn each_call_runs_once_and_the_winner_can_be_baked() {
    let (_device, context) = a100();
    let tuner = tuner(bake(MANIFEST, None), &context);
    let (plan, mut caller) = (tuner.plan(GEMM).unwrap(), Caller::new(&tuner));
    caller.call(&plan, 20);
    assert_eq!((tuner.unsettled(), plan.basis(), plan.kernel().tile().m), (1, Basis::Modelled, 16));
    assert!(!tuner.to_toml().contains("[[gemm]]"));
    caller.call(&plan, 2);
    assert_eq!(
        (tuner.unsettled(), plan.basis(), plan.kernel().tile().m),
        (0, Basis::Simulated, 64)
    );

    let exported = tuner.to_toml();
    assert!(exported.contains("clock = \"simulated\""), "{exported}");
    let baked = bake(MANIFEST, Some(&exported));
    let again = self::tuner(baked, &context);
    for plan in [tuner.plan(GEMM.with_m(3)).unwrap(), again.plan(GEMM).unwrap()] {
        assert_eq!((plan.basis(), plan.kernel().tile().m), (Basis::Simulated, 64));
    }
    assert_eq!((baked.kernels().len(), again.unsettled()), (3, 0));
    assert_eq!(tuner.plan(GEMM.with_m(9)).unwrap().basis(), Basis::Modelled);
}

#[test]
fn threads_share_a_contest() {
    let (_device, context) = a100();
    let tuner = tuner(bake(MANIFEST, None), &context);
    thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| Caller::new(&tuner).call(&tuner.plan(GEMM).unwrap(), 25));
        }
    });
    Caller::new(&tuner).call(&tuner.plan(GEMM).unwrap(), 22);
    assert_eq!(tuner.plan(GEMM).unwrap().kernel().tile().m, 64);
}

#[test]
fn a_capture_is_neither_timed_nor_spoilt() {
    let (_device, context) = a100();
    let tuner = tuner(bake(MANIFEST, None), &context);
    let (plan, mut captured, mut live) =
        (tuner.plan(GEMM).unwrap(), Caller::new(&tuner), Caller::new(&tuner));
    let [ones, d] =
        [&captured.ones, &captured.d].map(|buffer| buffer.device_ptr(&captured.stream).0);
    // This leaves a timing for the calls during the capture to ask about.
    live.call(&plan, 1);

    captured.stream.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL).unwrap();
    for _ in 0..30 {
        // SAFETY: the buffers have the product's sizes, and outlive the graph and its replay.
        unsafe {
            plan.run_raw(&captured.stream, &mut captured.scratch, Pointers::new(ones, ones, d))
        }
        .unwrap();
    }
    assert_eq!(tuner.unsettled(), 1);
    let graph = captured.stream.end_capture(Flags(0)).unwrap().unwrap();
    graph.launch().unwrap();
    captured.calls += 29;
    captured.count_one();
    assert_eq!((tuner.unsettled(), plan.basis()), (1, Basis::Modelled));
}

#[test]
fn a_kernel_that_cannot_be_compiled_or_launched_is_dropped() {
    let (_device, context) = a100();
    let kernels = bake(MANIFEST, None).kernels();
    let code = kernels[2].code();
    let too_wide = Code { threads: 2 * code.threads, ..code };
    let broken = [Code { ptx: "not PTX\0", ..code }, too_wide]
        // SAFETY: it runs only on the emulator, which checks every access.
        .map(|code| &*Box::leak(Box::new(unsafe { kernels[2].with_code(code) })));
    let gemms = KernelTable::plain([&kernels[..2], &broken].concat().leak());
    let tuner = tuner(Tables { gemms, ..Tables::EMPTY }.into_set(), &context);
    let plan = tuner.plan(GEMM).unwrap();
    Caller::new(&tuner).call(&plan, 16);
    assert_eq!((tuner.unsettled(), plan.kernel().tile().m), (0, 32));
}

#[test]
fn with_no_clock_the_model_s_pick_stays_and_nothing_is_exported() {
    let (_device, context) = a100();
    let tuner = OnlineTuner::new(bake(MANIFEST, None).load(&context).unwrap());
    let plan = tuner.plan(GEMM).unwrap();
    Caller::new(&tuner).call(&plan, 3);
    assert_eq!((tuner.unsettled(), plan.basis()), (0, Basis::Modelled));
    assert!(!tuner.to_toml().contains("[[gemm]]"));
}
