//! The trials of a GEMM kernel.

use tilebake::__private::{Code, Cubin};
use tilebake::{Arch, DType, Device, Form, Kernel, Mismatch, Operand, Split, Weights};

use super::battery::{self, Extent};
use super::{Case, Division, Fill, Launch, battery_on, huge, run_on, streams};
use crate::harness::verify::{AnyKernel, Check, Coverage, KernelFacts, Trial};
use crate::target::{Scale, Target};

impl AnyKernel for Kernel {
    fn facts(&self) -> KernelFacts {
        let [a, b, d] = [Operand::A, Operand::B, Operand::D].map(|operand| bits(self, operand));
        let class = [
            format!("{}, {} sums of {a} by {b} to {d} bits", self.form(), self.dtype().sum_type()),
            format!("{}, {}", self.math(), self.scaling()),
            format!("weights {:?}", self.weights().map(Weights::encoding)),
            format!("cluster {}", self.config().schedule.cluster_size()),
            format!("split {}", self.can_split()),
            format!("epilogue {}", self.epilogue()),
            format!("table {}", self.has_indexed_rows()),
            format!("groups {}", self.smallest_product().groups().is_some()),
            // An sm75 kernel loads through registers, and f64 takes FMAs or tensor cores by its arch.
            format!("async {}", self.arch() >= Arch::Sm80),
            format!("mma {}", self.uses_tensor_cores()),
        ];
        KernelFacts {
            name: self.name(),
            ptx: self.ptx(),
            arch: self.arch(),
            is_specialised: self.is_specialised(),
            form: format!("gemm {}", self.form()),
            class: class.join(", "),
        }
    }

    fn runs_on(&self, device: Device) -> Result<(), Mismatch> {
        self.estimate(device, self.smallest_product()).map(drop)
    }

    /// A specialised kernel cannot shrink for a rehearsal.
    fn takes(&self, trial: Trial, scale: Scale) -> bool {
        match trial {
            Trial::Battery | Trial::Cubin => true,
            Trial::RealSize | Trial::Races => !self.is_specialised() || scale == Scale::Full,
            Trial::Streams => !self.is_specialised() && self.can_split(),
            Trial::Tall | Trial::Wrap => !self.is_specialised(),
        }
    }

    fn checks(&'static self, trial: Trial, target: &Target, scale: Scale) -> Vec<Check> {
        let cases = match (trial, Extent::of(self)) {
            (Trial::Battery | Trial::Cubin, _) => battery_on(target, self),
            (Trial::RealSize, None) => real_size(self, scale),
            (Trial::RealSize, Some(extent)) => {
                let large = |name, elements, fill| extent.case(name, extent.up_to(elements), fill);
                vec![
                    large("largest", 1 << 28, Fill::Integers),
                    large("normal", 1 << 22, Fill::Normal),
                ]
            }
            (Trial::Races, None) => races(self, scale),
            (Trial::Races, Some(extent)) => {
                // Its sums may be too long for D to hold them exactly, which a round trip needs.
                let case = extent.case("repeated", extent.up_to(1 << 20), Fill::Integers);
                vec![case.launched(Launch::Repeated(200))]
            }
            (Trial::Streams, _) => {
                let size = scale.pick([64, 64, 65536], [8, 8, 2 * self.tile().k as usize]);
                return Check::only(move |_, gpu| {
                    streams::run(gpu, self, size, scale.pick(1000, 2))
                });
            }
            (Trial::Tall, _) => tall(self, scale),
            (Trial::Wrap, _) => {
                let mut checks = Check::only(move |_, gpu| huge::far_apart(gpu, self));
                // One block of a persistent kernel has hundreds of the square's tiles.
                let has_table =
                    self.has_indexed_rows() || self.smallest_product().groups().is_some();
                let is_plain = self.epilogue().is_none() && !has_table;
                if is_plain && (scale == Scale::Full || !self.form().facts().is_persistent) {
                    checks.extend(Check::only(move |target, gpu| {
                        huge::square_of_ones(target, gpu, self)
                    }));
                }
                return checks;
            }
        };
        let cases = match trial {
            Trial::RealSize | Trial::Races | Trial::Tall => {
                let skewed = cases.into_iter().map(|case| case.divided(Division::Skewed));
                battery::groups::adapted(self, skewed.collect())
            }
            Trial::Battery | Trial::Cubin | Trial::Streams | Trial::Wrap => cases,
        };
        let check = |case: Case| {
            Check::new(format!("{} ({})", case.name, case.gemm), move |target, gpu| {
                let sampled = run_on(target, gpu, self, &case)?.sampled_blocks;
                Ok(sampled.map_or(Coverage::Whole, |_| Coverage::SampledBlocks))
            })
        };
        cases.into_iter().map(check).collect()
    }

    unsafe fn with_only(&self, cubins: &'static [Cubin]) -> &'static dyn AnyKernel {
        // SAFETY: the caller vouches that it is the same kernel.
        Box::leak(Box::new(unsafe { self.with_code(Code { ptx: "", cubins, ..self.code() }) }))
    }
}

/// Of one value of an operand.
pub fn bits(kernel: &Kernel, operand: Operand) -> u64 {
    kernel.config().signature.format(operand).bytes(8)
}

/// Many groups, and a rehearsal, have shorter sides, which keep their alignment.
fn scaled_case(
    scale: Scale,
    kernel: &Kernel,
    name: &'static str,
    size: [usize; 3],
    fill: Fill,
) -> Case {
    let shorten = |side: usize, most: usize| side.min(most + side % 16);
    let [m, n, k] = size;
    let most_n = (1usize << 16) / kernel.smallest_product().groups().unwrap_or(1);
    let full = [m, shorten(n, most_n.next_multiple_of(16)), k];
    Case::sized(kernel, name, scale.pick(full, size.map(|side| shorten(side, 64))), fill)
}

fn real_size(kernel: &Kernel, scale: Scale) -> Vec<Case> {
    let case = |name, size, fill| scaled_case(scale, kernel, name, size, fill);
    let mut cases = vec![
        case("aligned", [4096, 4096, 4096], Fill::Integers),
        case("ragged", [2049, 3075, 1001], Fill::Integers).scaled(2.0, -1.0),
        case("normal", [1032, 2056, 4112], Fill::Normal),
        case("heads", [333, 336, 128], Fill::Integers).batches(scale.pick([4, 24], [2, 2])),
    ];
    if kernel.can_split() {
        cases.push(case("stream-K", [2184, 2312, 4112], Fill::Integers).split(Split::Stream));
    }
    if kernel.dtype() == DType::I8 {
        let lowest = |_, _| -128.0;
        let deep = case("sums that wrap", [8, 8, (1 << 17) + 128], Fill::Ones);
        let deep = deep.holding(Operand::A, lowest).holding(Operand::B, lowest);
        cases.push(deep.split(Split::Parts(1)));
    }
    cases
}

fn races(kernel: &Kernel, scale: Scale) -> Vec<Case> {
    // Seven steps, within what keeps a sum of signs exact in bf16.
    let k = (7 * kernel.tile().k as usize).clamp(448, 2048);
    let m = if kernel.form() == Form::Skinny { 64 } else { 4096 };
    let round_trips = |name, size| {
        let case = scaled_case(scale, kernel, name, size, Fill::Signs).scaled(1.0, 1.0);
        case.launched(match battery::can_undo(kernel) {
            true => Launch::AfterRoundTrips(scale.pick(500, 2)),
            false => Launch::Repeated(scale.pick(20, 2)),
        })
    };
    let repeated = |name, size, fill, count| {
        scaled_case(scale, kernel, name, size, fill)
            .launched(Launch::Repeated(scale.pick(count, 2)))
    };

    let mut cases = vec![round_trips("seven steps", [m, 4096, k]).split(Split::Parts(1))];
    if kernel.form().facts().uses_tma() {
        // A round trip reads C, which keeps D from going through TMA.
        cases.push(repeated("seven steps, stored by TMA", [m, 4096, k], Fill::Integers, 20));
    }
    if kernel.can_split() {
        cases.push(round_trips("stream-K", [m + 128, 2312, k]).split(Split::Stream));
        let random = repeated("the same bits", [16, 1024, 8192], Fill::Random, 100);
        cases.push(random.split(Split::Parts(8)));
    }
    if battery::can_chain(kernel) {
        let chain = scaled_case(scale, kernel, "a chain", [m.min(1024), 4096, 512], Fill::Signs);
        cases.push(battery::chained(chain));
    }
    cases
}

fn tall(kernel: &Kernel, scale: Scale) -> Vec<Case> {
    // Rows of 16 bytes or more.
    let k = (128 / bits(kernel, Operand::A).min(bits(kernel, Operand::B)) as usize).max(8);
    let count = scale.pick(65536, 3);
    let case = |name, size| Case::sized(kernel, name, size, Fill::Integers).split(Split::Parts(1));
    vec![
        case("many rows", [128 * count + 1, 8, k]),
        case("many products", [16, 16, k]).batches([1, count]),
    ]
}
