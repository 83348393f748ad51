//! Selection: a tuned entry if there is one that holds, and otherwise the cost model's first.

mod advice;
mod filter;
mod forced;
mod index;
mod outside;
mod ranking;
mod tuned;

pub(crate) use self::advice::NearestMiss;
pub use self::filter::rounding_class;
use self::filter::{admits, suits};
use self::index::Matches;
pub use self::index::index_key;
use self::outside::Outside;
pub use self::ranking::Ranking;
pub use self::tuned::tuned_workspace_limit;
use crate::compare::max;
use crate::estimate::{Constants, Estimate, Split};
use crate::gemm::Kernel;
use crate::gemm::cost::{Model, deal_as, deal_below, reserved_workspace_bytes};
use crate::gemm::problem::{Gemm, Outline, Problem};
use crate::hardware::Device;
use crate::mismatch::Mismatch;
use crate::table::{Basis, KernelTable, Selection};

/// How many kernels are weighed by their floors before any is estimated.
const SHORTLIST: usize = 24;

/// A declared kernel with its estimate.
#[derive(Clone, Copy)]
pub(crate) struct Ranked {
    pub(crate) place: usize,
    pub(crate) estimate: Estimate,
}

impl KernelTable<Kernel> {
    /// The best kernel for a product.
    pub(crate) const fn best(
        &self,
        device: &Device,
        gemm: &Gemm,
    ) -> Result<Selection<Kernel>, NearestMiss> {
        if let Err(invalid) = gemm.validate() {
            return Err(NearestMiss::Plain(Mismatch::Invalid(invalid)));
        }
        let problem = &Problem::new(&Constants::CURRENT, device, gemm);
        let class = self.invariant_class(problem);
        if let Some(pick) = self.look_up(problem, class) {
            return Ok(pick);
        }
        match self.fastest(problem, class) {
            Some(ranked) => Ok(self.pick(&ranked, problem)),
            None => Err(self.nearest_miss(&gemm.outline, problem, class)),
        }
    }

    /// Enough scratch for any product on these kernels, unless it is forced into [`Split::Parts`].
    pub const fn workspace_bytes(&self, device: &Device) -> u64 {
        let (mut most, mut rest) = (self.tuned_workspace_bytes(device), self.kernels);
        while let [kernel, others @ ..] = rest {
            if kernel.can_split()
                && let problem =
                    Problem::new(&Constants::CURRENT, device, &kernel.smallest_product())
                && suits(kernel, &problem).is_ok()
            {
                most = max(most, reserved_workspace_bytes(kernel.config(), &device.hardware));
            }
            rest = others;
        }
        most
    }

    pub(crate) const fn matches(&self, problem: &Problem<'_>) -> Matches<'static> {
        Matches::new(self.index, self.declared, problem)
    }

    pub(crate) const fn pick(&self, ranked: &Ranked, problem: &Problem<'_>) -> Selection<Kernel> {
        let (kernel, estimate) = (self.kernels[ranked.place], ranked.estimate);
        Selection { kernel, estimate, split: problem.split, basis: Basis::Modelled }
    }

    /// The one class that serves a batch-invariant product at every m: the fastest that is there.
    ///
    /// For a column-major product it serves every n too: the caller's rows lie along the kernel's n,
    /// and the tokens of a BLAS call along its m.
    pub(crate) const fn invariant_class(&self, problem: &Problem<'_>) -> Option<u8> {
        if !problem.batch_invariant {
            return None;
        }
        let mut matches =
            if problem.is_mirrored { Matches::Below(self.declared) } else { self.matches(problem) };
        let mut best = 0;
        while let Some(place) = matches.next() {
            let kernel = self.kernels[place];
            if let Some(class) = rounding_class(kernel.config())
                && class > best
                && let n = match kernel.config().shape {
                    Some(shape) if problem.is_mirrored => shape.n[0] as u64,
                    _ => problem.n,
                }
                && suits(kernel, &Problem { n, ..*problem }).is_ok()
            {
                best = class;
            }
        }
        Some(best)
    }

    /// By least modelled time. Of equals, the one for the newer architecture and then the one
    /// declared first.
    pub(crate) const fn precedes(&self, a: &Ranked, b: &Ranked) -> bool {
        if a.estimate.beats(&b.estimate) || b.estimate.beats(&a.estimate) {
            return a.estimate.beats(&b.estimate);
        }
        let archs = (self.kernels[a.place].arch() as u8, self.kernels[b.place].arch() as u8);
        archs.0 > archs.1 || (archs.0 == archs.1 && a.place < b.place)
    }

    /// The kernel that precedes all others. They are estimated in order of their floors, until the
    /// next floor is above the best estimate.
    const fn fastest(&self, problem: &Problem<'_>, class: Option<u8>) -> Option<Ranked> {
        let (mut best, mut matches, mut more) = (None::<Ranked>, self.matches(problem), true);
        while more {
            let mut shortlist = Shortlist::EMPTY;
            while shortlist.len < SHORTLIST && more {
                match matches.next() {
                    Some(place) if admits(self.kernels[place], problem, class).is_ok() => {
                        shortlist.push(place, floor_ns(self.kernels[place], problem));
                    }
                    Some(_) => {}
                    None => more = false,
                }
            }
            while let ceiling =
                if let Some(leader) = &best { leader.estimate.ranked_ns() } else { f64::INFINITY }
                && let Some(place) = shortlist.pop_below(ceiling)
            {
                if let Ok(estimate) = deal_below(self.kernels[place].config(), problem, ceiling)
                    && let ranked = (Ranked { place, estimate })
                    && !matches!(&best, Some(leader) if self.precedes(leader, &ranked))
                {
                    best = Some(ranked);
                }
            }
        }
        best
    }

    const fn nearest_miss(
        &self,
        gemm: &Outline,
        problem: &Problem<'_>,
        class: Option<u8>,
    ) -> NearestMiss {
        let mut nearest = NearestMiss::Plain(Mismatch::DType);
        let mut least = 0;
        let mut rest = self.declared_kernels();
        while let &[kernel, ref others @ ..] = rest {
            if let Err(mismatch) = judge(kernel, problem, class, problem.split)
                && let distance = Outside(kernel).distance(gemm)
                && match (mismatch, nearest.mismatch()) {
                    (Mismatch::Shape, Mismatch::Shape) => distance < least,
                    (_, other) => mismatch.is_nearer_than(other),
                }
            {
                nearest = NearestMiss::of(kernel, mismatch);
                least = distance;
            }
            rest = others;
        }
        nearest
    }
}

/// A kernel's estimate, or the reason that it cannot run a product.
pub(crate) const fn judge(
    kernel: &Kernel,
    problem: &Problem<'_>,
    class: Option<u8>,
    split: Split,
) -> Result<Estimate, Mismatch> {
    match admits(kernel, problem, class) {
        Ok(()) => deal_as(kernel.config(), problem, split),
        Err(mismatch) => Err(mismatch),
    }
}

/// No estimate of the kernel is below this.
const fn floor_ns(kernel: &Kernel, problem: &Problem<'_>) -> f64 {
    match Model::new(kernel.config(), problem) {
        Some(model) => model.floor_ns(),
        None => f64::MAX,
    }
}

/// Places in a set, with their floors.
struct Shortlist {
    entries: [(usize, f64); SHORTLIST],
    len: usize,
}

impl Shortlist {
    const EMPTY: Self = Self { entries: [(0, 0.0); _], len: 0 };

    const fn push(&mut self, place: usize, floor: f64) {
        self.entries[self.len] = (place, floor);
        self.len += 1;
    }

    /// Takes out the one with the lowest floor, unless that is above `ceiling`.
    const fn pop_below(&mut self, ceiling: f64) -> Option<usize> {
        let (mut lowest, mut at) = (0, 1);
        while at < self.len {
            if self.entries[at].1 < self.entries[lowest].1 {
                lowest = at;
            }
            at += 1;
        }
        let (place, floor) = self.entries[lowest];
        if self.len == 0 || floor > ceiling {
            return None;
        }
        self.len -= 1;
        self.entries[lowest] = self.entries[self.len];
        Some(place)
    }
}
