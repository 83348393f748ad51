//! The cost model beside timings of cuBLAS that others have published.

use std::fmt::{self, Display, Formatter};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use tilebake::{DType, Device, Gemm, Layout};

use crate::measurements::{self, geomean};
use crate::stock;

/// The last m of each band.
const BANDS: [usize; 9] = [8, 16, 32, 64, 128, 256, 1024, 2047, usize::MAX];
/// Smaller weights stay in L2 from one timed launch to the next, which the model does not assume.
const LEAST_WEIGHT_BYTES: usize = 16_000_000;

/// One bf16 nt product.
#[derive(Deserialize)]
struct Row {
    m: usize,
    n: usize,
    k: usize,
    us: f64,
}

/// For each row that counts, its m, and the published time over the modelled one of the stock set's pick.
pub struct Against {
    device: Device,
    ratios: Vec<(usize, f64)>,
}

impl Against {
    pub fn read(path: &Path, device: Device) -> Result<Self> {
        ensure!(path.exists(), "there is no `{}`", path.display());
        let mut ratios = Vec::new();
        for Row { m, n, k, us } in measurements::read(path)? {
            ensure!(us.is_normal() && us > 0.0, "`{}` has a time of {us} us", path.display());
            if m > 0
                && n.saturating_mul(k).saturating_mul(DType::Bf16.bytes()) >= LEAST_WEIGHT_BYTES
            {
                let pick = stock::try_select(device, Gemm::new(m, n, k, DType::Bf16, Layout::NT));
                let pick = pick.with_context(|| path.display().to_string())?;
                ratios.push((m, us / pick.estimate().microseconds()));
            }
        }
        ensure!(
            !ratios.is_empty(),
            "`{}` has no row with 16 MB of weights or more",
            path.display()
        );
        Ok(Self { device, ratios })
    }
}

impl Display for Against {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "The published time over ours on {}, for bf16 nt with 16 MB of weights or more. Ours is \
             modelled, not measured.\n",
            self.device
        )?;
        writeln!(f, "| m | Rows | Geometric mean | Least | Greatest |\n|---|---|---|---|---|")?;
        let firsts = [1].into_iter().chain(BANDS.map(|last| last.saturating_add(1)));
        for (first, last) in firsts.zip(BANDS) {
            let band = self.ratios.iter().filter(|(m, _)| (first..=last).contains(m));
            let mut ratios = Vec::from_iter(band.map(|&(_, ratio)| ratio));
            ratios.sort_by(f64::total_cmp);
            if let Some((least, most)) = ratios.first().zip(ratios.last()) {
                let end = if last == usize::MAX { "up".to_owned() } else { format!("to {last}") };
                let (rows, mean) = (ratios.len(), geomean(ratios.iter().copied()));
                writeln!(f, "| {first} {end} | {rows} | {mean:.2} | {least:.2} | {most:.2} |")?;
            }
        }
        Ok(())
    }
}
