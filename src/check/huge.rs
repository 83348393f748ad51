//! Operands whose offsets do not fit in 32 bits.
//!
//! Their buffers are many gigabytes, which the host never holds whole. The emulator maps memory as
//! it is touched, so it runs these at full size too.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use cudarc::driver::{CudaSlice, CudaStream};
use tilebake::{Gpu, Kernel, Operand};

use super::host::{HostMatrix, Number, with_types};
use super::reference::{Reference, THOROUGH};
use super::{Case, Fill};
use crate::target::Target;

/// The side of a square with more than 2^31 elements.
const SIDE: usize = 46400;
const DEPTH: usize = 8;
/// The rows of that square that are downloaded at a time.
const STRIP_ROWS: usize = 1024;

pub fn run(target: &Target, gpu: &Gpu, kernel: &'static Kernel) -> Result<()> {
    let tile = kernel.tile();
    let size = [tile.m + 8, tile.n + 8, (kernel.stages() + 2) * tile.k].map(|side| side as usize);
    let case =
        Case::sized(kernel, "far apart", size, Fill::Integers).scaled(1.0, 1.0).without_margins();
    for operand in [Operand::A, Operand::B, Operand::D] {
        // The later half of the rows lie past 2^31 elements, and the last past 2^32.
        let pitch =
            (1usize << 32).div_ceil(case.gemm.storage(operand).rows - 1).next_multiple_of(8);
        for pitch in [pitch, pitch + 1] {
            with_types!(case.gemm, rows_far_apart(gpu, kernel, &case, (operand, pitch)))
                .with_context(|| format!("{operand} with a pitch of {pitch}"))?;
        }
    }
    let outcome = with_types!(kernel, square_of_ones(target, gpu, kernel));
    target.run_all_blocks();
    outcome.with_context(|| format!("ones, {SIDE}x{SIDE}x{DEPTH}"))
}

/// Runs a small case with the rows of one operand spread over a huge buffer.
fn rows_far_apart<T: Number, U: Number>(
    gpu: &Gpu,
    kernel: &'static Kernel,
    case: &Case,
    (wide, pitch): (Operand, usize),
) -> Result<()> {
    let (a, b) = (HostMatrix::<T>::new(case, Operand::A)?, HostMatrix::<T>::new(case, Operand::B)?);
    let c = HostMatrix::<U>::new(case, Operand::D)?;
    let gemm = case.gemm.with_pitch(wide, pitch);
    let (plan, stream) = (gpu.plan_with(kernel, gemm)?, gpu.context().default_stream());

    let device_a = spread(&stream, &a, gemm.pitch(Operand::A))?;
    let device_b = spread(&stream, &b, gemm.pitch(Operand::B))?;
    let mut device_d = spread(&stream, &c, gemm.pitch(Operand::D))?;
    plan.run(&stream, &mut plan.workspace(&stream)?, &device_a, &device_b, &mut device_d)?;

    let mut d = c.with_buffer(c.buffer.clone());
    for (row, range) in c.row_ranges().enumerate() {
        let start = row * gemm.pitch(Operand::D);
        stream.memcpy_dtoh(&device_d.slice(start..start + range.len()), &mut d.buffer[range])?;
    }
    stream.synchronize()?;
    Reference { case, a: &a, b: &b, c: &c, budget: THOROUGH }.compare(&d).map(drop)
}

fn spread<T: Number>(
    stream: &Arc<CudaStream>,
    host: &HostMatrix<T>,
    pitch: usize,
) -> Result<CudaSlice<T>> {
    let rows: Vec<_> = host.row_ranges().collect();
    // SAFETY: any bits are a valid float, and only the rows that are filled below are read.
    let mut device = unsafe { stream.alloc::<T>((rows.len() - 1) * pitch + rows[0].len()) }?;
    for (row, range) in rows.into_iter().enumerate() {
        stream.memcpy_htod(&host.buffer[range], &mut device.slice_mut(row * pitch..))?;
    }
    Ok(device)
}

/// A dense D of more than 2^31 elements. The emulator runs the first and last blocks of it.
fn square_of_ones<T: Number, U: Number>(
    target: &Target,
    gpu: &Gpu,
    kernel: &'static Kernel,
) -> Result<()> {
    let gemm = kernel.product([SIDE, SIDE, DEPTH]);
    let (plan, stream) = (gpu.plan_with(kernel, gemm)?, gpu.context().default_stream());
    let sampled = target.sample_blocks(plan.estimate().blocks(), 2).is_some();
    let ones = stream.clone_htod(&vec![T::round(1.0); SIDE * DEPTH])?;
    // SAFETY: any bits are a valid float, and only the rows that are zeroed below are read.
    let mut d = unsafe { stream.alloc::<U>(SIDE * SIDE) }?;
    let strips: Vec<_> = if sampled {
        vec![0..SIDE, (SIDE - 1) * SIDE..SIDE * SIDE]
    } else {
        (0..SIDE)
            .step_by(STRIP_ROWS)
            .map(|top| top * SIDE..(top + STRIP_ROWS).min(SIDE) * SIDE)
            .collect()
    };
    for strip in &strips {
        stream.memset_zeros(&mut d.slice_mut(strip.clone()))?;
    }
    plan.run(&stream, &mut plan.workspace(&stream)?, &ones, &ones, &mut d)?;

    let sum = U::round(DEPTH as f32).bits();
    let mut buffer = vec![U::round(0.0); strips[0].len()];
    for strip in strips {
        let values = &mut buffer[..strip.len()];
        stream.memcpy_dtoh(&d.slice(strip.clone()), values)?;
        stream.synchronize()?;
        let count = |bits| values.iter().filter(|value| value.bits() == bits).count();
        let right = count(sum);
        let complete = if sampled {
            right > 0 && right + count(0) == values.len()
        } else {
            right == values.len()
        };
        ensure!(
            complete,
            "of {} elements from row {}, {right} are {DEPTH}",
            values.len(),
            strip.start / SIDE
        );
    }
    Ok(())
}
