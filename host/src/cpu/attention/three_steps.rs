//! Causal attention as two products and a softmax transform, with its scores in memory as f32.

use anyhow::Result;
use tilebake::cpu::{Cpu, Plan, TransformPlan, Workspace};
use tilebake::{Attention, DType, Gemm, InPlace, Layout, Operand, f16};

use super::Fixture;
use crate::cpu::HostBuffer;
use crate::stock;

/// For one sequence with dense buffers.
///
/// A prompt goes a head at a time, so that short ones keep their scores in cache. A decode takes all
/// heads at once, with those of a group as the rows of one product.
pub struct ThreeSteps {
    attention: Attention,
    scores: Plan,
    softmax: TransformPlan,
    values: Plan,
    memory: Vec<f32>,
    scratch: Workspace,
}

impl ThreeSteps {
    pub fn new(cpu: &Cpu, attention: Attention) -> Result<Self> {
        let [tokens, keys, depth] =
            [attention.tokens(), attention.max_keys(), attention.head_dim()];
        let group = attention.heads() / attention.kv_heads();
        let [batch, rows, pitch] = if tokens == 1 {
            [attention.kv_heads(), group, depth]
        } else {
            [1, tokens, attention.q_pitch()]
        };
        let product = |n, k, layout, heads: Operand| {
            Gemm::new(rows, n, k, DType::F16, layout)
                .with_batch(batch)
                .with_pitch(heads, pitch)
                .with_stride(heads, group * depth)
                .with_pitch(Operand::B, attention.cache_strides().key)
                .with_stride(Operand::B, depth)
        };
        let scores = product(keys, depth, Layout::NT, Operand::A).with_output(DType::F32);
        Ok(Self {
            attention,
            scores: cpu.plan(scores.with_alpha(attention.scale().into()))?,
            softmax: cpu.plan_transform(stock::CAUSAL_SOFTMAX.with_shape(batch * rows, keys))?,
            values: cpu.plan(product(depth, keys, Layout::NN, Operand::D))?,
            memory: vec![0.0; batch * rows * keys],
            scratch: cpu.workspace(),
        })
    }

    /// One call for each of a fixture's copies of the cache.
    pub fn run(&mut self, Fixture { q, caches, .. }: &Fixture, out: &mut [f16]) -> Result<()> {
        caches.iter().try_for_each(|[k, v]| self.call([q, k, v].map(HostBuffer::elements), out))
    }

    fn call(&mut self, [q, k, v]: [&[f16]; 3], out: &mut [f16]) -> Result<()> {
        let Self { attention, memory, scratch, .. } = self;
        let depth = attention.head_dim();
        let earlier_keys = attention.max_keys() - attention.tokens();
        for head in 0..if attention.tokens() == 1 { 1 } else { attention.heads() } {
            let cache = head * attention.kv_heads() / attention.heads() * depth;
            self.scores.run(scratch, &q[head * depth..], &k[cache..], memory)?;
            self.softmax.run((InPlace(0), earlier_keys), &mut *memory)?;
            self.values.run(scratch, memory, &v[cache..], &mut out[head * depth..])?;
        }
        Ok(())
    }
}
