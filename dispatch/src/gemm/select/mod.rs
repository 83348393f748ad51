//! Selection: a tuned entry if there is one that holds, and otherwise the cost model's first.

mod advice;
mod filter;
mod index;
mod ranking;
mod shortlist;
mod tuned;

pub(crate) use self::advice::NearestMiss;
use self::advice::ShapeMiss;
pub use self::filter::rounding_class;
use self::filter::{admits, suits};
use self::index::Matches;
pub use self::index::index_key;
pub use self::ranking::Ranking;
use self::shortlist::Shortlist;
pub use self::tuned::tuned_workspace_limit;
use super::{Gemm, Kernel, Outline, Problem, reserved_workspace_bytes, search_below};
use crate::compare::max;
use crate::estimate::{Constants, Estimate, Split};
use crate::hardware::Device;
use crate::mismatch::Mismatch;
use crate::table::{Basis, KernelTable, Selection};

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
        if let Some(selection) = self.look_up(problem, class) {
            return Ok(selection);
        }
        match self.fastest(problem, class) {
            Some(ranked) => Ok(self.selection(&ranked, problem)),
            None => Err(self.nearest_miss(&gemm.outline, problem, class)),
        }
    }

    /// Enough scratch for any product on these kernels, unless it is forced into [`Split::Parts`].
    pub const fn workspace_bytes(&self, device: &Device) -> u64 {
        let mut most = self.tuned_workspace_bytes(device);
        const_for!(kernel, self.kernels, {
            if kernel.can_split() && kernel.code().loads_on(&device.hardware, device.driver).is_ok()
            {
                most = max(most, reserved_workspace_bytes(kernel.config(), &device.hardware));
            }
        });
        most
    }

    pub(crate) const fn matches(&self, problem: &Problem<'_>) -> Matches<'static> {
        Matches::new(self.index, self.declared, problem)
    }

    pub(crate) const fn selection(
        &self,
        ranked: &Ranked,
        problem: &Problem<'_>,
    ) -> Selection<Kernel> {
        let kernel = self.kernels[ranked.place];
        let estimate = ranked.estimate;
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
                && suits(kernel, problem, n).is_ok()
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

    /// The kernel that precedes all others. They are tried in order of their lower bounds, until the
    /// next bound is above the best estimate.
    const fn fastest(&self, problem: &Problem<'_>, class: Option<u8>) -> Option<Ranked> {
        let (mut best, mut ceiling) = (None::<Ranked>, f64::INFINITY);
        let mut matches = self.matches(problem);
        let mut shortlist = Shortlist::EMPTY;
        loop {
            let is_full = shortlist.refill(self.kernels, &mut matches, problem);
            while let Some(place) = shortlist.pop_below(ceiling) {
                if let Ok(estimate) =
                    evaluate_below(self.kernels[place], problem, class, problem.split, ceiling)
                    && let ranked = (Ranked { place, estimate })
                    && !matches!(&best, Some(leader) if self.precedes(leader, &ranked))
                {
                    (best, ceiling) = (Some(ranked), estimate.ranked_ns());
                }
            }
            if !is_full {
                return best;
            }
        }
    }

    const fn nearest_miss(
        &self,
        gemm: &Outline,
        problem: &Problem<'_>,
        class: Option<u8>,
    ) -> NearestMiss {
        let mut nearest = NearestMiss::Plain(Mismatch::DType);
        let mut least = 0;
        const_for!(kernel, self.declared_kernels(), {
            if let Err(mismatch) = evaluate(kernel, problem, class, problem.split)
                && let distance = ShapeMiss(kernel).distance(gemm)
                && match (mismatch, nearest.mismatch()) {
                    (Mismatch::Shape, Mismatch::Shape) => distance < least,
                    (_, other) => mismatch.is_nearer_than(other),
                }
            {
                nearest = NearestMiss::of(kernel, mismatch);
                least = distance;
            }
        });
        nearest
    }
}

/// A kernel's estimate, or the reason that it cannot run a product.
pub(crate) const fn evaluate(
    kernel: &Kernel,
    problem: &Problem<'_>,
    class: Option<u8>,
    split: Split,
) -> Result<Estimate, Mismatch> {
    evaluate_below(kernel, problem, class, split, f64::INFINITY)
}

/// The same, though the best partition may be missed if it takes longer than `ceiling_ns`.
#[inline(never)]
const fn evaluate_below(
    kernel: &Kernel,
    problem: &Problem<'_>,
    class: Option<u8>,
    split: Split,
    ceiling_ns: f64,
) -> Result<Estimate, Mismatch> {
    const_try!(admits(kernel, problem, class));
    search_below(&kernel.profile, problem, split, ceiling_ns)
}

impl Kernel {
    /// The model's account of this kernel on a product, or the reason that it cannot run it.
    pub const fn estimate(&self, device: Device, gemm: Gemm) -> Result<Estimate, Mismatch> {
        self.estimate_split(&device, &gemm, gemm.split)
    }

    /// The same with `split` in place of the product's own.
    pub(crate) const fn estimate_split(
        &self,
        device: &Device,
        gemm: &Gemm,
        split: Split,
    ) -> Result<Estimate, Mismatch> {
        if let Err(invalid) = gemm.validate() {
            return Err(Mismatch::Invalid(invalid));
        }
        let class = match rounding_class(self.config()) {
            _ if !gemm.is_batch_invariant() => None,
            None => Some(0),
            own => own,
        };
        evaluate(self, &Problem::new(&Constants::CURRENT, device, gemm), class, split)
    }
}
