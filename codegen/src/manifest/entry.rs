//! One declaration: a `[[gemm]]` table, or the arguments of an attribute.

use std::ops::RangeInclusive;

use tilebake_dispatch::internal::{Shape, Signature};
use tilebake_dispatch::{Arch, Tile, TileOrder};

use super::fusion::Fusion;
use super::node::{Diagnostic, Field, Fields, Node, Place};
use super::targets::Targets;
use super::{shapes, signatures, values};
use crate::ops::gemm::{self, Overrides};

pub(super) const KEYS: &[&str] = &[
    "name",
    "arch",
    "dtype",
    "output",
    "layouts",
    "scales",
    "math",
    "epilogue",
    "indexed_rows",
    "column_major",
    "shapes",
    "general",
    "batch_invariant",
    "tiles",
    "form",
    "stages",
    "warps",
    "cluster",
    "split",
    "order",
    "band",
];

const BANDS: RangeInclusive<u32> = 1..=1024;
/// With a hundred or so blocks running, bands of eight make the patch that they cover near square.
const DEFAULT_BAND: u32 = 8;

/// A declaration with its defaults filled in. It stands for every combination of its lists.
pub(super) struct Entry<'a> {
    pub(super) fields: Fields<'a>,
    pub(super) place: Place,
    pub(super) name: String,
    pub(super) archs: Vec<Arch>,
    pub(super) cpu: bool,
    pub(super) signatures: Vec<Signature>,
    pub(super) shapes: Vec<(Shape, Place)>,
    pub(super) fusion: Fusion<'a>,
    /// Whether it has kernels for any shape.
    pub(super) general: bool,
    pub(super) batch_invariant: bool,
    pub(super) tiles: Option<Vec<(Tile, Place)>>,
    pub(super) overrides: Overrides,
    pub(super) order: TileOrder,
}

impl<'a> Entry<'a> {
    /// `defaults` are the manifest's, for an entry that has none of its own.
    pub(super) fn parse(
        fields: &'a [Field],
        place: Place,
        defaults: Option<&Targets>,
    ) -> Result<Self, Diagnostic> {
        let fields = Fields::new(fields, KEYS)?;
        let name = fields.parse("name", values::name)?.unwrap_or_else(|| "gemm".to_owned());
        let targets = Targets::of_entry(&fields, place, defaults)?;
        let fusion = Fusion::parse(fields, &name)?;
        let plain = signatures::parse(&fields, &targets.gpus, fusion.column_major)?;
        let fused = plain.into_iter().map(|plain| fusion.apply(plain, &targets.gpus));
        let signatures = fused.collect::<Result<Vec<_>, _>>()?;
        targets.check_cpu(&fields, &signatures)?;
        let shape = |node: &Node| {
            shapes::shape(node)
                .map(|shape| if fusion.column_major { shape.mirrored() } else { shape })
        };
        let shapes =
            fields.parse("shapes", |node| placed(node, "shapes", shape))?.unwrap_or_default();
        let only_with_shapes = |key| {
            fields.parse(key, |node| match values::flag(node, key)? {
                _ if shapes.is_empty() => Err(node.error(format!(
                    "`{key}` is for an entry with `shapes`; add them, or leave it out"
                ))),
                flag => Ok(flag),
            })
        };
        let general = only_with_shapes("general")?.unwrap_or(shapes.is_empty());
        let batch_invariant = only_with_shapes("batch_invariant")?.unwrap_or(false);
        let tiles = fields.parse("tiles", |node| placed(node, "tiles", values::tile))?;
        let (overrides, order) = (parse_knobs(&fields)?, parse_order(&fields)?);
        Ok(Self {
            fields,
            place,
            name,
            archs: targets.gpus,
            cpu: targets.cpu,
            signatures,
            shapes,
            fusion,
            general,
            batch_invariant,
            tiles,
            overrides,
            order,
        })
    }

    /// Where a key's value is, or else `otherwise`.
    pub(super) fn place_of(&self, key: &str, otherwise: Place) -> Place {
        self.fields.get(key).map_or(otherwise, |node| node.place)
    }
}

/// The items of a list, each with its place.
fn placed<T: PartialEq>(
    node: &Node,
    key: &str,
    parse: impl Fn(&Node) -> Result<T, Diagnostic>,
) -> Result<Vec<(T, Place)>, Diagnostic> {
    let places = node.items(key)?.iter().map(|item| item.place);
    Ok(node.set_of(key, parse)?.into_iter().zip(places).collect())
}

fn parse_knobs(fields: &Fields<'_>) -> Result<Overrides, Diagnostic> {
    let warps = |node: &Node| match fields.get("tiles") {
        Some(_) => values::sides(node, "warps along m and n, such as 2x2"),
        None => Err(node.error("`warps` divides a tile; add `tiles`, or leave it out")),
    };
    Ok(Overrides {
        form: fields.parse("form", values::form)?,
        stages: fields.parse("stages", |node| values::count(node, "stages", gemm::STAGES))?,
        warps: fields.parse("warps", warps)?,
        cluster: fields
            .parse("cluster", |node| values::sides(node, "blocks along m and n, such as 2x1"))?,
        splits: fields.parse("split", |node| values::flag(node, "split"))?,
    })
}

fn parse_order(fields: &Fields<'_>) -> Result<TileOrder, Diagnostic> {
    let band = fields.get("band");
    let rows = band.map_or(Ok(DEFAULT_BAND), |node| values::count(node, "band", BANDS))?;
    let order = fields.parse("order", |node| values::order(node, rows))?;
    match (order.unwrap_or(TileOrder::Grouped(rows)), band) {
        (TileOrder::Rows | TileOrder::Columns, Some(node)) => Err(node.error(
            "this order has no bands; use \"grouped\" or \"serpentine\", or leave `band` out",
        )),
        (order, _) => Ok(order),
    }
}
