//! What the commands do with `--device cpu`.

mod bench;
mod check;

use std::io::Write;

use anyhow::Result;
use serde_json::json;
use tilebake::Gemm;

pub use self::bench::bench;
pub use self::check::{run, verify};
use crate::harness::cpu::describe;
use crate::stock;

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
