//! GEMM kernels. Each is a scheduler, a loader, a main loop and an epilogue.

mod accumulator;
mod candidates;
mod cover;
mod dependent;
mod divisor;
mod epilogue;
mod layout;
mod limits;
mod matrix;
mod operands;
mod order;
mod pieces;
mod plan;
mod scheduler;
mod skinny;
mod sm80;
mod sm90;
mod tile;

use tilebake_dispatch::internal::{GemmArgs, MAPPED_OPERANDS, Schedule, Signature};
use tilebake_dispatch::{Arch, Form, Tile};

pub(crate) use candidates::general;
pub(crate) use cover::cover;
pub(crate) use limits::{Knobs, Misfit, STAGES};
pub(crate) use plan::Plan;

use crate::ptx::{Builder, Entry, Module};

/// Checks a tile against an architecture, and makes the choices that `knobs` leaves open.
pub(crate) fn fit(
    arch: Arch,
    signature: Signature,
    tile: Tile,
    knobs: &Knobs,
) -> Result<Schedule, Misfit> {
    let wide_types = signature.dtype.bytes() == 2;
    let suits_wgmma = tile.m.is_multiple_of(sm90::WGMMA_M) && knobs.warps.is_none();
    let wgmma = arch == Arch::Sm90a && (suits_wgmma || !wide_types || knobs.cluster.is_some());
    let form = knobs.form.unwrap_or(if wgmma { Form::Cooperative } else { Form::Multistage });
    if !form.is_persistent() && knobs.cluster.is_some_and(|cluster| cluster != [1, 1]) {
        return Err(Misfit::Cluster(format!(
            "the {form} form, here on {arch}, has no clusters; they are for sm90a's cooperative and pingpong"
        )));
    }
    match form {
        Form::Skinny => skinny::fit(arch, signature, tile, knobs),
        Form::Multistage if wide_types => sm80::fit(arch, tile, knobs),
        Form::Multistage => {
            Err(Misfit::Form(format!("the {form} form takes only f16 and bf16; use another form")))
        }
        _ if arch == Arch::Sm90a => sm90::fit(signature, form, tile, knobs),
        _ => Err(Misfit::Form(format!(
            "the {form} form needs `wgmma`, which {arch} lacks; use sm90 or sm90a"
        ))),
    }
}

/// The rows and columns that one TMA copy moves, for each of A, B and D that has a tensor map.
pub(crate) fn boxes(plan: &Plan) -> [Option<[u32; 2]>; 3] {
    if plan.design.schedule.form.is_persistent() { sm90::boxes(&plan.design) } else { [None; _] }
}

/// Writes the kernel that `plan` describes.
pub(crate) fn generate(plan: &Plan) -> Module {
    let (design, schedule) = (&plan.design, &plan.design.schedule);
    let k = Builder::new(design.arch);
    match schedule.form {
        Form::Multistage => sm80::kernel(&k, design),
        Form::Skinny => skinny::kernel(&k, design),
        _ => sm90::kernel(&k, design),
    }
    k.finish(&Entry {
        name: &plan.name(),
        argument_bytes: size_of::<GemmArgs>(),
        tensor_maps: if schedule.form.is_persistent() { MAPPED_OPERANDS.len() } else { 0 },
        cluster_size: schedule.cluster_size(),
        threads: schedule.threads,
        blocks_per_sm: schedule.blocks_per_sm,
    })
}
