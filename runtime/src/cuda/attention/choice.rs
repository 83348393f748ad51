//! The selection of an attention kernel.

use std::sync::Arc;

use cudarc::driver::CudaContext;
use tilebake_dispatch::internal::Selection;

use super::AttentionPlan;
use crate::cuda::driver;
use crate::{Attention, AttentionKernel, Device, Error, Gpu, KernelSet, SelectError};

/// A kernel that was selected for an attention.
///
/// In a constant, it is all that the program needs: the linker drops the rest of the set.
#[derive(Clone, Copy, Debug)]
pub struct AttentionChoice {
    pub(crate) selection: Selection<AttentionKernel>,
    pub(crate) attention: Attention,
}

impl AttentionChoice {
    choice_accessors!(AttentionKernel);

    /// Compiles the kernel on a context, unless it already is, and plans the attention.
    ///
    /// # Errors
    ///
    /// If the context's GPU cannot run the kernel, or the driver refuses it.
    pub fn load(&self, context: &Arc<CudaContext>) -> Result<AttentionPlan, Error> {
        let device = driver::describe(context)?;
        let selection = self.selection.moved_to(&device, &self.attention)?;
        AttentionPlan::new(context, selection, self.attention)
    }
}

impl KernelSet {
    /// Every attention kernel: in the order of declaration, and then those that `tuning` adds.
    pub const fn attention_kernels(&self) -> &'static [&'static AttentionKernel] {
        self.0.attentions.kernels
    }

    /// The kernel that was tuned for such a batch on `device`, if there is one. Otherwise the one that
    /// the cost model ranks first.
    ///
    /// # Errors
    ///
    /// If none can run `attention`. The message says what to change.
    pub const fn select_attention(
        &self,
        device: Device,
        attention: Attention,
    ) -> Result<AttentionChoice, SelectError> {
        match self.0.attentions.select(&device, &attention) {
            Ok(selection) => Ok(AttentionChoice { selection, attention }),
            Err(error) => Err(error),
        }
    }
}

impl Gpu {
    /// Selects a kernel for an attention, and compiles it if this is its first use.
    ///
    /// # Errors
    ///
    /// If the attention is invalid, if no kernel of the set can run it here, or if the driver refuses
    /// the kernel.
    pub fn plan_attention(&self, attention: Attention) -> Result<AttentionPlan, Error> {
        let selection = self.tables.attentions.select(&self.device(), &attention)?;
        AttentionPlan::new(self.context(), selection, attention)
    }

    /// The same on a kernel of the caller's choosing.
    ///
    /// # Errors
    ///
    /// As for [`Self::plan_attention`].
    pub fn plan_attention_with(
        &self,
        kernel: &'static AttentionKernel,
        attention: Attention,
    ) -> Result<AttentionPlan, Error> {
        let selection = Selection::unchecked(kernel).moved_to(&self.device(), &attention)?;
        AttentionPlan::new(self.context(), selection, attention)
    }
}
