//! One declaration: a `[[gemm]]` table, or the arguments of an attribute.

use std::ops::RangeInclusive;

use tilebake_dispatch::{Arch, DType, Layout, Tile, TileOrder};

use super::node::{Diagnostic, Field, Fields, Node, Place};
use super::{MAX_KERNELS, values};
use crate::gemm::{self, Misfit, Plan, Schedule};

pub(super) const KEYS: &[&str] =
    &["name", "arch", "dtype", "output", "layouts", "tiles", "stages", "warps", "order", "band"];

const BANDS: RangeInclusive<u32> = 1..=1024;
/// With a hundred or so blocks running, bands of eight make the patch that they cover near square.
const DEFAULT_BAND: u32 = 8;

/// A declaration with its defaults filled in. It stands for every combination of its lists.
pub(super) struct Entry {
    place: Place,
    pub(super) name: String,
    pub(super) name_place: Place,
    archs: Vec<Arch>,
    /// Inputs and outputs.
    types: Vec<(DType, DType)>,
    layouts: Vec<Layout>,
    tiles: Option<Vec<(Tile, Place)>>,
    stages: Option<u32>,
    warps: Option<([u32; 2], Place)>,
    order: TileOrder,
}

impl Entry {
    /// `default_archs` are the manifest's, for an entry that has none of its own.
    pub(super) fn parse(
        fields: &[Field],
        place: Place,
        default_archs: Option<&[Arch]>,
    ) -> Result<Self, Diagnostic> {
        let fields = Fields::new(fields, KEYS)?;
        let (name, name_place) = match fields.get("name") {
            Some(node) => (values::name(node)?, node.place),
            None => ("gemm".to_owned(), place),
        };
        let archs = match (fields.get("arch"), default_archs) {
            (Some(node), _) => node.set_of("arch", values::arch)?,
            (None, Some(archs)) => archs.to_vec(),
            (None, None) => {
                let message = "`arch` is missing; add `arch = \"sm80\"` for A100 and later GPUs";
                return Err(Diagnostic::new(place, message));
            }
        };
        let types = parse_types(&fields)?;
        let layouts = match fields.get("layouts") {
            Some(node) => node.set_of("layouts", values::layout)?,
            None => Layout::ALL.to_vec(),
        };
        let tiles = fields.get("tiles").map(parse_tiles).transpose()?;
        let stages = fields.get("stages").map(|node| values::count(node, "stages", gemm::STAGES));
        let warps = match fields.get("warps") {
            Some(node) if tiles.is_none() => {
                return Err(node.error("`warps` divides a tile; add `tiles`, or leave it out"));
            }
            Some(node) => Some((values::warps(node)?, node.place)),
            None => None,
        };
        let (stages, order) = (stages.transpose()?, parse_order(&fields)?);
        Ok(Self { place, name, name_place, archs, types, layouts, tiles, stages, warps, order })
    }

    /// A tile that the user wrote must fit. Of our own, those that do not are left out.
    fn schedules(&self, arch: Arch) -> Result<Vec<Schedule>, Diagnostic> {
        let fit = |tile| gemm::fit(arch, tile, self.warps.map(|(warps, _)| warps), self.stages);
        let Some(tiles) = &self.tiles else {
            return Ok(gemm::default_tiles(arch).into_iter().flat_map(fit).collect());
        };
        let check = |&(tile, place): &(Tile, Place)| {
            fit(tile).map_err(|misfit| match misfit {
                Misfit::Tile(message) => Diagnostic::new(place, message),
                Misfit::Warps(message) => {
                    Diagnostic::new(self.warps.map_or(place, |(_, place)| place), message)
                }
            })
        };
        tiles.iter().map(check).collect()
    }

    pub(super) fn plan_into(&self, plans: &mut Vec<Plan>) -> Result<(), Diagnostic> {
        for &arch in &self.archs {
            let schedules = self.schedules(arch)?;
            if plans.len() + self.types.len() * self.layouts.len() * schedules.len() > MAX_KERNELS {
                let message = format!(
                    "this takes the set past {MAX_KERNELS} kernels, one for each arch, type, \
                     layout and tile; list fewer, or split the set"
                );
                return Err(Diagnostic::new(self.place, message));
            }
            for &(dtype, output) in &self.types {
                for &layout in &self.layouts {
                    plans.extend(schedules.iter().map(|&schedule| {
                        let (entry, order) = (self.name.clone(), self.order);
                        Plan { entry, arch, dtype, output, layout, order, schedule }
                    }));
                }
            }
        }
        Ok(())
    }
}

fn parse_types(fields: &Fields<'_>) -> Result<Vec<(DType, DType)>, Diagnostic> {
    let inputs = match fields.get("dtype") {
        Some(node) => node.set_of("dtype", values::input_type)?,
        None => vec![DType::F16],
    };
    let mut types = Vec::new();
    for input in inputs {
        let outputs = match fields.get("output") {
            Some(node) => node.set_of("output", |node| values::output_type(node, input))?,
            None => vec![input],
        };
        types.extend(outputs.into_iter().map(|output| (input, output)));
    }
    Ok(types)
}

fn parse_tiles(node: &Node) -> Result<Vec<(Tile, Place)>, Diagnostic> {
    let places = node.items("tiles")?.iter().map(|item| item.place);
    Ok(node.set_of("tiles", values::tile)?.into_iter().zip(places).collect())
}

fn parse_order(fields: &Fields<'_>) -> Result<TileOrder, Diagnostic> {
    let band = fields.get("band");
    let rows = band.map_or(Ok(DEFAULT_BAND), |node| values::count(node, "band", BANDS))?;
    let order = fields.get("order").map(|node| values::order(node, rows));
    match (order.transpose()?.unwrap_or(TileOrder::Grouped(rows)), band) {
        (TileOrder::Rows | TileOrder::Columns, Some(node)) => Err(node.error(
            "this order has no bands; use \"grouped\" or \"serpentine\", or leave `band` out",
        )),
        (order, _) => Ok(order),
    }
}
