//! Speed targets, and how the measurements stand against them.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use super::Results;
use crate::shapes::Shape;

/// A speedup over cuBLASLt's best algorithm that some rows of the shape list should reach.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SpeedTarget {
    pub name: String,
    /// The folder in `measurements/`.
    pub device: String,
    pub geomean: f64,
    /// The least for any one row.
    pub floor: Option<f64>,
    /// It covers the shapes that pass any one of these.
    rows: Vec<Filter>,
}

impl SpeedTarget {
    pub fn covers(&self, shape: &Shape) -> bool {
        self.rows.iter().any(|filter| filter.passes(shape))
    }
}

/// Each key that is given must hold. Ranges include both ends.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Filter {
    suites: Option<Vec<String>>,
    names: Option<Vec<String>>,
    dtypes: Option<Vec<String>>,
    m: Option<[usize; 2]>,
    /// The size of one product's B.
    weight_bytes: Option<[usize; 2]>,
    batch: Option<[usize; 2]>,
}

impl Filter {
    fn passes(&self, shape: &Shape) -> bool {
        let listed = |list: &Option<Vec<String>>, word: &str| {
            list.as_ref().is_none_or(|list| list.iter().any(|item| item == word))
        };
        let within = |range: Option<[usize; 2]>, value| {
            range.is_none_or(|[low, high]| (low..=high).contains(&value))
        };
        listed(&self.suites, &shape.suite)
            && listed(&self.names, &shape.name)
            && listed(&self.dtypes, shape.dtype)
            && within(self.m, shape.size[0])
            && within(self.weight_bytes, shape.weight_bytes())
            && within(self.batch, shape.batch)
    }
}

pub fn read(path: &Path, shapes: &[Shape]) -> Result<Vec<SpeedTarget>> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct File {
        #[serde(default)]
        target: Vec<SpeedTarget>,
    }
    let parse = || -> Result<_> {
        let File { target: targets } = toml::from_str(&fs::read_to_string(path)?)?;
        for target @ SpeedTarget { name, .. } in &targets {
            ensure!(shapes.iter().any(|shape| target.covers(shape)), "`{name}` covers no shape");
            let is_used = |filter: &Filter| shapes.iter().any(|shape| filter.passes(shape));
            ensure!(target.rows.iter().all(is_used), "one of the `rows` of `{name}` fits no shape");
            let positive =
                [target.geomean].into_iter().chain(target.floor).all(|speedup| speedup > 0.0);
            ensure!(positive, "the speedups of `{name}` must be above 0");
        }
        Ok(targets)
    };
    parse().with_context(|| format!("cannot read `{}`", path.display()))
}

/// Worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum State {
    Missed,
    Unmeasured,
    Met,
}

pub struct Standing<'a> {
    pub target: &'a SpeedTarget,
    pub state: State,
    /// The rows that it covers, apart from those that cuBLASLt cannot run.
    pub rows: usize,
    /// Those with a current measurement, slowest first.
    pub measured: Vec<(&'a Shape, f64)>,
}

impl<'a> Standing<'a> {
    pub fn new(target: &'a SpeedTarget, shapes: &'a [Shape], results: Option<&Results>) -> Self {
        let (mut rows, mut measured) = (0, Vec::new());
        for shape in shapes.iter().filter(|shape| target.covers(shape)) {
            match results.and_then(|results| results.current(shape)) {
                Some(row) if let Some(speedup) = row.speedup => measured.push((shape, speedup)),
                Some(row) if !row.peer.is_empty() => continue,
                _ => {}
            }
            rows += 1;
        }
        measured.sort_by(|(_, a), (_, b)| a.total_cmp(b));
        let mut standing = Self { target, state: State::Unmeasured, rows, measured };
        // One row under the floor settles it; a mean needs them all.
        if standing.floor_ratio().is_some_and(|ratio| ratio < 1.0) {
            standing.state = State::Missed;
        } else if rows > 0 && standing.measured.len() == rows {
            standing.state = if standing.ratio() < 1.0 { State::Missed } else { State::Met };
        }
        standing
    }

    pub fn geomean(&self) -> Option<f64> {
        let logs: f64 = self.measured.iter().map(|(_, speedup)| speedup.ln()).sum();
        (!self.measured.is_empty()).then(|| (logs / self.measured.len() as f64).exp())
    }

    fn floor_ratio(&self) -> Option<f64> {
        Some(self.measured.first()?.1 / self.target.floor?)
    }

    /// What was measured over what is wanted, by the worse of mean and floor.
    pub fn ratio(&self) -> f64 {
        let by_mean = self.geomean().map_or(0.0, |geomean| geomean / self.target.geomean);
        by_mean.min(self.floor_ratio().unwrap_or(f64::INFINITY))
    }
}
