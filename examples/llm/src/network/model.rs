//! From some tokens to the next.

use anyhow::{Context, Result, bail, ensure};
use tilebake::target::{AttentionInputs, Backend, Buffer, Element, Graph, Inputs, Lookup, Target};
use tilebake::{CacheStrides, Gemm, Math};

use super::Checkpoint;
use super::config::{self, CHUNK, HEAD, HEADS, HIDDEN, INTERMEDIATE, KV_HEADS, VOCABULARY};
use super::kernels::{ARGMAX, ATTENTION, DOWN, EMBED, GATE_UP, LOGITS, OUT, QKV};
use super::kernels::{RMS_NORM, ROTATE, START_RESIDUAL};
use super::weights::{Layer, Matrix, Weights};

/// A token's heads of queries, keys and values, which lie side by side in that order.
const ALL_HEADS: usize = HEADS + 2 * KV_HEADS;

/// The model, and what it remembers of one conversation.
pub struct Model<B: Backend> {
    target: Target<B>,
    weights: Weights,
    /// For each layer, the heads of keys and then those of values. Each has a row for every position.
    caches: Vec<Buffer<B::Activation>>,
    step: Step<B::Activation>,
    /// A step of one token, once there has been one.
    decode: Option<Graph<B>>,
    position: usize,
}

/// The latest tokens on their way through the layers. Its buffers are allocated once.
struct Step<A> {
    tokens: usize,
    /// The positions that a cache has.
    capacity: usize,
    math: Math,
    /// All that differs between two steps of so many tokens: see [`Step::table`].
    table: Buffer<i32>,
    turns: Buffer<f32>,
    residual: Buffer<f32>,
    normed: Buffer<A>,
    projected: Buffer<A>,
    rotated: Buffer<A>,
    mixed: Buffer<A>,
    gated: Buffer<A>,
    logits: Buffer<f32>,
    next: Buffer<i32>,
}

impl<B: Backend> Model<B> {
    /// Puts the weights on a GPU or the CPU, with room for a conversation of `capacity` tokens.
    pub fn new(kernels: B, file: &Checkpoint, capacity: usize) -> Result<Self> {
        Self::with_layers(kernels, file, capacity, config::layers())
    }

    /// The same with only the first layers.
    pub fn with_layers(
        kernels: B,
        file: &Checkpoint,
        capacity: usize,
        layers: usize,
    ) -> Result<Self> {
        let context = config::context();
        ensure!((1..=context).contains(&capacity), "the model holds from 1 to {context} tokens");
        let mut target = Target::new(kernels)?;
        let weights = Weights::load(&mut target, file, layers)
            .with_context(|| format!("cannot use {}", file.path.display()))?;
        let caches = (0..layers).map(|_| target.zeros(2 * KV_HEADS * capacity * HEAD));
        let caches = caches.collect::<Result<_, _>>()?;
        let step = Step::new(&mut target, capacity)?;
        Ok(Self { target, weights, caches, step, decode: None, position: 0 })
    }

    /// By default the CPU rounds activations to 8 bits before they meet quantised weights, as llama.cpp
    /// does. `Math::Full` keeps them as they are.
    pub fn with_math(self, math: Math) -> Self {
        Self { step: Step { math, ..self.step }, decode: None, ..self }
    }

    /// What it runs on.
    pub fn device(&self) -> String {
        self.target.to_string()
    }

    /// How many more tokens it can be fed.
    pub fn room(&self) -> usize {
        self.step.capacity - self.position
    }

    /// Forgets the conversation.
    pub fn clear(&mut self) {
        self.position = 0;
    }

    /// Appends `tokens` to the conversation, and returns the likeliest token after them.
    pub fn feed(&mut self, tokens: &[u32]) -> Result<u32> {
        let (count, room) = (tokens.len(), self.room());
        ensure!(count > 0, "there are no tokens to feed");
        ensure!(count <= room, "there is room for {room} more tokens, and not for {count}");
        if let Some(token) = tokens.iter().find(|&&token| token as usize >= VOCABULARY) {
            bail!("token {token} is not among the model's {VOCABULARY}");
        }
        let Self { target, weights, caches, step, decode, position } = self;
        for chunk in tokens.chunks(CHUNK) {
            step.begin(target, chunk, *position)?;
            match (chunk.len(), &decode) {
                (1, Some(graph)) => target.replay(graph)?,
                (1, None) => *decode = Some(target.record(|own| step.run(own, weights, caches))?),
                _ => step.run(target, weights, caches)?,
            }
            *position += chunk.len();
        }
        let next = u32::try_from(target.read(&step.next)?[0]);
        next.ok().context("some logits are not numbers; the weights may be damaged")
    }

    /// Those by which the last token was chosen.
    pub fn logits(&mut self) -> Result<Vec<f32>> {
        Ok(self.target.read(&self.step.logits)?)
    }

    /// The last layer's output, with a row for each token of the latest step.
    pub fn hidden_states(&mut self) -> Result<Vec<f32>> {
        Ok(self.target.read(&self.step.residual.slice(..self.step.tokens * HIDDEN)?)?)
    }
}

impl<A: Element> Step<A> {
    fn new<B: Backend>(target: &mut Target<B>, capacity: usize) -> Result<Self> {
        let most = capacity.min(CHUNK);
        Ok(Self {
            tokens: 0,
            capacity,
            math: Math::Int8,
            table: target.zeros(most * (2 + ALL_HEADS) + 1)?,
            turns: target.upload(&turns(capacity))?,
            residual: target.zeros(most * HIDDEN)?,
            normed: target.zeros(most * HIDDEN)?,
            projected: target.zeros(most * ALL_HEADS * HEAD)?,
            rotated: target.zeros(most * ALL_HEADS * HEAD)?,
            mixed: target.zeros(most * HEADS * HEAD)?,
            gated: target.zeros(most * INTERMEDIATE)?,
            logits: target.zeros(VOCABULARY)?,
            next: target.zeros(1)?,
        })
    }

    /// Gives `tokens` the positions from `first` on, in one copy to the target.
    fn begin<B: Backend>(
        &mut self,
        target: &mut Target<B>,
        tokens: &[u32],
        first: usize,
    ) -> Result<()> {
        self.tokens = tokens.len();
        let positions = first..first + tokens.len();
        let mut table = Vec::from_iter(tokens.iter().map(|&token| token as i32));
        table.extend(positions.clone().chain([positions.end]).map(|position| position as i32));
        for position in positions {
            table.extend([-1; HEADS]);
            table.extend((0..2 * KV_HEADS).map(|head| (head * self.capacity + position) as i32));
        }
        Ok(target.write(&mut self.table, &table)?)
    }

    /// Each token, each one's position, the length after them, and each head's row in a cache.
    fn table(&self) -> Result<[Buffer<i32>; 4]> {
        let (table, m) = (&self.table, self.tokens);
        let [tokens, positions] = [table.slice(..m)?, table.slice(m..2 * m)?];
        Ok([tokens, positions, table.slice(2 * m..=2 * m)?, table.slice(2 * m + 1..)?])
    }

    fn run<B: Backend>(
        &mut self,
        target: &mut Target<B>,
        weights: &Weights,
        caches: &mut [Buffer<A>],
    ) -> Result<()> {
        self.embed(target, &weights.embedding)?;
        for (layer, cache) in weights.layers.iter().zip(caches) {
            self.attend(target, layer, cache)?;
            self.feed_forward(target, layer)?;
        }
        self.normalise(target, self.tokens - 1, &weights.final_norm)?;
        let output = weights.output.as_ref().unwrap_or(&weights.embedding);
        let logits = target.plan(output.fit(LOGITS.with_m(1), self.math))?;
        logits.run(target, &self.normed, output.factor(), &mut self.logits)?;
        Ok(target.plan(ARGMAX.with_shape(1, VOCABULARY))?.run(
            target,
            &self.logits,
            &mut self.next,
        )?)
    }

    /// Starts the residual stream from the tokens' embeddings.
    fn embed<B: Backend>(&mut self, target: &mut Target<B>, embedding: &Matrix) -> Result<()> {
        let ([tokens, ..], m) = (self.table()?, self.tokens);
        match embedding {
            Matrix::Floats(table) => {
                let gather = target.plan(EMBED.with_dtype(A::DTYPE).with_shape(m, HIDDEN))?;
                gather.run(target, (table, &tokens), &mut self.normed)?;
            }
            Matrix::Packed(table) => {
                target.plan(Lookup::new(table, A::DTYPE))?.run(
                    target,
                    &tokens,
                    &mut self.normed,
                )?;
            }
        }
        let start = target.plan(START_RESIDUAL.with_dtype(A::DTYPE).with_len(m * HIDDEN))?;
        Ok(start.run(target, &self.normed, &mut self.residual)?)
    }

    /// Adds the tokens to the cache, and their attention over it to the residual stream. Five launches.
    fn attend<B: Backend>(
        &mut self,
        target: &mut Target<B>,
        layer: &Layer,
        cache: &mut Buffer<A>,
    ) -> Result<()> {
        let ([_, positions, length, slots], m) = (self.table()?, self.tokens);
        self.normalise(target, 0, &layer.attention_norm)?;
        let qkv = target.plan(self.product(QKV.with_output(A::DTYPE), &layer.qkv))?;
        qkv.run(target, &self.normed, layer.qkv.factor(), &mut self.projected)?;

        let rotate = ROTATE.with_dtype(A::DTYPE).with_shape(m * ALL_HEADS, HEAD);
        let rotate = target.plan(rotate.with_indexed_rows(2 * KV_HEADS * self.capacity))?;
        let inputs = (&self.projected, &self.turns, &positions, &slots);
        rotate.run(target, inputs, (&mut self.rotated, &mut *cache))?;

        let head = self.capacity * HEAD;
        let attention = ATTENTION
            .with_dtype(A::DTYPE)
            .with_batch(1, m)
            .with_max_keys(self.capacity)
            .with_q_pitch(ALL_HEADS * HEAD)
            .with_cache_strides(CacheStrides { page: KV_HEADS * head, key: HEAD, head });
        let values = cache.slice(KV_HEADS * head..)?;
        let inputs = AttentionInputs::new(&self.rotated, cache, &values).with_key_lengths(&length);
        target.plan(attention)?.run(target, inputs, &mut self.mixed)?;

        let out = target.plan(self.product(OUT.with_beta(1.0), &layer.out))?;
        Ok(out.run(target, &self.mixed, layer.out.factor(), &mut self.residual)?)
    }

    /// Adds down(silu(gate x) * up x) to the residual stream. Three launches.
    fn feed_forward<B: Backend>(&mut self, target: &mut Target<B>, layer: &Layer) -> Result<()> {
        self.normalise(target, 0, &layer.mlp_norm)?;
        let gate_up = target.plan(self.product(GATE_UP.with_output(A::DTYPE), &layer.gate))?;
        let inputs = Inputs::new(&self.normed, layer.gate.factor()).with_second(layer.up.factor());
        gate_up.run_with(target, inputs, &mut self.gated)?;
        let down = target.plan(self.product(DOWN.with_beta(1.0), &layer.down))?;
        Ok(down.run(target, &self.gated, layer.down.factor(), &mut self.residual)?)
    }

    /// RMSNorm of the residual stream, from the row of token number `first` on.
    fn normalise<B: Backend>(
        &mut self,
        target: &mut Target<B>,
        first: usize,
        weight: &Buffer<f32>,
    ) -> Result<()> {
        let norm =
            target.plan(RMS_NORM.with_dtype(A::DTYPE).with_shape(self.tokens - first, HIDDEN))?;
        Ok(norm.run(target, (&self.residual.slice(first * HIDDEN..)?, weight), &mut self.normed)?)
    }

    fn product(&self, gemm: Gemm, weights: &Matrix) -> Gemm {
        weights.fit(gemm.with_m(self.tokens), self.math)
    }
}

/// For each position, what a rotation multiplies each element of a head by, and then its partner.
fn turns(positions: usize) -> Vec<f32> {
    // In f32, as the model was trained.
    let frequency = |pair| config::rope_theta().powf(pair as f32 / (HEAD / 2) as f32).recip();
    let frequencies = Vec::from_iter((0..HEAD / 2).map(frequency));
    let of_position = |position| {
        let angles = frequencies.iter().map(|frequency| position as f32 * frequency);
        let (sines, cosines): (Vec<_>, Vec<_>) = angles.map(f32::sin_cos).unzip();
        [&cosines, &cosines, &sines.iter().map(|sine| -sine).collect(), &sines]
            .map(Vec::as_slice)
            .concat()
    };
    (0..positions).flat_map(of_position).collect()
}
