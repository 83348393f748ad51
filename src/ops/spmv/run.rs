//! Takes one case of an SpMV from its matrix to a verdict.

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Result, ensure};
use cudarc::driver::{CudaSlice, CudaStream, DevicePtr};
use fastrand::Rng;
use rayon::prelude::*;
use tilebake::{Csr, DType, Gpu, SpmvKernel, SpmvPlan, Workspace, f16};
use tilebake_emulator::Schedule;

use super::{Case, Values};
use crate::harness::timing::replay;
use crate::reference::gemm::element::compensated_sum;
use crate::reference::number;
use crate::sparse::Matrix;
use crate::target::Target;

/// Before and after y. It is odd, so that y is aligned to nothing but its elements.
const GUARD: usize = 33;
/// Of a random case, in all.
const RUNS: u64 = 3;

/// Each row of alpha A x + beta y, as if in twice the precision of f64.
pub fn expected(matrix: &Matrix, alpha: f64, x: &[f64], beta: f64, y: &[f64]) -> Vec<f64> {
    let row = |pairs: &mut (Vec<f64>, Vec<f64>), row: usize| {
        pairs.0.clear();
        pairs.1.clear();
        pairs.extend(matrix.row(row).map(|(column, value)| (value, x[column])));
        let addend = if beta == 0.0 { 0.0 } else { beta * y[row] };
        let sum = if alpha == 0.0 { 0.0 } else { compensated_sum(&pairs.0, &pairs.1) };
        alpha.mul_add(sum, addend)
    };
    (0..matrix.rows).into_par_iter().with_min_len(1 << 12).map_init(Default::default, row).collect()
}

/// Runs `case` on `kernel`, and compares the result.
pub fn run(target: &Target, gpu: &Gpu, kernel: &'static SpmvKernel, case: &Case) -> Result<()> {
    let Case {
        matrix: matrix @ Matrix { rows, columns, offsets, indices, values },
        alpha,
        beta,
        ..
    } = case;
    let (stream, dtype) = (&gpu.context().new_stream()?, kernel.compute());
    let csr = Csr::new(*rows, *columns, offsets, indices, values)?;
    let plan = gpu.plan_spmv_with(kernel, stream, &csr)?.scaled(*alpha, *beta);

    let mut rng = Rng::with_seed(*rows as u64).fork();
    let mut draw = || match case.values {
        Values::Random => number::round(dtype, 2.0 * rng.f64() - 1.0),
        _ => rng.i8(-3..=3).into(),
    };
    let mut x = vec![f64::NAN; *columns];
    match case.values {
        Values::Poisoned => indices.iter().for_each(|&column| x[column as usize] = draw()),
        _ => x.fill_with(&mut draw),
    }
    let y: Vec<_> = (0..*rows).map(|_| if *beta == 0.0 { f64::NAN } else { draw() }).collect();

    // All runs share it, so each must leave its counters as it found them.
    let mut rig =
        Rig { stream, workspace: plan.workspace(stream)?, x: upload(stream, dtype, &x)?, plan };
    let found = rig.run(&y, case.graph)?;
    let bound = if case.values == Values::Random { rig.plan.error_bound(1.0, 1.0) } else { 0.0 };
    ensure!(bound < 0.5, "the plan's error bound is {bound}");
    for (row, (found, expected)) in
        found.iter().zip(expected(matrix, *alpha, &x, *beta, &y)).enumerate()
    {
        let agrees = *found == expected
            || (found - expected).abs() <= bound
            || (found.is_nan() && expected.is_nan());
        ensure!(agrees, "y[{row}] is {found:?}, but should be {expected:?} within {bound:e}");
    }
    for again in (1..RUNS).filter(|_| case.values == Values::Random) {
        target.emulated.iter().for_each(|device| device.set_schedule(Schedule::seeded(again)));
        ensure!(rig.run(&y, false)? == found, "another run gave other bits");
    }
    Ok(())
}

/// After one element of poison, so that it is aligned to nothing more.
fn upload(stream: &Arc<CudaStream>, dtype: DType, values: &[f64]) -> Result<CudaSlice<u8>> {
    Ok(stream.clone_htod(&number::to_bytes(dtype, [f64::NAN].iter().chain(values).copied()))?)
}

struct Rig<'a> {
    stream: &'a Arc<CudaStream>,
    plan: SpmvPlan,
    workspace: Workspace,
    x: CudaSlice<u8>,
}

impl Rig<'_> {
    fn run(&mut self, y: &[f64], as_graph: bool) -> Result<Vec<f64>> {
        let (stream, dtype, guard) = (self.stream, self.plan.kernel().compute(), [1234.0; GUARD]);
        let device = stream
            .clone_htod(&number::to_bytes(dtype, [&guard, y, &guard].concat().into_iter()))?;
        let (x, y_address) = (
            self.x.device_ptr(stream).0 + dtype.bytes() as u64,
            device.device_ptr(stream).0 + (GUARD * dtype.bytes()) as u64,
        );
        // SAFETY: x and y are sized for the matrix, and all live until the stream has been waited for.
        let mut launch =
            || Ok(unsafe { self.plan.run_raw(stream, &mut self.workspace, x, y_address) }?);
        let graph = if as_graph {
            Some(replay::capture(stream, launch)?)
        } else {
            launch().map(|()| None)?
        };
        graph.iter().try_for_each(|graph| graph.launch())?;

        let bytes = stream.clone_dtoh(&device)?;
        stream.synchronize()?;
        let all: Vec<_> = bytes
            .chunks(dtype.bytes())
            .map(|element| number::decode(dtype, number::bits(element)))
            .collect();
        ensure!(all.starts_with(&guard) && all.ends_with(&guard), "it wrote outside y");
        Ok(all[GUARD..GUARD + y.len()].to_vec())
    }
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
    let (stream, dtype) = (&gpu.context().default_stream(), kernel.compute());
    let numbers: Vec<_> = (0..=rows as u32).collect();
    let plan = gpu.plan_spmv_with(
        kernel,
        stream,
        &Csr::new(rows, rows, &numbers, &numbers[..rows], &vec![f16::ONE; rows])?,
    )?;
    // SAFETY: any bits are a valid byte.
    let allocate = || unsafe { stream.alloc::<u8>(rows * dtype.bytes()) };
    let (mut x, y) = (allocate()?, allocate()?);

    let (total, mut blocks) = (plan.estimate().blocks(), Vec::new());
    // The balanced kernel's blocks have equal shares too, since no row is cut.
    let share = (rows as u64)
        .div_ceil(total)
        .next_multiple_of(kernel.lanes().map_or(1024, |lanes| (kernel.threads() / lanes).into()));
    let windows =
        [0, rows / 2, rows].map(|place| place.saturating_sub(WINDOW)..rows.min(place + WINDOW));
    let values = |rows: Range<usize>| number::to_bytes(dtype, rows.map(|row| (row % 8191) as f64));
    let bytes = |rows: &Range<usize>| rows.start * dtype.bytes()..rows.end * dtype.bytes();
    for window in &windows {
        let own = window.start as u64 / share..(window.end as u64).div_ceil(share);
        let read = (own.start * share) as usize..rows.min((own.end * share) as usize);
        stream.memcpy_htod(&values(read.clone()), &mut x.slice_mut(bytes(&read)))?;
        blocks.extend(own);
    }
    let mut workspace = plan.workspace(stream)?;
    target.on_blocks(Some(blocks), || {
        // SAFETY: x and y are sized for the matrix, and all live until the stream has been waited for.
        unsafe {
            plan.run_raw(stream, &mut workspace, x.device_ptr(stream).0, y.device_ptr(stream).0)
        }?;
        Ok(stream.synchronize()?)
    })?;
    for window in windows {
        let found = stream.clone_dtoh(&y.slice(bytes(&window)))?;
        stream.synchronize()?;
        ensure!(found == values(window.clone()), "y differs from x in the rows {window:?}");
    }
    Ok(())
}
