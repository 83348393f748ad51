//! The battery of a kernel that takes only a declared shape: the same ideas, within its ranges.

use std::array;

use tilebake::{Kernel, Operand, Split};
use tilebake_host::reference::gemm::span_bytes;

use super::{batches, can_chain, chained, epilogue, estimate, groups, precision, scalars, weights};
use crate::ops::gemm::Fill::{self, Integers, Random, Signs};
use crate::ops::gemm::sample::{self, cluster_tile};
use crate::ops::gemm::{Case, Launch};

/// The elements of A, B and D that the top of a range may add to its bottom. A range can go on
/// for further than can be checked.
const MOST_ELEMENTS: usize = 1 << 27;
/// The operands of all cases together, in bytes, and the cases that run however large they are.
const GPU_BUDGET: (u64, usize) = (2 << 30, 3);
const EMULATOR_BUDGET: (u64, usize) = (128 << 20, 1);
/// Up to this much work in all, the emulator runs every case. Beyond it, only the first few.
const EMULATED_WORK: u64 = 1 << 31;
const FEW: usize = 3;

/// m, n, k and the batch.
type Size = [usize; 4];

/// The sizes that a specialised kernel takes.
pub struct Extent<'a> {
    kernel: &'a Kernel,
    least: Size,
    most: Size,
}

impl<'a> Extent<'a> {
    pub fn of(kernel: &'a Kernel) -> Option<Self> {
        let shape = kernel.config().shape?;
        let end =
            |end: usize| [shape.m, shape.n, shape.k, shape.batch].map(|ends| ends[end] as usize);
        Some(Self { kernel, least: end(0), most: end(1) })
    }

    /// A dense product, split as the selector likes.
    pub fn case(&self, name: &'static str, [m, n, k, batch]: Size, fill: Fill) -> Case {
        Case::sized(self.kernel, name, [m, n, k], fill).batches([1, batch])
    }

    /// The top of the ranges, or a size on the way there that adds at most this many elements.
    pub fn up_to(&self, extra_elements: usize) -> Size {
        let elements = |size: Size| {
            let [m, n, k, batch] = size.map(|side| side as u128);
            (m * k + n * k + m * n) * batch
        };
        let mut size = self.most;
        while elements(size) > elements(self.least) + extra_elements as u128 {
            size = self.halfway_to(size);
        }
        size
    }

    fn halfway_to(&self, size: Size) -> Size {
        array::from_fn(|axis| self.least[axis].midpoint(size[axis]))
    }

    fn clamp(&self, size: Size) -> Size {
        array::from_fn(|axis| size[axis].clamp(self.least[axis], self.most[axis]))
    }

    /// Ragged wherever the ranges allow, and otherwise as small as they do.
    fn near(&self) -> Size {
        let ([m, n], k) = (cluster_tile(self.kernel), self.kernel.tile().k as usize);
        let ragged_k = (self.kernel.stages() as usize + 1) * k + 11;
        let wanted = [m - 3, n + 5, ragged_k, 2];
        self.clamp(array::from_fn(|axis| wanted[axis].max(self.least[axis] | 1)))
    }

    /// As many cases as a GPU gets through in a few seconds.
    pub fn cases(&self) -> Vec<Case> {
        within(self.all_cases(), GPU_BUDGET)
    }

    pub fn emulated_cases(&self) -> Vec<Case> {
        let mut cases = self.cases();
        let estimates = cases.iter().filter_map(|case| estimate(self.kernel, case.gemm));
        let work = estimates.map(|estimate| sample::work(self.kernel, &estimate));
        if work.fold(0, u64::saturating_add) > EMULATED_WORK {
            cases.truncate(FEW);
        }
        within(cases, EMULATOR_BUDGET)
    }

    /// The most telling first. The first few are launched directly, so that they can be sampled.
    fn all_cases(&self) -> Vec<Case> {
        let (kernel, near, top) = (self.kernel, self.near(), self.up_to(MOST_ELEMENTS));
        let middle = self.clamp(self.halfway_to(top).map(|side| side | 1));
        let picked = |name, size| self.case(name, size, Integers);
        let whole = |name, fill| self.case(name, near, fill).split(Split::Parts(1));
        let exact = |name| whole(name, Integers).aligned();
        let halves = if kernel.can_split() { Split::Parts(2) } else { Split::Parts(1) };

        let mut cases = vec![
            picked("ragged", near).aligned(),
            picked("the least, with C apart and D off by one", self.least)
                .scaled(2.0, -3.0)
                .separate_c()
                .offsets([0, 0, 0, 1])
                .split(halves),
            exact("rows on 16 bytes").rows_on(16),
            picked("the most", top).without_margins(),
            whole("rows on any element", Integers).rows_on(1).without_margins(),
            picked("a ragged middle", middle),
            picked("replayed from a graph", near).aligned().launched(Launch::Graph),
            exact("in place").scaled(2.0, -3.0).without_margins(),
            exact("alpha is 0, over NaN").scaled(0.0, 2.0),
            exact("A off by one").offsets([1, 0, 0, 0]),
            exact("B off by a quarter of a chunk").offsets([
                0,
                4usize.div_ceil(super::element_bytes(kernel, Operand::B)),
                0,
                0,
            ]),
            exact("C is a bias").scaled(1.0, 1.0).separate_c().pitch(Operand::C, 0),
            exact("A and B repeat a row").pitch(Operand::A, 0).pitch(Operand::B, 0),
            scalars(kernel, self.case("random, twice", near, Random).aligned(), [0.7, -1.3])
                .launched(Launch::Repeated(2)),
            picked("m is 0", [0, near[1], near[2], near[3]]),
        ];
        cases.extend(precision::of_type(kernel, whole));
        cases.extend(weights::of_any_size(kernel, whole));
        cases.extend(epilogue::of_any_size(kernel, exact));
        if kernel.can_split() {
            let stream = |name| exact(name).split(Split::Stream);
            cases.extend([
                exact("three parts, in place").split(Split::Parts(3)).scaled(2.0, -3.0),
                stream("stream-K, twice on one workspace").launched(Launch::Repeated(1)),
                stream("stream-K on five SMs, in a graph").on_sms(5).launched(Launch::Graph),
            ]);
        }
        if kernel.form().facts().is_persistent {
            let few = picked("many tiles to a block", middle).aligned().split(Split::Parts(1));
            cases.push(few.on_sms(2));
        }
        if can_chain(kernel) {
            cases.push(chained(self.case("a chain of dependent launches", near, Signs)));
        }
        cases.extend(self.batch_cases(near));
        let mut cases = groups::adapted(kernel, cases);
        cases.extend(groups::of_any_size(kernel, cluster_tile(kernel)[0], |name, rows| {
            picked(name, self.clamp([rows, near[1], near[2], 1])).aligned()
        }));
        // A product can have more tiles than the workspace has counters.
        cases.retain(|case| estimate(kernel, case.gemm).is_some());
        cases
    }

    fn batch_cases(&self, [m, n, k, _]: Size) -> Vec<Case> {
        let count = self.least[3].next_multiple_of(2).max(4).min(self.most[3]);
        if count == 1 {
            return Vec::new();
        }
        let outer = (2..count).find(|outer| count.is_multiple_of(*outer)).unwrap_or(1);
        let case = |name| self.case(name, [m, n, k, 1], Integers).batches([outer, count / outer]);
        vec![
            batches::heads(case("heads side by side")),
            batches::broadcast(case("each input repeats along one dimension").aligned()),
            batches::outer_first(case("odd strides").aligned(), 1),
        ]
    }
}

/// The first cases, and each later one for which there are still bytes enough.
fn within(mut cases: Vec<Case>, (mut bytes, certain): (u64, usize)) -> Vec<Case> {
    let mut kept = 0;
    cases.retain(|case| {
        let operands = [Operand::A, Operand::B, Operand::D];
        let own: u64 = operands.iter().map(|&operand| span_bytes(&case.gemm, operand)).sum();
        // Drawing and packing a weight takes the host about as long as four bytes of any other operand.
        let packing = case.gemm.weights().map_or(0, |_| 4 * case.gemm.elements(Operand::B) as u64);
        let own = own + packing;
        let keep = kept < certain || own <= bytes;
        if keep {
            (kept, bytes) = (kept + 1, bytes.saturating_sub(own));
        }
        keep
    });
    cases
}
