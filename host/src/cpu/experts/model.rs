//! A layer's random weights, and what they should give.

use anyhow::{Result, ensure};
use fastrand::Rng;
use tilebake::{Gemm, Quantised, Routing, Weights, bf16, f16};

/// How far a token's sums may be from the exact ones, as a share of their norm. Rounding the activations
/// to 8 bits, twice, takes under half of it.
const TOLERANCE: f64 = 0.04;

/// One model's layer of experts.
#[derive(Clone, Copy)]
pub struct Model {
    pub name: &'static str,
    pub routing: Routing,
    /// Gate and up, and down.
    pub products: [Gemm; 2],
    /// The model's width, and that of an expert.
    pub widths: [usize; 2],
    /// Whether it has gpt-oss's biases and clamps.
    pub is_clamped: bool,
}

pub fn uniform(rng: &mut Rng, len: usize) -> Vec<f32> {
    Vec::from_iter((0..len).map(|_| 2.0 * rng.f32() - 1.0))
}

/// A matrix and a bias for each expert. Expert e's rows are those of one pool from e on, so that few
/// have to be drawn.
pub struct Linear {
    format: Option<Weights>,
    /// n and k.
    sides: [usize; 2],
    pool: Vec<u8>,
    row_bytes: usize,
    pub biases: Vec<f32>,
}

impl Linear {
    fn new(rng: &mut Rng, model: &Model, sides @ [n, k]: [usize; 2]) -> Self {
        let (format, experts) = (model.products[0].weights(), model.routing.experts());
        let mut pool = Vec::new();
        for _ in 0..(n + experts) * k / format.map_or(1, |format| format.block() as usize) {
            // The weights are about 0.02, and as often negative as positive.
            let codes = match format {
                Some(Weights::Q4K) => {
                    pool.extend(
                        [1e-4, 7.5e-4]
                            .map(|scale| f16::from_f32(scale).to_le_bytes())
                            .as_flattened(),
                    );
                    140
                }
                Some(Weights::Mxfp4) => {
                    pool.push(rng.u8(119..=120));
                    16
                }
                Some(other) => unreachable!("no model here has {other}"),
                None => {
                    pool.extend(bf16::from_f32(0.08 * rng.f32() - 0.04).to_le_bytes());
                    0
                }
            };
            pool.extend((0..codes).map(|_| rng.u8(..)));
        }
        let biases =
            if model.is_clamped { uniform(rng, experts * n) } else { vec![0.0; experts * n] };
        Self { format, sides, row_bytes: pool.len() / (n + experts), pool, biases }
    }

    /// As GGUF stores them: of each expert, one of so many equal parts of its rows.
    pub fn matrices(&self, [part, parts]: [usize; 2]) -> Vec<&[u8]> {
        let rows = self.sides[0] / parts;
        let matrix =
            |expert| &self.pool[(expert + part * rows) * self.row_bytes..][..rows * self.row_bytes];
        Vec::from_iter((0..self.biases.len() / self.sides[0]).map(matrix))
    }

    fn apply(&self, expert: usize, x: &[f64]) -> Result<Vec<f64>> {
        let ([n, k], mut outputs) = (self.sides, Vec::new());
        let rows = self.matrices([0, 1])[expert].chunks(self.row_bytes);
        for (bytes, &bias) in rows.zip(&self.biases[expert * n..]) {
            let weights = match self.format {
                Some(format) => Quantised::gguf(format, [1, k], bytes)?.row(0)?,
                None => bytes
                    .as_chunks()
                    .0
                    .iter()
                    .map(|&own| bf16::from_le_bytes(own).to_f32())
                    .collect(),
            };
            let terms = weights.iter().zip(x).map(|(&weight, x)| f64::from(weight) * x);
            outputs.push(terms.sum::<f64>() + f64::from(bias));
        }
        Ok(outputs)
    }
}

/// All that a layer reads.
pub struct Operands {
    pub model: Model,
    pub routing: Routing,
    /// Gate's rows and then up's, and down.
    pub linears: [Linear; 2],
    pub x: Vec<f32>,
    /// Several routings of the same tokens. Some experts are far more popular than others.
    pub logits: Vec<Vec<f32>>,
}

impl Operands {
    pub fn new(model: Model, tokens: usize, routings: usize) -> Self {
        let (rng, [width, hidden]) = (&mut Rng::with_seed(1), model.widths);
        let linears =
            [[2 * hidden, width], [width, hidden]].map(|sides| Linear::new(rng, &model, sides));
        let (x, experts) = (uniform(rng, tokens * width), model.routing.experts());
        let routing = |_| {
            let popularity = uniform(rng, experts);
            // With Gumbel's noise, an expert's chance goes with the exponential of its popularity.
            let logit = |at| (f64::from(popularity[at % experts]) - (-rng.f64().ln()).ln()) as f32;
            Vec::from_iter((0..tokens * experts).map(logit))
        };
        let logits = (0..routings).map(routing).collect();
        Self { model, routing: model.routing.with_shape(tokens, width), linears, x, logits }
    }

    /// The last token's sums under the last routing, in f64.
    pub fn expected(&self) -> Result<Vec<f64>> {
        let [width, hidden] = self.model.widths;
        let last = |all: &[f32], len| {
            Vec::from_iter(all[all.len() - len..].iter().map(|&own| f64::from(own)))
        };
        let x = last(&self.x, width);
        let logits = last(&self.logits[self.logits.len() - 1], self.routing.experts());
        let mut chosen = Vec::from_iter(0..logits.len());
        chosen.sort_by(|&a, &b| logits[b].total_cmp(&logits[a]));
        chosen.truncate(self.routing.top_k());
        let total: f64 = chosen.iter().map(|&id| logits[id].exp()).sum();
        let gated = |(&gate, &up): (&f64, &f64)| match self.model.is_clamped {
            true => {
                gate.min(7.0) / (1.0 + (-1.702 * gate.min(7.0)).exp()) * (up.clamp(-7.0, 7.0) + 1.0)
            }
            false => gate / (1.0 + (-gate).exp()) * up,
        };
        let mut sums = vec![0.0; width];
        for id in chosen {
            let both = self.linears[0].apply(id, &x)?;
            let between = Vec::from_iter(both.iter().zip(&both[hidden..]).map(gated));
            let terms = sums.iter_mut().zip(self.linears[1].apply(id, &between)?);
            terms.for_each(|(sum, result)| *sum += result * logits[id].exp() / total);
        }
        Ok(sums)
    }
}

/// Whether a layer's sums end with the expected ones.
pub fn compare(sums: &[f32], expected: &[f64]) -> Result<()> {
    let pairs = sums[sums.len() - expected.len()..].iter().zip(expected);
    let error: f64 = pairs.map(|(&found, right)| (f64::from(found) - right).powi(2)).sum();
    let share = (error / expected.iter().map(|right| right * right).sum::<f64>()).sqrt();
    ensure!(share <= TOLERANCE, "the last token's sums are off by {share:.3} of their norm");
    Ok(())
}
