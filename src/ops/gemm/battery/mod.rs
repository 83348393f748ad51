//! The cases that every kernel must pass, sized by its own tile and stages, or by its shape.
//!
//! Besides its own point, each case checks that D's old contents do not matter when beta is 0, that
//! nothing outside D is written, and that a buffer one element short is refused.

mod batches;
mod epilogue;
mod general;
pub mod groups;
mod persistent;
mod precision;
mod specialised;
mod splits;
mod weights;

use tilebake::__private::Code;
use tilebake::{DType, Device, Estimate, Gemm, Kernel, Operand, Split};

pub use self::specialised::Extent;
use super::sample::cluster_tile;
use super::{Case, Fill, Launch};
use crate::target::Target;

/// Every case for this kernel.
pub fn battery(kernel: &Kernel) -> Vec<Case> {
    if let Some(extent) = Extent::of(kernel) {
        return extent.cases();
    }
    let sizes = Sizes::of(kernel);
    let families = [
        general::cases,
        precision::cases,
        batches::cases,
        persistent::cases,
        splits::cases,
        epilogue::cases,
        weights::cases,
    ];
    let cases = families.iter().flat_map(|cases| cases(&sizes)).collect();
    [groups::adapted(kernel, cases), groups::cases(&sizes)].concat()
}

/// The same, except that the emulator gets only a few cases for a kernel whose shape is large.
/// They are for [`run_on`](super::run_on), which samples their blocks.
pub fn battery_on(target: &Target, kernel: &Kernel) -> Vec<Case> {
    match Extent::of(kernel) {
        Some(extent) if target.is_emulated() => extent.emulated_cases(),
        _ => battery(kernel),
    }
}

/// Whether a second launch can take away, to the bit, a product that it has added to D.
pub fn can_undo(kernel: &Kernel) -> bool {
    kernel.epilogue().is_none() && kernel.output().bytes() > 1
}

pub fn can_chain(kernel: &Kernel) -> bool {
    kernel.arch().can_start_early() && can_undo(kernel)
}

/// Makes a dense case of signs into a chain of dependent launches.
pub fn chained(case: Case) -> Case {
    // So few terms that D holds twice their sum exactly, however large k is.
    let sparse = |i, p| if p < 96 { [1.0, 0.0, -1.0][(i + p) % 3] } else { 0.0 };
    let case = case.holding(Operand::A, sparse).scaled(1.0, 1.0).launched(Launch::Chain);
    case.with(|gemm| gemm.with_dependent_launch(true))
}

/// Of one element of an operand's buffer.
fn element_bytes(kernel: &Kernel, operand: Operand) -> usize {
    kernel.config().signature.format(operand).dtype().bytes()
}

/// Alpha and beta for a kernel: these, or for i32 output the next whole numbers away from 0.
fn scalars(kernel: &Kernel, case: Case, scalars: [f64; 2]) -> Case {
    let whole = |scalar: f64| scalar.abs().ceil().copysign(scalar);
    let [alpha, beta] = if kernel.output() == DType::I32 { scalars.map(whole) } else { scalars };
    case.scaled(alpha, beta)
}

/// How a product is partitioned on a large GPU of the kernel's own architecture, if it can be.
fn estimate(kernel: &Kernel, gemm: Gemm) -> Option<Estimate> {
    let mut hardware = Device::H100.hardware();
    hardware.capability = kernel.arch().capability();
    // Which cases there are follows from the config, and not from which GPUs its cubins fit.
    // SAFETY: there is no code to load.
    let config = unsafe { kernel.with_code(Code { ptx: "\0", cubins: &[], ..kernel.code() }) };
    config.estimate(Device::from_hardware(hardware), gemm).ok()
}

/// What a general kernel's cases are measured in.
struct Sizes<'a> {
    kernel: &'a Kernel,
    /// The tile of a whole cluster.
    m: usize,
    n: usize,
    k: usize,
    stages: usize,
    /// The elements of A in 16 bytes.
    chunk: usize,
}

impl<'a> Sizes<'a> {
    fn of(kernel: &'a Kernel) -> Self {
        let [m, n] = cluster_tile(kernel);
        let chunk = 16 / element_bytes(kernel, Operand::A);
        Self { kernel, m, n, k: kernel.tile().k as usize, stages: kernel.stages() as usize, chunk }
    }

    /// K stays whole, or the selector would give each step of so small a product its own block.
    fn case(&self, name: &'static str, size: [usize; 3], fill: Fill) -> Case {
        Case::sized(self.kernel, name, size, fill).split(Split::Parts(1))
    }

    /// Enough steps to go round the ring twice, and no multiple of its length.
    fn deep(&self) -> usize {
        (2 * self.stages + 1) * self.k
    }

    /// A few steps past the first turn, ending in the middle of a 16-byte chunk.
    fn ragged_k(&self) -> usize {
        (self.stages + 1) * self.k + self.tail()
    }

    /// A part of a step, and no whole number of chunks.
    fn tail(&self) -> usize {
        11.min(self.k - 1)
    }

    /// A little short of one tile.
    fn small(&self) -> [usize; 3] {
        [self.m - 3, self.n - 1, self.ragged_k()]
    }
}
