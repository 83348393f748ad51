//! A layer of experts as a program would run it.

use anyhow::Result;
use tilebake::cpu::{Cpu, Groups, Inputs, Packed, Plan, RoutingPlan, Workspace};
use tilebake::{Quantised, bf16};

use super::model::Operands;

/// Its activations are f32, as ggml's are.
pub struct Layer<'a> {
    operands: &'a Operands,
    router: RoutingPlan,
    plans: [Plan; 2],
    /// Gate, up and down.
    weights: [Packed; 3],
    gated_biases: [Vec<f32>; 2],
    groups: Groups,
    scratch: Workspace,
    between: Vec<f32>,
    results: Vec<f32>,
    sums: Vec<f32>,
}

fn pack(cpu: &Cpu, plan: &Plan, matrices: &[&[u8]]) -> Result<Packed> {
    let gemm = plan.gemm();
    let Some(format) = gemm.weights() else {
        let pairs = matrices.iter().flat_map(|bytes| bytes.as_chunks().0);
        return Ok(plan.pack(&Vec::from_iter(pairs.copied().map(bf16::from_le_bytes)))?);
    };
    let read = |bytes| Quantised::gguf(format, [gemm.n(), gemm.k()], bytes);
    Ok(Packed::of_groups(cpu, &matrices.iter().copied().map(read).collect::<Result<Vec<_>, _>>()?)?)
}

impl<'a> Layer<'a> {
    pub fn new(cpu: &Cpu, operands: &'a Operands) -> Result<Self> {
        let Operands { model, routing, linears: [gated, down], .. } = operands;
        let ([width, hidden], slots) = (model.widths, routing.slots());
        let [first, second] =
            model.products.map(|gemm| gemm.with_m(slots).with_groups(routing.experts()));
        let first = cpu.plan(first.with_n(hidden).with_k(width).with_gather(routing.top_k()))?;
        let second = cpu.plan(second.with_n(width).with_k(hidden).with_scatter(true))?;
        let router = cpu.plan_routing(*routing)?;
        let biases =
            |part| gated.biases.chunks(hidden).skip(part).step_by(2).flatten().copied().collect();
        Ok(Self {
            operands,
            weights: [
                pack(cpu, &first, &gated.matrices([0, 2]))?,
                pack(cpu, &first, &gated.matrices([1, 2]))?,
                pack(cpu, &second, &down.matrices([0, 1]))?,
            ],
            plans: [first, second],
            gated_biases: [0, 1].map(biases),
            groups: router.groups()?,
            router,
            scratch: cpu.workspace(),
            between: vec![f32::NAN; slots * hidden],
            results: vec![f32::NAN; slots * width],
            sums: vec![f32::NAN; operands.x.len()],
        })
    }

    /// Runs once for each routing, and gives the sums of the last.
    pub fn run(&mut self) -> Result<&[f32]> {
        let Self { operands, weights: [gate, up, down], groups, scratch, between, results, .. } =
            self;
        let is_clamped = operands.model.is_clamped;
        for logits in &operands.logits {
            self.router.route(logits, groups)?;
            let mut inputs = Inputs::new(&operands.x, gate).with_second(up).with_groups(groups);
            if is_clamped {
                let [gate_bias, up_bias] = &self.gated_biases;
                inputs = inputs.with("gate_bias", gate_bias).with("up_bias", up_bias);
            }
            self.plans[0].run_with(scratch, inputs, between)?;
            let mut inputs = Inputs::new(between, down).with_groups(groups);
            if is_clamped {
                inputs = inputs.with("bias", &operands.linears[1].biases);
            }
            self.plans[1].run_with(scratch, inputs, results)?;
            self.router.combine(groups, results, &mut self.sums)?;
        }
        Ok(&self.sums)
    }

    /// Those of the experts that the last routing has chosen.
    pub fn weight_bytes(&self) -> usize {
        let hit = self.groups.offsets().array_windows().filter(|[start, end]| start < end).count();
        self.weights.iter().map(Packed::bytes).sum::<usize>() / self.operands.routing.experts()
            * hit
    }
}
