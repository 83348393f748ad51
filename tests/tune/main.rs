//! The tuners on the emulator, with simulated clocks, and the report on made-up timings.

mod edits;
mod offline;
mod online;
mod regret;

use std::sync::Arc;

use cudarc::driver::CudaContext;
use tilebake::__private::Tables;
use tilebake::{Gemm, KernelSet, Spmv, Transform};
use tilebake_build::internal::{self, Tuning};
use tilebake_emulator::{Device, Model};

/// As a build would bake it.
fn bake(manifest: &str, tuning: Option<&str>) -> KernelSet {
    let mut set = internal::KernelSet::from_toml(manifest, "").unwrap();
    if let Some(text) = tuning {
        set.tune(&Tuning::from_toml(text, "").unwrap(), "");
    }
    Tables {
        gemms: set.leak::<Gemm>(),
        transforms: set.leak::<Transform>(),
        routings: set.leak::<tilebake::Routing>(),
        lookups: set.leak::<tilebake::__private::Lookup>(),
        spmvs: set.leak::<Spmv>(),
        attentions: set.leak::<tilebake::Attention>(),
    }
    .into_set()
}

/// An emulated A100 that no other test uses.
fn a100() -> (Device, Arc<CudaContext>) {
    let device = Device::builder(Model::A100).install().unwrap();
    let context = tilebake::context(device.ordinal()).unwrap();
    (device, context)
}
