//! What the commands do with `--device cpu`.

mod bench;
mod check;
mod limits;
mod quantised;
mod timing;

use std::io::Write;

use anyhow::Result;
use serde_json::json;
use tilebake::Gemm;
use tilebake::cpu::__private::Machine;
use tilebake::cpu::Cpu;

pub use self::bench::bench;
pub use self::check::{run, verify};
use crate::stock;

/// The processor's name, instructions and caches.
fn describe(cpu: &Cpu) -> String {
    let info = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let name = info.lines().find_map(|line| line.strip_prefix("model name")?.split_once(':'));
    let [l1, l2, l3] = Machine::detect().caches.map(|bytes| bytes >> 10);
    let name = name.map_or("the CPU", |(_, name)| name.trim());
    format!("{name} ({}; caches of {l1}, {l2} and {l3} KiB)", cpu.isa())
}

/// Shows the schedule that a product gets here, and those that a tuner would try.
pub fn explain(gemm: Gemm, as_json: bool, out: &mut impl Write) -> Result<()> {
    let cpu = stock::CPU_SET.load();
    let candidates: Vec<_> = cpu.candidates(gemm)?.iter().map(ToString::to_string).collect();
    let (device, schedule) = (describe(&cpu), cpu.plan(gemm)?.schedule().to_string());
    if as_json {
        let product = gemm.to_string();
        let fields = json!({ "product": product, "device": device, "kernel": schedule, "candidates": candidates });
        return Ok(writeln!(out, "{fields:#}")?);
    }
    writeln!(
        out,
        "Product  {gemm}\nDevice   {device}\nPick     {schedule}\n\nThe online tuner would try:"
    )?;
    candidates.iter().try_for_each(|candidate| Ok(writeln!(out, "  {candidate}")?))
}
