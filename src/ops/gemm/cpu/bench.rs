//! `tilebake bench --device cpu`.

use std::io::Write;

use anyhow::Result;
use tilebake::cpu::{Cpu, Error};
use tilebake_host::cpu::Limits;
use tilebake_host::cpu::gemm::{Contest, Timer};
use tilebake_host::peers::cpu::Peer;
use tilebake_host::peers::ggml::Ggml;
use tilebake_host::peers::openblas::OpenBlas;
use tilebake_host::reference::gemm::in_whole_blocks;

use crate::files::{CsvWriter, from_cell};
use crate::harness::bench::{Benchmark, Column, ResultsFile, Table};
use crate::measurements::{Row, geomean};
use crate::ops::gemm::bench::work;
use crate::shapes::Shape;
use crate::stock;
use crate::target::Scale;

/// The longest side, and the largest batch, of a rehearsal.
const REHEARSED: [usize; 2] = [67, 2];

static RESULTS: ResultsFile = ResultsFile {
    name: "cpu",
    keys: "suite name m n k batch dtype weights math output layout threads",
    others: "time_us spread peer_us peer_spread speedup speedup_best openblas_us gemm_crate_us ggml_us gflops \
             gb_per_s peak_gflops peak_gb_per_s note peer kernel cpu openblas",
    shown: &[
        Column::TIME,
        Column::SPREAD,
        Column("OpenBLAS", 1, |row| row.openblas_us),
        Column("gemm", 1, |row| row.gemm_crate_us),
        Column("ggml", 1, |row| row.ggml_us),
        Column::SPEEDUP,
        Column("at best", 2, |row| row.speedup_best),
        Column("GFLOP/s", 1, |row| row.gflops),
        Column("GB/s", 1, |row| row.gb_per_s),
    ],
};

/// Times each shape with so many threads, or else with one and then with all.
pub fn bench(
    shapes: &[Shape],
    threads: Option<usize>,
    scale: Scale,
    file: Option<CsvWriter>,
    out: &mut impl Write,
) -> Result<()> {
    let all = stock::CPU_SET.load();
    let blas = OpenBlas::get();
    let mut counts = threads.map_or(vec![1, all.threads()], |threads| vec![threads]);
    counts.dedup();
    writeln!(out, "On {}", super::describe(&all))?;
    match blas {
        Ok(blas) => writeln!(out, "Against {}", blas.description)?,
        Err(reason) => writeln!(out, "Without OpenBLAS: {reason}")?,
    }
    let verb = if cfg!(feature = "gemm") { "Against" } else { "Built without" };
    writeln!(out, "{verb} the gemm crate")?;
    match Ggml::get() {
        _ if shapes.iter().all(|shape| shape.weights.is_none()) => {}
        Ok(ggml) => writeln!(out, "Against {}", ggml.description())?,
        Err(reason) => writeln!(out, "Without ggml: {reason}")?,
    }

    let cold_bytes = tilebake_host::cpu::cold_bytes();
    let mut table = Table::new(&RESULTS, file);
    for threads in counts {
        let cpu = all.clone().with_threads(threads);
        let limits =
            (scale == Scale::Full).then(|| Limits::measure(cpu.isa(), threads, cold_bytes));
        blas.iter().for_each(|blas| blas.set_threads(threads));
        write!(out, "\n{threads} thread{}", if threads == 1 { "" } else { "s" })?;
        if let Some(Limits { gflops, gb_per_s }) = limits {
            let peak = gflops.map_or("-".to_owned(), |peak| format!("{peak:.1}"));
            write!(out, ": FMA peak {peak} GFLOP/s in f32, memory {gb_per_s:.1} GB/s")?;
        }
        writeln!(out)?;

        let blank = |shape: &Shape| Row {
            threads,
            cpu: super::describe(&cpu),
            openblas: blas.map(|blas| blas.description.clone()).unwrap_or_default(),
            ..shape.row()
        };
        let fill =
            |number: usize, row: &mut Row| measure(row, &shapes[number], &cpu, cold_bytes, limits);
        let rows = table.fill(shapes.iter().map(blank).collect(), fill, || Ok(()), out)?;
        summarise(&rows, out)?;
    }
    table.finish()
}

/// Without limits, it is a rehearsal.
fn measure(
    row: &mut Row,
    shape: &Shape,
    cpu: &Cpu,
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
        row.note = format!("skipped: {reason}");
        return Ok(());
    }
    let small = Shape {
        size: shape.size.map(|side| side.min(REHEARSED[0])),
        batch: shape.batch.min(REHEARSED[1]),
        ..shape.clone()
    };
    let scale = limits.map_or(Scale::Rehearsal, |_| Scale::Full);
    let gemm = in_whole_blocks(scale.pick(shape, &small).gemm().row_major());
    let plan = cpu.plan(gemm)?;
    row.kernel = plan.schedule().to_string();
    let peers = if gemm.weights().is_some() { Vec::new() } else { Peer::all(&gemm) };
    let timer =
        Timer { cpu, plan: &plan, peers: &peers, cold_bytes, is_rehearsal: limits.is_none() };
    let (names, timings): (Vec<_>, _) = if gemm.weights().is_some() {
        let Contest { buffers, timings } = timer.against_ggml()?;
        (buffers.iter().map(|buffer| format!("ggml {}", buffer.name)).collect(), timings)
    } else {
        (peers.iter().map(|peer| peer.name().to_owned()).collect(), timer.run()?)
    };
    let (Some(limits), [own, others @ ..]) = (limits, &timings[..]) else {
        let names: String = names.iter().map(|name| format!(", {name}")).collect();
        row.note = format!("rehearsed: tilebake{names}");
        return Ok(());
    };

    // Each library's name starts those of its variants.
    let best = |library: &str| {
        let timed = names.iter().zip(others).filter(|(name, _)| name.starts_with(library));
        timed.min_by(|a, b| a.1.microseconds.total_cmp(&b.1.microseconds))
    };
    let time = own.microseconds;
    row.time_us = Some(time);
    row.spread = Some(own.spread);
    [row.openblas_us, row.gemm_crate_us, row.ggml_us] =
        ["OpenBLAS", "gemm", "ggml"].map(|library| Some(best(library)?.1.microseconds));
    if let Some((peer, timing)) = best("") {
        row.peer.clone_from(peer);
        row.peer_us = Some(timing.microseconds);
        row.peer_spread = Some(timing.spread);
        row.speedup = Some(timing.microseconds / time);
        row.speedup_best = others.iter().map(|peer| peer.best_us / own.best_us).reduce(f64::min);
    }
    row.gflops = work(&gemm).flops.map(|flops| flops / time / 1e3);
    row.gb_per_s = Some(work(&gemm).bytes / time / 1e3);
    row.peak_gflops = limits.gflops.map(|peak| peak * 4.0 / gemm.dtype().sum_type().bytes() as f64);
    row.peak_gb_per_s = Some(limits.gb_per_s);
    Ok(())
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
        let suite = from_cell(if suite.is_empty() { "all" } else { suite });
        let mean = geomean(speedups.iter().copied());
        let least = speedups.into_iter().fold(f64::INFINITY, f64::min);
        writeln!(out, "{suite}: geomean {mean:.2}, least {least:.2}")?;
    }
    Ok(())
}
