//! Whole mixture-of-experts layers, against a reference in f64.

use fastrand::Rng;
use tilebake::cpu::{Cpu, Inputs, Packed};
use tilebake::{Gemm, Quantised, Routing, bf16};

use super::cpus;
use super::routing::top;
use crate::kernels::{OSS, OSS_DOWN, OSS_UP, QWEN, QWEN_DOWN, QWEN_UP};

/// Sixteenths.
fn values(rng: &mut Rng, len: usize) -> Vec<bf16> {
    (0..len).map(|_| bf16::from_f32(f32::from(rng.i8(-16..=16)) / 16.0)).collect()
}

/// One matrix and one bias for each expert.
struct Linear {
    sides: [usize; 2],
    weights: Vec<bf16>,
    bias: Vec<bf16>,
    mxfp4: Option<Packed>,
}

impl Linear {
    fn new(rng: &mut Rng, gemm: Gemm) -> Self {
        let (experts, sides @ [n, k]) = (gemm.groups().unwrap(), [gemm.n(), gemm.k()]);
        if gemm.weights().is_none() {
            let bias = vec![bf16::ZERO; experts * n];
            return Self { sides, weights: values(rng, experts * n * k), bias, mxfp4: None };
        }
        let codes: Vec<u8> = (0..experts * n * k / 2).map(|_| rng.u8(..)).collect();
        let scales: Vec<u8> = (0..experts * n * k / 32).map(|_| rng.u8(124..127)).collect();
        let value = |place: usize| {
            let code = codes[place / 2] >> (place % 2 * 4);
            let magnitude = [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0][usize::from(code & 7)];
            let scale = 2f32.powi(i32::from(scales[place / 32]) - 127);
            bf16::from_f32(if code & 8 == 0 { magnitude } else { -magnitude } * scale)
        };
        let all = Quantised::mxfp4([experts * n, k], &codes, &scales).unwrap();
        let expert = |expert| all.select(expert * n..(expert + 1) * n).unwrap();
        let mxfp4 = Packed::of_groups(&cpus()[0], &Vec::from_iter((0..experts).map(expert)));
        let weights = (0..experts * n * k).map(value).collect();
        Self { sides, weights, bias: values(rng, experts * n), mxfp4: Some(mxfp4.unwrap()) }
    }

    /// Each output, with the sum of its terms' magnitudes.
    fn apply(&self, expert: usize, x: &[f64]) -> Vec<[f64; 2]> {
        let [n, k] = self.sides;
        let output = |row: usize| {
            let terms = self.weights[row * k..][..k].iter().zip(x).map(|(w, x)| w.to_f64() * x);
            let terms = terms.chain([self.bias[row].to_f64()]);
            terms.fold([0.0; 2], |[sum, size], term| [sum + term, size + term.abs()])
        };
        (expert * n..(expert + 1) * n).map(output).collect()
    }
}

struct Layer {
    routing: Routing,
    products: [Gemm; 2],
    /// Gate, up and down.
    linears: [Linear; 3],
    gated: fn(f64, f64) -> f64,
}

impl Layer {
    fn new(
        routing: Routing,
        [up, down]: [Gemm; 2],
        [width, hidden]: [usize; 2],
        gated: fn(f64, f64) -> f64,
    ) -> Self {
        let up = up.with_n(hidden).with_k(width).with_gather(routing.top_k());
        let down = down.with_n(width).with_k(hidden).with_scatter(true);
        let rng = &mut Rng::with_seed(1);
        let linears = [up, up, down].map(|gemm| Linear::new(rng, gemm));
        Self { routing, products: [up, down], linears, gated }
    }

    fn run(&self, cpu: &Cpu, x: &[bf16], logits: &[bf16]) -> Vec<bf16> {
        let ([gate, up, down], [hidden_width, width]) = (&self.linears, self.linears[0].sides);
        let routing = self.routing.with_shape(x.len() / width, width);
        let (router, slots) = (cpu.plan_routing(routing).unwrap(), routing.slots());
        let plans = self.products.map(|gemm| cpu.plan(gemm.with_m(slots)).unwrap());
        let [mut hidden, mut results, mut y] =
            [slots * hidden_width, slots * width, x.len()].map(|len| vec![bf16::NAN; len]);
        let (mut groups, scratch) = (router.groups().unwrap(), &mut cpu.workspace());

        router.route(logits, &mut groups).unwrap();
        let inputs = match (&gate.mxfp4, &up.mxfp4) {
            (Some(first), Some(second)) => Inputs::new(x, first)
                .with_second(second)
                .with("gate_bias", &gate.bias)
                .with("up_bias", &up.bias),
            _ => Inputs::new(x, &gate.weights).with_second(&up.weights),
        };
        plans[0].run_with(scratch, inputs.with_groups(&groups), &mut hidden).unwrap();
        let inputs = match &down.mxfp4 {
            Some(packed) => Inputs::new(&hidden, packed).with("bias", &down.bias),
            None => Inputs::new(&hidden, &down.weights),
        };
        plans[1].run_with(scratch, inputs.with_groups(&groups), &mut results).unwrap();
        router.combine(&groups, &results, &mut y).unwrap();
        y
    }

    /// Each of a token's outputs, with the sum of its terms' magnitudes.
    fn expect(&self, x: &[bf16], logits: &[bf16]) -> Vec<[f64; 2]> {
        let [gate, up, down] = &self.linears;
        let x: Vec<_> = x.iter().map(|x| x.to_f64()).collect();
        let chosen = top(&Vec::from_iter(logits.iter().map(|x| x.to_f32())), self.routing.top_k());
        let total: f64 = chosen.iter().map(|&id| logits[id].to_f64().exp()).sum();
        let mut sums = vec![[0.0; 2]; x.len()];
        for id in chosen {
            let pairs = gate.apply(id, &x).into_iter().zip(up.apply(id, &x));
            let hidden: Vec<_> = pairs.map(|([gate, _], [up, _])| (self.gated)(gate, up)).collect();
            let weight = logits[id].to_f64().exp() / total;
            for (sum, term) in sums.iter_mut().zip(down.apply(id, &hidden)) {
                *sum = [0, 1].map(|part| sum[part] + term[part] * weight);
            }
        }
        sums
    }

    /// With one token, with some that spread over the experts, and with all on the same few.
    fn check(&self) {
        let (rng, width) = (&mut Rng::with_seed(2), self.products[0].k());
        let (experts, top_k) = (self.routing.experts(), self.routing.top_k());
        for (tokens, bonus) in [(1, 0.0), (24, 0.0), (16, 9.0)] {
            let x = values(rng, tokens * width);
            let logit = |at| rng.f32() + if at % experts >= experts - top_k { bonus } else { 0.0 };
            let logits: Vec<_> = (0..tokens * experts).map(logit).map(bf16::from_f32).collect();
            let each = x.chunks(width).zip(logits.chunks(experts));
            let expected: Vec<_> = each.flat_map(|(x, logits)| self.expect(x, logits)).collect();
            // The portable kernels are slow until they are optimised.
            for cpu in cpus().into_iter().take(if tokens == 1 { usize::MAX } else { 1 }) {
                let y = self.run(&cpu, &x, &logits);
                // The hidden values, the results and their sum are each rounded to 8 bits.
                for (at, (found, [sum, size])) in y.iter().zip(&expected).enumerate() {
                    let error = (found.to_f64() - sum).abs();
                    assert!(
                        error <= 3.01 / 256.0 * size,
                        "{}: {found} for {sum} at {at}",
                        cpu.isa()
                    );
                }
                for threads in [1, 7] {
                    assert!(self.run(&cpu.clone().with_threads(threads), &x, &logits) == y);
                }
            }
        }
    }
}

/// At a sixteenth of its widths.
#[test]
fn a_layer_of_qwen3() {
    let gated = |gate: f64, up| gate / (1.0 + (-gate).exp()) * up;
    Layer::new(QWEN, [QWEN_UP, QWEN_DOWN], [128, 48], gated).check();
}

/// At a thirtieth of its widths.
#[test]
fn a_layer_of_gpt_oss() {
    let gated = |gate: f64, up: f64| {
        let gate = gate.min(7.0);
        gate / (1.0 + (-1.702 * gate).exp()) * (up.clamp(-7.0, 7.0) + 1.0)
    };
    Layer::new(OSS, [OSS_UP, OSS_DOWN], [96, 96], gated).check();
}
