//! The results of SpMV and transforms.

use serde::{Deserialize, Serialize};
use tilebake::Pattern;

use super::{Origin, add_note, hash};
use crate::harness::bench::figures::Workload;

/// A row of `spmv.csv` or `transform.csv`, with times and spreads as in `gemm.csv`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StreamingRow {
    pub suite: String,
    pub name: String,
    pub dtype: String,
    pub size: usize,
    pub time_us: Option<f64>,
    pub spread: Option<f64>,
    /// The fastest of the peer's variants, and its name.
    pub peer_us: Option<f64>,
    pub peer_spread: Option<f64>,
    pub speedup: Option<f64>,
    pub peer_variant: String,
    pub gflops: Option<f64>,
    pub gb_per_s: Option<f64>,
    /// A device-to-device copy's bandwidth, and ours over that.
    pub copy_gb_per_s: Option<f64>,
    pub copy_share: Option<f64>,
    /// Our time on an even matrix of the same size, and that over `time_us`.
    pub even_us: Option<f64>,
    pub even_share: Option<f64>,
    /// What selection knew of the matrix, which is square and has no empty row.
    pub rows: Option<usize>,
    pub entries: Option<usize>,
    pub longest_row: Option<usize>,
    pub deviation: Option<f64>,
    /// 1 or 0, which every program that rewrites the file spells alike.
    pub local: Option<u8>,
    pub note: String,
    pub kernel: String,
    pub ptx_hash: String,
    pub gpu: String,
    pub driver: String,
    pub peer: String,
}

impl StreamingRow {
    /// A row with no figures.
    pub fn new(workload: &Workload, origin: &Origin) -> Self {
        Self {
            suite: workload.suite().name().to_owned(),
            name: workload.name.clone(),
            dtype: workload.task.dtype().name().to_owned(),
            size: workload.size,
            gpu: origin.gpu.clone(),
            driver: origin.driver.clone(),
            ..Self::default()
        }
    }

    pub fn is_for(&self, workload: &Workload) -> bool {
        (self.suite.as_str(), &self.name, self.size)
            == (workload.suite().name(), &workload.name, workload.size)
    }

    pub fn set_kernel(&mut self, name: &str, ptx: &str) {
        (self.kernel, self.ptx_hash) = (name.to_owned(), hash(ptx));
    }

    pub fn set_pattern(&mut self, pattern: Pattern) {
        (self.rows, self.entries) = (Some(pattern.rows()), Some(pattern.entries()));
        (self.longest_row, self.deviation) =
            (Some(pattern.longest_row()), Some(pattern.deviation()));
        self.local = Some(pattern.is_local().into());
    }

    pub fn pattern(&self) -> Option<Pattern> {
        let even = Pattern::new(self.rows?, self.rows?, self.entries?);
        let spread = even.with_longest_row(self.longest_row?).with_deviation(self.deviation?);
        Some(spread.with_locality(self.local? != 0))
    }

    pub fn add_note(&mut self, note: &str) {
        add_note(&mut self.note, note);
    }
}
