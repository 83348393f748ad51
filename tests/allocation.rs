//! Planning and launching take nothing from the heap. The counting allocator needs its own binary.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::ptr;

use cudarc::driver::result;
use tilebake::{DType, Gemm, f16};
use tilebake_cli::stock;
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
        let before = ALLOCATIONS.get();
        call();
        ALLOCATIONS.get() - before
    };
    count().min(count()).min(count())
}

/// The emulator shares our heap, so a launch is compared with a bare call to the driver.
#[test]
fn planning_and_launching_allocate_nothing() {
    for (model, side) in [(Model::A100, 8), (Model::H100, 2048)] {
        let device = Device::builder(model).install().unwrap();
        device.set_block_filter(Some(Vec::new()));
        let context = tilebake::context(device.ordinal()).unwrap();
        let (stream, gpu) = (context.default_stream(), stock::SET.load(&context).unwrap());
        let gemm = Gemm::new(side, side, side, DType::F16, tilebake::Layout::NT);
        assert_eq!(allocations(|| drop(gpu.plan(gemm).unwrap())), 0);

        let (plan, mut scratch) = (gpu.plan(gemm).unwrap(), gpu.workspace(&stream).unwrap());
        let [zeros, mut d] = [(); 2].map(|()| stream.alloc_zeros::<f16>(side * side).unwrap());
        let ours = allocations(|| plan.run(&stream, &mut scratch, &zeros, &zeros, &mut d).unwrap());

        let kernel = plan.kernel();
        assert_eq!(kernel.form().is_persistent(), model == Model::H100);
        let mut arguments = [0u64; 128];
        let mut parameters = [ptr::from_mut(&mut arguments).cast(); 2];
        // SAFETY: the text ends with a NUL, the arguments are long enough, and no block is run.
        let bare = unsafe {
            let module = result::module::load_data(kernel.spec().ptx.as_ptr().cast()).unwrap();
            let name = std::ffi::CString::new(kernel.name()).unwrap();
            let function = result::module::get_function(module, name).unwrap();
            let block = (kernel.threads(), 1, 1);
            allocations(|| {
                result::launch_kernel(
                    function,
                    (2, 1, 1),
                    block,
                    0,
                    ptr::null_mut(),
                    &mut parameters,
                )
                .unwrap();
            })
        };
        assert_eq!(ours, bare, "{model}");
    }
}
