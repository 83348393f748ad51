//! A routing that is ready to run.

use std::cell::Cell;
use std::slice;

use half::{bf16, f16};
use tilebake_dispatch::internal::{Float, Format, GroupTable, Router, check_elements, named};
use tilebake_dispatch::{DType, Operand, Parameter, Routing};

use super::choose::choose;
use super::combine::{Combine, Token};
use crate::element::{Slice, with_float};
use crate::threads::Executor;
use crate::vector::{Item, launch};
use crate::{Cpu, Element, Error, Groups, Isa};

static LOGITS: Parameter = named("logits");
static RESULTS: Parameter = named("results");
static SUMS: Parameter = named("sums");

/// Each takes a core about 10 microseconds, which repays waking a thread.
const LOGITS_FOR_A_TASK: usize = 1 << 12;
const RESULTS_FOR_A_TASK: usize = 1 << 16;

/// A routing on this machine. It borrows no slice, and can be shared between threads.
///
/// Every call fails before it writes anything if a slice is too short or of another type, or if the
/// table of groups was made for other sizes.
#[derive(Clone, Debug)]
pub struct RoutingPlan {
    routing: Routing,
    isa: Isa,
    executor: Executor,
}

impl Cpu {
    /// Prepares a routing. It allocates nothing.
    ///
    /// # Errors
    ///
    /// If its sizes are unset or too large, or it was not declared for the CPU.
    pub fn plan_routing(&self, routing: Routing) -> Result<RoutingPlan, Error> {
        if routing.validate().is_err() {
            return Err(Error::InvalidRouting(routing));
        } else if !self.set.tables.routers.contains(&routing.router()) {
            return Err(Error::NoRouting(routing));
        }
        Ok(RoutingPlan { routing, isa: self.isa(), executor: self.executor.clone() })
    }
}

/// Whether it holds so many rows of that type.
fn check(
    parameter: &'static Parameter,
    dtype: DType,
    [rows, columns]: [usize; 2],
    slice: Slice<'_>,
) -> Result<(), Error> {
    let (operand, values) = (Operand::Extra(parameter), rows as u64 * columns as u64);
    Ok(check_elements(operand, Format::Plain(dtype), values, slice.dtype, slice.len)?)
}

impl RoutingPlan {
    /// The routing.
    pub fn routing(&self) -> Routing {
        self.routing
    }

    /// A table for it, in which no group has a row yet. It also serves this routing with fewer tokens.
    ///
    /// # Errors
    ///
    /// If memory has run out.
    pub fn groups(&self) -> Result<Groups, Error> {
        Groups::empty(self.routing.table())
    }

    /// Chooses each token's experts and weights, and sorts its slots into groups. `logits` has a row for
    /// each token.
    ///
    /// # Errors
    ///
    /// As the type says.
    pub fn route<T: Element>(&self, logits: &[T], groups: &mut Groups) -> Result<(), Error> {
        self.route_slice(Slice::new(logits), groups)
    }

    pub(crate) fn route_slice(&self, logits: Slice<'_>, groups: &mut Groups) -> Result<(), Error> {
        let routing = &self.routing;
        let (experts, top_k) = (routing.experts(), routing.top_k());
        check(&LOGITS, routing.logits_dtype(), [routing.tokens(), experts], logits)?;
        let table = routing.table();
        if table.capacity <= groups.table.capacity && table.groups == groups.table.groups {
            groups.table = GroupTable { capacity: groups.table.capacity, ..table };
        }
        routing.check_table(&groups.table)?;

        let run = LOGITS_FOR_A_TASK.div_ceil(experts);
        let (ids, weights) = groups.choices_mut();
        let tasks = ids.chunks_mut(run * top_k).zip(weights.chunks_mut(run * top_k)).enumerate();
        self.executor.share_items(tasks, |(task, (ids, weights))| {
            let slots = ids.chunks_mut(top_k).zip(weights.chunks_mut(top_k));
            with_float!(logits.dtype, T => {
                // SAFETY: that is the slice's type.
                let all = unsafe { logits.typed::<T>() };
                for (logits, (ids, weights)) in all.chunks(experts).skip(task * run).zip(slots) {
                    choose(logits, routing.router().normalises, ids, weights);
                }
            });
        });
        groups.sort()
    }

    /// The sort alone, after the caller has written [`Groups::ids_mut`].
    ///
    /// # Errors
    ///
    /// Also if an id names no expert, here or elsewhere.
    pub fn sort(&self, groups: &mut Groups) -> Result<(), Error> {
        self.routing.check_table(&groups.table)?;
        groups.sort()
    }

    /// Writes the weighted sum of each token's `results`, which have a row for each slot.
    ///
    /// # Errors
    ///
    /// Also if the ids have been written and not sorted since.
    pub fn combine<T: Element>(
        &self,
        groups: &Groups,
        results: &[T],
        sums: &mut [T],
    ) -> Result<(), Error> {
        self.combine_slices(groups, Slice::new(results), Slice::writable(sums), false)
    }

    /// The same, added to what `sums` holds, such as the residual.
    ///
    /// # Errors
    ///
    /// As for [`Self::combine`].
    pub fn combine_into<T: Element>(
        &self,
        groups: &Groups,
        results: &[T],
        sums: &mut [T],
    ) -> Result<(), Error> {
        self.combine_slices(groups, Slice::new(results), Slice::writable(sums), true)
    }

    /// `sums` is from [`Slice::writable`].
    pub(crate) fn combine_slices(
        &self,
        groups: &Groups,
        results: Slice<'_>,
        sums: Slice<'_>,
        adds: bool,
    ) -> Result<(), Error> {
        let (routing, width) = (&self.routing, self.routing.width());
        check(&RESULTS, routing.dtype(), [routing.slots(), width], results)?;
        check(&SUMS, routing.dtype(), [routing.tokens(), width], sums)?;
        routing.check_table(&groups.table)?;
        groups.check(routing.slots())?;
        let add_up = match routing.dtype().expect_float() {
            Float::F16 => Self::add_up::<f16>,
            Float::Bf16 => Self::add_up::<bf16>,
            Float::F32 => Self::add_up::<f32>,
            Float::F64 => unreachable!("no routing is declared with it"),
        };
        if width > 0 {
            // SAFETY: they have just been checked.
            unsafe { add_up(self, groups, results, sums, adds) };
        }
        Ok(())
    }

    /// Both slices must have this type and the routing's sizes, and the sums be the caller's to write.
    unsafe fn add_up<T: Item<Wide = f32, Written = f32>>(
        &self,
        groups: &Groups,
        results: Slice<'_>,
        sums: Slice<'_>,
        adds: bool,
    ) {
        let routing = &self.routing;
        let (width, top_k) = (routing.width(), routing.top_k());
        // SAFETY: as the caller promises.
        let results = unsafe { results.typed::<T>() };
        let sums = sums.start.cast::<T>().cast_mut();
        // SAFETY: as above.
        let sums = unsafe { slice::from_raw_parts_mut(sums, routing.tokens() * width) };
        let (ids, weights) = (groups.ids(), groups.weights());
        // No product has written the row of any other, so it may hold anything.
        let is_local = |&slot: &usize| {
            (ids[slot] as usize).wrapping_sub(routing.first_expert()) < routing.groups()
        };
        let run = RESULTS_FOR_A_TASK.div_ceil(width.saturating_mul(top_k));
        self.executor.share_items(sums.chunks_mut(run * width).enumerate(), |(task, sums)| {
            let mut terms = [(0.0, &results[..0]); Router::MAX_TOP_K as usize];
            for (token, sums) in (task * run..).zip(sums.chunks_mut(width)) {
                let mut count = 0;
                for slot in (token * top_k..).take(top_k).filter(is_local) {
                    terms[count] = (weights[slot], &results[slot * width..][..width]);
                    count += 1;
                }
                let sums = Cell::from_mut(sums).as_slice_of_cells();
                let token = Token { terms: &terms[..count], sums, adds };
                // SAFETY: a `Cpu` has only instructions that it has detected.
                unsafe { launch::<Combine, _>(self.isa, &token) };
            }
        });
    }
}
