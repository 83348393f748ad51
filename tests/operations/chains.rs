//! Dependent launches of transforms and SpMV, each of which reads what the one before has written.

use cudarc::driver::DevicePtr;
use tilebake::{Csr, Gpu, RawArgument, SpmvKernel, TransformKernel};
use tilebake_cli::stock;
use tilebake_dispatch::internal::Code;
use tilebake_emulator::{FaultKind, Model};

use crate::emulate;

const LEN: usize = 96;

/// A kernel's code, or that without its wait.
fn code(code: Code, waits: bool) -> Code {
    let ptx = code.ptx.replace("griddepcontrol.wait;", "");
    if waits { code } else { Code { ptx: ptx.leak(), ..code } }
}

/// Goes from x to y, back, and to y again, from 0, 1, 2 and so on. Gives y, or the fault.
fn chain(model: Model, launcher: impl Fn(&Gpu) -> Launch) -> Result<Vec<f32>, FaultKind> {
    let (device, _, gpu) = emulate(stock::SET, model);
    let stream = gpu.context().default_stream();
    let start = Vec::from_iter((0..LEN).map(|item| item as f32));
    let buffers = [(); 2].map(|()| stream.clone_htod(&start).unwrap());
    let [x, y] = buffers.each_ref().map(|buffer| buffer.device_ptr(&stream).0);
    let mut launch = launcher(&gpu);
    for (from, to) in [(x, y), (y, x), (x, y)] {
        launch(from, to);
    }
    stream.clone_dtoh(&buffers[1]).map_err(|_| device.fault().unwrap().kind())
}

type Launch = Box<dyn FnMut(u64, u64)>;

#[test]
fn transforms_start_early_and_wait_for_their_input() {
    let run = |name, waits| {
        let own = stock::SET.transform_kernels().iter().find(|own| own.name().starts_with(name));
        let own = own.unwrap();
        // SAFETY: it runs only on the emulator, which checks every access.
        let kernel = unsafe {
            TransformKernel::from_parts(code(own.code(), waits), own.transform(), own.policy())
        };
        let kernel = &*Box::leak(Box::new(kernel));
        chain(Model::H100, |gpu| {
            let plan = gpu.plan_transform_with(kernel, kernel.transform().with_len(LEN)).unwrap();
            let stream = gpu.context().default_stream();
            Box::new(move |from, to| {
                let from = RawArgument::Address(from);
                // SAFETY: both buffers have that many items, and outlive the launches.
                _ = unsafe { plan.run_raw(&stream, &[RawArgument::Integer(1), from, from], &[to]) };
            })
        })
    };
    let right = Vec::from_iter((0..LEN).map(|item| 8.0 * item as f32));
    assert_eq!(run("axpy_sm90_f32", true), Ok(right.clone()));
    assert_eq!(run("axpy_sm90_f32", false), Err(FaultKind::MissingGridWait));
    // One that has no wait is launched as usual.
    assert_eq!(run("axpy_sm80_f32", true), Ok(right));
}

#[test]
fn so_does_spmv() {
    let run = |name, waits| {
        let own = stock::SET.spmv_kernels().iter().find(|own| own.name() == name).unwrap();
        // SAFETY: it runs only on the emulator, which checks every access.
        let kernel =
            unsafe { SpmvKernel::from_parts(code(own.code(), waits), own.spmv(), own.method()) };
        let kernel = &*Box::leak(Box::new(kernel));
        chain(Model::H100, |gpu| {
            // It doubles x, and turns it round.
            let offsets = Vec::from_iter(0..=LEN as u32);
            let columns = Vec::from_iter((0..LEN as u32).rev());
            let csr = Csr::new(LEN, LEN, &offsets, &columns, &[2.0f32; LEN]).unwrap();
            let stream = gpu.context().default_stream();
            let plan = gpu.plan_spmv_with(kernel, &stream, &csr).unwrap();
            let mut scratch = plan.workspace(&stream).unwrap();
            // SAFETY: both buffers have that many items, and outlive the launches.
            Box::new(move |x, y| _ = unsafe { plan.run_raw(&stream, &mut scratch, x, y) })
        })
    };
    let right = Vec::from_iter((0..LEN).rev().map(|item| 8.0 * item as f32));
    assert_eq!(run("csr_sm90_f32_f32_balanced", true), Ok(right.clone()));
    assert_eq!(run("csr_sm90_f32_f32_balanced", false), Err(FaultKind::MissingGridWait));
    assert_eq!(run("csr_sm75_f32_f32_balanced", true), Ok(right));
}
