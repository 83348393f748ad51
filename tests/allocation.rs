//! Planning and launching take nothing from the heap. The counting allocator needs its own binary.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::ptr;

use cudarc::driver::{DevicePtr, result};
use tilebake::{DType, Gemm, f16};
use tilebake_cli::stock;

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

/// The allocations of a call that has been made once before.
fn allocations(mut call: impl FnMut()) -> usize {
    call();
    let before = ALLOCATIONS.get();
    call();
    ALLOCATIONS.get() - before
}

/// The emulator shares our heap, so a launch is compared with a bare call to the driver.
#[test]
fn planning_and_launching_allocate_nothing() {
    let device = tilebake_emulator::install(tilebake_emulator::Model::A100).unwrap();
    device.set_block_filter(Some(Vec::new()));
    let context = tilebake::context(0).unwrap();
    let (stream, gpu) = (context.default_stream(), stock::SET.load(&context).unwrap());
    let gemm = Gemm::new(8, 8, 8, DType::F16, tilebake::Layout::NT);
    assert_eq!(allocations(|| drop(gpu.plan(gemm).unwrap())), 0);

    let (plan, mut scratch) = (gpu.plan(gemm).unwrap(), gpu.workspace(&stream).unwrap());
    let (ones, mut d) =
        (stream.clone_htod(&[f16::ONE; 64]).unwrap(), stream.alloc_zeros::<f16>(64).unwrap());
    let ours = allocations(|| plan.run(&stream, &mut scratch, &ones, &ones, &mut d).unwrap());

    let kernel = plan.kernel();
    let mut arguments = [ones.device_ptr(&stream).0; 16];
    let mut parameters = [ptr::from_mut(&mut arguments).cast()];
    // SAFETY: the text ends with a NUL, the arguments are long enough, and no block is run.
    let bare = unsafe {
        let module = result::module::load_data(kernel.spec().ptx.as_ptr().cast()).unwrap();
        let name = std::ffi::CString::new(kernel.name()).unwrap();
        let function = result::module::get_function(module, name).unwrap();
        let block = (kernel.threads(), 1, 1);
        allocations(|| {
            result::launch_kernel(function, (1, 1, 1), block, 0, ptr::null_mut(), &mut parameters)
                .unwrap();
        })
    };
    assert_eq!(ours, bare);
}
