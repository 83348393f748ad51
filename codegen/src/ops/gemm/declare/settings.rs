//! The keys that say how a GPU's kernel works, and the values that a tuning file shares with them.

use tilebake_dispatch::{Form, Layout, Tile, TileOrder};

use crate::manifest::values::{self, named};
use crate::manifest::{Fields, Node, Result};
use crate::ops::gemm::forms::{Misfit, Overrides, STAGES};
use crate::spelling::unknown;

pub(super) const KEYS: [&str; 8] =
    ["tiles", "form", "stages", "warps", "cluster", "split", "order", "band"];

/// With a hundred or so blocks running, bands of eight make the patch that they cover near square.
const DEFAULT_BAND: u32 = 8;

pub(crate) fn layout(node: &Node) -> Result<Layout> {
    named(node, "layout", Layout::ALL, Layout::name)
}

pub(crate) fn form(node: &Node) -> Result<Form> {
    named(node, "form", Form::ALL, Form::name)
}

pub(crate) fn tile(node: &Node) -> Result<Tile> {
    values::sides(node, "a tile as MxNxK, such as 128x128x32").map(|[m, n, k]| Tile { m, n, k })
}

pub(crate) fn band(node: &Node) -> Result<u32> {
    values::count(node, "band", 1..=1024)
}

/// `band` is asked for only if the order has bands.
pub(crate) fn order(node: &Node, band: impl FnOnce() -> Result<u32>) -> Result<TileOrder> {
    let text = node.text("an order such as \"grouped\"")?;
    match text.to_ascii_lowercase().as_str() {
        "grouped" => band().map(TileOrder::Grouped),
        "serpentine" => band().map(TileOrder::Serpentine),
        "rows" => Ok(TileOrder::Rows),
        "columns" => Ok(TileOrder::Columns),
        _ => Err(node.error(unknown("order", text, &["grouped", "serpentine", "rows", "columns"]))),
    }
}

/// That of an entry.
pub(super) fn parse_order(fields: Fields<'_>) -> Result<TileOrder> {
    let rows = fields.parse("band", band)?.unwrap_or(DEFAULT_BAND);
    let order = fields.parse("order", |node| order(node, || Ok(rows)))?;
    match (order.unwrap_or(TileOrder::Grouped(rows)), fields.get("band")) {
        (TileOrder::Rows | TileOrder::Columns, Some(node)) => Err(node.error(
            "this order has no bands; use \"grouped\" or \"serpentine\", or leave `band` out",
        )),
        (order, _) => Ok(order),
    }
}

pub(super) fn parse_overrides(fields: Fields<'_>) -> Result<Overrides> {
    let warps = |node: &Node| match fields.get("tiles") {
        Some(_) => values::sides(node, "warps along m and n, such as 2x2"),
        None => Err(node.error("`warps` divides a tile; add `tiles`, or leave it out")),
    };
    let cluster = |node: &Node| values::sides(node, "blocks along m and n, such as 2x1");
    Ok(Overrides {
        form: fields.parse("form", form)?,
        stages: fields.parse("stages", |node| values::count(node, "stages", STAGES))?,
        warps: fields.parse("warps", warps)?,
        cluster: fields.parse("cluster", cluster)?,
        splits: fields.parse("split", |node| node.flag("split"))?,
    })
}

/// The key that is at fault, unless it is the tile, and the message.
pub(crate) fn blame(misfit: Misfit) -> (Option<&'static str>, String) {
    match misfit {
        Misfit::Tile(message) => (None, message),
        Misfit::Warps(message) => (Some("warps"), message),
        Misfit::Form(message) => (Some("form"), message),
        Misfit::Cluster(message) => (Some("cluster"), message),
        Misfit::Stages(message) => (Some("stages"), message),
    }
}
