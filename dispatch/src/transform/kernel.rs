//! A baked transform, and how well it suits a call.

use super::{Policy, Transform, TransformAlgorithm};
use crate::compare::greater;
use crate::estimate::{Bound, Constants, Estimate, MAX_COUNT};
use crate::hardware::{Arch, Device};
use crate::mismatch::Mismatch;
use crate::table::{Code, baked_kernel};

/// The parameter of every transform's kernel. It has no padding.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
#[allow(missing_docs)]
pub struct TransformArgs {
    pub len: u64,
    /// Tiles start this many items before the buffers do, which aligns all but the first.
    pub shift: u32,
    /// Not 0 if that aligns every buffer to its vectors.
    pub aligned: u32,
    /// The items of each row, if it has rows. Only the lower half is used.
    pub columns: u64,
    pub outputs: [u64; Transform::MAX_OUTPUTS],
    /// The address of each input, and the bits of each scalar.
    pub parameters: [u64; Transform::MAX_PARAMETERS],
    /// The elements of each table.
    pub lengths: [u64; Transform::MAX_PARAMETERS],
}

/// A baked kernel of a [`Transform`].
pub struct TransformKernel {
    code: Code,
    transform: Transform,
    policy: Policy,
}

// A workload is a `Transform::class`.
baked_kernel!(TransformKernel, Workload = u64);

impl TransformKernel {
    /// # Safety
    ///
    /// If the code loads, it must touch only the buffers that the transform and policy describe.
    #[doc(hidden)]
    #[allow(unsafe_code, reason = "a plan trusts what it is given here")]
    pub const unsafe fn from_parts(code: Code, transform: Transform, policy: Policy) -> Self {
        Self { code, transform, policy }
    }

    getters! {
        /// What it computes, with the length unset.
        fn transform -> Transform = transform;
        /// How it loads.
        fn algorithm -> TransformAlgorithm = policy.algorithm;
        /// The items that each thread computes. In a row, it takes that many at a time.
        fn items -> u32 = policy.items;
        #[doc(hidden)]
        fn policy -> Policy = policy;
    }

    /// Tiles are aligned to this many items of the first output: a line of L2, or as near as divides
    /// a tile.
    #[doc(hidden)]
    pub const fn alignment(&self) -> u32 {
        let power = 1 << self.policy.tile().trailing_zeros();
        if power < 128 { power } else { 128 }
    }

    /// The model's account of it on a transform, or the reason that it cannot run that.
    pub const fn estimate(
        &self,
        device: Device,
        transform: Transform,
    ) -> Result<Estimate, Mismatch> {
        let len = transform.len() as u64;
        let is_too_wide = transform.has_rows() && transform.columns > Transform::MAX_COLUMNS;
        let blocks = match self.policy.rows_per_block() {
            Some(rows) => (transform.rows as u64).div_ceil(rows as u64),
            None => len.div_ceil(self.policy.tile() as u64),
        };
        if self.transform.expression.id != transform.expression.id {
            return Err(Mismatch::Expression);
        } else if self.transform.dtype as u8 != transform.dtype as u8 {
            return Err(Mismatch::DType);
        } else if let Some(wanted) = transform.algorithm
            && wanted as u8 != self.algorithm() as u8
        {
            return Err(Mismatch::Algorithm);
        } else if let Err(mismatch) = self.code.loads_on(&device.hardware, device.driver) {
            return Err(mismatch);
        } else if blocks >= MAX_COUNT || is_too_wide {
            // A shift can add a block.
            return Err(Mismatch::Grid);
        } else if len == 0 {
            return Ok(Estimate::NOTHING);
        }
        let Constants { dram_efficiency, memory_latency_cycles, .. } = Constants::CURRENT;
        let roofline =
            transform.traffic_bytes() as f64 / greater(device.hardware.dram_gb_per_s as f64, 1.0);
        let latency = memory_latency_cycles * 1e3 / greater(device.hardware.clock_mhz as f64, 1.0);
        let starts_early = self.code.arch.can_start_early() && device.has_dependent_launch();
        Ok(Estimate {
            nanoseconds: Constants::CURRENT.start_ns(starts_early)
                + latency
                + roofline / dram_efficiency,
            roofline_nanoseconds: roofline,
            bound: if roofline > latency { Bound::Dram } else { Bound::Latency },
            blocks,
            starts_early,
            ..Estimate::NOTHING
        })
    }

    /// All have the same traffic, so no estimate tells them apart. The one for the newest arch has
    /// the right bytes in flight; after that comes the GPU's preferred algorithm.
    pub(crate) const fn merit(&self, device: &Device, transform: &Transform) -> u32 {
        let arch = Arch::newest_for(device.capability());
        let footprint = transform.footprint();
        // A warp saves a barrier for each pass. It is enough for a row that takes it one turn, or if
        // the rows fill the GPU and are still in L1 for their second pass.
        let vectors = transform.columns / footprint.widest_vector() as usize;
        let warps = device.hardware.threads_per_sm as usize / 32;
        let suits_warp =
            vectors <= 64 || (vectors <= 128 && transform.rows >= warps * device.sms() as usize);
        let mut preferred = TransformAlgorithm::preferred(arch, footprint);
        if suits_warp && matches!(preferred, TransformAlgorithm::Block) {
            preferred = TransformAlgorithm::Warp;
        }
        let suitability = match self.algorithm() {
            own if own as u8 == preferred as u8 => 3,
            TransformAlgorithm::Vector | TransformAlgorithm::Bulk => 2,
            TransformAlgorithm::Async => 1,
            TransformAlgorithm::Prefetch | TransformAlgorithm::Warp | TransformAlgorithm::Block => {
                0
            }
        };
        4 * self.arch().capability().0 + suitability
    }
}
