//! An attention that is ready to run.

use tilebake_dispatch::Attention;
use tilebake_dispatch::internal::AttentionOperand;

use super::AttentionInputs;
use super::job::Job;
use super::routines::Kernels;
use super::rows::Call;
use crate::element::Slice;
use crate::threads::Executor;
use crate::{Cpu, Element, Error, Workspace};

/// An attention with its kernels. It borrows no slice, and can be shared between threads.
///
/// ```
/// use tilebake::cpu::AttentionInputs;
///
/// #[tilebake::attention_kernels(arch = "cpu", dtype = "f32", heads = 4, kv_heads = 2, head_dim = 16)]
/// mod kernels {}
///
/// fn main() -> Result<(), tilebake::cpu::Error> {
///     let cpu = kernels::CPU_SET.load();
///     let plan = cpu.plan_attention(kernels::ATTENTION.with_batch(1, 1).with_max_keys(100))?;
///
///     let (q, k, v) = ([1.0f32; 4 * 16], [1.0; 100 * 2 * 16], [3.0; 100 * 2 * 16]);
///     let mut out = [0.0f32; 4 * 16];
///     let inputs = AttentionInputs::new(&q, &k, &v).with_key_lengths(&[8]);
///     plan.run(&mut cpu.workspace(), inputs, &mut out)?;
///     assert_eq!(out, [3.0; 4 * 16]);
///     Ok(())
/// }
/// ```
#[derive(Clone, Debug)]
pub struct AttentionPlan {
    attention: Attention,
    kernels: Kernels,
    executor: Executor,
}

impl Cpu {
    /// Prepares an attention. It allocates nothing.
    ///
    /// # Errors
    ///
    /// If the attention is invalid, or nothing was declared for it.
    pub fn plan_attention(&self, attention: Attention) -> Result<AttentionPlan, Error> {
        if !self.set.tables.attentions.entries.contains(&attention.variant()) {
            return Err(Error::NoAttention(Box::new(attention)));
        }
        AttentionPlan::of_any_variant(self, attention)
    }
}

impl AttentionPlan {
    /// The kernels depend on the type alone, so any variant that the generator accepts can run.
    pub(crate) fn of_any_variant(cpu: &Cpu, attention: Attention) -> Result<Self, Error> {
        attention.validate().map_err(Error::InvalidAttention)?;
        let kernels = cpu.set.tables.attentions.kernels(cpu.isa(), attention.variant());
        let kernels = kernels.ok_or_else(|| Error::NoAttention(Box::new(attention)))?;
        Ok(Self { attention, kernels, executor: cpu.executor.clone() })
    }

    /// The attention that it computes.
    pub fn attention(&self) -> Attention {
        self.attention
    }

    /// Writes `[tokens, heads, head_dim]`. Tokens that belong to no sequence are left as they are.
    ///
    /// # Errors
    ///
    /// If the inputs are not exactly those that the attention takes, each of its type and length, or
    /// if a length or a page number leads outside them.
    pub fn run<T: Element>(
        &self,
        scratch: &mut Workspace,
        inputs: AttentionInputs<'_>,
        out: &mut [T],
    ) -> Result<(), Error> {
        self.execute(scratch, inputs, Slice::writable(out), None)
    }

    /// As [`Self::run`], and writes the natural logarithm of each softmax's denominator to
    /// `[tokens, heads]`.
    ///
    /// # Errors
    ///
    /// As for [`Self::run`].
    pub fn run_with_lse<T: Element>(
        &self,
        scratch: &mut Workspace,
        inputs: AttentionInputs<'_>,
        out: &mut [T],
        lse: &mut [f32],
    ) -> Result<(), Error> {
        self.execute(scratch, inputs, Slice::writable(out), Some(Slice::writable(lse)))
    }

    pub(crate) fn execute(
        &self,
        scratch: &mut Workspace,
        inputs: AttentionInputs<'_>,
        out: Slice<'_>,
        lse: Option<Slice<'_>>,
    ) -> Result<(), Error> {
        self.attention.check_operands(|operand| {
            let slice = match operand {
                AttentionOperand::Q => Some(inputs.q),
                AttentionOperand::K => Some(inputs.k),
                AttentionOperand::V => Some(inputs.v),
                AttentionOperand::QueryStarts => inputs.query_starts.map(Slice::new),
                AttentionOperand::KeyLengths => inputs.key_lengths.map(Slice::new),
                AttentionOperand::PageTable => inputs.page_table.map(Slice::new),
                AttentionOperand::Sinks => inputs.sinks.map(Slice::new),
                AttentionOperand::Out => Some(out),
                AttentionOperand::Lse => lse,
            };
            slice.map(|slice| (slice.dtype, slice.len))
        })?;
        let batch =
            self.attention.check_batch(inputs.query_starts, inputs.key_lengths, inputs.page_table);
        batch.map_err(Error::Batch)?;
        // SAFETY: all has been checked, and the outputs are borrowed exclusively.
        let call = unsafe { Call::new(self.attention, self.kernels, inputs, out, lse) };
        Job::new(&call, &self.executor, scratch)?.run();
        Ok(())
    }
}
