//! The result of one benchmark.

use serde::{Deserialize, Serialize};
use tilebake::{DType, Pattern};

use super::{Origin, hash};
use crate::files::{from_cell, to_cell};
use crate::shapes::parse_weights;

/// Each operation's file has those of the columns that it fills. Times are medians, and spreads are
/// interquartile ranges over the median.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Row {
    pub suite: String,
    pub name: String,
    pub dtype: String,

    // A GEMM, as in a list of shapes. An attention has its queries, keys, head size and sequences here.
    pub m: usize,
    pub n: usize,
    pub k: usize,
    pub batch: usize,
    pub math: String,
    pub layout: String,
    pub weights: String,
    pub groups: Option<usize>,
    pub output: String,
    pub scales: String,
    pub epilogue: String,
    pub column_major: String,
    pub indexed_rows: String,
    pub batch_invariant: String,

    /// A transform's items, or about how many entries a sparse matrix has.
    pub size: usize,

    // What selection knew of that matrix, which is square and has no empty row.
    pub rows: Option<usize>,
    pub entries: Option<usize>,
    pub longest_row: Option<usize>,
    pub deviation: Option<f64>,
    /// 1 or 0, which every program that rewrites the file spells alike.
    pub local: Option<u8>,

    /// The faster of dependent and plain launches.
    pub time_us: Option<f64>,
    pub spread: Option<f64>,
    /// The peer's fastest variant, which `peer_variant` describes.
    pub peer_us: Option<f64>,
    pub peer_spread: Option<f64>,
    pub speedup: Option<f64>,
    pub peer_variant: String,
    /// The peer's first choice.
    pub peer_first_us: Option<f64>,
    pub speedup_first: Option<f64>,
    /// Ours without dependent launch, and `peer_us` over that. No target counts them.
    pub plain_us: Option<f64>,
    pub speedup_plain: Option<f64>,
    pub gflops: Option<f64>,
    pub tflops: Option<f64>,
    pub gb_per_s: Option<f64>,
    pub roofline_share: Option<f64>,
    pub peak_tflops: Option<f64>,
    pub peak_gb_per_s: Option<f64>,
    /// A device-to-device copy's bandwidth, and ours over that.
    pub copy_gb_per_s: Option<f64>,
    pub copy_share: Option<f64>,
    /// Our time on an even problem of the same size, and that over `time_us`.
    pub even_us: Option<f64>,
    pub even_share: Option<f64>,
    /// The time of a bare read of the weights that are used, and that over `time_us`.
    pub read_us: Option<f64>,
    pub read_share: Option<f64>,

    // On the CPU.
    pub threads: usize,
    /// From the fastest turns, ours and any peer's.
    pub speedup_best: Option<f64>,
    pub openblas_us: Option<f64>,
    pub gemm_crate_us: Option<f64>,
    pub ggml_us: Option<f64>,
    /// Attention as our own two products and a softmax, and that over `time_us`.
    pub three_steps_us: Option<f64>,
    pub speedup_three_steps: Option<f64>,
    /// For the type of the sums.
    pub peak_gflops: Option<f64>,
    pub cpu: String,
    pub openblas: String,

    /// Why a figure is missing, and anything else that bears on the row.
    pub note: String,
    pub kernel: String,
    pub ptx_hash: String,
    pub gpu: String,
    pub driver: String,
    pub peer: String,
}

impl Row {
    /// The columns that no file may lack, besides those that say which problem a row is of.
    pub const REQUIRED: &str = "peer_variant note kernel ptx_hash gpu driver peer";

    /// With that GPU and driver.
    pub fn on(self, origin: &Origin) -> Self {
        Self { gpu: origin.gpu.clone(), driver: origin.driver.clone(), ..self }
    }

    /// Whether both are of the very same problem, and not only of one with the same name.
    pub fn is_like(&self, other: &Self) -> bool {
        let sizes = |row: &Self| [row.m, row.n, row.k, row.batch, row.size];
        let words = |row: &Self| {
            [&row.suite, &row.name, &row.dtype, &row.math, &row.layout].map(|word| from_cell(word))
        };
        // As in a list, the column may be empty.
        let output = |row: &Self| {
            let usual = DType::from_name(&row.dtype).unwrap_or(DType::F32).outputs().first();
            DType::from_name(&row.output).or(usual.copied())
        };
        let weights = |row: &Self| parse_weights(&row.weights).ok();
        sizes(self) == sizes(other)
            && weights(self) == weights(other)
            && self.groups == other.groups
            && words(self) == words(other)
            && output(self) == output(other)
    }

    pub fn set_kernel(&mut self, name: &str, ptx: &str) {
        self.kernel = name.to_owned();
        self.ptx_hash = hash(ptx);
    }

    /// For a peer that was timed apart from our kernel, after it.
    pub fn set_peer(&mut self, microseconds: f64, spread: f64, variant: String) {
        self.peer_us = Some(microseconds);
        self.peer_spread = Some(spread);
        self.speedup = self.time_us.map(|own| microseconds / own);
        self.peer_variant = variant;
    }

    pub fn set_pattern(&mut self, pattern: Pattern) {
        self.rows = Some(pattern.rows());
        self.entries = Some(pattern.entries());
        self.longest_row = Some(pattern.longest_row());
        self.deviation = Some(pattern.deviation());
        self.local = Some(pattern.is_local().into());
    }

    pub fn pattern(&self) -> Option<Pattern> {
        let even = Pattern::new(self.rows?, self.rows?, self.entries?);
        let spread = even.with_longest_row(self.longest_row?).with_deviation(self.deviation?);
        Some(spread.with_locality(self.local? != 0))
    }

    pub fn add_note(&mut self, note: &str) {
        let earlier = &self.note;
        self.note = if earlier.is_empty() { to_cell(note) } else { format!("{earlier}; {note}") };
    }
}
