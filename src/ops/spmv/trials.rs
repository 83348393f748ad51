//! The trials of an SpMV kernel.

use std::ops::Range;

use anyhow::{Result, ensure};
use tilebake::__private::{Code, Cubin};
use tilebake::{Device, Gpu, Mismatch, Pattern, SpmvKernel};
use tilebake_host::Buffer;
use tilebake_host::reference::number::{bytes_of, poison, values_of};
use tilebake_host::reference::spmv::expected;
use tilebake_host::sparse::generate::Structure;
use tilebake_host::sparse::plan_identity;

use super::{Case, Values, battery, run};
use crate::harness::verify::{AnyKernel, Check, Coverage, KernelFacts, Trial};
use crate::target::{Scale, Target};

impl AnyKernel for SpmvKernel {
    fn facts(&self) -> KernelFacts {
        let algorithm = self.algorithm();
        let width = 8 * self.storage().bytes();
        KernelFacts {
            name: self.name(),
            ptx: self.ptx(),
            arch: self.arch(),
            is_specialised: false,
            form: format!("spmv {algorithm}"),
            class: format!("{algorithm} SpMV, {} sums of {width} bits", self.compute()),
        }
    }

    fn runs_on(&self, device: Device) -> Result<(), Mismatch> {
        self.estimate(device, self.spmv(), Pattern::new(1, 1, 1)).map(drop)
    }

    fn takes(&self, trial: Trial, _: Scale) -> bool {
        match trial {
            Trial::Battery | Trial::RealSize | Trial::Streams | Trial::Cubin => true,
            // With fewer lanes to a row, the threads would fit 32 bits.
            Trial::Wrap => self.lanes().is_none_or(|lanes| lanes == 32),
            Trial::Races | Trial::Tall => false,
        }
    }

    fn checks(&'static self, trial: Trial, _: &Target, scale: Scale) -> Vec<Check> {
        let entries = scale.pick(4_000_000, 2000);
        let cases = match trial {
            Trial::Battery | Trial::Cubin => battery(self),
            Trial::RealSize => [Structure::Stencil, Structure::PowerLaw, Structure::FullRow]
                .map(|structure| exact(structure, entries))
                .into(),
            Trial::Streams => {
                return Check::only(move |_, gpu| {
                    same_bits(gpu, self, entries / 2, scale.pick(100, 2))
                });
            }
            Trial::Wrap => {
                let rows = scale.pick((1 << 27) + 1, 1025);
                return Check::only(move |target, gpu| tall_identity(target, gpu, self, rows));
            }
            Trial::Races | Trial::Tall => Vec::new(),
        };
        let check = |case: Case| {
            Check::new(case.name.to_owned(), move |target, gpu| {
                run(target, gpu, self, &case).map(|()| Coverage::Whole)
            })
        };
        cases.into_iter().map(check).collect()
    }

    unsafe fn with_only(&self, cubins: &'static [Cubin]) -> &'static dyn AnyKernel {
        let code = Code { ptx: "", cubins, ..self.code() };
        // SAFETY: the caller vouches that it is the same kernel.
        Box::leak(Box::new(unsafe { self.with_code(code) }))
    }
}

/// Values of 1 or 2, so that f32 holds every sum of even a million entries.
fn exact(structure: Structure, entries: usize) -> Case {
    let mut matrix = structure.generate(entries, 1);
    matrix.values.iter_mut().for_each(|value| *value = (2.0 * *value).round());
    Case::of(structure.name(), matrix.into(), Values::Integers).scaled(2.0, -1.0)
}

/// One plan on two streams at once, with a workspace each. One has x and the other -2 x, which
/// changes no rounding: so every run on either must give the same bits, but for that factor.
fn same_bits(gpu: &Gpu, kernel: &'static SpmvKernel, entries: usize, runs: usize) -> Result<()> {
    let matrix = Structure::PowerLaw.generate(entries, 1);
    let dtype = kernel.compute();
    let plan = matrix.plan_with(gpu, kernel, &gpu.context().new_stream()?)?;
    let x: Vec<_> = (0..matrix.columns).map(|column| f64::from((column as f32).sin())).collect();
    let y_bytes = matrix.rows * dtype.bytes();
    // Each run has a y of its own, so that no download comes between two runs.
    let side = |factor: f64| -> Result<_> {
        let stream = gpu.context().new_stream()?;
        let x = Buffer::new(
            &stream,
            &bytes_of(dtype, &Vec::from_iter(x.iter().map(|x| factor * x))),
            1,
        )?;
        let mut ys = Buffer::unfilled(&stream, runs * y_bytes, 1)?;
        ys.repeat(0..runs * y_bytes, &[poison(dtype)])?;
        Ok((plan.workspace(&stream)?, x, ys))
    };
    let mut sides = [side(1.0)?, side(-2.0)?];
    gpu.context().synchronize()?;
    // The host enqueues faster than the GPU multiplies, so both streams have work at once.
    for run in 0..runs {
        for (workspace, x, ys) in &mut sides {
            let y = ys.address(0) + (run * y_bytes) as u64;
            // SAFETY: x and each y are sized for the matrix, and belong to this stream alone.
            unsafe { plan.run_raw(&x.stream(), workspace, x.address(0), y) }?;
        }
    }

    let [first, second] =
        sides.each_ref().map(|(.., ys)| ys.repeated_start(0..runs * y_bytes, y_bytes));
    let (first, second) = (first?, second?);
    let bound = plan.error_bound(1.0, 0.0);
    let pairs = values_of(dtype, &first).into_iter().zip(values_of(dtype, &second));
    for (row, ((first, second), right)) in
        pairs.zip(expected(&matrix, 1.0, &x, 0.0, &[])).enumerate()
    {
        ensure!((first - right).abs() <= bound, "y[{row}] is {first:e}, not {right:e}");
        ensure!(second == -2.0 * first, "y[{row}] is {first:e} for x, but {second:e} for -2 x");
    }
    Ok(())
}

/// y = x through the identity. With 2^27 + 1 rows and a warp to each, the threads outnumber 32 bits.
///
/// Only the rows near the ends and the middle are compared, and the emulator runs only their blocks.
pub fn tall_identity(
    target: &Target,
    gpu: &Gpu,
    kernel: &'static SpmvKernel,
    rows: usize,
) -> Result<()> {
    const WINDOW: usize = 1024;
    let stream = &gpu.context().default_stream();
    let dtype = kernel.compute();
    let plan = plan_identity(gpu, kernel, stream, rows)?;
    let mut x = Buffer::unfilled(stream, rows * dtype.bytes(), 1)?;
    let y = Buffer::unfilled(stream, rows * dtype.bytes(), 1)?;

    // The balanced kernel's blocks have equal shares too, since no row is cut.
    let share = (rows as u64)
        .div_ceil(plan.estimate().blocks())
        .next_multiple_of(kernel.lanes().map_or(1024, |lanes| (kernel.threads() / lanes).into()));
    let windows =
        [0, rows / 2, rows].map(|place| place.saturating_sub(WINDOW)..rows.min(place + WINDOW));
    let values =
        |rows: Range<usize>| bytes_of(dtype, &Vec::from_iter(rows.map(|row| (row % 8191) as f64)));
    let mut blocks = Vec::new();
    for window in &windows {
        let own = window.start as u64 / share..(window.end as u64).div_ceil(share);
        let read = (own.start * share) as usize..rows.min((own.end * share) as usize);
        x.write(read.start * dtype.bytes(), &values(read))?;
        blocks.extend(own);
    }
    let mut workspace = plan.workspace(stream)?;
    target.on_blocks(Some(blocks), || {
        // SAFETY: x and y are sized for the matrix, and all live until the stream has been waited for.
        unsafe { plan.run_raw(stream, &mut workspace, x.address(0), y.address(0)) }?;
        Ok(stream.synchronize()?)
    })?;
    for window in windows {
        let found = y.read(window.start * dtype.bytes()..window.end * dtype.bytes())?;
        ensure!(found == values(window.clone()), "y differs from x in the rows {window:?}");
    }
    Ok(())
}
