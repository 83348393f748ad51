//! One transform: our kernel against CUB's, on the same buffers.

use anyhow::{Context, Result, ensure};
use cudarc::driver::CudaGraph;
use fastrand::Rng;
use tilebake::{DType, RawArgument, Role, Transform};

use crate::harness::bench::Bench;
use crate::harness::bench::benchmark::Formula;
use crate::harness::bench::figures::Entrants;
use crate::harness::buffer::{Periodic, from_bytes, period};
use crate::measurements::StreamingRow;
use crate::reference::number::{poison, round, rounding_error, to_bytes};

/// The value of every scalar.
const SCALAR: f64 = 1.5;

pub fn run(
    bench: &Bench,
    name: &str,
    transform: Transform,
    formula: Formula,
    row: &mut StreamingRow,
) -> Result<()> {
    let (plan, bytes) = (bench.gpu.plan_transform(transform)?, transform.traffic_bytes() as f64);
    let (stream, kernel, rotation) = (&bench.stream, plan.kernel(), bench.rotation(bytes));
    row.set_kernel(kernel.name(), kernel.ptx());
    let mut buffers = Buffers::new(bench, transform, formula, rotation.copies)?;

    let ours = bench.capture(rotation.launches, |turn| {
        let (inputs, output) = buffers.addresses(turn);
        let argument =
            |input: Option<_>| input.map_or(RawArgument::Float(SCALAR), RawArgument::Address);
        let arguments: Vec<_> = inputs.map(argument).collect();
        // SAFETY: the buffers have the transform's types and length, and outlive the replays.
        Ok(unsafe { plan.run_raw(stream, &arguments, &[output]) }?)
    });
    let ours = ours
        .and_then(|graph| buffers.check(&graph).map(|()| graph))
        .with_context(|| format!("{} fails", kernel.name()))?;

    let mut peers = Vec::new();
    match bench.cub() {
        Ok(cub) => {
            let graph = bench.capture(rotation.launches, |turn| {
                let (inputs, output) = buffers.addresses(turn);
                let inputs: Vec<_> = inputs.flatten().collect();
                // SAFETY: these are the buffers of the benchmark of this name, and outlive the replays.
                unsafe { cub.launch(stream, name, (&inputs, output), transform.len(), SCALAR) }
            });
            match graph.and_then(|graph| buffers.check(&graph).map(|()| graph)) {
                Ok(graph) => peers.push(("DeviceTransform".to_owned(), graph)),
                Err(error) => row.add_note(&bench.leave_out("CUB", &error)?),
            }
        }
        Err(reason) => row.add_note(reason),
    }
    bench.settle(Entrants { ours: &ours, even: None, peers: &peers }, bytes, rotation, row)
}

struct Buffers {
    /// The copies of each parameter. A scalar has none.
    inputs: Vec<Vec<Periodic>>,
    outputs: Vec<Periodic>,
    dtype: DType,
    /// For one period: each output, and how far from it a result may be.
    expected: Vec<(f64, f64)>,
}

impl Buffers {
    fn new(bench: &Bench, transform: Transform, formula: Formula, copies: usize) -> Result<Self> {
        let (len, mut rng) = (transform.len(), Rng::with_seed(1));
        let buffers = |dtype: DType, bytes: &[u8]| {
            let buffer = |_| Periodic::new(&bench.stream, bytes, len * dtype.bytes());
            (0..copies).map(buffer).collect::<Result<Vec<_>>>()
        };
        let (mut inputs, mut arguments) = (Vec::new(), vec![Vec::new(); period(len)]);
        for parameter in transform.parameters() {
            if parameter.role() == Role::Scalar {
                arguments.iter_mut().for_each(|item| item.push(SCALAR));
                inputs.push(Vec::new());
                continue;
            }
            let dtype = transform.parameter_dtype(parameter);
            arguments.iter_mut().for_each(|item| item.push(round(dtype, 4.0 * rng.f64() - 2.0)));
            let values = arguments.iter().map(|item| item[inputs.len()]);
            inputs.push(buffers(dtype, &to_bytes(dtype, values))?);
        }

        let dtype = transform.output_dtype(0).context("it has no output")?;
        let expect = |item: &Vec<f64>| {
            let magnitude = item.iter().map(|argument| argument.abs()).sum();
            (formula(item), 4.0 * rounding_error(dtype, magnitude))
        };
        let outputs = buffers(dtype, &[poison(dtype)])?;
        Ok(Self { inputs, outputs, dtype, expected: arguments.iter().map(expect).collect() })
    }

    /// Of each parameter that has one, and of the output, for launch number `turn`.
    fn addresses(&self, turn: usize) -> (impl Iterator<Item = Option<u64>>, u64) {
        let copy = turn % self.outputs.len();
        let inputs = self.inputs.iter().map(move |copies| Some(copies.get(copy)?.address()));
        (inputs, self.outputs[copy].address())
    }

    /// Checks the whole of the last output, from the very graph that is timed.
    fn check(&mut self, graph: &CudaGraph) -> Result<()> {
        let (dtype, output) = (self.dtype, self.outputs.last_mut().context("there is no copy")?);
        output.fill(&[poison(dtype)])?;
        graph.launch()?;
        let first = output.repeated_start(self.expected.len() * dtype.bytes())?;
        for (item, (found, &(expected, allowed))) in
            from_bytes(dtype, &first).zip(&self.expected).enumerate()
        {
            ensure!(
                (found - expected).abs() <= allowed,
                "item {item} is {found:e}, not {expected:e}"
            );
        }
        Ok(())
    }
}
