//! Operands whose offsets do not fit in 32 bits.
//!
//! Their buffers are many gigabytes, which the host never holds whole. The emulator maps memory as
//! it is touched, so it runs these at full size too.

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use cudarc::driver::CudaStream;
use tilebake::{Gemm, Gpu, Kernel, Operand, Split};
use tilebake_host::Buffer;
use tilebake_host::reference::gemm::{HostMatrix, HostOperands, Placement, span_bytes};
use tilebake_host::reference::number;

use super::fixture::GemmFixture;
use super::sample::{self, cluster_tile};
use super::uploaded::Uploaded;
use super::{Case, Division, Fill};
use crate::target::Target;

/// The side of a square with more than 2^31 elements.
const SIDE: usize = 46400;
/// A row of 16 bytes or more in every type.
const DEPTH: usize = 16;
/// The rows of that square that are downloaded at a time.
const STRIP_ROWS: usize = 64;

/// Spreads the rows of each operand in turn, and then the matrices of each, past 2^32 elements.
pub fn far_apart(gpu: &Gpu, kernel: &'static Kernel) -> Result<()> {
    let ([m, n], k) = (cluster_tile(kernel), kernel.tile().k as usize);
    let case = |size| {
        let case = Case::sized(kernel, "far apart", size, Fill::Integers);
        case.scaled(1.0, 1.0).split(Split::Parts(1)).without_margins()
    };
    let rows = case([m + 8, n + 8, (kernel.stages() as usize + 2) * k]);
    if let Some(groups) = rows.gemm.groups() {
        return groups_far_apart(gpu, kernel, rows, groups);
    }
    // With beta at 0, D can go through TMA.
    let matrices = case([8, 8, k]).batches([1, 2]).scaled(1.0, 0.0);
    for operand in rows.matrices() {
        rows_far_apart(gpu, kernel, &rows, operand)?;
        let stride = (1 << 32) + (1 << 20);
        run_spread(gpu, kernel, &matrices, matrices.gemm.with_stride(operand, stride))
            .with_context(|| format!("{operand} with a stride of {stride}"))?;
    }
    Ok(())
}

/// The rows that all groups share, by offsets and through a routing, and then each group's matrices.
fn groups_far_apart(gpu: &Gpu, kernel: &'static Kernel, case: Case, groups: usize) -> Result<()> {
    let routed = case.clone().with(|gemm| gemm.with_gather(2).with_scatter(true));
    let last = case.clone().divided(Division::One);
    for operand in case.matrices() {
        if operand.is_per_group() {
            let stride = far_step(groups);
            run_spread(gpu, kernel, &last, last.gemm.with_stride(operand, stride))
                .with_context(|| format!("{operand} with a stride of {stride}"))?;
        } else {
            rows_far_apart(gpu, kernel, &case, operand)?;
            rows_far_apart(gpu, kernel, &routed, operand).context("through a routing")?;
        }
    }
    Ok(())
}

fn rows_far_apart(gpu: &Gpu, kernel: &'static Kernel, case: &Case, operand: Operand) -> Result<()> {
    let pitch = far_step(case.gemm.storage(operand).rows);
    [pitch, pitch + 1].into_iter().try_for_each(|pitch| {
        run_spread(gpu, kernel, case, case.gemm.with_pitch(operand, pitch))
            .with_context(|| format!("{operand} with a pitch of {pitch}"))
    })
}

/// With it, the later half of so many rows or matrices lie past 2^31 elements, and the last past 2^32.
fn far_step(count: usize) -> usize {
    (1usize << 32).div_ceil(count.max(2) - 1).next_multiple_of(16)
}

/// Runs a small case with its operands laid out as `wide` has them.
fn run_spread(gpu: &Gpu, kernel: &'static Kernel, case: &Case, wide: Gemm) -> Result<()> {
    let plan = gpu.plan_with(kernel, wide)?;
    let stream = &gpu.context().default_stream();
    let upload = |operand, host: &HostMatrix| {
        let mut matrix = unfilled(stream, &wide, operand)?;
        for (near, far) in row_places(host, &wide, operand) {
            matrix.buffer.write(far, &host.buffer[near])?;
        }
        Ok(matrix)
    };
    let mut fixture = GemmFixture::with_upload(stream, case, HostOperands::new(case)?, upload)?;
    fixture.inputs.launch(&plan, &mut plan.workspace(stream)?, &mut fixture.d)?;

    let host = &fixture.host.d;
    let mut d = host.with_buffer(host.buffer.clone());
    for (near, far) in row_places(host, &wide, Operand::D) {
        fixture.d.buffer.read_into(far, &mut d.buffer[near])?;
    }
    fixture.compare(&d).map(drop)
}

/// The bytes of each row on the host, and where it starts on the device.
fn row_places(
    host: &HostMatrix,
    wide: &Gemm,
    operand: Operand,
) -> impl Iterator<Item = (Range<usize>, usize)> {
    let places = host.placement.rows().zip(Placement::new(wide, operand, 0).rows());
    places.map(|((.., near), (.., far))| (near, far.start))
}

fn unfilled(stream: &Arc<CudaStream>, wide: &Gemm, operand: Operand) -> Result<Uploaded> {
    let bytes = span_bytes(wide, operand) as usize;
    let dtype = wide.format(operand).dtype();
    Ok(Uploaded { buffer: Buffer::unfilled(stream, bytes, 1)?, dtype, view: 0..bytes })
}

/// A dense D of more than 2^31 elements, with no epilogue or table.
/// The emulator runs a sample of the blocks.
pub fn square_of_ones(target: &Target, gpu: &Gpu, kernel: &'static Kernel) -> Result<()> {
    let case = Case::sized(kernel, "ones", [SIDE, SIDE, DEPTH], Fill::Ones);
    let gemm = case.gemm.with_split(Split::Parts(1));
    let (plan, stream) = (gpu.plan_with(kernel, gemm)?, gpu.context().default_stream());
    let sample = target.emulated.as_ref().and_then(|_| sample::choose(kernel, &plan.estimate()));

    // The host has the inputs of the whole square, and one element for its D.
    let corner = HostOperands::new(&case.clone().with(|gemm| gemm.with_m(1).with_n(1)))?;
    let operands = HostOperands::with_output(&case, corner.d)?;
    let upload = |operand, host: &HostMatrix| match operand == Operand::D {
        true => unfilled(&stream, &gemm, operand),
        false => Uploaded::new(&stream, host, 1),
    };
    let GemmFixture { inputs, mut d, .. } =
        GemmFixture::with_upload(&stream, &case, operands, upload)?;
    let tops = if sample.is_some() { SIDE - 1..SIDE } else { 0..SIDE };
    let row_bytes = SIDE * gemm.output().bytes();
    stream.memset_zeros(&mut d.buffer.device.slice_mut(tops.start * row_bytes..))?;
    let mut scratch = plan.workspace(&stream)?;
    let blocks = sample.as_ref().map(|sample| sample.blocks.clone());
    target.on_blocks(blocks, || {
        inputs.launch(&plan, &mut scratch, &mut d)?;
        Ok(stream.synchronize()?)
    })?;

    let sum = number::bytes_of(gemm.output(), &[gemm.k() as f64]);
    let right = sum.repeat(STRIP_ROWS * SIDE);
    let mut buffer = vec![0; right.len()];
    for top in tops.step_by(STRIP_ROWS) {
        let bytes = top * row_bytes..(top + STRIP_ROWS).min(SIDE) * row_bytes;
        let strip = &mut buffer[..bytes.len()];
        d.buffer.read_into(bytes.start, strip)?;
        let count = |element: &[u8]| strip.chunks(sum.len()).filter(|own| *own == element).count();
        let complete = match sample {
            Some(_) => count(&sum) > 0 && count(&sum) + count(&[0; 8][..sum.len()]) == SIDE,
            None => *strip == right[..strip.len()],
        };
        ensure!(
            complete,
            "in {gemm}, of {} elements from row {top}, {} are right",
            strip.len() / sum.len(),
            count(&sum)
        );
    }
    Ok(())
}
