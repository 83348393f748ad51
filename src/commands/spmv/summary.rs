//! What `tilebake spmv` prints.

use std::fmt::{self, Display, Formatter};
use std::path::Path;

use anyhow::Result;
use indicatif::HumanBytes;
use serde::Serialize;
use tilebake::SpmvPlan;
use tilebake_host::sparse::{Matrix, traffic_bytes};
use tilebake_host::timing::Timing;

use super::greatest;
use crate::target::Target;

/// Halfway from the greatest f16 to the next power of two, from where a value rounds to infinity.
const F16_OVERFLOW: f64 = 65520.0;

/// docs/cli.md describes the fields, as the keys of the JSON.
#[derive(Serialize)]
pub struct Summary {
    file: String,
    rows: usize,
    cols: usize,
    nnz: usize,
    sum_y: f64,
    norm2_y: f64,
    max_abs_value: f64,
    overflows_f16: bool,
    mean_row: f64,
    row_deviation: f64,
    longest_row: usize,
    device: String,
    storage: &'static str,
    compute: &'static str,
    kernel: &'static str,
    algorithm: &'static str,
    lanes: Option<u32>,
    basis: String,
    footprint_bytes: u64,
    saving_bytes: i64,
    flushed: usize,
    roofline_us: f64,
    modelled_us: f64,
    max_error: f64,
    error_bound: f64,
    fits_l2: bool,
    time_us: Option<f64>,
    spread: Option<f64>,
    gflops: Option<f64>,
    gb_per_s: Option<f64>,
}

impl Summary {
    pub fn new(
        file: &Path,
        matrix: &Matrix,
        target: &Target,
        plan: &SpmvPlan,
        y: &[f64],
        [max_error, error_bound]: [f64; 2],
        timing: Option<Timing>,
    ) -> Result<Self> {
        let (kernel, pattern, bytes) = (plan.kernel(), plan.pattern(), traffic_bytes(plan));
        let (time_us, max_abs_value) = (timing.map(|it| it.microseconds), greatest(&matrix.values));
        let l2_bytes = tilebake::describe(&target.context)?.hardware().l2_bytes;
        Ok(Self {
            file: file.file_name().unwrap_or_default().to_string_lossy().into_owned(),
            rows: matrix.rows,
            cols: matrix.columns,
            nnz: matrix.entries(),
            sum_y: y.iter().fold(0.0, |sum, value| sum + value),
            norm2_y: y.iter().copied().fold(0.0, f64::hypot),
            max_abs_value,
            overflows_f16: max_abs_value >= F16_OVERFLOW,
            mean_row: pattern.mean(),
            row_deviation: pattern.deviation(),
            longest_row: pattern.longest_row(),
            device: target.to_string(),
            storage: kernel.storage().name(),
            compute: kernel.compute().name(),
            kernel: kernel.name(),
            algorithm: kernel.algorithm().name(),
            lanes: kernel.lanes(),
            basis: plan.basis().to_string(),
            footprint_bytes: plan.footprint_bytes(),
            saving_bytes: plan.saving_bytes(),
            flushed: plan.flushed(),
            roofline_us: plan.estimate().roofline_microseconds(),
            modelled_us: plan.estimate().microseconds(),
            max_error,
            error_bound,
            fits_l2: bytes <= l2_bytes.into(),
            time_us,
            spread: timing.map(|timing| timing.spread),
            gflops: time_us.map(|time| 2.0 * matrix.entries() as f64 / time / 1e3),
            gb_per_s: time_us.map(|time| bytes / time / 1e3),
        })
    }
}

impl Display for Summary {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self { file, rows, cols, nnz, storage, compute, kernel, device, flushed, .. } = self;
        writeln!(f, "Matrix   {file}: {rows} by {cols}, with {nnz} entries")?;
        let Self { mean_row, row_deviation, longest_row, .. } = self;
        writeln!(
            f,
            "Rows     mean {mean_row:.1}, deviation {row_deviation:.1}, longest {longest_row}"
        )?;
        writeln!(f, "Kernel   {kernel}, on {device}")?;
        writeln!(
            f,
            "Memory   {} with {storage} values: {} {} than CSR in {compute}, indices counted",
            HumanBytes(self.footprint_bytes),
            HumanBytes(self.saving_bytes.unsigned_abs()),
            if self.saving_bytes < 0 { "more" } else { "less" },
        )?;
        if *flushed > 0 {
            writeln!(f, "Flushed  {flushed} of the values are too small, and have become 0")?;
        }
        writeln!(f, "y = A x  sum {:.9e}, 2-norm {:.9e}", self.sum_y, self.norm2_y)?;
        let Self { max_error, error_bound, modelled_us, roofline_us, .. } = self;
        writeln!(
            f,
            "Error    at most {max_error:.2e} against the host; the bound is {error_bound:.2e}"
        )?;
        writeln!(f, "Model    {modelled_us:.2} us, and {roofline_us:.2} us at the roofline")?;
        let (Some(time), Some(gflops), Some(rate)) = (self.time_us, self.gflops, self.gb_per_s)
        else {
            let reason = if *rows == 0 { "there are no rows" } else { "only a GPU gives a speed" };
            return writeln!(f, "Time     not measured: {reason}");
        };
        let cached = if self.fits_l2 { "; it all fits in L2" } else { "" };
        writeln!(f, "Time     {time:.2} us, {gflops:.1} GFLOP/s, {rate:.0} GB/s{cached}")
    }
}
