//! The three kernels of a routing.

use super::{Router, Routing};
use crate::compare::max;
use crate::estimate::{Bound, Constants, Estimate};
use crate::hardware::Device;
use crate::mismatch::Mismatch;
use crate::table::{Code, baked_kernel};

named_enum! {
    /// One of a routing's launches.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub enum RoutingStep {
        /// A warp chooses each token's experts, and their weights.
        Choose = "choose",
        /// A block lists each group's slots.
        Sort = "sort",
        /// A block adds up some columns of one token's results.
        Combine = "combine",
    }
}

impl RoutingStep {
    /// The neighbouring values that a thread of [`Self::Combine`] takes.
    pub const RUN: u32 = 8;

    /// In a block.
    pub const fn threads(self) -> u32 {
        match self {
            Self::Choose | Self::Combine => 128,
            Self::Sort => 512,
        }
    }

    /// In the grid.
    pub const fn blocks(self, routing: &Routing) -> u64 {
        let (tokens, threads) = (routing.tokens as u64, self.threads() as u64);
        match self {
            Self::Choose => tokens.div_ceil(threads / 32),
            Self::Sort => routing.groups as u64,
            Self::Combine => {
                tokens.saturating_mul((routing.width as u64).div_ceil(threads * Self::RUN as u64))
            }
        }
    }

    /// What it moves to and from memory.
    pub const fn bytes(self, routing: &Routing) -> f64 {
        let (tokens, slots) = (routing.tokens as f64, routing.slots() as f64);
        let choices = 8.0 * slots;
        match self {
            Self::Choose => {
                tokens * (routing.experts() * routing.logits_dtype().bytes()) as f64 + choices
            }
            Self::Sort => choices,
            Self::Combine => {
                (slots + tokens) * (routing.width as f64 * routing.dtype().bytes() as f64) + choices
            }
        }
    }
}

/// The parameter of all three. It has no padding.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
#[allow(missing_docs)]
pub struct RoutingArgs {
    /// The logits, or the experts' results.
    pub input: u64,
    /// The sums.
    pub output: u64,
    /// The parts of a table of groups.
    pub status: u64,
    pub offsets: u64,
    pub ids: u64,
    pub order: u64,
    pub weights: u64,
    pub tokens: u32,
    pub width: u32,
    pub first_expert: u32,
    pub groups: u32,
    /// Whether the sums start from what the output holds.
    pub adds: u32,
    /// Whether the rows of both can be taken in aligned runs.
    pub is_aligned: u32,
}

/// A baked kernel of a [`Routing`].
pub struct RoutingKernel {
    code: Code,
    router: Router,
    step: RoutingStep,
}

// Each step has one kernel, so nothing is ever tuned.
baked_kernel!(RoutingKernel, Workload = u64);

impl RoutingKernel {
    /// # Safety
    ///
    /// If the code loads, it must touch only the memory that this step of such a routing may.
    #[doc(hidden)]
    #[allow(unsafe_code, reason = "a plan trusts what it is given here")]
    pub const unsafe fn from_parts(code: Code, router: Router, step: RoutingStep) -> Self {
        Self { code, router, step }
    }

    /// The routing that it is part of, with no sizes.
    pub const fn routing(&self) -> Routing {
        Routing::from_router(self.router)
    }

    #[doc(hidden)]
    pub const fn step(&self) -> RoutingStep {
        self.step
    }

    /// A launch, and its bytes at the speed of DRAM.
    #[doc(hidden)]
    pub const fn estimate(
        &self,
        device: &Device,
        routing: &Routing,
        step: RoutingStep,
    ) -> Result<Estimate, Mismatch> {
        const_try!(routing.validate());
        if !self.router.is(routing.router) || self.step as u8 != step as u8 {
            return Err(Mismatch::Expression);
        }
        const_try!(self.code.loads_on(&device.hardware, device.driver));
        let constants = Constants::CURRENT;
        let starts_early = self.code.arch.can_start_early() && device.has_dependent_launch();
        let roofline_nanoseconds =
            step.bytes(routing) / max(device.hardware.dram_gb_per_s as u64, 1) as f64;
        let (start, moving) =
            (constants.start_ns(starts_early), roofline_nanoseconds / constants.dram_efficiency);
        Ok(Estimate {
            nanoseconds: start + moving,
            roofline_nanoseconds,
            bound: if moving > start { Bound::Dram } else { Bound::Latency },
            blocks: step.blocks(routing),
            starts_early,
            ..Estimate::NOTHING
        })
    }
}
