//! A product that is ready to launch.

use std::ptr;
use std::sync::Arc;

use cudarc::driver::{CudaContext, CudaSlice, CudaStream, sys};
use tilebake_dispatch::internal::GemmArgs;

use crate::buffer::{self, Region};
use crate::error::Doing;
use crate::module::Function;
use crate::{
    Choice, Element, Error, Estimate, Gemm, Input, Kernel, Operand, Output, Pointers, Workspace,
};

/// A product with its kernel selected and compiled. It borrows no buffer, and runs any number of
/// times, from any thread.
///
/// Running it only enqueues a kernel: nothing is allocated, and the host does not wait.
#[derive(Clone, Debug)]
pub struct Plan {
    context: Arc<CudaContext>,
    choice: Choice,
    function: Function,
}

impl Plan {
    pub(crate) fn new(context: &Arc<CudaContext>, choice: Choice, function: Function) -> Self {
        Self { context: Arc::clone(context), choice, function }
    }

    /// The product.
    pub fn gemm(&self) -> Gemm {
        self.choice.gemm()
    }

    /// The kernel that runs it.
    pub fn kernel(&self) -> &'static Kernel {
        self.choice.kernel()
    }

    /// The cost model's account of it on this GPU.
    pub fn estimate(&self) -> Estimate {
        self.choice.estimate()
    }

    /// Scratch memory for this plan on `stream`.
    ///
    /// # Errors
    ///
    /// If the stream belongs to another context.
    pub fn workspace(&self, stream: &Arc<CudaStream>) -> Result<Workspace, Error> {
        Workspace::new(&self.context, stream)
    }

    /// Enqueues D = alpha A B + beta D.
    ///
    /// The buffers can be dropped, or used on another stream, as soon as this returns: cudarc's
    /// events order that after the kernel.
    ///
    /// # Errors
    ///
    /// Before anything is launched, if a buffer is too short, of another type or from another
    /// context, or if the stream or workspace does not belong here.
    pub fn run<T: Element, U: Element>(
        &self,
        stream: &CudaStream,
        workspace: &mut Workspace,
        a: &impl Input<T>,
        b: &impl Input<T>,
        d: &mut impl Output<U>,
    ) -> Result<(), Error> {
        self.run_tracked(stream, workspace, a, b, None::<&CudaSlice<U>>, d)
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
        a: &impl Input<T>,
        b: &impl Input<T>,
        c: &impl Input<U>,
        d: &mut impl Output<U>,
    ) -> Result<(), Error> {
        self.run_tracked(stream, workspace, a, b, Some(c), d)
    }

    /// Enqueues the product on raw addresses, without cudarc's events. This is the form to capture
    /// in a graph.
    ///
    /// # Errors
    ///
    /// Before anything is launched, if an address is null or not aligned to its element, if D
    /// overlaps an input other than by being C itself, or if the stream or workspace does not
    /// belong here.
    ///
    /// # Safety
    ///
    /// Each address must point to [`Gemm::elements`] elements of its operand's type, which this
    /// plan's context can access. Until the kernel has finished, and every replay of a graph that
    /// captured it, they and the workspace must stay allocated, nothing else may write them, and
    /// nothing else may read D.
    pub unsafe fn run_raw(
        &self,
        stream: &CudaStream,
        workspace: &mut Workspace,
        pointers: Pointers,
    ) -> Result<(), Error> {
        self.check_stream(stream, workspace)?;
        // SAFETY: the caller vouches for the addresses, and the stream has just been checked.
        unsafe { self.launch(stream, pointers) }
    }

    fn run_tracked<T: Element, U: Element>(
        &self,
        stream: &CudaStream,
        workspace: &Workspace,
        a: &impl Input<T>,
        b: &impl Input<T>,
        c: Option<&impl Input<U>>,
        d: &mut impl Output<U>,
    ) -> Result<(), Error> {
        let (gemm, context) = (&self.gemm(), &self.context);
        self.check_stream(stream, workspace)?;
        buffer::check(gemm, context, Operand::A, a)?;
        buffer::check(gemm, context, Operand::B, b)?;
        c.map_or(Ok(()), |c| buffer::check(gemm, context, Operand::C, c))?;
        buffer::check(gemm, context, Operand::D, d)?;

        // Taking an address makes the stream wait for the buffer's earlier uses. Dropping the guard
        // that comes with it records this use, so the guards live until after the launch.
        let ((a, _a), (b, _b)) = (a.device_ptr(stream), b.device_ptr(stream));
        let (c, (d, _d)) = (c.map(|c| c.device_ptr(stream)), d.device_ptr_mut(stream));
        stream.context().check_err().doing("wait for the operands")?;
        let pointers = Pointers { a, b, c: c.as_ref().map(|(c, _)| *c), d };
        // SAFETY: each buffer is cudarc's own, on this context, and has the type and length that
        // the product needs. D is borrowed exclusively, and the events order any later use or free.
        unsafe { self.launch(stream, pointers) }
    }

    fn check_stream(&self, stream: &CudaStream, workspace: &Workspace) -> Result<(), Error> {
        if *stream.context() != self.context {
            Err(Error::ForeignStream)
        } else if **workspace.stream() != *stream {
            Err(Error::ForeignWorkspace)
        } else {
            Ok(())
        }
    }

    /// # Safety
    ///
    /// As for [`Self::run_raw`], and the stream belongs to the plan's context.
    unsafe fn launch(&self, stream: &CudaStream, pointers: Pointers) -> Result<(), Error> {
        // Selection has checked that the count fits a grid.
        let blocks = self.estimate().blocks() as u32;
        if blocks == 0 {
            return Ok(());
        }
        let mut arguments = arguments(&self.gemm(), pointers)?;
        let mut parameters = [(&raw mut arguments).cast()];
        let (threads, shared_bytes) = (self.kernel().threads(), self.kernel().shared_bytes());
        self.context.bind_to_thread().doing("make the context current")?;
        // SAFETY: the function lives as long as the context that we hold, and takes one `GemmArgs`,
        // which the driver copies before it returns. It touches only the elements that they name.
        let status = unsafe {
            sys::cuLaunchKernel(
                self.function.0,
                blocks,
                1,
                1,
                threads,
                1,
                1,
                shared_bytes,
                stream.cu_stream(),
                parameters.as_mut_ptr(),
                ptr::null_mut(),
            )
        };
        status.result().doing("launch the kernel")
    }
}

/// The kernel's parameter for a product that is not empty, once its addresses have been checked.
fn arguments(gemm: &Gemm, pointers: Pointers) -> Result<GemmArgs, Error> {
    let region = |address, operand| Region { address, storage: gemm.storage(operand) };
    let (a, b) = (region(pointers.a, Operand::A), region(pointers.b, Operand::B));
    let d = region(pointers.d, Operand::D);
    let c = pointers.c.map_or(d, |c| region(c, Operand::C));

    // As in BLAS, a term that is scaled by 0 or has nothing to sum is absent, even if it holds NaN.
    let (alpha, beta) = (gemm.alpha() as f32, gemm.beta() as f32);
    let multiplies = alpha != 0.0 && gemm.k() != 0;
    let inputs =
        [(Operand::A, a, multiplies), (Operand::B, b, multiplies), (Operand::C, c, beta != 0.0)];
    d.check_address(Operand::D)?;
    for (operand, input, _) in inputs.into_iter().filter(|&(_, _, read)| read) {
        input.check_address(operand)?;
        let in_place = operand == Operand::C && (c.address, c.pitch()) == (d.address, d.pitch());
        if !in_place && input.overlaps(d) {
            return Err(Error::Overlap { operand });
        }
    }

    Ok(GemmArgs {
        a: a.address,
        b: b.address,
        c: c.address,
        d: d.address,
        a_pitch: a.pitch(),
        b_pitch: b.pitch(),
        c_pitch: c.pitch(),
        d_pitch: d.pitch(),
        m: gemm.m() as u32,
        n: gemm.n() as u32,
        k: if multiplies { gemm.k() as u32 } else { 0 },
        alpha: if multiplies { alpha } else { 0.0 },
        beta,
        padding: 0,
    })
}
