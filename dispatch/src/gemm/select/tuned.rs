//! The exact-shape table: what won for which products on which GPU.

use core::hash::{Hash, Hasher};

use super::filter::covers;
use super::forced::{Basis, Selection};
use super::{Table, judge};
use crate::estimate::{Constants, Split, max, min};
use crate::gemm::Kernel;
use crate::gemm::config::{GemmConfig, Shape, Signature};
use crate::gemm::cost::{deal, room};
use crate::gemm::problem::{Gemm, Problem};
use crate::hardware::{Capability, Device, Hardware};

/// A tuned split may take this much workspace, even if the model's splits never would.
const TUNED_WORKSPACE_BYTES: u64 = 64 << 20;

/// What tells one kind of GPU from another. Clocks are left out, since they vary within a kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[allow(missing_docs)]
pub struct GpuKey {
    pub capability: Capability,
    pub sms: u32,
    pub l2_mib: u32,
}

impl GpuKey {
    /// That of a GPU with these figures.
    pub const fn of(gpu: &Hardware) -> Self {
        Self { capability: gpu.capability, sms: gpu.sms, l2_mib: gpu.l2_bytes >> 20 }
    }

    pub(crate) const fn is(self, other: Self) -> bool {
        self.capability.0 == other.capability.0
            && self.sms == other.sms
            && self.l2_mib == other.l2_mib
    }
}

/// The products that one contest stands for, in the kernel's terms. It has one n and one k.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Workload {
    pub signature: Signature,
    pub shape: Shape,
    pub batch_invariant: bool,
}

impl Workload {
    /// The one whose buckets hold a valid product, unless that is empty or is asked for in a way
    /// that timings of others say nothing about.
    pub const fn of(device: &Device, gemm: &Gemm) -> Option<Self> {
        let Problem { signature, m, n, k, count, batch_invariant, is_ordinary, .. } =
            Problem::new(&Constants::CURRENT, device, gemm);
        if !is_ordinary || m == 0 || n == 0 || count == 0 || count > Gemm::MAX_EXTENT as u64 {
            return None;
        }
        let (m, batch) = (m_bucket(m as u32), batch_bucket(count as u32));
        let shape = Shape { m, n: [n as u32; 2], k: [k as u32; 2], batch };
        Some(Self { signature, shape, batch_invariant })
    }

    /// Its largest product, which is the one that a sweep times.
    pub const fn largest(&self) -> Gemm {
        self.product(self.shape.m[1], self.shape.batch[1])
    }

    /// Its dense product with this m and batch.
    pub const fn product(&self, m: u32, batch: u32) -> Gemm {
        let size = [m as usize, self.shape.n[0] as usize, self.shape.k[0] as usize];
        let gemm = self.signature.product(size).with_batch(batch as usize);
        gemm.with_batch_invariance(self.batch_invariant)
    }

    const fn holds(&self, problem: &Problem<'_>) -> bool {
        // The kernel's own filter compares the rest of the signature.
        covers(&self.shape, problem)
            && self.signature.math as u8 == problem.signature.math as u8
            && self.batch_invariant == problem.batch_invariant
    }
}

impl Hash for Workload {
    fn hash<H: Hasher>(&self, state: &mut H) {
        let (signature, Shape { m, n, k, batch }) = (self.signature, self.shape);
        (signature.dtype, signature.layout, signature.epilogue, [m, n, k, batch]).hash(state);
    }
}

/// Both ends of the bucket that an m of 1 or more is in.
///
/// No tile is under 8 rows high. Up to 128 the best height doubles with m; from there the number of
/// waves matters, and each doubling has two buckets.
pub const fn m_bucket(m: u32) -> [u32; 2] {
    let [least, most] = batch_bucket(m);
    let middle = least - 1 + (least - 1) / 2;
    match m {
        ..=8 => [1, 8],
        9..=128 => [least, most],
        _ if m <= middle => [least, middle],
        _ => [middle + 1, most],
    }
}

/// The same for a batch: up to each power of two.
pub const fn batch_bucket(count: u32) -> [u32; 2] {
    let (power, limit) = (count.next_power_of_two(), Gemm::MAX_EXTENT as u32);
    [power / 2 + 1, if power > limit { limit } else { power }]
}

/// One entry. It is a hint: selection takes it only after checking it against the call.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct Tuned {
    pub gpu: GpuKey,
    pub workload: Workload,
    /// The winner's place in the set.
    pub kernel: usize,
    pub split: Split,
    pub basis: Basis,
}

impl Tuned {
    /// What a table is sorted by.
    pub const fn order(&self) -> u64 {
        (self.workload.shape.n[0] as u64) << 32 | self.workload.shape.k[0] as u64
    }
}

/// The most workspace that a tuned entry may ask for.
pub const fn tuned_room(config: &GemmConfig, gpu: &Hardware) -> u64 {
    max(room(config, gpu), TUNED_WORKSPACE_BYTES)
}

impl Table<'_> {
    /// The most that the entries for this GPU need. Only a count of parts can exceed what is kept for
    /// its kernel anyway, and its need grows with m and the batch.
    pub(crate) const fn tuned_workspace_bytes(&self, device: &Device) -> u64 {
        let (mut most, mut rest) = (0, self.tuned);
        while let [Tuned { gpu, workload, kernel, split, .. }, others @ ..] = rest {
            if gpu.is(GpuKey::of(&device.hardware)) && matches!(split, Split::Parts(2..)) {
                let config = self.kernels[*kernel].config();
                let needed = match deal(config, device, &workload.largest().with_split(*split)) {
                    Ok(estimate) => estimate.workspace_bytes,
                    Err(_) => u64::MAX,
                };
                most = max(most, min(needed, tuned_room(config, &device.hardware)));
            }
            rest = others;
        }
        most
    }

    pub(crate) const fn look_up(
        &self,
        problem: &Problem<'_>,
        class: Option<u8>,
    ) -> Option<Selection> {
        if !problem.is_ordinary {
            return None;
        }
        let (gpu, wanted) = (GpuKey::of(&problem.gpu), problem.n << 32 | problem.k);
        let (mut at, mut end) = (0, self.tuned.len());
        while at < end {
            let middle = at + (end - at) / 2;
            (at, end) =
                if self.tuned[middle].order() < wanted { (middle + 1, end) } else { (at, middle) };
        }
        while at < self.tuned.len() && self.tuned[at].order() == wanted {
            let Tuned { kernel, split, basis, .. } = self.tuned[at];
            if self.tuned[at].gpu.is(gpu)
                && self.tuned[at].workload.holds(problem)
                && let Some(pick) = follow(self.kernels[kernel], split, basis, problem, class)
            {
                return Some(pick);
            }
            at += 1;
        }
        None
    }
}

/// A hint, if it can run the product on the caller's terms, in the workspace that a set keeps.
const fn follow(
    kernel: &'static Kernel,
    split: Split,
    basis: Basis,
    problem: &Problem<'_>,
    class: Option<u8>,
) -> Option<Selection> {
    match judge(kernel, problem, class, split) {
        Ok(estimate)
            if estimate.workspace_bytes <= tuned_room(kernel.config(), &problem.gpu)
                && (estimate.parts() == 1 || !problem.batch_invariant) =>
        {
            Some(Selection { kernel, estimate, split, basis })
        }
        _ => None,
    }
}
