//! The `kernel` of a tuning entry.

use std::fmt;

use tilebake_dispatch::internal::{GemmConfig, Quoted, Signature};
use tilebake_dispatch::{Math, TileOrder};

use super::{Table, entry};
use crate::manifest::node::{Diagnostic, Node, Value};
use crate::manifest::signatures::lacking;
use crate::manifest::{shapes, values};
use crate::ops::gemm::{self, Misfit, Overrides};
use crate::streaming::Blueprint;

/// The kernel that won, whether or not this generator can build it.
#[derive(Clone, Debug, PartialEq)]
pub struct Winner<D = GemmConfig> {
    config: Result<D, String>,
    /// As an inline table.
    text: String,
    /// Where it was read, if it was.
    pub(crate) line: usize,
}

impl Winner {
    /// One of this generator's.
    pub fn new(config: GemmConfig) -> Self {
        Self { config: Ok(config), text: config.to_string(), line: 0 }
    }
}

impl From<Blueprint> for Winner<Blueprint> {
    fn from(blueprint: Blueprint) -> Self {
        Self { config: Ok(blueprint), text: blueprint.to_string(), line: 0 }
    }
}

impl<D: Copy> Winner<D> {
    /// What to generate, or why that cannot be done.
    pub fn config(&self) -> Result<D, &str> {
        self.config.as_ref().copied().map_err(String::as_str)
    }

    /// What was `read` from `node`. Any table will do, since another release may have other knobs
    /// and limits.
    pub(super) fn keep(
        node: &Node,
        read: Result<Self, Diagnostic>,
        line: usize,
    ) -> Result<Self, Diagnostic> {
        if !matches!(node.value, Value::Table(_)) {
            return Err(node.expected("a table with keys such as `arch`"));
        }
        Ok(match read {
            Ok(winner) => Self { line, ..winner },
            Err(mistake) => Self { config: Err(mistake.message), text: inline(node), line },
        })
    }
}

impl<D> fmt::Display for Winner<D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

pub(super) fn config(node: &Node, asked: Signature) -> Result<GemmConfig, Diagnostic> {
    let keys = [
        "arch", "form", "tile", "math", "warps", "cluster", "stages", "split", "order", "band",
        "shape",
    ];
    let kernel = Table::new(node, &keys)?;
    let (arch, math) = (values::arch(kernel.get("arch")?)?, entry::math(kernel)?);
    if math != asked.math && math != Math::Full {
        return Err(node.error(format!("{math} math gives up precision that the problem does not")));
    } else if let Some(problem) = lacking(asked.dtype, math, &[arch]) {
        return Err(node.error(problem));
    }
    let signature = Signature { math, ..asked };

    let pair =
        |key| kernel.fields.parse(key, |node| values::sides(node, "two numbers, such as 2x1"));
    let overrides = Overrides {
        form: Some(values::form(kernel.get("form")?)?),
        warps: pair("warps")?,
        cluster: pair("cluster")?,
        stages: kernel
            .fields
            .parse("stages", |node| values::count(node, "stages", gemm::STAGES))?,
        splits: Some(kernel.flag("split")?),
    };
    let schedule = gemm::fit(arch, signature, values::tile(kernel.get("tile")?)?, &overrides)
        .map_err(
            |(Misfit::Tile(why)
             | Misfit::Warps(why)
             | Misfit::Form(why)
             | Misfit::Cluster(why)
             | Misfit::Stages(why))| node.error(why),
        )?;
    let band = || values::count(kernel.get("band")?, "band", 1..=1024);
    let order = match values::order(kernel.get("order")?, 1)? {
        TileOrder::Grouped(_) => TileOrder::Grouped(band()?),
        TileOrder::Serpentine(_) => TileOrder::Serpentine(band()?),
        order => order,
    };
    Ok(GemmConfig {
        arch,
        signature,
        schedule,
        order,
        shape: kernel.fields.parse("shape", shapes::shape)?,
    })
}

/// TOML that reads as the same node again.
fn inline(node: &Node) -> String {
    let is_plain =
        |key: &str| !key.is_empty() && key.chars().all(|c| c == '_' || c.is_ascii_alphanumeric());
    match &node.value {
        Value::Text(text) if text.parse::<bool>().is_ok() => text.clone(),
        Value::Text(text)
            if text.parse::<i64>().is_ok_and(|number| number.to_string() == *text) =>
        {
            text.clone()
        }
        Value::Text(text) => Quoted(text).to_string(),
        Value::Code(tokens) => Quoted(&tokens.to_string()).to_string(),
        Value::List(items) => {
            format!("[{}]", items.iter().map(inline).collect::<Vec<_>>().join(", "))
        }
        Value::Table(fields) => {
            let pairs = fields.iter().map(|field| match &*field.key {
                key if is_plain(key) => format!("{key} = {}", inline(&field.node)),
                key => format!("{} = {}", Quoted(key), inline(&field.node)),
            });
            format!("{{ {} }}", pairs.collect::<Vec<_>>().join(", "))
        }
    }
}
