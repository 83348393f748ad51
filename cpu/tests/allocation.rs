//! In the steady state, no thread of a call allocates. The counting allocator needs its own binary.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering};

use tilebake::cpu::{AttentionInputs, Inputs, OnlineTuner, RowIndices};

#[tilebake::gemm_kernels(
    arch = "cpu",
    dtype = "f32",
    layouts = "nt",
    epilogue = "bias",
    indexed_rows = true
)]
#[tilebake::attention_kernels(arch = "cpu", dtype = "f32", heads = 2, head_dim = 64)]
#[tilebake::transform_kernels(arch = "cpu", dtype = "f32", expression = |x| x / row_sum(x))]
#[tilebake::spmv_kernels(arch = "cpu")]
mod kernels {}

static ALLOCATIONS: AtomicUsize = AtomicUsize::new(0);

struct Counting;

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.fetch_add(1, Ordering::Relaxed);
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

#[test]
fn planning_and_running_allocate_nothing() {
    let tuner = OnlineTuner::new(kernels::CPU_SET.load().with_threads(2));
    let gemm = kernels::GEMM.with_m(2).with_n(256).with_k(512).with_indexed_rows(2);
    let (ones, mut d, mut scratch) =
        (vec![1.0f32; 256 * 512], [0.0f32; 512], tuner.cpu().workspace());
    let mut table = RowIndices::new(&[0, 1], 2).unwrap();
    let plan = tuner.cpu().plan(gemm).unwrap();
    assert!(plan.schedule().to_string().ends_with("2 threads"));
    let packed = plan.pack(&ones).unwrap();

    let mut allocations = || {
        let before = ALLOCATIONS.load(Ordering::Relaxed);
        table.update(&[1, 0]).unwrap();
        for plan in [tuner.cpu().plan(gemm).unwrap(), tuner.plan(gemm).unwrap()] {
            for inputs in [Inputs::new(&ones, &ones), Inputs::new(&ones, &packed)] {
                plan.run_with(&mut scratch, inputs.with("bias", &ones).with_rows(&table), &mut d)
                    .unwrap();
                assert_eq!(std::mem::replace(&mut d, [0.0; 512]), [513.0; 512]);
            }
        }
        ALLOCATIONS.load(Ordering::Relaxed) - before
    };
    assert!(allocations() > 0);
    while tuner.unsettled() > 0 {
        allocations();
    }
    assert_eq!((0..20).map(|_| allocations()).sum::<usize>(), 0);

    let cpu = tuner.cpu();
    let matrix = tilebake::Csr::new(1, 1, &[0, 2000], &[0; 2000], &ones[..2000]).unwrap();
    let spmv = cpu.plan_spmv(kernels::SPMV, &matrix).unwrap();
    let mut out = ones.clone();
    let mut others = || {
        let before = ALLOCATIONS.load(Ordering::Relaxed);
        for tokens in [1, 20] {
            let plan =
                cpu.plan_attention(kernels::ATTENTION.with_batch(1, tokens).with_max_keys(600));
            plan.unwrap()
                .run(&mut scratch, AttentionInputs::new(&ones, &ones, &ones), &mut out)
                .unwrap();
        }
        cpu.plan_transform(kernels::TRANSFORM.with_len(1 << 15))
            .unwrap()
            .run(&ones, &mut out)
            .unwrap();
        spmv.run(&mut scratch, &ones, &mut out).unwrap();
        assert_eq!(out[..2], [2000.0, 1.0 / 32768.0]);
        ALLOCATIONS.load(Ordering::Relaxed) - before
    };
    others();
    assert_eq!(others(), 0);
}
