//! What a model's kernels depend on, whichever file it comes from.

use std::collections::BTreeMap;

use tilebake_dispatch::Weights;

use crate::architecture::Architecture;

#[derive(Debug)]
pub(crate) struct Model {
    pub(crate) architecture: Architecture,
    pub(crate) is_f16: bool,
    pub(crate) attention: Attention,
    pub(crate) mixture: Option<Mixture>,
    pub(crate) epsilon: f32,
    /// Whether a norm multiplies by 1 more than its stored weight.
    pub(crate) norms_add_one: bool,
    pub(crate) logit_cap: Option<f32>,
    pub(crate) embedding: Matrix,
    pub(crate) logits: Matrix,
    /// At least one of each kind.
    pub(crate) layers: Vec<Layer>,
}

#[derive(Debug)]
pub(crate) struct Attention {
    pub(crate) heads: u64,
    pub(crate) kv_heads: u64,
    pub(crate) head_dim: u64,
    /// If it is not 1 over the root of `head_dim`.
    pub(crate) scale: Option<f32>,
    pub(crate) soft_cap: Option<f32>,
    /// That of the layers that have one.
    pub(crate) window: Option<u64>,
    /// Whether a rotation pairs neighbours, rather than an element of each half of a head.
    pub(crate) rotates_neighbours: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Mixture {
    pub(crate) experts: u64,
    pub(crate) top_k: u64,
    pub(crate) normalises: bool,
}

pub(crate) type Layer = BTreeMap<Part, Matrix>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Part {
    Query,
    Key,
    Value,
    Out,
    Router,
    /// Gives each token the weight of the shared expert.
    SharedWeight,
    Gate(Network),
    Up(Network),
    Down(Network),
}

/// A feed-forward network.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Network {
    Dense,
    Experts,
    /// An expert that every token takes.
    Shared,
}

/// n rows of k, as in a Linear layer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Matrix {
    pub(crate) n: u64,
    pub(crate) k: u64,
    /// Nothing for floats.
    pub(crate) weights: Option<Weights>,
    pub(crate) has_bias: bool,
}
