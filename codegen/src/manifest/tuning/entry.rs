//! One table of a tuning file, and the problem of a `[[gemm]]`.

use tilebake_dispatch::internal::{Clock, GpuKey, Signature, Subject, TuningRecord, Workload};
use tilebake_dispatch::{Capability, DType, Math, Scaling, Split};

use super::{Table, Winner};
use crate::manifest::fusion::Fusion;
use crate::manifest::node::{Diagnostic, Node, Place};
use crate::manifest::shapes;
use crate::manifest::values::{self, count, named};

/// Any table of the file, given how to read its problem and its kernel.
pub(super) fn parse<P: Subject + Copy, D: Copy>(
    node: &Node,
    line_of: impl Fn(Place) -> usize,
    problem: fn(&Node) -> Result<P, Diagnostic>,
    winner: fn(&Node, P) -> Result<Winner<D>, Diagnostic>,
) -> Result<TuningRecord<String, Winner<D>, P>, Diagnostic> {
    let keys = ["device", "problem", "kernel", "parts", "generator", "clock", "time_us"];
    let entry = Table::new(node, &keys)?;
    let device = Table::new(entry.get("device")?, &["name", "capability", "sms", "l2_mib"])?;
    let gpu = GpuKey {
        capability: capability(device.get("capability")?)?,
        sms: count(device.get("sms")?, "sms", 1..=u32::MAX)?,
        l2_mib: count(device.get("l2_mib")?, "l2_mib", 0..=u32::MAX)?,
    };
    let (workload, kernel) = (problem(entry.get("problem")?)?, entry.get("kernel")?);
    if let Some(parts) = entry.fields.get("parts").filter(|_| workload.table() != "gemm") {
        return Err(parts.error("only a `[[gemm]]` has `parts`"));
    }
    Ok(TuningRecord {
        gpu,
        gpu_name: device.text("name")?,
        workload,
        kernel: Winner::keep(kernel, winner(kernel, workload), line_of(kernel.place))?,
        split: entry.fields.parse("parts", parts)?.unwrap_or_default(),
        generator: entry.text("generator")?,
        clock: named(entry.get("clock")?, "clock", Clock::ALL, Clock::name)?,
        microseconds: entry.fields.parse("time_us", |node| {
            values::amount(node, "`time_us` to be a number of microseconds")
        })?,
    })
}

pub(super) fn workload(node: &Node) -> Result<Workload, Diagnostic> {
    let keys = [
        "dtype",
        "output",
        "layout",
        "math",
        "scales",
        "epilogue",
        "column_major",
        "indexed_rows",
        "batch_invariant",
        "shape",
    ];
    let problem = Table::new(node, &keys)?;
    let dtype = |key| named(problem.get(key)?, "type", DType::ALL, DType::name);
    let scales = |node: &Node| named(node, "kind of scales", Scaling::ALL, Scaling::name);
    let plain = Signature {
        output: dtype("output")?,
        math: math(problem)?,
        scaling: problem.fields.parse("scales", scales)?.unwrap_or_default(),
        ..Signature::plain(dtype("dtype")?, values::layout(problem.get("layout")?)?)
    };
    let signature = Fusion::parse(problem.fields, "fused")?.apply(plain, &[])?;

    let node = problem.get("shape")?;
    let shape = shapes::shape(node)?;
    if shape.n[0] != shape.n[1] || shape.k[0] != shape.k[1] {
        return Err(
            node.error("a tuned problem has one n and one k; only m and batch can be ranges")
        );
    }
    Ok(Workload { signature, shape, batch_invariant: problem.flag("batch_invariant")? })
}

pub(super) fn math(table: Table<'_>) -> Result<Math, Diagnostic> {
    let math = table.fields.parse("math", |node| named(node, "math mode", Math::ALL, Math::name));
    Ok(math?.unwrap_or_default())
}

fn capability(node: &Node) -> Result<Capability, Diagnostic> {
    let what = "a compute capability such as \"9.0\"";
    let parts = node.text(what)?.split_once('.');
    match parts.map(|(major, minor)| (major.parse(), minor.parse())) {
        Some((Ok(major), Ok(minor @ ..10))) => Ok(Capability::new(major, minor)),
        _ => Err(node.expected(what)),
    }
}

fn parts(node: &Node) -> Result<Split, Diagnostic> {
    let what = "`parts` to be \"stream\", or a whole number from 1";
    match node.text(what)? {
        text if text.eq_ignore_ascii_case("stream") => Ok(Split::Stream),
        text => match text.parse() {
            Ok(parts @ 1..) => Ok(Split::Parts(parts)),
            _ => Err(node.expected(what)),
        },
    }
}
