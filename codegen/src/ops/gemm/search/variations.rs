//! The settings that a sweep tries for each key. Only those that can be built come out.

use tilebake_dispatch::internal::{Estimate, GemmConfig, Schedule, Split, Tile, TileOrder};

use crate::ops::gemm::candidates;
use crate::ops::gemm::forms::{Overrides, fit};

const STAGES: [u32; 8] = [4, 3, 6, 5, 8, 2, 12, 16];
const WARPS: [[u32; 2]; 11] =
    [[2, 2], [2, 4], [4, 2], [1, 4], [4, 1], [4, 4], [1, 8], [8, 1], [1, 2], [2, 1], [1, 1]];
const ORDERS: [TileOrder; 7] = [
    TileOrder::Serpentine(8),
    TileOrder::Grouped(16),
    TileOrder::Grouped(4),
    TileOrder::Columns,
    TileOrder::Rows,
    TileOrder::Grouped(8),
    TileOrder::Serpentine(16),
];
const SPLITS: [Split; 11] = {
    use Split::{Parts, Stream};
    [
        Parts(2),
        Stream,
        Parts(4),
        Parts(1),
        Parts(8),
        Parts(3),
        Parts(16),
        Parts(6),
        Parts(12),
        Parts(32),
        Parts(64),
    ]
};

/// `config` in every form, tile and cluster that could suit its shape.
pub(super) fn tilings(config: GemmConfig) -> impl Iterator<Item = GemmConfig> {
    let GemmConfig { arch, signature, shape, .. } = config;
    let schedules =
        shape.map(|shape| candidates::for_shape(arch, signature, shape, &Overrides::default()));
    schedules.into_iter().flatten().map(move |schedule| GemmConfig { schedule, ..config })
}

/// For each of the other settings, `config` with that one changed. `estimate` is of it as it is.
pub(super) fn of(config: GemmConfig, estimate: &Estimate) -> [Vec<(GemmConfig, Split)>; 6] {
    let Schedule { tile, splits, .. } = config.schedule;
    let vary =
        |tile, change: &dyn Fn(&mut Overrides)| Some((refit(config, tile, change)?, Split::Auto));

    let stages = STAGES.map(|stages| vary(tile, &|overrides| overrides.stages = Some(stages)));
    let warps = WARPS.map(|warps| vary(tile, &|overrides| overrides.warps = Some(warps)));
    let depths = [2 * tile.k, tile.k / 2].map(|k| vary(Tile { k, ..tile }, &|_| {}));
    let splitting = [vary(tile, &|overrides| overrides.splits = Some(!splits))];
    // With one row or column of tiles, all orders are the same.
    let has_order = estimate.partition().down > 1 && estimate.partition().across > 1;
    let orders =
        ORDERS.map(|order| has_order.then_some((GemmConfig { order, ..config }, Split::Auto)));
    let splitter = with_splits(config, true);
    let parts = SPLITS.map(|split| Some((splitter?, split)));

    let is_changed =
        |&(other, split): &(GemmConfig, Split)| other != config || split != Split::Auto;
    [&stages[..], &parts, &orders, &depths, &warps, &splitting]
        .map(|settings| settings.iter().flatten().copied().filter(is_changed).collect())
}

/// `config` with or without the means to split K.
pub(super) fn with_splits(config: GemmConfig, splits: bool) -> Option<GemmConfig> {
    refit(config, config.schedule.tile, &|overrides| overrides.splits = Some(splits))
}

/// The generator chooses the stages and warps afresh, unless `change` sets them.
fn refit(config: GemmConfig, tile: Tile, change: &dyn Fn(&mut Overrides)) -> Option<GemmConfig> {
    let Schedule { form, cluster, splits, .. } = config.schedule;
    let mut overrides = Overrides {
        form: Some(form),
        cluster: Some(cluster),
        splits: Some(splits),
        ..Overrides::default()
    };
    change(&mut overrides);
    let schedule = fit(config.arch, config.signature, tile, &overrides).ok()?;
    Some(GemmConfig { schedule, ..config })
}
