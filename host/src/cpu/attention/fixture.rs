//! The operands of an attention, in slices.

use anyhow::Result;
use tilebake::cpu::__private::plan_any_attention;
use tilebake::cpu::{AttentionInputs, AttentionPlan, Cpu, Element, Workspace};
use tilebake::{Attention, bf16, f16};
use tilebake_dispatch::internal::{AttentionOperand, Float};

use crate::cpu::HostBuffer;
use crate::reference::attention::{Batch, Operands};

pub struct Fixture {
    pub operands: Operands,
    pub q: HostBuffer,
    /// Copies of K and V, which stand for the layers of a model.
    pub caches: Vec<[HostBuffer; 2]>,
    /// The query starts, the key lengths, the page table and the sinks.
    optional: [Option<HostBuffer>; 4],
}

impl Fixture {
    /// The generator has accepted the entry's variant.
    pub fn new(entry: Attention, batch: Batch, copies: usize) -> Self {
        use AttentionOperand::{K, KeyLengths, PageTable, Q, QueryStarts, Sinks, V};
        let operands = Operands::new(entry, batch);
        let buffer = |operand| operands.bytes(operand).map(|bytes| HostBuffer::new(&bytes));
        let [q, k, v] =
            [Q, K, V].map(|operand| buffer(operand).unwrap_or_else(|| HostBuffer::new(&[])));
        let optional = [QueryStarts, KeyLengths, PageTable, Sinks].map(buffer);
        Self { q, caches: vec![[k, v]; copies], optional, operands }
    }

    pub fn plan(&self, cpu: &Cpu) -> Result<AttentionPlan> {
        // SAFETY: a fixture has only variants that the generator has accepted.
        Ok(unsafe { plan_any_attention(cpu, self.operands.attention) }?)
    }

    /// The output and the log-sum-exp, before any call.
    pub fn blanks(&self) -> [HostBuffer; 2] {
        [AttentionOperand::Out, AttentionOperand::Lse]
            .map(|operand| HostBuffer::new(&self.operands.bytes(operand).unwrap_or_default()))
    }

    /// The same after one.
    pub fn outputs(&self, cpu: &Cpu) -> Result<[HostBuffer; 2]> {
        let [mut out, mut lse] = self.blanks();
        let run = match self.operands.attention.dtype().expect_float() {
            Float::F16 => Self::run::<f16>,
            Float::Bf16 => Self::run::<bf16>,
            Float::F32 => Self::run::<f32>,
            Float::F64 => Self::run::<f64>,
        };
        run(self, &self.plan(cpu)?, &mut cpu.workspace(), &mut out, Some(&mut lse))?;
        Ok([out, lse])
    }

    pub fn checked_outputs(&self, cpu: &Cpu) -> Result<[HostBuffer; 2]> {
        let [out, lse] = self.outputs(cpu)?;
        self.operands.compare(out.bytes(), Some(lse.bytes()))?;
        Ok([out, lse])
    }

    /// One call for each copy of the cache, which is of f16.
    pub fn run_f16(
        &self,
        plan: &AttentionPlan,
        scratch: &mut Workspace,
        out: &mut HostBuffer,
    ) -> Result<()> {
        self.run::<f16>(plan, scratch, out, None)
    }

    fn run<T: Element>(
        &self,
        plan: &AttentionPlan,
        scratch: &mut Workspace,
        out: &mut HostBuffer,
        mut lse: Option<&mut HostBuffer>,
    ) -> Result<()> {
        let [starts, lengths, table, sinks] = self.optional.each_ref().map(Option::as_ref);
        for [k, v] in &self.caches {
            let inputs = AttentionInputs::new::<T>(self.q.elements(), k.elements(), v.elements());
            let inputs = starts.map_or(inputs, |own| inputs.with_query_starts(own.elements()));
            let inputs = lengths.map_or(inputs, |own| inputs.with_key_lengths(own.elements()));
            let inputs = table.map_or(inputs, |own| inputs.with_page_table(own.elements()));
            let inputs = sinks.map_or(inputs, |own| inputs.with_sinks(own.elements()));
            match &mut lse {
                Some(lse) => {
                    plan.run_with_lse::<T>(scratch, inputs, out.elements_mut(), lse.elements_mut())
                }
                None => plan.run::<T>(scratch, inputs, out.elements_mut()),
            }?;
        }
        Ok(())
    }
}
