//! Kernels and the runtime, end to end on the emulator.

mod battery;
mod broken;
mod declared;
mod devices;
mod hopper;
mod runtime;
mod split;
mod traffic;
mod trials;

use tilebake::{Gpu, Kernel, KernelSet};
use tilebake_cli::stock;
use tilebake_emulator::{Device, Model};

/// A device of the test's own, so that its counters and faults are too.
fn emulate(set: &KernelSet, model: Model) -> (Device, Gpu) {
    let device = Device::builder(model).install().unwrap();
    let gpu = set.load(&tilebake::context(device.ordinal()).unwrap()).unwrap();
    (device, gpu)
}

fn all_kernels() -> Vec<&'static Kernel> {
    [stock::SET, variants::SET, hopper_variants::SET].map(|set| set.kernels()).concat()
}

fn kernel(name: &str) -> &'static Kernel {
    all_kernels().into_iter().find(|kernel| kernel.name() == name).expect(name)
}

/// The kernel that the yardsticks are for.
fn yardstick() -> &'static Kernel {
    kernel("general_sm80_bf16_nt_128x128x32_s4")
}

/// A copy of a kernel with its text edited.
fn edited(kernel: &Kernel, edit: impl FnOnce(&str) -> String) -> &'static Kernel {
    let ptx = edit(kernel.spec().ptx);
    assert!(ptx != kernel.spec().ptx, "the edit changed nothing");
    let spec = tilebake::__private::KernelSpec { ptx: ptx.leak(), ..*kernel.spec() };
    Box::leak(Box::new(Kernel::from_spec(spec)))
}

#[tilebake::gemm_kernels(manifest = "tests/gemm/variants.toml")]
mod variants {}

#[tilebake::gemm_kernels(manifest = "tests/gemm/hopper.toml")]
mod hopper_variants {}
