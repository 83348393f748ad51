//! The trials of a transform's kernel.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use cudarc::driver::CudaStream;
use fastrand::Rng;
use tilebake::{Gpu, Parameter, RawArgument, Role, Transform, TransformKernel};

use super::Case;
use crate::harness::buffer::{Periodic, period};
use crate::ops::gemm::{Scale, Trial};
use crate::ops::transform;
use crate::reference::number::{poison, to_bytes};
use crate::target::Target;

/// For 2^32 items. It leaves out only kernels that differ from others in their types.
const MOST_BYTES: u64 = 35_000_000_000;

pub fn suits(trial: Trial, kernel: &TransformKernel) -> bool {
    let transform = kernel.transform();
    match trial {
        Trial::Battery | Trial::RealSize | Trial::Cubin => true,
        // With no input there is no copy to race with, and with an index or rows no output repeats.
        Trial::Streams if transform.has_rows() => false,
        Trial::Streams => {
            transform.parameters().iter().any(is_input) && !transform.source().contains("Index")
        }
        Trial::Wrap => Case::huge().bytes(kernel) <= MOST_BYTES,
        Trial::Races | Trial::Tall => false,
    }
}

fn is_input(parameter: &Parameter) -> bool {
    parameter.role() != Role::Scalar
}

pub fn run(
    trial: Trial,
    target: &Target,
    gpu: &Gpu,
    kernel: &'static TransformKernel,
    scale: Scale,
) -> Result<()> {
    let small = 2 * kernel.policy().tile() as usize + 5;
    // A million items are the most that a case compares in full.
    let (len, long, rounds) =
        if scale == Scale::Full { (1 << 20, (1 << 25) + 5, 4) } else { (small, small, 2) };
    let cases = match trial {
        Trial::RealSize => vec![
            Case::new("aligned", len),
            Case { in_place: true, ..Case::new("unaligned, in place", len - 3).at(&[6, 1, 3]) },
        ],
        Trial::Streams => return same_bits(gpu, kernel, long, rounds),
        Trial::Wrap => vec![Case::huge()],
        _ => transform::battery(kernel),
    };
    let run = |case: &Case| transform::run(target, kernel, case).map(drop).context(case.name);
    cases.iter().try_for_each(run)
}

/// Two streams at once, on inputs that repeat. So must the outputs, hundreds of times over many
/// waves of blocks, with the same bits on both streams and in every round.
fn same_bits(gpu: &Gpu, kernel: &'static TransformKernel, len: usize, rounds: usize) -> Result<()> {
    let transform = kernel.transform().with_len(len);
    let plan = gpu.plan_transform_with(kernel, transform)?;
    let (mut sides, mut first) = ([Side::new(gpu, transform)?, Side::new(gpu, transform)?], None);
    for round in 1..=rounds {
        sides.iter_mut().try_for_each(|side| side.spoil_outputs(transform))?;
        gpu.context().synchronize()?;
        for Side { stream, arguments, outputs, .. } in &sides {
            let outputs: Vec<_> = outputs.iter().map(Periodic::address).collect();
            // SAFETY: the buffers have the transform's types and length, and belong to this stream.
            unsafe { plan.run_raw(stream, arguments, &outputs) }?;
        }
        for side in &sides {
            let starts = side.starts(transform)?;
            ensure!(
                *first.get_or_insert_with(|| starts.clone()) == starts,
                "round {round} gave other bits"
            );
        }
    }
    Ok(())
}

struct Side {
    stream: Arc<CudaStream>,
    arguments: Vec<RawArgument>,
    inputs: Vec<Periodic>,
    outputs: Vec<Periodic>,
}

impl Side {
    fn new(gpu: &Gpu, transform: Transform) -> Result<Self> {
        let (stream, len, mut rng) =
            (gpu.context().new_stream()?, transform.len(), Rng::with_seed(1));
        let mut side =
            Self { stream, arguments: Vec::new(), inputs: Vec::new(), outputs: Vec::new() };
        for parameter in transform.parameters() {
            let mut argument = RawArgument::Integer(3);
            if is_input(parameter) {
                let dtype = transform.parameter_dtype(parameter);
                let run = to_bytes(dtype, (0..period(len)).map(|_| 20.0 * rng.f64() - 10.0));
                let input = Periodic::new(&side.stream, &run, len * dtype.bytes())?;
                argument = RawArgument::Address(input.address());
                side.inputs.push(input);
            }
            side.arguments.push(argument);
        }
        for dtype in (0..).map_while(|output| transform.output_dtype(output)) {
            side.outputs.push(Periodic::new(&side.stream, &[0], len * dtype.bytes())?);
        }
        Ok(side)
    }

    fn spoil_outputs(&mut self, transform: Transform) -> Result<()> {
        let dtypes = (0..).map_while(|output| transform.output_dtype(output));
        self.outputs
            .iter_mut()
            .zip(dtypes)
            .try_for_each(|(output, dtype)| output.fill(&[poison(dtype)]))
    }

    /// The first period of each output, if the others repeat it.
    fn starts(&self, transform: Transform) -> Result<Vec<Vec<u8>>> {
        let dtypes = (0..).map_while(|output| transform.output_dtype(output));
        let outputs = self.outputs.iter().zip(dtypes);
        outputs
            .map(|(output, dtype)| output.repeated_start(period(transform.len()) * dtype.bytes()))
            .collect()
    }
}
