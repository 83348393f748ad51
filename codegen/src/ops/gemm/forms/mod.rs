//! GEMM's main loops. Each has a folder, and implements [`MainLoop`].

mod limits;
mod multistage;
mod promotion;
pub(super) mod skinny;
mod sm90;

use tilebake_dispatch::internal::{GemmConfig, MAPPED_OPERANDS, Pipeline, Schedule, Signature};
use tilebake_dispatch::{Arch, Form, Tile};

use self::limits::Request;
pub(crate) use self::limits::{Misfit, Overrides, STAGES};
pub(super) use self::sm90::has_wgmma;
use super::operands;
use crate::ptx::{Builder, Entry, Module};
use crate::tiles::ring::wgmma::WGMMA_M;

pub(super) const GROUPS_DO_NOT_SPLIT: &str =
    "a grouped product does not split K; leave `split` out";

/// The rows and columns that one TMA copy moves, for each operand that has a tensor map.
type Boxes = [Option<[u32; 2]>; MAPPED_OPERANDS.len()];

trait MainLoop {
    /// Checks a tile, and makes the choices that the overrides leave open. It refuses all that could
    /// fail later.
    fn fit(&self, request: Request) -> Result<Schedule, Misfit>;

    /// Writes a kernel that takes operands of any pitch and alignment.
    fn write(&self, k: &Builder, config: &GemmConfig);

    /// How many of [`MAPPED_OPERANDS`] the kernel takes a tensor map for.
    fn tensor_maps(&self, _: Signature) -> usize {
        0
    }

    fn boxes(&self, _: &GemmConfig) -> Boxes {
        [None; _]
    }
}

fn main_loop(form: Form) -> &'static dyn MainLoop {
    match form.facts().pipeline {
        Pipeline::Multistage => &multistage::Multistage,
        Pipeline::Skinny => &skinny::Skinny,
        Pipeline::Sm90 => &sm90::Sm90,
    }
}

/// Checks a tile against an architecture, and makes the choices that `overrides` leaves open.
pub(crate) fn fit(
    arch: Arch,
    signature: Signature,
    tile: Tile,
    overrides: &Overrides,
) -> Result<Schedule, Misfit> {
    let (usual, lines) = if signature.weights.is_some() {
        (Form::Swapped, tile.n)
    } else {
        (Form::Cooperative, tile.m)
    };
    let suits_wgmma = lines.is_multiple_of(WGMMA_M) && overrides.warps.is_none();
    let wgmma = has_wgmma(arch, signature) && (suits_wgmma || overrides.cluster.is_some());
    let form = overrides.form.unwrap_or(if wgmma { usual } else { Form::Multistage });
    if !form.facts().has_clusters && overrides.cluster.is_some_and(|cluster| cluster != [1, 1]) {
        return Err(Misfit::Cluster(format!(
            "the {form} form, here on {arch}, has no clusters; they are for sm90a's cooperative, pingpong and swapped"
        )));
    }
    if signature.groups.is_some() {
        if overrides.splits == Some(true) {
            return Err(Misfit::Form(GROUPS_DO_NOT_SPLIT.to_owned()));
        } else if overrides.cluster.is_some_and(|cluster| cluster != [1, 1]) {
            return Err(Misfit::Cluster(
                "neighbouring tiles may be of different groups, so they have no clusters"
                    .to_owned(),
            ));
        }
    }
    main_loop(form).fit(Request { arch, signature, form, tile, overrides: *overrides })
}

pub(super) fn boxes(config: &GemmConfig) -> Boxes {
    main_loop(config.schedule.form).boxes(config)
}

pub(super) fn generate(name: &str, config: &GemmConfig) -> Module {
    let GemmConfig { arch, signature, schedule, .. } = *config;
    let k = Builder::new(arch);
    let main_loop = main_loop(schedule.form);
    main_loop.write(&k, config);
    k.finish(&Entry {
        name,
        argument_bytes: operands::argument_bytes(signature),
        tensor_maps: main_loop.tensor_maps(signature),
        cluster_size: schedule.cluster_size(),
        threads: schedule.threads,
        blocks_per_sm: schedule.blocks_per_sm,
    })
}
