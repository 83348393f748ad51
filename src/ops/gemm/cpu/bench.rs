//! `tilebake bench --device cpu`.

use std::io::Write;

use anyhow::{Result, ensure};
use serde::Serialize;
use tilebake::cpu::__private::Machine;
use tilebake::cpu::{Cpu, Error};

use super::limits::Limits;
use super::timing::Timer;
use crate::files::{CsvWriter, to_cell};
use crate::peers::cpu::Peer;
use crate::peers::openblas::OpenBlas;
use crate::progress::Progress;
use crate::reference::gemm::operand_bytes;
use crate::shapes::Shape;
use crate::stock;
use crate::target::Scale;

/// The longest side, and the largest batch, of a rehearsal.
const REHEARSED: [usize; 2] = [67, 2];

/// Times are medians, and spreads are interquartile ranges over the median.
#[derive(Default, Serialize)]
struct Row {
    suite: String,
    name: String,
    m: usize,
    n: usize,
    k: usize,
    batch: usize,
    dtype: &'static str,
    output: &'static str,
    layout: &'static str,
    threads: usize,
    time_us: Option<f64>,
    spread: Option<f64>,
    /// The faster peer's.
    peer_us: Option<f64>,
    peer_spread: Option<f64>,
    speedup: Option<f64>,
    /// The same from the fastest turns, ours and any peer's.
    speedup_best: Option<f64>,
    openblas_us: Option<f64>,
    gemm_crate_us: Option<f64>,
    gflops: Option<f64>,
    gb_per_s: Option<f64>,
    /// For the type of the sums.
    peak_gflops: Option<f64>,
    peak_gb_per_s: Option<f64>,
    note: String,
    peer: &'static str,
    kernel: String,
    cpu: String,
    openblas: &'static str,
}

/// Times each shape with so many threads, or else with one and then with all.
pub fn bench(
    shapes: &[Shape],
    threads: Option<usize>,
    scale: Scale,
    mut file: Option<CsvWriter>,
    out: &mut impl Write,
) -> Result<()> {
    let (all, blas) = (stock::CPU_SET.load(), OpenBlas::get());
    let mut counts = threads.map_or(vec![1, all.threads()], |threads| vec![threads]);
    counts.dedup();
    writeln!(out, "On {}", super::describe(&all))?;
    match blas {
        Ok(blas) => writeln!(out, "Against {}", blas.description)?,
        Err(reason) => writeln!(out, "Without OpenBLAS: {reason}")?,
    }
    writeln!(
        out,
        "{} the gemm crate",
        if cfg!(feature = "gemm") { "Against" } else { "Built without" }
    )?;

    let cold_bytes = (8 * Machine::detect().caches[2]).clamp(64 << 20, 1 << 30);
    let (width, mut failed) =
        (shapes.iter().map(|shape| shape.name.chars().count()).fold(4, usize::max), 0);
    for threads in counts {
        let cpu = all.clone().with_threads(threads);
        let limits =
            (scale == Scale::Full).then(|| Limits::measure(cpu.isa(), threads, cold_bytes));
        blas.iter().for_each(|blas| blas.set_threads(threads));
        write!(out, "\n{threads} thread{}", if threads == 1 { "" } else { "s" })?;
        if let Some(Limits { gflops, gb_per_s }) = limits {
            write!(
                out,
                ": FMA peak {} GFLOP/s in f32, memory {gb_per_s:.1} GB/s",
                cell(gflops, 1, 1)
            )?;
        }
        writeln!(
            out,
            "\n{:width$}         us  spread   OpenBLAS       gemm  speedup  at best  GFLOP/s    GB/s",
            "name"
        )?;

        let (mut progress, mut rows) = (Progress::new(out), Vec::new());
        for shape in progress.track(shapes) {
            let mut row = Row::new(shape, &cpu);
            if let Err(error) = row.measure(shape, &cpu, scale, cold_bytes, limits) {
                failed += 1;
                row.note = format!("FAILED: {error:#}");
            }
            if let Some(file) = &mut file {
                file.serialize(&row)?;
                file.flush()?;
            }
            writeln!(progress, "{:width$}  {}", shape.name, row.figures())?;
            rows.push(row);
        }
        summarise(&rows, progress.finish())?;
    }
    ensure!(failed == 0, "{failed} of the shapes failed");
    Ok(())
}

impl Row {
    fn new(shape: &Shape, cpu: &Cpu) -> Self {
        let [m, n, k] = shape.size;
        Self {
            suite: to_cell(&shape.suite),
            name: to_cell(&shape.name),
            m,
            n,
            k,
            batch: shape.batch,
            dtype: shape.dtype,
            output: shape.output.name(),
            layout: shape.layout.name(),
            threads: cpu.threads(),
            cpu: super::describe(cpu),
            openblas: OpenBlas::get().map_or("", |blas| &blas.description),
            ..Self::default()
        }
    }

    fn measure(
        &mut self,
        shape: &Shape,
        cpu: &Cpu,
        scale: Scale,
        cold_bytes: usize,
        limits: Option<Limits>,
    ) -> Result<()> {
        let skipped = match cpu.plan(shape.gemm()) {
            Err(error @ Error::NoKernel(_)) => Some(error.to_string()),
            Err(error) => return Err(error.into()),
            Ok(_) if !shape.epilogue.is_none() => Some("the peers have no epilogues".to_owned()),
            Ok(_) if shape.size.contains(&0) || shape.batch == 0 => Some("it is empty".to_owned()),
            Ok(_) => None,
        };
        if let Some(reason) = skipped {
            self.note = format!("skipped: {reason}");
            return Ok(());
        }
        let small = Shape {
            size: shape.size.map(|side| side.min(REHEARSED[0])),
            batch: shape.batch.min(REHEARSED[1]),
            ..shape.clone()
        };
        let gemm = if scale == Scale::Full { shape } else { &small }.gemm().row_major();
        let (plan, peers) = (cpu.plan(gemm)?, Peer::all(&gemm));
        self.kernel = plan.schedule().to_string();
        let timings = Timer { cpu, plan: &plan, peers: &peers, cold_bytes, scale }.run()?;
        let (Some(limits), [own, others @ ..]) = (limits, &timings[..]) else {
            let names: String = peers.iter().map(|peer| format!(", {}", peer.name())).collect();
            self.note = format!("rehearsed: tilebake{names}");
            return Ok(());
        };

        let best = |among: fn(Peer) -> bool| {
            let timed = peers.iter().zip(others).filter(|(peer, _)| among(**peer));
            timed.min_by(|a, b| a.1.microseconds.total_cmp(&b.1.microseconds))
        };
        (self.time_us, self.spread) = (Some(own.microseconds), Some(own.spread));
        self.openblas_us = best(Peer::is_openblas).map(|(_, timing)| timing.microseconds);
        self.gemm_crate_us =
            best(|peer| !peer.is_openblas()).map(|(_, timing)| timing.microseconds);
        if let Some((peer, timing)) = best(|_| true) {
            (self.peer, self.peer_us, self.peer_spread) =
                (peer.name(), Some(timing.microseconds), Some(timing.spread));
            self.speedup = Some(timing.microseconds / own.microseconds);
            self.speedup_best =
                others.iter().map(|peer| peer.best_us / own.best_us).reduce(f64::min);
        }
        let flops =
            2.0 * shape.size.iter().chain([&shape.batch]).map(|&side| side as f64).product::<f64>();
        (self.gflops, self.gb_per_s) = (
            Some(flops / own.microseconds / 1e3),
            Some(operand_bytes(&gemm) as f64 / own.microseconds / 1e3),
        );
        self.peak_gflops =
            limits.gflops.map(|peak| peak * 4.0 / gemm.dtype().sum_type().bytes() as f64);
        self.peak_gb_per_s = Some(limits.gb_per_s);
        Ok(())
    }

    fn figures(&self) -> String {
        if self.time_us.is_none() {
            return self.note.clone();
        }
        let cells = [
            cell(self.time_us, 9, 1),
            cell(self.spread.map(|spread| 100.0 * spread), 5, 1) + "%",
            cell(self.openblas_us, 9, 1),
            cell(self.gemm_crate_us, 9, 1),
            cell(self.speedup, 7, 2),
            cell(self.speedup_best, 7, 2),
            cell(self.gflops, 7, 1),
            cell(self.gb_per_s, 6, 1),
        ];
        cells.join("  ")
    }
}

fn cell(figure: Option<f64>, width: usize, places: usize) -> String {
    figure.map_or_else(|| format!("{:>width$}", "-"), |figure| format!("{figure:width$.places$}"))
}

/// Each suite's speedups over the faster peer, in the order of its first row.
fn summarise(rows: &[Row], out: &mut impl Write) -> Result<()> {
    let mut suites: Vec<(&str, Vec<f64>)> = Vec::new();
    for (row, speedup) in rows.iter().filter_map(|row| Some((row, row.speedup?))) {
        match suites.iter_mut().find(|(suite, _)| *suite == row.suite) {
            Some((_, speedups)) => speedups.push(speedup),
            None => suites.push((&row.suite, vec![speedup])),
        }
    }
    for (suite, speedups) in suites {
        let mean = (speedups.iter().map(|speedup| speedup.ln()).sum::<f64>()
            / speedups.len() as f64)
            .exp();
        let (suite, least) = (
            if suite.is_empty() { "all" } else { suite },
            speedups.into_iter().fold(f64::INFINITY, f64::min),
        );
        writeln!(out, "{suite}: geomean {mean:.2}, least {least:.2}")?;
    }
    Ok(())
}
