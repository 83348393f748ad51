//! What an operation gives `verify` and `bench` for `--device cpu`.

use std::io::Write;

use anyhow::Result;
use tilebake::cpu::Cpu;
use tilebake_host::cpu::{Contender, beside_a_copy};

use super::bench::{Column, ResultsFile, Table};
use super::verify::Tally;
use crate::files::CsvWriter;
use crate::measurements::Row;
use crate::stock;
use crate::target::Scale;

/// Why a manifest's kernel cannot be checked.
pub const NOT_IN_STOCK: &str =
    "a kernel for the CPU is compiled by rustc, and the stock set has none like it";

/// The processor's name, instructions and caches.
pub fn describe(cpu: &Cpu) -> String {
    let info = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let name = info.lines().find_map(|line| line.strip_prefix("model name")?.split_once(':'));
    let [l1, l2, l3] = tilebake::cpu::__private::Machine::detect().caches.map(|bytes| bytes >> 10);
    let name = name.map_or("the CPU", |(_, name)| name.trim());
    format!("{name} ({}; caches of {l1}, {l2} and {l3} KiB)", cpu.isa())
}

type RunCase = Box<dyn Fn(&Cpu) -> Result<()>>;

/// The cases of one declared kernel. It has none if the stock set lacks that kernel.
pub struct Battery {
    pub name: String,
    cases: Vec<(&'static str, RunCase)>,
}

impl Battery {
    pub fn new<Case: 'static>(
        name: String,
        cases: impl IntoIterator<Item = (&'static str, Case)>,
        run: impl Fn(&Cpu, &Case) -> Result<()> + Copy + 'static,
    ) -> Self {
        let boxed = |(name, case)| (name, Box::new(move |cpu: &Cpu| run(cpu, &case)) as RunCase);
        Self { name, cases: cases.into_iter().map(boxed).collect() }
    }

    /// Without its cases, unless the stock set has its kernel.
    #[must_use]
    pub fn if_in_stock(mut self, is_in_stock: bool) -> Self {
        self.cases.retain(|_| is_in_stock);
        self
    }

    /// With the instruction set before it.
    pub fn name_on(&self, cpu: &Cpu) -> String {
        format!("{}_{}", cpu.isa(), self.name)
    }

    pub fn run(&self, cpu: &Cpu, tally: &mut Tally<'_, impl Write>) -> Result<()> {
        let name = self.name_on(cpu);
        if self.cases.is_empty() {
            return tally.skip(&name, NOT_IN_STOCK);
        }
        let failed_before = tally.failed;
        for (case, run) in &self.cases {
            match run(cpu) {
                Ok(()) => tally.passed += 1,
                Err(error) => tally.fail(&format!("{name}, {case}"), error)?,
            }
        }
        if tally.failed > failed_before {
            return Ok(());
        }
        tally.ok(&name, format_args!("{} cases", self.cases.len()))
    }
}

/// One problem to time.
pub trait CpuBenchmark {
    fn results_file(&self) -> &'static ResultsFile;
    /// With the columns that say which problem it is.
    fn row(&self) -> Row;
    /// Checks every contender's result, and unless it is a rehearsal fills in the times.
    fn measure(&self, cpu: &Cpu, scale: Scale, row: &mut Row) -> Result<()>;
}

/// For an operation whose yardstick is a copy.
pub static BANDWIDTH: ResultsFile = ResultsFile {
    name: "cpu-bandwidth",
    keys: "suite name dtype size threads",
    others: "time_us spread gb_per_s copy_gb_per_s copy_share note cpu",
    shown: &[
        Column::TIME,
        Column::SPREAD,
        Column("GB/s", 1, |row| row.gb_per_s),
        Column("copy GB/s", 1, |row| row.copy_gb_per_s),
        Column("of a copy", 2, |row| row.copy_share),
    ],
};

/// Fills in a row of that file for a call that moves so many bytes.
pub fn against_a_copy(call: Contender<'_>, bytes: usize, row: &mut Row) -> Result<()> {
    let timings = beside_a_copy(call, bytes, row.threads)?;
    let [own, copy] = [0, 1].map(|index| bytes as f64 / timings[index].microseconds / 1e3);
    row.time_us = Some(timings[0].microseconds);
    row.spread = Some(timings[0].spread);
    row.gb_per_s = Some(own);
    row.copy_gb_per_s = Some(copy);
    row.copy_share = Some(own / copy);
    Ok(())
}

/// Times each of an operation's benchmarks with so many threads, or else with one and then with all.
pub fn bench(
    benchmarks: &[Box<dyn CpuBenchmark>],
    threads: Option<usize>,
    scale: Scale,
    file: Option<CsvWriter>,
    out: &mut impl Write,
) -> Result<()> {
    let all = stock::CPU_SET.load();
    let mut counts = threads.map_or(vec![1, all.threads()], |threads| vec![threads]);
    counts.dedup();
    writeln!(out, "On {}", describe(&all))?;
    let mut table = Table::new(benchmarks[0].results_file(), file);
    for threads in counts {
        let cpu = all.clone().with_threads(threads);
        writeln!(out, "\n{threads} thread{}", if threads == 1 { "" } else { "s" })?;
        let blanks = benchmarks.iter().map(|own| Row { threads, cpu: describe(&cpu), ..own.row() });
        let measure = |number: usize, row: &mut Row| {
            benchmarks[number].measure(&cpu, scale, row)?;
            if scale == Scale::Rehearsal {
                row.add_note("rehearsed");
            }
            Ok(())
        };
        table.fill(blanks.collect(), measure, || Ok(()), out)?;
    }
    table.finish()
}
