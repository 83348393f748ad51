//! The network, for any backend.

use std::ops::Range;

use anyhow::{Result, bail, ensure};
use tilebake::Element;

use crate::config::{CHUNK, CONTEXT, HEADS, HIDDEN, INTERMEDIATE, KV_WIDTH, LAYERS, VOCABULARY};
use crate::kernels::{DOWN, GATED, KEYS, LOGITS, SQUARE, VALUES};
use crate::rotary::Rotary;
use crate::weights::{Layer, Weights};
use crate::{Backend, Checkpoint, attention};

/// The model, and what it remembers of one conversation.
pub struct Model<B: Backend> {
    weights: Weights<B>,
    caches: Vec<Cache<B>>,
    step: Step<B>,
    capacity: usize,
}

/// One layer's keys and values, with a row for each position.
struct Cache<B: Backend> {
    keys: B::Buffer<B::Activation>,
    values: B::Buffer<B::Activation>,
}

/// The latest tokens on their way through the layers. Its buffers are allocated once.
struct Step<B: Backend> {
    backend: B,
    rotary: Rotary<B>,
    positions: Range<usize>,
    /// The same, as a table of the cache's rows.
    slots: B::RowIndices,
    cache_rows: usize,
    tokens: B::Buffer<i32>,
    residual: B::Buffer<f32>,
    normed: B::Buffer<B::Activation>,
    /// Queries or keys before their rotation.
    projected: B::Buffer<f32>,
    queries: B::Buffer<B::Activation>,
    scores: B::Buffer<f32>,
    probabilities: B::Buffer<B::Activation>,
    mixed: B::Buffer<B::Activation>,
    gated: B::Buffer<B::Activation>,
    logits: B::Buffer<f32>,
}

impl<B: Backend> Model<B> {
    /// Puts the weights on `backend`, with room for a conversation of `capacity` tokens.
    pub fn new(backend: B, checkpoint: &Checkpoint, capacity: usize) -> Result<Self> {
        Self::with_layers(backend, checkpoint, capacity, LAYERS)
    }

    /// The same with only the first layers.
    pub fn with_layers(
        backend: B,
        checkpoint: &Checkpoint,
        capacity: usize,
        layers: usize,
    ) -> Result<Self> {
        ensure!((1..=CONTEXT).contains(&capacity), "the model holds from 1 to {CONTEXT} tokens");
        let weights = Weights::upload(&backend, checkpoint, layers)?;
        let rows = attention::span(capacity);
        // Masked rows are multiplied by 0, so they must not hold NaN.
        let zeros = || backend.zeros(rows * KV_WIDTH);
        let caches = (0..layers).map(|_| Ok(Cache { keys: zeros()?, values: zeros()? }));
        let caches = caches.collect::<Result<_>>()?;
        Ok(Self { weights, caches, step: Step::new(backend, rows)?, capacity })
    }

    /// How many more tokens it can be fed.
    pub fn room(&self) -> usize {
        self.capacity - self.step.positions.end
    }

    /// Appends `tokens` to the conversation, and returns the logits of the token after them.
    pub fn feed(&mut self, tokens: &[u32]) -> Result<Vec<f32>> {
        let (count, room) = (tokens.len(), self.room());
        ensure!(count > 0, "there are no tokens to feed");
        ensure!(count <= room, "there is room for {room} more tokens, and not for {count}");
        if let Some(token) = tokens.iter().find(|&&token| token as usize >= VOCABULARY) {
            bail!("token {token} is not among the model's {VOCABULARY}");
        }
        for chunk in tokens.chunks(CHUNK) {
            self.step.begin(&self.weights, chunk)?;
            for (layer, cache) in self.weights.layers.iter().zip(&mut self.caches) {
                self.step.attend(layer, cache)?;
                self.step.feed_forward(layer)?;
            }
        }
        self.step.predict(&self.weights)
    }

    /// The last layer's output, with a row for each token of the latest step.
    pub fn hidden_states(&self) -> Result<Vec<f32>> {
        let mut states = self.step.backend.download(&self.step.residual)?;
        states.truncate(self.step.positions.len() * HIDDEN);
        Ok(states)
    }
}

impl<B: Backend> Step<B> {
    fn new(backend: B, cache_rows: usize) -> Result<Self> {
        let tokens = cache_rows.min(CHUNK);
        Ok(Self {
            rotary: Rotary::new(&backend, cache_rows)?,
            positions: 0..0,
            slots: backend.row_indices(tokens, cache_rows)?,
            cache_rows,
            tokens: backend.zeros(tokens)?,
            residual: backend.zeros(tokens * HIDDEN)?,
            normed: backend.zeros(tokens * HIDDEN)?,
            projected: backend.zeros(tokens * HIDDEN)?,
            queries: backend.zeros(tokens * HIDDEN)?,
            scores: backend.zeros(HEADS * tokens * cache_rows)?,
            probabilities: backend.zeros(HEADS * tokens * cache_rows)?,
            mixed: backend.zeros(tokens * HIDDEN)?,
            gated: backend.zeros(tokens * INTERMEDIATE)?,
            logits: backend.zeros(VOCABULARY)?,
            backend,
        })
    }

    /// Gives `tokens` the next positions, and starts the residual stream from their embeddings.
    fn begin(&mut self, weights: &Weights<B>, tokens: &[u32]) -> Result<()> {
        self.positions = self.positions.end..self.positions.end + tokens.len();
        let slots: Vec<_> = self.positions.clone().map(|position| position as u32).collect();
        let ids: Vec<_> = tokens.iter().map(|&token| token as i32).collect();
        self.backend.set_row_indices(&mut self.slots, &slots)?;
        self.backend.write(&mut self.tokens, &ids)?;
        self.backend.embed(&weights.embedding, &self.tokens, ids.len(), &mut self.residual)
    }

    /// Adds the tokens to the cache, and their attention over it to the residual stream.
    fn attend(&mut self, layer: &Layer<B>, cache: &mut Cache<B>) -> Result<()> {
        let Self { backend, rotary, positions, residual, normed, projected, .. } = self;
        let Self { slots, queries, scores, probabilities, mixed, .. } = self;
        let (m, span) = (positions.len(), attention::span(positions.end));
        let activation = B::Activation::DTYPE;
        backend.rms_norm(residual, 0..m, &layer.attention_norm, normed)?;

        backend.linear(SQUARE.with_m(m), normed, &layer.query, projected)?;
        backend.rotate(rotary, positions, HIDDEN, projected, queries, 0)?;
        backend.linear(KEYS.with_m(m), normed, &layer.key, projected)?;
        backend.rotate(rotary, positions, KV_WIDTH, projected, &mut cache.keys, positions.start)?;
        let gemm = VALUES.with_m(m).with_output(activation).with_indexed_rows(self.cache_rows);
        backend.linear_into_rows(gemm, normed, &layer.value, slots, &mut cache.values)?;

        let gemm = attention::scores(m, span).with_dtype(activation);
        backend.multiply(gemm, queries, &cache.keys, scores)?;
        backend.causal_softmax(positions, span, scores, probabilities)?;
        let gemm = attention::mix(m, span).with_dtype(activation);
        backend.multiply(gemm, probabilities, &cache.values, mixed)?;

        backend.linear(SQUARE.with_m(m).with_beta(1.0), mixed, &layer.output, residual)
    }

    /// Adds down(silu(gate x) * up x) to the residual stream, in two products.
    fn feed_forward(&mut self, layer: &Layer<B>) -> Result<()> {
        let Self { backend, residual, normed, gated, .. } = self;
        let m = self.positions.len();
        backend.rms_norm(residual, 0..m, &layer.mlp_norm, normed)?;
        let gemm = GATED.with_m(m).with_output(B::Activation::DTYPE);
        backend.gated_linear(gemm, normed, [&layer.gate, &layer.up], gated)?;
        backend.linear(DOWN.with_m(m).with_beta(1.0), gated, &layer.down, residual)
    }

    /// The logits after the last token. They are all that a step reads back.
    fn predict(&mut self, weights: &Weights<B>) -> Result<Vec<f32>> {
        let Self { backend, residual, normed, logits, .. } = self;
        let m = self.positions.len();
        backend.rms_norm(residual, m - 1..m, &weights.final_norm, normed)?;
        backend.linear(LOGITS, normed, &weights.embedding, logits)?;
        backend.download(logits)
    }
}
