//! The weights on a target. Each matrix is outputs x inputs, as it is stored.

use std::borrow::Cow;

use anyhow::{Context, Result, bail};
use tilebake::target::{Backend, Buffer, Factor, Packed, Target};
use tilebake::{Gemm, Math, Quantised, Weights as Format, bf16};

use super::Checkpoint;
use super::config::{HEAD, HEADS, HIDDEN, INTERMEDIATE, KV_HEADS, VOCABULARY};

pub struct Weights {
    pub embedding: Matrix,
    pub layers: Vec<Layer>,
    pub final_norm: Buffer<f32>,
    /// Without it, the embedding also makes the logits.
    pub output: Option<Matrix>,
}

pub struct Layer {
    pub attention_norm: Buffer<f32>,
    pub qkv: Matrix,
    pub out: Matrix,
    pub mlp_norm: Buffer<f32>,
    pub gate: Matrix,
    pub up: Matrix,
    pub down: Matrix,
}

pub enum Matrix {
    Floats(Buffer<bf16>),
    Packed(Packed),
}

impl Matrix {
    pub fn factor(&self) -> &dyn Factor {
        match self {
            Self::Floats(values) => values,
            Self::Packed(weights) => weights,
        }
    }

    /// That product, for its format. Only quantised weights have a choice of math.
    pub fn fit(&self, gemm: Gemm, math: Math) -> Gemm {
        match self {
            Self::Floats(_) => gemm,
            Self::Packed(packed) => gemm.with_weights(packed.weights()).with_math(math),
        }
    }
}

impl Weights {
    pub fn load<B: Backend>(
        target: &mut Target<B>,
        file: &Checkpoint,
        layers: usize,
    ) -> Result<Self> {
        let table = |names| Stored::read(file, names, [VOCABULARY, HIDDEN]);
        let output = Some(["output", "lm_head"]).filter(|&names| file.has(names));
        Ok(Self {
            embedding: upload(target, &[table(["token_embd", "model.embed_tokens"])?])?,
            layers: (0..layers).map(|nth| Layer::load(target, file, nth)).collect::<Result<_>>()?,
            final_norm: norm(target, file, ["output_norm", "model.norm"])?,
            output: output.map(|names| upload(target, &[table(names)?])).transpose()?,
        })
    }
}

impl Layer {
    fn load<B: Backend>(target: &mut Target<B>, file: &Checkpoint, nth: usize) -> Result<Self> {
        let names =
            |gguf, other| [format!("blk.{nth}.{gguf}"), format!("model.layers.{nth}.{other}")];
        let read = |gguf, other, sides| {
            Stored::read(file, names(gguf, other).each_ref().map(String::as_str), sides)
        };
        let mut norm =
            |gguf, other| norm(target, file, names(gguf, other).each_ref().map(String::as_str));
        let (queries, keys) = ([HEADS * HEAD, HIDDEN], [KV_HEADS * HEAD, HIDDEN]);
        let mut qkv = [
            read("attn_q", "self_attn.q_proj", queries)?,
            read("attn_k", "self_attn.k_proj", keys)?,
            read("attn_v", "self_attn.v_proj", keys)?,
        ];
        if file.metadata.is_some() {
            qkv[..2].iter_mut().for_each(Stored::separate_pairs);
        }
        Ok(Self {
            attention_norm: norm("attn_norm", "input_layernorm")?,
            mlp_norm: norm("ffn_norm", "post_attention_layernorm")?,
            qkv: upload(target, &qkv)?,
            out: upload(
                target,
                &[read("attn_output", "self_attn.o_proj", [HIDDEN, HEADS * HEAD])?],
            )?,
            gate: upload(target, &[read("ffn_gate", "mlp.gate_proj", [INTERMEDIATE, HIDDEN])?])?,
            up: upload(target, &[read("ffn_up", "mlp.up_proj", [INTERMEDIATE, HIDDEN])?])?,
            down: upload(target, &[read("ffn_down", "mlp.down_proj", [HIDDEN, INTERMEDIATE])?])?,
        })
    }
}

/// A matrix in a file's own bytes.
struct Stored<'a> {
    name: String,
    /// Nothing for bf16.
    format: Option<Format>,
    sides: [usize; 2],
    bytes: Cow<'a, [u8]>,
}

impl<'a> Stored<'a> {
    fn read(file: &'a Checkpoint, names: [&str; 2], sides: [usize; 2]) -> Result<Self> {
        let ((stored, bytes), name) = (file.tensor(names, &sides)?, file.name(names));
        let format =
            Format::ALL.iter().copied().find(|own| own.name().eq_ignore_ascii_case(stored));
        if format.is_none() && stored != "BF16" {
            bail!("{name} is {stored}; take the model in BF16, Q8_0, Q4_0 or Q4_K_M");
        }
        Ok(Self { name, format, sides, bytes: bytes.into() })
    }

    /// GGUF has the two rows that rotate together side by side, and the kernels half a head apart.
    fn separate_pairs(&mut self) {
        let rows = Vec::from_iter(self.bytes.chunks(self.bytes.len() / self.sides[0]));
        let heads = rows.chunks(HEAD).flat_map(|head| [head, &head[1..]]);
        let halves = heads.flat_map(|half| half.iter().step_by(2).copied());
        self.bytes = Vec::from_iter(halves).concat().into();
    }

    fn quantised(&self) -> Result<Quantised<'_>> {
        let format = self.format.with_context(|| format!("{} is not quantised", self.name))?;
        Quantised::gguf(format, self.sides, &self.bytes).context(self.name.clone())
    }
}

/// One matrix, from these below one another.
fn upload<B: Backend>(target: &mut Target<B>, parts: &[Stored]) -> Result<Matrix> {
    if parts.iter().all(|part| part.format.is_none()) {
        let values = parts.iter().flat_map(|part| part.bytes.as_chunks().0);
        let values = Vec::from_iter(values.copied().map(bf16::from_le_bytes));
        return Ok(Matrix::Floats(target.upload(&values)?));
    }
    let mut parts = parts.iter().map(Stored::quantised).collect::<Result<Vec<_>>>()?;
    // A Q4_K_M file has more bits for some layers' values than for their queries and keys.
    if parts.iter().any(|part| part.weights() != parts[0].weights()) {
        parts = parts.iter().map(Quantised::to_q8_0).collect::<Result<_, _>>()?;
    }
    Ok(Matrix::Packed(target.pack(&parts[0].stack(&parts[1..])?)?))
}

fn norm<B: Backend>(
    target: &mut Target<B>,
    file: &Checkpoint,
    names: [&str; 2],
) -> Result<Buffer<f32>> {
    let values: Vec<_> = match file.tensor(names, &[HIDDEN])? {
        ("F32", bytes) => bytes.as_chunks().0.iter().map(|&x| f32::from_le_bytes(x)).collect(),
        ("BF16", bytes) => {
            bytes.as_chunks().0.iter().map(|&x| bf16::from_le_bytes(x).into()).collect()
        }
        (other, _) => bail!("{} is {other}, but should be F32 or BF16", file.name(names)),
    };
    Ok(target.upload(&values)?)
}
