//! A product that is ready to launch.

use std::slice;
use std::sync::Arc;

use cudarc::driver::sys::CUdeviceptr;
use cudarc::driver::{CudaContext, CudaStream};
use tilebake_dispatch::internal::{Operands, Selection};

use super::launch::{self, Alternatives, BeforeLaunch};
use crate::cuda::memory::order::{self, Uses};
use crate::cuda::memory::{Buffer, BufferMut};
use crate::cuda::{Doing, LoadedKernel, driver};
use crate::{
    Element, Error, Factor, Gemm, Input, Inputs, Kernel, Operand, Output, Pointers, Workspace,
};

/// A product with its kernel selected and compiled. It borrows no buffer, and runs any number of
/// times, from any thread.
///
/// Running it only enqueues a kernel: nothing is allocated, and the host does not wait. While it is
/// being tuned online, it reports the cost model's first kernel as its own.
#[derive(Clone, Debug)]
pub struct Plan {
    context: Arc<CudaContext>,
    gemm: Gemm,
    kernels: Kernels,
}

#[derive(Clone, Debug)]
pub(crate) enum Kernels {
    One(LoadedKernel<Kernel>),
    /// The candidates of an online tuner.
    Several(Arc<dyn Alternatives>),
}

impl Workspace {
    /// One that serves all of these plans on `stream`, whichever sets or constants they come from.
    ///
    /// # Errors
    ///
    /// If the stream belongs to another context than a plan or is being captured, or memory has run out.
    pub fn for_plans<'a>(
        stream: &Arc<CudaStream>,
        plans: impl IntoIterator<Item = &'a Plan>,
    ) -> Result<Self, Error> {
        let mut bytes = 0;
        let mut uses_tma = false;
        for plan in plans {
            if plan.context != *stream.context() {
                return Err(Error::ForeignStream);
            }
            bytes = plan.workspace_bytes().max(bytes);
            uses_tma |= plan.selections().any(|own| own.kernel.form().facts().uses_tma());
        }
        Self::new(stream.context(), stream, bytes, uses_tma)
    }
}

impl Plan {
    pub(crate) fn new(context: &Arc<CudaContext>, gemm: Gemm, kernels: Kernels) -> Self {
        Self { context: Arc::clone(context), gemm, kernels }
    }

    /// The product.
    pub fn gemm(&self) -> Gemm {
        self.gemm
    }

    plan_accessors!(Kernel, leader());

    fn leader(&self) -> LoadedKernel<Kernel> {
        match &self.kernels {
            Kernels::One(loaded) => *loaded,
            Kernels::Several(alternatives) => alternatives.leader(),
        }
    }

    /// All that may run it.
    fn selections(&self) -> impl Iterator<Item = &Selection<Kernel>> {
        let kernels = match &self.kernels {
            Kernels::One(loaded) => slice::from_ref(loaded),
            Kernels::Several(alternatives) => alternatives.all(),
        };
        kernels.iter().map(|loaded| &loaded.selection)
    }

    fn workspace_bytes(&self) -> u64 {
        self.selections().map(|selection| selection.estimate.workspace_bytes()).max().unwrap_or(0)
    }

    /// Scratch memory for this plan on `stream`, of [`Estimate::workspace_bytes`](crate::Estimate::workspace_bytes). A plan of an
    /// [`OnlineTuner`](crate::OnlineTuner) takes enough for each of its candidates.
    ///
    /// # Errors
    ///
    /// If the stream belongs to another context or is being captured, or memory has run out.
    pub fn workspace(&self, stream: &Arc<CudaStream>) -> Result<Workspace, Error> {
        Workspace::for_plans(stream, [self])
    }

    /// Enqueues D = alpha A B + beta D.
    ///
    /// The buffers can be dropped, or used on another stream, as soon as this returns: cudarc's
    /// events order that after the kernel.
    ///
    /// # Errors
    ///
    /// Before anything is launched, if a buffer is too short, of another type or from another
    /// context, if the stream or workspace does not belong here, or if the stream is being captured.
    pub fn run<T: Element, U: Element>(
        &self,
        stream: &CudaStream,
        workspace: &mut Workspace,
        a: &impl Factor<T>,
        b: &impl Factor<T>,
        d: &mut impl Output<U>,
    ) -> Result<(), Error> {
        self.run_with(stream, workspace, Inputs::new(a, b), d)
    }

    /// Enqueues D = alpha A B + beta C, leaving C as it is.
    ///
    /// # Errors
    ///
    /// As for [`Self::run`].
    pub fn run_with_c<T: Element, U: Element>(
        &self,
        stream: &CudaStream,
        workspace: &mut Workspace,
        a: &impl Factor<T>,
        b: &impl Factor<T>,
        c: &impl Input<U>,
        d: &mut impl Output<U>,
    ) -> Result<(), Error> {
        self.run_with(stream, workspace, Inputs::new(a, b).with_c(c), d)
    }

    /// Enqueues a product that has more inputs: those of an epilogue, or a table of rows.
    ///
    /// # Errors
    ///
    /// As for [`Self::run`], and if the inputs are not exactly those that the product takes.
    pub fn run_with<U: Element>(
        &self,
        stream: &CudaStream,
        workspace: &mut Workspace,
        inputs: Inputs<'_>,
        d: &mut impl Output<U>,
    ) -> Result<(), Error> {
        self.run_buffers(stream, workspace, &inputs, d)
    }

    /// It has no type parameters, so a program has one copy of it.
    fn run_buffers(
        &self,
        stream: &CudaStream,
        workspace: &mut Workspace,
        inputs: &Inputs<'_>,
        d: &mut dyn BufferMut,
    ) -> Result<(), Error> {
        self.check_stream(stream, workspace)?;
        let gemm = &self.gemm;
        let inputs = inputs.0.check(gemm, d.contents(), |_, input| input.contents())?;
        let buffer = |operand| {
            if operand == Operand::D { Some(&*d as &dyn Buffer) } else { inputs.buffer(operand) }
        };
        let is_foreign =
            |&operand: &Operand| buffer(operand).is_some_and(|own| *own.context() != *self.context);
        if let Some(operand) = gemm.operands().find(is_foreign) {
            return Err(Error::ForeignBuffer { operand });
        }
        order::check_events(stream, gemm.operands().filter_map(buffer).map(Buffer::home))?;

        // Taking an address makes the stream wait for the buffer's earlier uses. Dropping the guard
        // that comes with it records this use, so the guards live until after the launch.
        let mut guards = Uses::new();
        let mut addresses = inputs.map(|input| guards.keep(input.read_on(stream)));
        addresses.set(Operand::D, guards.keep(d.write_on(stream)));
        stream.context().check_err().doing("wait for the operands")?;
        // SAFETY: each buffer is cudarc's own, on this context, and has the type and length that
        // the product needs. A table's rows are distinct rows of D. D is borrowed exclusively, and
        // the events order any later use or free.
        unsafe { self.launch(stream, workspace, &addresses) }
    }

    /// Enqueues the product on raw addresses, without cudarc's events. This is the form to capture
    /// in a graph.
    ///
    /// # Errors
    ///
    /// Before anything is launched, if an address is null or not aligned to its element, if D
    /// overlaps an input other than by being C or a `Matrix` of the epilogue, if the operands are not
    /// those that the product takes, or if the stream or workspace does not belong here.
    ///
    /// # Safety
    ///
    /// Each address must point to [`Gemm::elements`] elements of its operand's type, which this
    /// plan's context can access. Until the kernel has finished, and every replay of a graph that
    /// captured it, they and the workspace must stay allocated, nothing else may write them, and
    /// nothing else may read D. A replay on another stream must not overlap any other use of the
    /// workspace. The first m indices of a table must be distinct rows of D.
    pub unsafe fn run_raw(
        &self,
        stream: &CudaStream,
        workspace: &mut Workspace,
        pointers: Pointers,
    ) -> Result<(), Error> {
        self.check_stream(stream, workspace)?;
        let addresses = pointers.0.resolve(&self.gemm)?;
        // SAFETY: the caller vouches for the addresses, and the stream has just been checked.
        unsafe { self.launch(stream, workspace, &addresses) }
    }

    fn check_stream(&self, stream: &CudaStream, workspace: &mut Workspace) -> Result<(), Error> {
        workspace.claim(&self.context, stream, self.workspace_bytes())
    }

    /// Enqueues one kernel, once.
    ///
    /// # Safety
    ///
    /// As for [`Self::run_raw`], and [`Self::check_stream`] has passed.
    unsafe fn launch(
        &self,
        stream: &CudaStream,
        workspace: &mut Workspace,
        addresses: &Operands<CUdeviceptr>,
    ) -> Result<(), Error> {
        if self.selections().any(|selection| selection.estimate.blocks() == 0) {
            return Ok(());
        }
        driver::make_current(&self.context)?;
        // SAFETY: the caller vouches for the operands, whichever kernel takes them.
        let mut enqueue = |loaded: &LoadedKernel<Kernel>, before_launch: &BeforeLaunch<'_>| unsafe {
            launch::enqueue(loaded, &self.gemm, workspace, addresses, before_launch)
        };
        match &self.kernels {
            Kernels::One(loaded) => enqueue(loaded, &|| Ok(())),
            Kernels::Several(alternatives) => alternatives.run(stream, &mut enqueue),
        }
    }
}
