//! The network in f64, a token at a time and without tilebake's kernels.

use std::iter::zip;

use llm::network::Checkpoint;
use llm::network::config::{self, HEAD, HEADS, HIDDEN, INTERMEDIATE, KV_HEADS, VOCABULARY};
use tilebake::{Quantised, Weights, bf16};

type Vector = Vec<f64>;

/// Both models have it.
const EPSILON: f64 = 1e-5;

pub struct Plain<'a> {
    pub file: &'a Checkpoint,
    /// Applied wherever a GPU stores an activation, and to the weights that it widens.
    pub round: fn(f64) -> f64,
    /// Applied to each 32 activations that meet weights.
    pub quantise: fn(&[f64]) -> Vector,
}

impl<'a> Plain<'a> {
    pub fn exact(file: &'a Checkpoint) -> Self {
        Self { file, round: |x| x, quantise: <[f64]>::to_vec }
    }

    pub fn in_bf16(file: &'a Checkpoint) -> Self {
        Self { round: |x| bf16::from_f64(x).to_f64(), ..Self::exact(file) }
    }

    /// Each token's state after so many layers.
    pub fn states(&self, tokens: &[u32], layers: usize) -> Vec<Vector> {
        let table = self.weight(["token_embd", "model.embed_tokens"], &[VOCABULARY, HIDDEN]);
        let embed =
            |&token: &u32| table[token as usize * HIDDEN..][..HIDDEN].iter().map(|&x| x.into());
        let embedded = tokens.iter().map(|token| embed(token).collect()).collect();
        (0..layers).fold(embedded, |states, nth| self.layer(nth, &states))
    }

    fn layer(&self, nth: usize, states: &[Vector]) -> Vec<Vector> {
        let own = |gguf, other, shape: &[usize]| {
            self.weight(
                [&format!("blk.{nth}.{gguf}"), &format!("model.layers.{nth}.{other}")],
                shape,
            )
        };
        let attention_norm = own("attn_norm", "input_layernorm", &[HIDDEN]);
        let mlp_norm = own("ffn_norm", "post_attention_layernorm", &[HIDDEN]);
        let wq = own("attn_q", "self_attn.q_proj", &[HEADS * HEAD, HIDDEN]);
        let wk = own("attn_k", "self_attn.k_proj", &[KV_HEADS * HEAD, HIDDEN]);
        let wv = own("attn_v", "self_attn.v_proj", &[KV_HEADS * HEAD, HIDDEN]);
        let wo = own("attn_output", "self_attn.o_proj", &[HIDDEN, HEADS * HEAD]);
        let gate = own("ffn_gate", "mlp.gate_proj", &[INTERMEDIATE, HIDDEN]);
        let up = own("ffn_up", "mlp.up_proj", &[INTERMEDIATE, HIDDEN]);
        let down = own("ffn_down", "mlp.down_proj", &[HIDDEN, INTERMEDIATE]);

        let (mut keys, mut values, mut outputs) = (Vec::new(), Vec::new(), Vec::new());
        for (position, x) in states.iter().enumerate() {
            let normed = self.rms_norm(x, &attention_norm);
            let project = |matrix| self.stored(self.times(matrix, &normed));
            let query = self.rotate(&project(&wq), position);
            keys.push(self.rotate(&project(&wk), position));
            values.push(project(&wv));
            let mixed = (0..HEADS).flat_map(|head| self.attend(head, &query, &keys, &values));
            let x = plus(x, &self.times(&wo, &Vec::from_iter(mixed)));

            let normed = self.rms_norm(&x, &mlp_norm);
            let pairs = zip(self.times(&gate, &normed), self.times(&up, &normed));
            let gated = self.stored(pairs.map(|(gate, up)| gate / (1.0 + (-gate).exp()) * up));
            outputs.push(plus(&x, &self.times(&down, &gated)));
        }
        outputs
    }

    /// Those after each of these states.
    pub fn logits(&self, states: &[&Vector]) -> Vec<Vector> {
        let own = Some(["output", "lm_head"]).filter(|&names| self.file.has(names));
        let matrix =
            self.weight(own.unwrap_or(["token_embd", "model.embed_tokens"]), &[VOCABULARY, HIDDEN]);
        let norm = self.weight(["output_norm", "model.norm"], &[HIDDEN]);
        states.iter().map(|x| self.times(&matrix, &self.rms_norm(x, &norm))).collect()
    }

    fn weight(&self, names: [&str; 2], shape: &[usize]) -> Vec<f32> {
        match self.file.tensor(names, shape).unwrap() {
            ("F32", bytes) => bytes.as_chunks().0.iter().map(|&x| f32::from_le_bytes(x)).collect(),
            ("BF16", bytes) => {
                bytes.as_chunks().0.iter().map(|&x| bf16::from_le_bytes(x).into()).collect()
            }
            (name, bytes) => {
                let format = Weights::ALL.iter().find(|own| own.name().eq_ignore_ascii_case(name));
                let matrix =
                    Quantised::gguf(*format.unwrap(), [shape[0], shape[1]], bytes).unwrap();
                (0..shape[0]).flat_map(|row| self.widened(&matrix, row)).collect()
            }
        }
    }

    /// A GPU rounds each scale, and then its product with a code. These formats have no offsets.
    fn widened(&self, matrix: &Quantised, row: usize) -> Vec<f32> {
        let widen = |(column, exact): (usize, f32)| {
            let block = matrix.block(row, column / 32);
            let own = block.bytes[column % 32 / 16].cast_signed();
            let own = if matrix.weights() == Weights::Q6K { own.into() } else { 1.0 };
            let scale = f64::from(block.scale * own);
            let code = if scale == 0.0 { 0.0 } else { f64::from(exact) / scale };
            (self.round)((self.round)(scale) * code) as f32
        };
        matrix.row(row).unwrap().into_iter().enumerate().map(widen).collect()
    }

    fn stored(&self, values: impl IntoIterator<Item = f64>) -> Vector {
        values.into_iter().map(self.round).collect()
    }

    fn times(&self, matrix: &[f32], x: &[f64]) -> Vector {
        let x = Vec::from_iter(x.chunks(32).flat_map(self.quantise));
        matrix.chunks(x.len()).map(|row| dot(row, &x)).collect()
    }

    fn rms_norm(&self, x: &[f64], weight: &[f32]) -> Vector {
        let rms = (dot(x, x) / HIDDEN as f64 + EPSILON).sqrt();
        self.stored(zip(x, weight).map(|(x, &weight)| x / rms * f64::from(weight)))
    }

    /// In a GGUF file neighbours turn together, and otherwise elements that are half a head apart.
    fn rotate(&self, x: &[f64], position: usize) -> Vector {
        let apart = if self.file.metadata.is_some() { 1 } else { HEAD / 2 };
        self.stored((0..x.len()).map(|at| {
            let pair = if apart == 1 { at % HEAD / 2 } else { at % apart };
            let period = f64::from(config::rope_theta()).powf(2.0 * pair as f64 / HEAD as f64);
            let (sin, cos) = (position as f64 / period).sin_cos();
            x[at] * cos
                + if at % (2 * apart) < apart { -x[at + apart] } else { x[at - apart] } * sin
        }))
    }

    fn attend(&self, head: usize, query: &[f64], keys: &[Vector], values: &[Vector]) -> Vector {
        let (query, start) = (&query[head * HEAD..][..HEAD], head / (HEADS / KV_HEADS) * HEAD);
        let share = |key: &Vector| (dot(query, &key[start..]) / (HEAD as f64).sqrt()).exp();
        let shares = Vec::from_iter(keys.iter().map(share));
        let total: f64 = shares.iter().sum();
        let shares = self.stored(shares.iter().map(|share| share / total));
        let mean = |at: usize| zip(&shares, values).map(|(share, value)| share * value[at]).sum();
        self.stored((start..start + HEAD).map(mean))
    }
}

fn dot<T: Copy + Into<f64>>(a: &[T], b: &[f64]) -> f64 {
    zip(a, b).map(|(&a, b)| a.into() * b).sum()
}

fn plus(a: &[f64], b: &[f64]) -> Vector {
    zip(a, b).map(|(a, b)| a + b).collect()
}
