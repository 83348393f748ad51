//! The trials of an SpMV kernel.

use anyhow::{Context, Result, ensure};
use tilebake::{Gpu, SpmvKernel};

use super::{Case, Values};
use crate::harness::buffer::{Periodic, from_bytes};
use crate::ops::gemm::{Scale, Trial};
use crate::ops::spmv;
use crate::reference::number::{poison, to_bytes};
use crate::sparse::generate::Structure;
use crate::target::Target;

pub fn suits(trial: Trial, kernel: &SpmvKernel) -> bool {
    match trial {
        Trial::Battery | Trial::RealSize | Trial::Streams | Trial::Cubin => true,
        // With fewer lanes to a row, the threads would fit 32 bits.
        Trial::Wrap => kernel.lanes().is_none_or(|lanes| lanes == 32),
        Trial::Races | Trial::Tall => false,
    }
}

pub fn run(
    trial: Trial,
    target: &Target,
    gpu: &Gpu,
    kernel: &'static SpmvKernel,
    scale: Scale,
) -> Result<()> {
    let (entries, runs, rows) =
        if scale == Scale::Full { (4_000_000, 100, (1 << 27) + 1) } else { (2000, 2, 1025) };
    let cases = match trial {
        Trial::RealSize => Vec::from(
            [Structure::Stencil, Structure::PowerLaw, Structure::FullRow]
                .map(|it| exact(it, entries)),
        ),
        Trial::Streams => return same_bits(gpu, kernel, entries / 2, runs),
        Trial::Wrap => return spmv::tall_identity(target, gpu, kernel, rows),
        _ => spmv::battery(kernel),
    };
    cases.iter().try_for_each(|case| spmv::run(target, gpu, kernel, case).context(case.name))
}

/// Values of 1 or 2, so that f32 holds every sum of even a million entries.
fn exact(structure: Structure, entries: usize) -> Case {
    let mut matrix = structure.generate(entries, 1);
    matrix.values.iter_mut().for_each(|value| *value = (2.0 * *value).round());
    Case {
        name: structure.name(),
        matrix,
        values: Values::Integers,
        alpha: 2.0,
        beta: -1.0,
        graph: false,
    }
}

/// One plan on two streams at once, with a workspace each. One has x and the other -2 x, which
/// changes no rounding: so every run on either must give the same bits, but for that factor.
fn same_bits(gpu: &Gpu, kernel: &'static SpmvKernel, entries: usize, runs: usize) -> Result<()> {
    let (matrix, dtype) = (Structure::PowerLaw.generate(entries, 1), kernel.compute());
    let plan = gpu.plan_spmv_with(kernel, &gpu.context().new_stream()?, &matrix.csr()?)?;
    let x: Vec<_> = (0..matrix.columns).map(|column| f64::from((column as f32).sin())).collect();
    let y_bytes = matrix.rows * dtype.bytes();
    let side = |factor: f64| -> Result<_> {
        let (stream, x) =
            (gpu.context().new_stream()?, to_bytes(dtype, x.iter().map(|x| factor * x)));
        let x = Periodic::new(&stream, &x, x.len())?;
        let ys = Periodic::new(&stream, &[poison(dtype)], runs * y_bytes)?;
        Ok((plan.workspace(&stream)?, x, ys, stream))
    };
    let mut sides = [side(1.0)?, side(-2.0)?];
    gpu.context().synchronize()?;
    // The host enqueues faster than the GPU multiplies, so both streams have work at once.
    for run in 0..runs {
        for (workspace, x, ys, stream) in &mut sides {
            // SAFETY: x and each y are sized for the matrix, and belong to this stream alone.
            unsafe {
                plan.run_raw(stream, workspace, x.address(), ys.address() + (run * y_bytes) as u64)
            }?;
        }
    }

    let [first, second] = sides.each_ref().map(|(_, _, ys, _)| ys.repeated_start(y_bytes));
    let (first, second, bound) = (first?, second?, plan.error_bound(1.0, 0.0));
    let pairs = from_bytes(dtype, &first).zip(from_bytes(dtype, &second));
    let expected = spmv::expected(&matrix, 1.0, &x, 0.0, &[]);
    for (row, ((first, second), expected)) in pairs.zip(expected).enumerate() {
        ensure!((first - expected).abs() <= bound, "y[{row}] is {first:e}, not {expected:e}");
        ensure!(second == -2.0 * first, "y[{row}] is {first:e} for x, but {second:e} for -2 x");
    }
    Ok(())
}
