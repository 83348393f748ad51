//! Fused attention in turns with our own three steps and with ggml's two forms.

use anyhow::{Context, Result, ensure};
use tilebake::cpu::Cpu;
use tilebake::{Attention, DType, f16};
use tilebake_dispatch::internal::Variant;
use tilebake_host::cpu::attention::{Fixture, ThreeSteps};
use tilebake_host::cpu::{Contender, cold_bytes, take_turns};
use tilebake_host::peers::ggml::{AttentionForm, AttentionWork, Ggml};
use tilebake_host::reference::attention::Batch;

use crate::harness::bench::{Column, ResultsFile};
use crate::harness::cpu::CpuBenchmark;
use crate::measurements::Row;
use crate::target::Scale;

/// As Llama 3 8B has them, in the type that ggml is fastest with.
const VARIANT: Variant = Variant::plain(DType::F16, 32, 8, 128);
/// How far another form's element may be from ours, which the reference has passed. Values are below 1.
const TOLERANCE: f32 = 0.02;

static RESULTS: ResultsFile = ResultsFile {
    name: "cpu-attention",
    keys: "suite name dtype m n threads",
    others: "time_us spread three_steps_us speedup_three_steps peer_us peer_spread speedup peer_variant \
             gflops gb_per_s note peer cpu",
    shown: &[
        Column::TIME,
        Column::SPREAD,
        Column("3 steps us", 1, |row| row.three_steps_us),
        Column("speedup", 2, |row| row.speedup_three_steps),
        Column("ggml us", 1, |row| row.peer_us),
        Column::SPEEDUP,
        Column("GFLOP/s", 1, |row| row.gflops),
        Column("GB/s", 1, |row| row.gb_per_s),
    ],
};

/// One causal sequence.
struct Sequence {
    queries: usize,
    keys: usize,
}

pub fn benchmarks() -> Vec<Box<dyn CpuBenchmark>> {
    let sizes = [[512, 512], [4096, 4096], [1, 512], [1, 4096]];
    sizes.map(|[queries, keys]| Box::new(Sequence { queries, keys }) as _).into()
}

impl CpuBenchmark for Sequence {
    fn results_file(&self) -> &'static ResultsFile {
        &RESULTS
    }

    fn row(&self) -> Row {
        Row {
            suite: "attention".to_owned(),
            name: format!("{}-{}", if self.queries == 1 { "decode" } else { "prefill" }, self.keys),
            dtype: VARIANT.dtype.name().to_owned(),
            m: self.queries,
            n: self.keys,
            ..Row::default()
        }
    }

    fn measure(&self, cpu: &Cpu, scale: Scale, row: &mut Row) -> Result<()> {
        let [queries, keys] = [self.queries, self.keys].map(|size| scale.pick(size, size.min(9)));
        let token_bytes =
            |heads: u32| (2 * heads * VARIANT.head_dim) as usize * VARIANT.dtype.bytes();
        let bytes = queries * token_bytes(VARIANT.heads) + keys * token_bytes(VARIANT.kv_heads);
        // A model reads each layer's cache once for a token, so a decode must find it in memory.
        let copies = if queries == 1 { scale.pick(cold_bytes().div_ceil(bytes), 2) } else { 1 };
        let fixture =
            Fixture::new(Attention::from_variant(VARIANT), Batch::new([[queries, keys]]), copies);
        let attention = fixture.operands.attention;
        let [mut out, _] = fixture.checked_outputs(cpu)?;
        let right = Vec::from_iter(out.elements::<f16>().iter().map(|own| own.to_f32()));
        let check = |found: &mut dyn Iterator<Item = f32>| {
            let near =
                found.zip(&right).filter(|(found, right)| (found - *right).abs() <= TOLERANCE);
            ensure!(near.count() == right.len(), "its result is not that of the fused kernel");
            Ok(())
        };

        let (plan, mut scratch) = (fixture.plan(cpu)?, cpu.workspace());
        let mut steps = ThreeSteps::new(cpu, attention)?;
        let mut unfused = vec![f16::NAN; right.len()];
        let q = fixture.q.elements::<f16>();
        steps.run(&fixture, &mut unfused)?;
        check(&mut unfused.iter().map(|own| own.to_f32())).context("the three steps")?;
        let mut contenders: Vec<Contender<'_>> = vec![
            Box::new(|| fixture.run_f16(&plan, &mut scratch, &mut out)),
            Box::new(|| steps.run(&fixture, &mut unfused)),
        ];
        match Ggml::get() {
            Ok(ggml) => {
                row.peer = ggml.description();
                let [k, v] = fixture.caches[0].each_ref().map(|own| own.elements());
                let work = AttentionWork { attention, q, k, v, copies, threads: cpu.threads() };
                for form in AttentionForm::ALL {
                    let mut graph = ggml.attention(work, form)?;
                    graph.run()?;
                    check(&mut graph.output().into_iter()).context(form.name())?;
                    contenders.push(Box::new(move || graph.run()));
                }
            }
            Err(reason) => row.add_note(&format!("no ggml: {reason}")),
        }
        if scale == Scale::Rehearsal {
            return Ok(());
        }

        let timings = take_turns(&mut contenders)?;
        let [time, three_steps] = [0, 1].map(|index| timings[index].microseconds / copies as f64);
        row.time_us = Some(time);
        row.spread = Some(timings[0].spread);
        row.three_steps_us = Some(three_steps);
        row.speedup_three_steps = Some(three_steps / time);
        let peers = AttentionForm::ALL.into_iter().zip(&timings[2..]);
        if let Some((form, timing)) =
            peers.min_by(|a, b| a.1.microseconds.total_cmp(&b.1.microseconds))
        {
            row.peer_variant = form.name().to_owned();
            row.peer_us = Some(timing.microseconds / copies as f64);
            row.peer_spread = Some(timing.spread);
            row.speedup = Some(timing.microseconds / timings[0].microseconds);
            row.add_note(form.name());
        }
        let scores = attention.heads() * (queries * keys - queries * (queries - 1) / 2);
        row.gflops = Some((4 * scores * attention.head_dim()) as f64 / time / 1e3);
        row.gb_per_s = Some(bytes as f64 / time / 1e3);
        Ok(())
    }
}
