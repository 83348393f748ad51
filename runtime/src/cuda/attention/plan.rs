//! An attention with its kernel.

use std::sync::Arc;

use cudarc::driver::{CudaContext, CudaStream};
use tilebake_dispatch::internal::{AttentionOperand, Selection};

use super::inputs::Given;
use super::params::{self, Params};
use super::{AttentionInputs, AttentionPointers};
use crate::cuda::driver::{self, LoadedKernel};
use crate::cuda::error::Doing;
use crate::cuda::memory::buffer::sealed::{Buffer, BufferMut};
use crate::cuda::memory::order::{self, Uses};
use crate::{Attention, AttentionKernel, Element, Error, Operand, Output, Workspace};

/// An attention with its kernel selected and compiled. It runs any number of times, from any thread,
/// on whatever lengths and pages each call's buffers hold, and gives the same bits for the same inputs.
///
/// ```
/// use tilebake::{AttentionInputs, f16};
///
/// #[tilebake::attention_kernels(arch = "sm80", dtype = "f16", heads = 4, kv_heads = 2, head_dim = 16)]
/// mod kernels {}
///
/// fn main() -> Result<(), Box<dyn std::error::Error>> {
/// #   tilebake_emulator::install(tilebake_emulator::Model::A100)?;
///     let ctx = tilebake::context(0)?;
///     let stream = ctx.default_stream();
///     let decode = kernels::ATTENTION.with_batch(1, 1).with_max_keys(100);
///     let plan = kernels::SET.load(&ctx)?.plan_attention(decode)?;
///
///     let q = stream.alloc_zeros::<f16>(4 * 16)?;
///     let cache = stream.clone_htod(&vec![f16::ONE; 100 * 2 * 16])?;
///     let lengths = stream.clone_htod(&[64])?;
///     let mut out = stream.alloc_zeros::<f16>(4 * 16)?;
///     let inputs = AttentionInputs::new(&q, &cache, &cache).with_key_lengths(&lengths);
///     plan.run(&stream, &mut plan.workspace(&stream)?, inputs, &mut out)?;
///     assert_eq!(stream.clone_dtoh(&out)?, [f16::ONE; 4 * 16]);
///     Ok(())
/// }
/// ```
#[derive(Clone, Debug)]
pub struct AttentionPlan {
    context: Arc<CudaContext>,
    loaded: LoadedKernel<AttentionKernel>,
    attention: Attention,
}

impl AttentionPlan {
    /// `selection` is for this attention on the context's GPU.
    pub(super) fn new(
        context: &Arc<CudaContext>,
        selection: Selection<AttentionKernel>,
        attention: Attention,
    ) -> Result<Self, Error> {
        let loaded = LoadedKernel::new(context, selection)?;
        Ok(Self { context: Arc::clone(context), loaded, attention })
    }

    plan_accessors!(AttentionKernel, loaded);

    /// What it computes.
    pub fn attention(&self) -> Attention {
        self.attention
    }

    /// Scratch memory for this plan on `stream`, of [`Estimate::workspace_bytes`](crate::Estimate::workspace_bytes).
    ///
    /// # Errors
    ///
    /// If the stream belongs to another context or is being captured, or memory has run out.
    #[inline]
    pub fn workspace(&self, stream: &Arc<CudaStream>) -> Result<Workspace, Error> {
        let uses_tma = self.kernel().uses_tma();
        Workspace::new(&self.context, stream, self.estimate().workspace_bytes(), uses_tma)?
            .with_faults()
    }

    /// Enqueues the attention. Rows of `out` that belong to no sequence keep what they hold.
    ///
    /// The buffers can be dropped, or used on another stream, as soon as this returns: cudarc's
    /// events order that after the kernel. The kernel keeps a bad length or page number inside the
    /// buffers, and [`Workspace::check_batches`] then reports it.
    ///
    /// # Errors
    ///
    /// Before anything is launched, if a buffer is missing, too short, misaligned, of another type or
    /// from another context, if the stream or workspace does not belong here, or if the stream is being
    /// captured.
    pub fn run<T: Element>(
        &self,
        stream: &CudaStream,
        workspace: &mut Workspace,
        inputs: AttentionInputs<'_>,
        out: &mut impl Output<T>,
    ) -> Result<(), Error> {
        self.run_on(stream, workspace, inputs, out, None)
    }

    /// The same, and writes the natural logarithm of each softmax's denominator to `lse`, which is
    /// `[tokens, heads]`. With it, attentions over different keys can be merged.
    ///
    /// # Errors
    ///
    /// As for [`Self::run`].
    pub fn run_with_lse<T: Element>(
        &self,
        stream: &CudaStream,
        workspace: &mut Workspace,
        inputs: AttentionInputs<'_>,
        out: &mut impl Output<T>,
        lse: &mut impl Output<f32>,
    ) -> Result<(), Error> {
        self.run_on(stream, workspace, inputs, out, Some(lse))
    }

    #[inline]
    fn run_on<'a>(
        &self,
        stream: &'a CudaStream,
        workspace: &mut Workspace,
        AttentionInputs(inputs): AttentionInputs<'a>,
        out: &'a mut dyn BufferMut,
        lse: Option<&'a mut dyn BufferMut>,
    ) -> Result<(), Error> {
        let mut buffers = inputs;
        buffers[AttentionOperand::Out as usize] = Some(out);
        buffers[AttentionOperand::Lse as usize] = lse.as_deref().map(|lse| lse as &dyn Buffer);
        workspace.claim(&self.context, stream, self.estimate().workspace_bytes())?;
        self.check(&buffers)?;
        order::check_events(stream, buffers.iter().flatten().map(|buffer| buffer.home()))?;

        let mut guards = Uses::new();
        let mut addresses = inputs.map(|input| Some(guards.keep(input?.read_on(stream))));
        addresses[AttentionOperand::Out as usize] = Some(guards.keep(out.write_on(stream)));
        addresses[AttentionOperand::Lse as usize] =
            lse.map(|lse| guards.keep(lse.write_on(stream)));
        stream.context().check_err().doing("wait for the operands")?;
        // SAFETY: all are cudarc's own buffers, on this context, of the right type and length. The
        // outputs are borrowed exclusively, and the events order any later use.
        unsafe { self.run_raw(stream, workspace, AttentionPointers(addresses)) }
    }

    #[inline]
    fn check(&self, buffers: &Given<&dyn Buffer>) -> Result<(), Error> {
        let buffer = |operand: AttentionOperand| buffers[operand as usize];
        self.attention
            .check_operands(|operand| buffer(operand).map(|own| (own.dtype(), own.elements())))?;
        let is_foreign =
            |&operand: &_| buffer(operand).is_some_and(|own| *own.context() != *self.context);
        match AttentionOperand::ALL.into_iter().find(is_foreign) {
            Some(foreign) => {
                Err(Error::ForeignBuffer { operand: Operand::Extra(foreign.parameter()) })
            }
            None => Ok(()),
        }
    }

    /// Enqueues the attention on raw addresses, without cudarc's events. This is the form to capture
    /// in a graph, each replay of which reads the lengths and pages that are there by then.
    ///
    /// # Errors
    ///
    /// Before anything is launched, if an address is missing, null or misaligned, if an output overlaps
    /// another operand, or if the stream or workspace does not belong here.
    ///
    /// # Safety
    ///
    /// Each address must point to all that the plan's sizes and strides span, in memory that this
    /// plan's context can access. Until the kernel has finished, and every replay of a graph that
    /// captured it, they and the workspace must stay alive, nothing else may write them, and nothing
    /// else may read the outputs. A replay on another stream must not overlap any other use of the
    /// workspace.
    #[inline]
    pub unsafe fn run_raw(
        &self,
        stream: &CudaStream,
        workspace: &mut Workspace,
        pointers: AttentionPointers,
    ) -> Result<(), Error> {
        workspace.claim(&self.context, stream, self.estimate().workspace_bytes())?;
        params::check(&self.attention, pointers)?;
        if self.estimate().blocks() == 0 {
            return Ok(());
        }
        driver::make_current(&self.context)?;
        let mut params = Params::new(self, pointers, workspace)?;
        let blocks = params.blocks(&self.attention);
        // SAFETY: the function is this context's and takes these parameters. It holds every length and
        // page number to the plan's sizes, for which the caller vouches, and the workspace is large enough.
        unsafe { self.loaded.enqueue(stream, blocks, &mut params.parameters()) }
    }
}
