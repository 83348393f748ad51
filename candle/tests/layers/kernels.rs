//! A program's own set, the installed kernels, and threads.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use candle_core::DType::{BF16, F16, F32};
use candle_core::quantized::GgmlDType::{Q4_0, Q8_0};
use candle_core::{Device, Module, Result};
use candle_nn::VarBuilder;
use rayon::prelude::*;
use tilebake_candle::{Attention, Kernels, Linear, Mask, Pool, QMatMul};

use crate::bed::{Bed, assert_refused};
use crate::reference::{exact, product};

#[tilebake::gemm_kernels(
    name = "dense",
    arch = "cpu",
    dtype = "bf16",
    output = "f32",
    layouts = "nt"
)]
#[tilebake::gemm_kernels(name = "blocks", arch = "cpu", dtype = "f32", weights = "q8_0")]
mod own {}

on_each_device!(threads_can_share_a_layer);

#[test]
fn a_missing_kernel_says_what_to_declare() -> Result<()> {
    let (mut bed, kernels) = (Bed::cpu(), Kernels::for_cpu(&own::CPU_SET));
    let (x, narrow) = (bed.tensor(&[1, 1, 2, 32], F32)?, bed.tensor(&[8, 32], BF16)?);
    assert_refused(kernels.linear(bed.tensor(&[8, 32], F16)?, None), r#"`dtype = "f16"`"#);
    assert_refused(kernels.linear(narrow.clone(), None)?.forward(&narrow), r#"`output = "bf16"`"#);
    let unbaked = kernels.qmatmul(&bed.quantised([8, 32], Q4_0)?.0)?;
    assert_refused(unbaked.forward(&x), r#"`weights = "q4_0"`"#);
    assert_refused(kernels.attention(Mask::Causal).forward(&x, &x, &x), "[[attention]]");
    Ok(())
}

#[test]
fn a_view_is_copied_if_the_set_lacks_its_layout() -> Result<()> {
    let (mut bed, kernels) = (Bed::cpu(), Kernels::for_cpu(&own::CPU_SET));
    let (weight, x) = (bed.tensor(&[8, 32], BF16)?, bed.view(&[32, 3], F32, |x| x.t())?);
    let y = kernels.linear(weight.clone(), None)?.forward(&x)?;
    assert_eq!(kernels.copies(), 1);
    product(&x, &weight, None, exact)?.check(&y, "a transpose")
}

/// No other test uses the installed kernels.
#[test]
fn constructors_take_the_kernels_that_are_installed_by_then() -> Result<()> {
    let mut bed = Bed::cpu();
    let (weight, bias) = (bed.tensor(&[8, 32], F32)?, bed.tensor(&[8], F32)?);
    let x = bed.tensor(&[1, 1, 2, 32], F32)?;
    let tensors = [("up.weight".into(), weight.clone()), ("up.bias".into(), bias.clone())];
    let vb = VarBuilder::from_tensors(HashMap::from(tensors), F32, &Device::Cpu).pp("up");
    let biased = tilebake_candle::linear(32, 8, vb.clone())?;
    let plain = tilebake_candle::linear_no_bias(32, 8, vb)?;

    Kernels::for_cpu(&own::CPU_SET).install();
    product(&x, &weight, Some(&bias), exact)?.check(&biased.forward(&x)?, "with a bias")?;
    product(&x, &weight, None, exact)?.check(&plain.forward(&x)?, "without one")?;
    assert_refused(Linear::new(weight, None), "no CPU kernel");
    assert_refused(Attention::new(Mask::None).forward(&x, &x, &x), "no CPU kernel");
    let (tensor, values) = bed.quantised([8, 32], Q8_0)?;
    product(&x, &values, None, exact)?.check(&QMatMul::from_qtensor(tensor)?.forward(&x)?, Q8_0)
}

fn threads_can_share_a_layer(bed: &mut Bed) -> Result<()> {
    // On the CPU, large enough for each call to want the pool.
    let [m, side] = bed.either([4, 384], [2, 32]);
    let (weight, x) = (bed.tensor(&[side, side], F32)?, bed.tensor(&[m, side], F32)?);
    let expected = product(&x, &weight, None, exact)?;
    let layer = bed.kernels.linear(weight, None)?;
    // Each thread has a CUDA stream of its own.
    bed.device.synchronize()?;
    (0..16).into_par_iter().try_for_each(|call| expected.check(&layer.forward(&x)?, call))
}

/// Counts its calls, and does their work on the calling thread.
#[derive(Default)]
struct Counting(AtomicUsize);

impl Pool for Counting {
    fn threads(&self) -> usize {
        4
    }

    fn run(&self, _: usize, work: &(dyn Fn() + Sync)) {
        self.0.fetch_add(1, Relaxed);
        work();
    }
}

#[test]
fn the_threads_are_candles_or_the_given_pools() -> Result<()> {
    let (mut bed, pool) = (Bed::cpu(), Arc::new(Counting::default()));
    let (weight, x) = (bed.tensor(&[384, 384], F32)?, bed.tensor(&[4, 384], F32)?);
    let expected = product(&x, &weight, None, exact)?;
    for kernels in [bed.kernels.clone(), bed.kernels.with_pool(pool.clone())] {
        expected.check(&kernels.linear(weight.clone(), None)?.forward(&x)?, &kernels)?;
    }
    assert_eq!(pool.0.load(Relaxed), 1);

    #[cfg(target_os = "linux")]
    for task in std::fs::read_dir("/proc/self/task")? {
        // Another test's thread may have ended by now.
        let name = std::fs::read_to_string(task?.path().join("comm")).unwrap_or_default();
        assert!(!name.starts_with("tilebake-"), "tilebake has started a thread of its own");
    }
    Ok(())
}

#[cfg(feature = "cuda")]
#[test]
fn cuda_takes_tf32_only_on_request() -> Result<()> {
    let mut bed = Bed::cuda()?;
    let (weight, x) = (bed.tensor(&[8, 32], F32)?, bed.tensor(&[4, 32], F32)?);
    let full = product(&x, &weight, None, exact)?;
    full.check(&bed.kernels.linear(weight.clone(), None)?.forward(&x)?, "full")?;

    let rounded = bed.kernels.with_math(tilebake_candle::Math::Tf32);
    let y = rounded.linear(weight.clone(), None)?.forward(&x)?;
    assert!(full.first_miss(&y)?.is_some());
    // Each factor keeps 10 bits of its fraction.
    product(&x, &weight, None, |x, w| (x * w).abs() / 512.0)?.check(&y, "tf32")
}
