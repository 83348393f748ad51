//! The products that one timing stands for.

use core::hash::{Hash, Hasher};

use super::{Gemm, Problem, Shape, Signature};
use crate::estimate::Constants;
use crate::hardware::Device;

/// The products that one tuned entry stands for, in the kernel's terms. It has one n and one k.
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
        let mut gemm = self.signature.product(size);
        (gemm.batches[1], gemm.outline.count) = (batch as usize, batch as u64);
        gemm.batch_invariant = self.batch_invariant;
        gemm
    }

    pub(crate) const fn holds(&self, problem: &Problem<'_>) -> bool {
        // The kernel's own filter compares the rest of the signature.
        problem.is_within(&self.shape)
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
