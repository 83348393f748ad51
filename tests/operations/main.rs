//! Attention, transforms and SpMV, end to end on the emulator.

mod attention;
mod attention_calls;
mod chains;
mod numerics;
mod spmv;
mod spmv_calls;
mod spmv_selection;
mod transform;
mod transform_calls;

use tilebake::__private::Tables;
use tilebake::{Arch, Attention, Gpu, KernelSet, Spmv, Transform};
use tilebake_cli::target::Target;
use tilebake_emulator::{Device, Model};

/// A device of the test's own, so that its counters and faults are too.
fn emulate(set: KernelSet, model: Model) -> (Device, Target, Gpu) {
    let device = Device::builder(model).install().unwrap();
    let target = Target::emulate(device.clone()).unwrap();
    let gpu = set.load(&target.context).unwrap();
    (device, target, gpu)
}

/// The oldest GPU that runs an architecture's kernels.
fn model_for(arch: Arch) -> Model {
    let runs = |model: &&Model| {
        arch.runs_on(tilebake::Device::from_name(model.name()).unwrap().capability())
    };
    *Model::ALL.iter().find(runs).unwrap()
}

/// As a build would bake it.
fn try_bake(manifest: &str) -> Result<KernelSet, String> {
    let set = tilebake_build::internal::KernelSet::from_toml(manifest, "")
        .map_err(|error| error.to_string())?;
    Ok(leak(&set))
}

fn leak(set: &tilebake_build::internal::KernelSet) -> KernelSet {
    Tables {
        attentions: set.leak::<Attention>(),
        transforms: set.leak::<Transform>(),
        spmvs: set.leak::<Spmv>(),
        ..Tables::EMPTY
    }
    .into_set()
}

fn message<T: std::fmt::Debug>(outcome: Result<T, impl ToString>) -> String {
    outcome.map_err(|error| error.to_string()).unwrap_err()
}

#[tilebake::transform_kernels(manifest = "tests/operations/variants.toml")]
mod variants {}
