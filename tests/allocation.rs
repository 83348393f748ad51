//! Planning and launching take nothing from the heap. The counting allocator needs its own binary.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::ptr;

use cudarc::driver::{result, sys};
use tilebake::target::{self, Target};
use tilebake::{Csr, DType, Gemm, Gpu, InPlace, Inputs, KernelSet, RowIndices, f16};
use tilebake_cli::stock;
use tilebake_dispatch::internal::Code;
use tilebake_emulator::{Device, Model};

thread_local!(static ALLOCATIONS: Cell<usize> = const { Cell::new(0) });

struct Counting;

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's promises are passed on.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// The allocations that a call makes every time. The emulator's records of it grow now and then.
fn allocations(mut call: impl FnMut()) -> usize {
    let mut count = || {
        // The emulator keeps more for a launch that overlaps another.
        result::ctx::synchronize().unwrap();
        let before = ALLOCATIONS.get();
        call();
        ALLOCATIONS.get() - before
    };
    count().min(count()).min(count())
}

/// What the driver itself takes to launch this kernel. The emulator shares our heap.
fn of_a_bare_launch(code: Code) -> usize {
    let mut arguments = [0u64; 256];
    let mut parameters = [ptr::from_mut(&mut arguments).cast(); 2];
    // SAFETY: the text ends with a NUL, the arguments are long enough, and no block is run.
    unsafe {
        let module = result::module::load_data(code.ptx.as_ptr().cast()).unwrap();
        let name = std::ffi::CString::new(code.name).unwrap();
        let function = result::module::get_function(module, name).unwrap();
        let block = (code.threads, 1, 1);
        if code.arch.can_start_early() {
            let mut attribute: sys::CUlaunchAttribute = std::mem::zeroed();
            attribute.id =
                sys::CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
            attribute.value.programmaticStreamSerializationAllowed = 1;
            let mut config: sys::CUlaunchConfig = std::mem::zeroed();
            (config.gridDimX, config.gridDimY, config.gridDimZ) = (2, 1, 1);
            (config.blockDimX, config.blockDimY, config.blockDimZ) = block;
            (config.attrs, config.numAttrs) = (&raw mut attribute, 1);
            return allocations(|| {
                let parameters = parameters.as_mut_ptr();
                sys::cuLaunchKernelEx(&config, function, parameters, ptr::null_mut())
                    .result()
                    .unwrap();
            });
        }
        allocations(|| {
            result::launch_kernel(function, (2, 1, 1), block, 0, ptr::null_mut(), &mut parameters)
                .unwrap();
        })
    }
}

/// A GPU that runs no block.
fn idle(set: &KernelSet, model: Model) -> Gpu {
    let device = Device::builder(model).install().unwrap();
    device.set_block_filter(Some(Vec::new()));
    set.load(&tilebake::context(device.ordinal()).unwrap()).unwrap()
}

#[test]
fn planning_and_launching_allocate_nothing() {
    for (model, side) in [(Model::A100, 8), (Model::H100, 2048)] {
        let gpu = idle(&stock::SET, model);
        let stream = gpu.context().default_stream();
        let gemm = Gemm::new(side, side, side, DType::F16, tilebake::Layout::NT);
        assert_eq!(allocations(|| drop(gpu.plan(gemm).unwrap())), 0);

        let (plan, mut scratch) = (gpu.plan(gemm).unwrap(), gpu.workspace(&stream).unwrap());
        let [zeros, mut d] = [(); 2].map(|()| stream.alloc_zeros::<f16>(side * side).unwrap());
        let ours = allocations(|| plan.run(&stream, &mut scratch, &zeros, &zeros, &mut d).unwrap());
        assert_eq!(plan.kernel().form().facts().uses_tma(), model == Model::H100);
        assert_eq!(ours, of_a_bare_launch(plan.kernel().code()), "{model}");
    }
}

#[tilebake::gemm_kernels(
    name = "everything",
    arch = [sm80, sm90a, cpu],
    layouts = nt,
    tiles = 64x32x32,
    indexed_rows = true,
    epilogue = |first, second, bias: PerColumn, s: Scalar| first * second * s + bias,
)]
mod fused {}

#[test]
fn nor_does_a_call_with_every_kind_of_input() {
    for model in [Model::A100, Model::H100] {
        let gpu = idle(&fused::SET, model);
        let stream = gpu.context().default_stream();
        let plan = gpu.plan(fused::EVERYTHING.with_m(2).with_n(64).with_k(64)).unwrap();
        let mut scratch = gpu.workspace(&stream).unwrap();
        let [zeros, mut d] = [(); 2].map(|()| stream.alloc_zeros::<f16>(64 * 64).unwrap());
        let table = RowIndices::new(&stream, &[1, 0], 2).unwrap();
        let ours = allocations(|| {
            let inputs = Inputs::new(&zeros, &zeros).with_second(&zeros).with_rows(&table);
            let inputs = inputs.with("bias", &zeros).with_scalar("s", 0.5);
            plan.run_with(&stream, &mut scratch, inputs, &mut d).unwrap();
        });
        assert_eq!(ours, of_a_bare_launch(plan.kernel().code()), "{model}");
    }
}

#[test]
fn nor_does_a_replay_of_that_on_the_cpu() {
    let mut cpu = Target::new(fused::CPU_SET.load()).unwrap();
    let plan = cpu.plan(fused::EVERYTHING.with_m(2).with_n(1).with_k(1)).unwrap();
    let [x, mut d] = [[2.0, 3.0], [0.0; 2]].map(|own| cpu.upload(&own.map(f16::from_f32)).unwrap());
    let mut rows = cpu.upload(&[0, 1]).unwrap();
    let inputs = target::Inputs::new(&x, &x).with_second(&x).with_rows(&rows);
    let inputs = inputs.with("bias", &x).with_scalar("s", 0.5);
    let graph = cpu.record(|cpu| plan.run_with(cpu, inputs, &mut d)).unwrap();
    cpu.write(&mut rows, &[1, 0]).unwrap();
    let before = ALLOCATIONS.get();
    cpu.replay(&graph).unwrap();
    assert_eq!(ALLOCATIONS.get(), before);
    assert_eq!(cpu.read(&d).unwrap(), [20.0, 10.0].map(f16::from_f32));
}

#[test]
fn nor_does_a_transform_or_a_sparse_product() {
    let gpu = idle(&stock::SET, Model::H100);
    let stream = gpu.context().default_stream();
    let [x, mut y] = [(); 2].map(|()| stream.alloc_zeros::<f32>(8).unwrap());
    let axpy = stock::AXPY.with_dtype(DType::F32).with_len(8);
    assert_eq!(allocations(|| drop(gpu.plan_transform(axpy).unwrap())), 0);
    let plan = gpu.plan_transform(axpy).unwrap();
    let ours = allocations(|| plan.run(&stream, (2.0, &x, InPlace(0)), &mut y).unwrap());
    assert_eq!(ours, of_a_bare_launch(plan.kernel().code()));

    let matrix = Csr::new(1, 8, &[0, 1], &[3], &[1.0]).unwrap();
    let (plan, mut scratch) =
        (gpu.plan_spmv(stock::CSR, &stream, &matrix).unwrap(), gpu.workspace(&stream).unwrap());
    let ours =
        allocations(|| plan.scaled(2.0, 1.0).run(&stream, &mut scratch, &x, &mut y).unwrap());
    assert_eq!(ours, of_a_bare_launch(plan.kernel().code()));
}
