//! GEMM kernels. Each is a scheduler, a loader, a main loop and an epilogue.

mod accumulator;
mod candidates;
mod cover;
mod dependent;
mod divisor;

mod layout;
mod limits;
mod matrix;
mod multistage;
mod operands;
mod order;
mod output;
mod pieces;
mod plan;
mod scales;
mod scheduler;
mod skinny;

mod sm90;
mod staging;
mod sweep;
mod tile;

use tilebake_dispatch::internal::{MAPPED_OPERANDS, Schedule, Signature};
use tilebake_dispatch::{Arch, DType, Form, Layout, Tile};

pub(crate) use candidates::{for_shape, general};
pub(crate) use cover::{cover, sample};
pub(crate) use limits::{Misfit, Overrides, STAGES};
pub(crate) use plan::Plan;

use crate::ptx::{Builder, Entry, Module};

/// `wgmma` takes only 16-bit types with m or n contiguous, and neither true f32 nor f64.
fn has_wgmma(arch: Arch, signature: Signature) -> bool {
    let Signature { dtype, layout, .. } = signature;
    let is_narrow = dtype != DType::F64 && signature.uses_tensor_cores(arch);
    arch == Arch::Sm90a && (dtype.bytes() == 2 || (is_narrow && layout == Layout::NT))
}

/// Checks a tile against an architecture, and makes the choices that `overrides` leaves open.
pub(crate) fn fit(
    arch: Arch,
    signature: Signature,
    tile: Tile,
    overrides: &Overrides,
) -> Result<Schedule, Misfit> {
    let suits_wgmma = tile.m.is_multiple_of(sm90::WGMMA_M) && overrides.warps.is_none();
    let wgmma = has_wgmma(arch, signature) && (suits_wgmma || overrides.cluster.is_some());
    let form = overrides.form.unwrap_or(if wgmma { Form::Cooperative } else { Form::Multistage });
    if !form.facts().has_clusters && overrides.cluster.is_some_and(|cluster| cluster != [1, 1]) {
        return Err(Misfit::Cluster(format!(
            "the {form} form, here on {arch}, has no clusters; they are for sm90a's cooperative, pingpong and swapped"
        )));
    }
    match form {
        Form::Skinny => skinny::fit(arch, signature, tile, overrides),
        Form::Multistage => multistage::fit(arch, signature, tile, overrides),
        _ if has_wgmma(arch, signature) => sm90::fit(signature, form, tile, overrides),
        _ if arch == Arch::Sm90a => Err(Misfit::Form(format!(
            "the {form} form takes f16 and bf16 in any layout, and fp8, i8 and tf32 as nt; for {} {}, use multistage",
            signature.dtype.name_under(signature.math),
            signature.layout
        ))),
        _ => Err(Misfit::Form(format!(
            "the {form} form needs `wgmma`, which {arch} lacks; use sm90 or sm90a"
        ))),
    }
}

/// The rows and columns that one TMA copy moves, for each operand that has a tensor map.
pub(crate) fn boxes(plan: &Plan) -> [Option<[u32; 2]>; MAPPED_OPERANDS.len()] {
    if plan.config.schedule.form.facts().uses_tma() { sm90::boxes(&plan.config) } else { [None; _] }
}

/// Writes the kernel that `plan` describes.
pub(crate) fn generate(plan: &Plan) -> Module {
    let (config, schedule) = (&plan.config, &plan.config.schedule);
    let k = Builder::new(config.arch);
    match schedule.form {
        Form::Multistage => multistage::kernel(&k, config),
        Form::Skinny => skinny::kernel(&k, config),
        _ => sm90::kernel(&k, config),
    }
    k.finish(&Entry {
        name: &plan.name(),
        argument_bytes: operands::argument_bytes(config.signature),
        tensor_maps: if schedule.form.facts().uses_tma() {
            sm90::mapped_operands(config.signature).len()
        } else {
            0
        },
        cluster_size: schedule.cluster_size(),
        threads: schedule.threads,
        blocks_per_sm: schedule.blocks_per_sm,
    })
}
