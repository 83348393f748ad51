//! The routing of a mixture of experts, from its plan to its launches.

use std::sync::Arc;

use cudarc::driver::sys::CUdeviceptr;
use cudarc::driver::{CudaContext, CudaStream};
use tilebake_dispatch::internal::{RoutingArgs, RoutingStep, Selection, named};

use super::gemm::groups::Layout;
use super::memory::order::{self, Use};
use super::memory::{Buffer, BufferMut, BufferSpec};
use super::{Doing, LoadedKernel, driver};
use crate::{
    Element, Error, Gpu, Groups, Input, KernelSet, Operand, Output, Parameter, RawGroups, Routing,
    RoutingKernel,
};

static LOGITS: Parameter = named("logits");
static RESULTS: Parameter = named("results");
static SUMS: Parameter = named("sums");

impl KernelSet {
    /// Every kernel of a routing, in the order of declaration.
    pub const fn routing_kernels(&self) -> &'static [&'static RoutingKernel] {
        self.0.routings.kernels
    }
}

impl Gpu {
    /// Compiles a routing's kernels, if this is their first use on the context.
    ///
    /// # Errors
    ///
    /// If its sizes are unset or too large, the set has no kernels for it here, or the driver refuses one.
    pub fn plan_routing(&self, routing: Routing) -> Result<RoutingPlan, Error> {
        self.plan_routing_with(None, routing)
    }

    /// The same, but that `kernel` takes its own step.
    #[doc(hidden)]
    pub fn plan_routing_with(
        &self,
        kernel: Option<&'static RoutingKernel>,
        routing: Routing,
    ) -> Result<RoutingPlan, Error> {
        let load = |step| {
            let selection = match kernel.filter(|kernel| kernel.step() == step) {
                Some(kernel) => Selection::unchecked(kernel).moved_to(&self.device(), &routing),
                None => self.tables.routings.select(&self.device(), &routing, step),
            };
            LoadedKernel::new(self.context(), selection?)
        };
        let steps =
            [load(RoutingStep::Choose)?, load(RoutingStep::Sort)?, load(RoutingStep::Combine)?];
        Ok(RoutingPlan { context: Arc::clone(self.context()), routing, steps })
    }
}

/// A routing with its kernels compiled. It borrows no buffer, and runs any number of times.
///
/// Every call fails before it launches anything if a buffer is too short, of another type or from another
/// context, or if the table of groups was made for other sizes.
#[derive(Clone, Debug)]
pub struct RoutingPlan {
    context: Arc<CudaContext>,
    routing: Routing,
    steps: [LoadedKernel<RoutingKernel>; 3],
}

impl RoutingPlan {
    /// The routing.
    pub fn routing(&self) -> Routing {
        self.routing
    }

    /// A table for it, in which no group has a row yet. It also serves this routing with fewer tokens.
    #[inline]
    pub fn groups(&self, stream: &Arc<CudaStream>) -> Result<Groups, Error> {
        let table = self.routing.table();
        Groups::upload(stream, table, &vec![0; Layout::of(&table).status.end])
    }

    /// Enqueues the choice of each token's experts and weights, and the sort of its slots into groups.
    /// `logits` has a row for each token.
    pub fn route<T: Element>(
        &self,
        stream: &CudaStream,
        logits: &impl Input<T>,
        groups: &mut Groups,
    ) -> Result<(), Error> {
        self.logits().check(&self.context, logits)?;
        self.check_buffers(stream, groups, &[logits])?;
        let table = self.routing.table();
        if table.capacity <= groups.table.capacity && table.groups == groups.table.groups {
            groups.table.routing = table.routing;
        }
        let (logits, _read) = logits.read_on(stream);
        let table = groups.table;
        let (address, _written) = Use::write(&mut groups.memory, stream);
        // SAFETY: both are this context's and are long enough. The events order their other uses.
        unsafe { self.route_raw(stream, logits, RawGroups { address, table }) }
    }

    /// Enqueues the sort alone, after the caller has written [`Groups::ids_mut`]. A few slots need none.
    pub fn sort(&self, stream: &CudaStream, groups: &mut Groups) -> Result<(), Error> {
        self.check_buffers(stream, groups, &[])?;
        let table = groups.table;
        let (address, _written) = Use::write(&mut groups.memory, stream);
        // SAFETY: as for `route`.
        unsafe { self.sort_raw(stream, RawGroups { address, table }) }
    }

    /// Enqueues the weighted sum of each token's `results`, which have a row for each slot.
    pub fn combine<T: Element>(
        &self,
        stream: &CudaStream,
        groups: &Groups,
        results: &impl Input<T>,
        sums: &mut impl Output<T>,
    ) -> Result<(), Error> {
        self.combine_buffers(stream, groups, results, sums, false)
    }

    /// The same, added to what `sums` holds, such as the residual.
    pub fn combine_into<T: Element>(
        &self,
        stream: &CudaStream,
        groups: &Groups,
        results: &impl Input<T>,
        sums: &mut impl Output<T>,
    ) -> Result<(), Error> {
        self.combine_buffers(stream, groups, results, sums, true)
    }

    #[inline]
    fn combine_buffers(
        &self,
        stream: &CudaStream,
        groups: &Groups,
        results: &dyn Buffer,
        sums: &mut dyn BufferMut,
        adds: bool,
    ) -> Result<(), Error> {
        self.results().check(&self.context, results)?;
        self.sums().check(&self.context, sums)?;
        self.check_buffers(stream, groups, &[results, sums])?;
        let (address, _table) = groups.read_on(stream);
        let (results, _read) = results.read_on(stream);
        let (sums, _written) = sums.write_on(stream);
        // SAFETY: as for `route`, and the sums are borrowed exclusively.
        unsafe {
            self.combine_raw(
                stream,
                RawGroups { address, table: groups.table },
                results,
                sums,
                adds,
            )
        }
    }

    /// [`Self::route`] without cudarc's events, which is the form to capture in a graph.
    ///
    /// # Safety
    ///
    /// The address must be that of the logits, which this plan's context can access. Until the kernels
    /// have finished, and every replay of them, they and the table must stay allocated, and nothing else
    /// may write either or read the table.
    #[inline]
    pub unsafe fn route_raw(
        &self,
        stream: &CudaStream,
        logits: CUdeviceptr,
        groups: RawGroups,
    ) -> Result<(), Error> {
        let args =
            RoutingArgs { input: self.logits().at(logits)?.address, ..self.arguments(groups)? };
        // SAFETY: the caller vouches for the addresses.
        unsafe {
            self.launch(stream, RoutingStep::Choose, args)?;
            self.sort_raw(stream, groups)
        }
    }

    /// [`Self::sort`] without cudarc's events.
    ///
    /// # Safety
    ///
    /// As for [`Self::route_raw`].
    #[inline]
    pub unsafe fn sort_raw(&self, stream: &CudaStream, groups: RawGroups) -> Result<(), Error> {
        let args = self.arguments(groups)?;
        if groups.table.is_sorted() {
            // SAFETY: the caller vouches for the address.
            unsafe { self.launch(stream, RoutingStep::Sort, args) }
        } else {
            Ok(())
        }
    }

    /// [`Self::combine`], or with `adds` [`Self::combine_into`], without cudarc's events.
    ///
    /// # Safety
    ///
    /// As for [`Self::route_raw`], with the sums as what is written.
    #[inline]
    pub unsafe fn combine_raw(
        &self,
        stream: &CudaStream,
        groups: RawGroups,
        results: CUdeviceptr,
        sums: CUdeviceptr,
        adds: bool,
    ) -> Result<(), Error> {
        self.sums().at(sums)?.check_apart(self.results().at(results)?)?;
        let is_aligned = (results | sums).is_multiple_of(16)
            && self.routing.width().is_multiple_of(RoutingStep::RUN as usize);
        let args = RoutingArgs {
            input: results,
            output: sums,
            adds: adds.into(),
            is_aligned: is_aligned.into(),
            ..self.arguments(groups)?
        };
        // SAFETY: the caller vouches for the addresses.
        unsafe { self.launch(stream, RoutingStep::Combine, args) }
    }

    pub(super) fn logits(&self) -> BufferSpec {
        let len = self.routing.tokens() * self.routing.experts();
        BufferSpec { parameter: &LOGITS, dtype: self.routing.logits_dtype(), len }
    }

    pub(super) fn results(&self) -> BufferSpec {
        BufferSpec {
            parameter: &RESULTS,
            dtype: self.routing.dtype(),
            len: self.routing.slots() * self.routing.width(),
        }
    }

    pub(super) fn sums(&self) -> BufferSpec {
        BufferSpec {
            parameter: &SUMS,
            len: self.routing.tokens() * self.routing.width(),
            ..self.results()
        }
    }

    #[inline]
    fn check_buffers(
        &self,
        stream: &CudaStream,
        groups: &Groups,
        others: &[&dyn Buffer],
    ) -> Result<(), Error> {
        if *groups.context() != *self.context {
            return Err(Error::ForeignBuffer { operand: Operand::Groups });
        }
        order::check_events(
            stream,
            others.iter().map(|buffer| buffer.home()).chain([groups.home()]),
        )
    }

    fn arguments(&self, groups: RawGroups) -> Result<RoutingArgs, Error> {
        let routing = self.routing;
        routing.check_table(&groups.table)?;
        Ok(RoutingArgs {
            status: groups.at(|layout| layout.status),
            offsets: groups.at(|layout| layout.offsets),
            ids: groups.at(|layout| layout.ids),
            order: groups.at(|layout| layout.order),
            weights: groups.at(|layout| layout.weights),
            tokens: routing.tokens() as u32,
            width: routing.width() as u32,
            first_expert: routing.first_expert() as u32,
            groups: routing.groups() as u32,
            ..RoutingArgs::default()
        })
    }

    /// # Safety
    ///
    /// The arguments are this routing's, and their addresses are as the raw calls require.
    unsafe fn launch(
        &self,
        stream: &CudaStream,
        step: RoutingStep,
        mut args: RoutingArgs,
    ) -> Result<(), Error> {
        if *stream.context() != self.context {
            return Err(Error::ForeignStream);
        }
        stream.context().check_err().doing("wait for the operands")?;
        let loaded = &self.steps[step as usize];
        let blocks @ 1.. = loaded.selection.estimate.blocks() as u32 else { return Ok(()) };
        driver::make_current(&self.context)?;
        // SAFETY: the function is this context's and takes these arguments, which the caller vouches for.
        unsafe { loaded.enqueue(stream, blocks, &mut [(&raw mut args).cast()]) }
    }
}
