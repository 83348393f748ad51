//! A `[[gemm]]` of a tuning file.

use std::iter;

use tilebake_dispatch::internal::{
    Arch, DType, GemmConfig, Math, Scaling, Shape, Signature, Workload,
};

use super::declare::{Fusion, settings, shapes, weights};
use super::forms::{Overrides, STAGES, fit};
use crate::manifest::values::{self, named};
use crate::manifest::{Fields, Node, Result, lacking};

pub(super) fn parse_workload(node: &Node) -> Result<Workload> {
    let keys = [
        "dtype",
        "weights",
        "group",
        "groups",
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
    let problem = Fields::of(node, &keys)?;
    let dtype = |key| named(problem.require(key)?, "type", DType::ALL, DType::name);
    let scales = |node: &Node| named(node, "kind of scales", Scaling::ALL, Scaling::name);
    let plain = Signature {
        output: dtype("output")?,
        math: math(problem)?,
        scaling: problem.parse("scales", scales)?.unwrap_or_default(),
        ..Signature::plain(dtype("dtype")?, settings::layout(problem.require("layout")?)?)
    };
    let [plain] = weights::apply(&problem, vec![plain], &[Arch::Sm80], false)?[..] else {
        return Err(node.error("a tuned problem has one format of weights"));
    };
    let signature = Fusion::parse(problem, "fused")?.apply(plain, &[])?;

    let node = problem.require("shape")?;
    let shape = shapes::shape(node)?;
    if shape.n[0] != shape.n[1] || shape.k[0] != shape.k[1] {
        let message = "a tuned problem has one n and one k; only m and batch can be ranges";
        return Err(node.error(message));
    }
    Ok(Workload { signature, shape, batch_invariant: problem.flag("batch_invariant")? })
}

fn math(table: Fields<'_>) -> Result<Math> {
    let math = table.parse("math", |node| named(node, "math mode", Math::ALL, Math::name));
    Ok(math?.unwrap_or_default())
}

pub(super) fn parse_config(node: &Node, asked: Signature) -> Result<GemmConfig> {
    let keys = [
        "arch", "form", "tile", "math", "warps", "cluster", "stages", "split", "order", "band",
        "shape",
    ];
    let kernel = Fields::of(node, &keys)?;
    let arch = values::arch(kernel.require("arch")?)?;
    let math = math(kernel)?;
    if math != asked.math && math != Math::Full {
        return Err(node.error(format!("{math} math gives up precision that the problem does not")));
    } else if let Some(problem) = lacking(asked.dtype, math, &[arch]) {
        return Err(node.error(problem));
    }
    let signature = Signature { math, ..asked };

    let pair = |key| kernel.parse(key, |node| values::sides(node, "two numbers, such as 2x1"));
    let overrides = Overrides {
        form: Some(settings::form(kernel.require("form")?)?),
        warps: pair("warps")?,
        cluster: pair("cluster")?,
        stages: kernel.parse("stages", |node| values::count(node, "stages", STAGES))?,
        splits: Some(kernel.flag("split")?),
    };
    let schedule = fit(arch, signature, settings::tile(kernel.require("tile")?)?, &overrides)
        .map_err(|misfit| node.error(settings::blame(misfit).1))?;
    let order =
        settings::order(kernel.require("order")?, || settings::band(kernel.require("band")?))?;
    let shape = kernel.parse("shape", shapes::shape)?;
    Ok(GemmConfig { arch, signature, schedule, order, shape })
}

pub(super) fn ranges(a: Shape, b: Shape) -> impl Iterator<Item = ([u32; 2], [u32; 2])> {
    iter::zip([a.m, a.n, a.k, a.batch], [b.m, b.n, b.k, b.batch])
}

pub(super) fn overlap(a: Shape, b: Shape) -> bool {
    ranges(a, b).all(|(a, b)| a[0] <= b[1] && b[0] <= a[1])
}
