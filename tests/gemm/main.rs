//! Kernels and the runtime, end to end on the emulator.

mod battery;
mod blas;
mod bounds;
mod broken;
mod cubins;
mod declarations;
mod declared;
mod devices;
mod epilogues;
mod expressions;
mod functions;
mod generic;
mod groups;
mod hopper;
mod inputs;
mod quantised;
mod runtime;
mod split;
mod traffic;
mod trials;
mod types;

use tilebake::{Arch, Gemm, Gpu, Kernel, KernelSet, Operand};
use tilebake_cli::stock;
use tilebake_dispatch::internal::{GemmArgs, MatrixArgs};
use tilebake_emulator::{Device, Model};

/// A device of the test's own, so that its counters and faults are too.
fn emulate(set: &KernelSet, model: Model) -> (Device, Gpu) {
    let device = Device::builder(model).install().unwrap();
    let gpu = set.load(&tilebake::context(device.ordinal()).unwrap()).unwrap();
    (device, gpu)
}

/// The GPU that an architecture's own kernels are tested on.
fn model_for(arch: Arch) -> Model {
    match arch {
        Arch::Sm75 => Model::T4,
        Arch::Sm80 => Model::A100,
        Arch::Sm86 => Model::Rtx3090,
        Arch::Sm87 => Model::Orin,
        Arch::Sm89 => Model::L4,
        Arch::Sm90 | Arch::Sm90a => Model::H100,
        Arch::Sm100 => Model::B200,
        Arch::Sm120 => Model::Rtx5090,
        Arch::Sm121 => Model::Spark,
        other => panic!("no model has {other}"),
    }
}

fn variant_kernels() -> Vec<&'static Kernel> {
    let sets = [variants::SET, hopper_variants::SET, type_variants::SET, fused_variants::SET];
    sets.map(|set| set.kernels()).concat()
}

fn all_kernels() -> Vec<&'static Kernel> {
    [stock::SET.kernels(), &variant_kernels()].concat()
}

/// The kernels of a manifest that a test has made up.
fn generate(manifest: &str) -> Vec<&'static Kernel> {
    let set = tilebake_build::internal::KernelSet::from_toml(manifest, "");
    set.unwrap_or_else(|error| panic!("{error}\nin {manifest}")).leak::<Gemm>().kernels.to_vec()
}

/// One warp's worth of kernel, with this epilogue and these types.
fn fused(types: &str, epilogue: &str) -> &'static Kernel {
    let keys = format!("{types}\nlayouts = 'nt'\ntiles = '32x32x32'\nstages = 2");
    generate(&format!("arch = 'sm80'\n[[gemm]]\n{keys}\nepilogue = '{epilogue}'"))[0]
}

fn kernel(name: &str) -> &'static Kernel {
    all_kernels().into_iter().find(|kernel| kernel.name() == name).expect(name)
}

/// The first kernel of an entry among the variants.
fn kernel_from(entry: &str) -> &'static Kernel {
    let prefix = format!("{entry}_sm");
    variant_kernels().into_iter().find(|kernel| kernel.name().starts_with(&prefix)).expect(entry)
}

/// Where an operand's address lies in a kernel's parameters. Two strides and a pitch follow it.
fn field_offset(operand: Operand) -> usize {
    std::mem::offset_of!(GemmArgs, matrices) + size_of::<MatrixArgs>() * operand.index()
}

/// The kernel that the yardsticks are for.
fn yardstick() -> &'static Kernel {
    kernel("general_sm80_bf16_nt_128x128x32_s4")
}

/// A copy of a kernel with its text edited.
fn edited(kernel: &Kernel, edit: impl FnOnce(&str) -> String) -> &'static Kernel {
    let ptx = edit(kernel.code().ptx);
    assert!(ptx != kernel.code().ptx, "the edit changed nothing");
    let code = tilebake::__private::Code { ptx: ptx.leak(), ..kernel.code() };
    // SAFETY: it runs only on the emulator, which checks every access.
    Box::leak(Box::new(unsafe { kernel.with_code(code) }))
}

#[tilebake::gemm_kernels(manifest = "tests/gemm/variants.toml")]
mod variants {}

#[tilebake::gemm_kernels(manifest = "tests/gemm/hopper.toml")]
mod hopper_variants {}

#[tilebake::gemm_kernels(manifest = "tests/gemm/types.toml")]
mod type_variants {}

#[tilebake::gemm_kernels(manifest = "tests/gemm/epilogues.toml")]
mod fused_variants {}
