//! The skinny form, for products with few rows or few columns. Its job is to read one factor at
//! the speed of DRAM, from the first cycle.
//!
//! A block takes a few lines of that factor, and its warps share their K. There is no ring and no
//! barrier in the loop: every lane loads its own operands of each `mma`.
//! At the end the warps add their sums through shared memory.
//!
//! The factor with many lines goes on the instruction's side of 16 and the other on its side of 8,
//! so for few rows of D the operands are swapped. With one row this is a GEMV, and cheaper than one
//! made of FMAs, which would have to unpack every element.

mod factor;
mod plain;
mod quantised;
mod reduction;
mod resources;

use tilebake_dispatch::internal::{GemmConfig, Schedule};

use self::resources::is_swapped;
pub(in crate::ops::gemm) use self::resources::least_depth;
use super::{MainLoop, Misfit, Request};
use crate::ops::gemm::scheduler::{Scheduler, dependent};
use crate::ptx::Builder;
use crate::tiles::{Accumulator, Arrangement};

pub(super) struct Skinny;

impl MainLoop for Skinny {
    fn fit(&self, request: Request) -> Result<Schedule, Misfit> {
        resources::fit(request)
    }

    fn write(&self, k: &Builder, config: &GemmConfig) {
        let GemmConfig { signature, schedule: Schedule { tile, splits, .. }, .. } = *config;
        let main_loop = if signature.weights.is_some() { quantised::run } else { plain::run };
        // The sums have a row for each line of the wide factor.
        let sides = if is_swapped(signature, tile) { [tile.n, tile.m] } else { [tile.m, tile.n] };
        dependent::overlap_with_neighbours(k, config);
        Scheduler::new(k, config).for_each_job(|job| {
            let sums: Vec<_> = (0..signature.products())
                .map(|_| Accumulator::new(k, signature.dtype, sides, Arrangement::of_mma(k)))
                .collect();
            main_loop(job, &sums);
            reduction::finish(&job.recall(), &sums);
            if splits {
                // The next job's sums must not land on those that are still being read.
                k.sync_block();
            }
        });
    }
}
