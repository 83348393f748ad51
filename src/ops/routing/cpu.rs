//! A whole layer of experts on the CPU, in turns with ggml's.

use anyhow::{Context, Result};
use tilebake::cpu::Cpu;
use tilebake_host::cpu::experts::{Layer, Model, Operands, compare, kernels};
use tilebake_host::cpu::{Contender, take_turns};
use tilebake_host::peers::ggml::{ExpertsWork, Ggml};

use crate::harness::bench::{Column, ResultsFile};
use crate::harness::cpu::CpuBenchmark;
use crate::measurements::Row;
use crate::target::Scale;

static RESULTS: ResultsFile = ResultsFile {
    name: "cpu-experts",
    keys: "suite name m n k threads",
    others: "time_us spread peer_us peer_spread speedup peer_variant gflops gb_per_s note peer cpu",
    shown: &[
        Column::TIME,
        Column::SPREAD,
        Column("ggml us", 1, |row| row.peer_us),
        Column::SPEEDUP,
        Column("GFLOP/s", 1, |row| row.gflops),
        Column("GB/s", 1, |row| row.gb_per_s),
    ],
};

const QWEN: Model = Model {
    name: "qwen3-bf16",
    routing: kernels::QWEN_ROUTER,
    products: [kernels::GATED_BF16, kernels::DOWN_BF16],
    widths: [2048, 768],
    is_clamped: false,
};
const MODELS: [Model; 3] = [
    Model { name: "qwen3-q4_k", products: [kernels::GATED_Q4_K, kernels::DOWN_Q4_K], ..QWEN },
    QWEN,
    Model {
        name: "gpt-oss-mxfp4",
        routing: kernels::OSS_ROUTER,
        products: [kernels::GATED_OSS, kernels::DOWN_OSS],
        widths: [2880, 2880],
        is_clamped: true,
    },
];
const REHEARSED_WIDTHS: [usize; 2] = [256, 256];
/// One token meets few experts, and a model finds those in memory. So its calls take so many routings in turn.
const ROUTINGS_OF_A_TOKEN: usize = 16;

struct Timed {
    model: Model,
    tokens: usize,
}

pub fn benchmarks() -> Vec<Box<dyn CpuBenchmark>> {
    let of_model = |model| [1, 64, 512].map(|tokens| Box::new(Timed { model, tokens }) as _);
    MODELS.into_iter().flat_map(of_model).collect()
}

impl CpuBenchmark for Timed {
    fn results_file(&self) -> &'static ResultsFile {
        &RESULTS
    }

    fn row(&self) -> Row {
        let Self { model: Model { name, widths: [k, n], .. }, tokens } = *self;
        Row {
            suite: "routing".to_owned(),
            name: format!("{name}-t{tokens}"),
            m: tokens,
            n,
            k,
            ..Row::default()
        }
    }

    fn measure(&self, cpu: &Cpu, scale: Scale, row: &mut Row) -> Result<()> {
        let model = Model { widths: scale.pick(self.model.widths, REHEARSED_WIDTHS), ..self.model };
        let routings = if self.tokens == 1 { scale.pick(ROUTINGS_OF_A_TOKEN, 2) } else { 1 };
        let operands = Operands::new(model, scale.pick(self.tokens, self.tokens.min(3)), routings);
        let cpu = &kernels::CPU_SET.load().with_threads(cpu.threads());
        let expected = operands.expected()?;
        let mut layer = Layer::new(cpu, &operands)?;
        compare(layer.run()?, &expected)?;
        let bytes = layer.weight_bytes();

        let mut contenders: Vec<Contender<'_>> = vec![Box::new(|| layer.run().map(drop))];
        let mut variants = Vec::new();
        match Ggml::get() {
            Ok(ggml) => {
                row.peer = ggml.description();
                let Operands { routing, linears, x, logits, .. } = &operands;
                let matrices = linears.each_ref().map(|linear| linear.matrices([0, 1]));
                let work = ExpertsWork {
                    routing: *routing,
                    hidden: model.widths[1],
                    weights: model.products[0].weights(),
                    matrices: matrices.each_ref().map(Vec::as_slice),
                    biases: model.is_clamped.then(|| linears.each_ref().map(|own| &own.biases[..])),
                    x,
                    logits,
                    threads: cpu.threads(),
                };
                for buffer in ggml.buffer_types() {
                    let Some(mut graph) = ggml.experts(work, buffer)? else { continue };
                    compare(graph.run()?, &expected).context(buffer.name)?;
                    contenders.push(Box::new(move || graph.run().map(drop)));
                    variants.push(buffer.name);
                }
            }
            Err(reason) => row.add_note(&format!("no ggml: {reason}")),
        }
        if scale == Scale::Rehearsal {
            return Ok(());
        }

        let timings = take_turns(&mut contenders)?;
        let time = timings[0].microseconds / routings as f64;
        row.time_us = Some(time);
        row.spread = Some(timings[0].spread);
        let peers = variants.into_iter().zip(&timings[1..]);
        if let Some((name, timing)) =
            peers.min_by(|a, b| a.1.microseconds.total_cmp(&b.1.microseconds))
        {
            row.peer_variant = name.to_owned();
            row.peer_us = Some(timing.microseconds / routings as f64);
            row.peer_spread = Some(timing.spread);
            row.speedup = Some(timing.microseconds / timings[0].microseconds);
            row.add_note(name);
        }
        let [width, hidden] = model.widths;
        row.gflops = Some((6 * operands.routing.slots() * width * hidden) as f64 / time / 1e3);
        row.gb_per_s = Some(bytes as f64 / time / 1e3);
        Ok(())
    }
}
