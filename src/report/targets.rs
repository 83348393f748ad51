//! Speed targets, and how the measurements stand against them.

use std::path::Path;

use anyhow::{Result, ensure};
use serde::Deserialize;

use super::Results;
use crate::files::{self, from_cell};
use crate::harness::bench::{Benchmark, Extents};
use crate::measurements::{Row, geomean};

/// A figure that some of the timings should reach.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SpeedTarget {
    pub name: String,
    /// The folder in `measurements/`.
    pub device: String,
    #[serde(default)]
    pub figure: Figure,
    pub geomean: f64,
    /// The least for any one row.
    pub floor: Option<f64>,
    /// It covers the benchmarks that pass any one of these.
    rows: Vec<Filter>,
}

impl SpeedTarget {
    pub fn covers(&self, benchmark: &dyn Benchmark) -> bool {
        self.rows.iter().any(|filter| filter.passes(benchmark))
    }
}

/// A column of the results. More is better.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Figure {
    #[default]
    Speedup,
    CopyShare,
    EvenShare,
    ReadShare,
}

impl Figure {
    pub(super) fn of(self, row: &Row) -> Option<f64> {
        match self {
            Self::Speedup => row.speedup,
            Self::CopyShare => row.copy_share,
            Self::EvenShare => row.even_share,
            Self::ReadShare => row.read_share,
        }
    }
}

/// Each key that is given must hold. Ranges include both ends.
///
/// An SpMV or a transform passes only if its suite is named, and has no size to be in a range.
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
    fn passes(&self, benchmark: &dyn Benchmark) -> bool {
        let listed = |list: &Option<Vec<String>>, word: &str| {
            list.as_ref().is_none_or(|list| list.iter().any(|item| item == word))
        };
        let within = |range: Option<[usize; 2]>, value| {
            range.is_none_or(|[low, high]| (low..=high).contains(&value))
        };
        let fits = match benchmark.extents() {
            Some(Extents { m, weight_bytes, batch }) => {
                within(self.m, m)
                    && within(self.weight_bytes, weight_bytes)
                    && within(self.batch, batch)
            }
            None => self.suites.is_some() && [self.m, self.weight_bytes, self.batch] == [None; 3],
        };
        let row = benchmark.row();
        fits && listed(&self.suites, &from_cell(&row.suite))
            && listed(&self.names, &benchmark.name())
            && listed(&self.dtypes, &row.dtype)
    }
}

pub fn read(path: &Path, benchmarks: &[Box<dyn Benchmark>]) -> Result<Vec<SpeedTarget>> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct File {
        #[serde(default)]
        target: Vec<SpeedTarget>,
    }
    files::read_with(path, |text| {
        let File { target: targets } = toml::from_str(text)?;
        for target @ SpeedTarget { name, .. } in &targets {
            ensure!(benchmarks.iter().any(|it| target.covers(&**it)), "`{name}` covers no shape");
            let is_used = |filter: &Filter| benchmarks.iter().any(|it| filter.passes(&**it));
            ensure!(target.rows.iter().all(is_used), "one of the `rows` of `{name}` fits no shape");
            let positive =
                [target.geomean].into_iter().chain(target.floor).all(|speedup| speedup > 0.0);
            ensure!(positive, "the speedups of `{name}` must be above 0");
        }
        Ok(targets)
    })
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
    /// The rows that it covers, apart from those that the peer cannot run.
    pub rows: usize,
    /// Those with a current measurement, slowest first.
    pub measured: Vec<(&'a dyn Benchmark, f64)>,
}

impl<'a> Standing<'a> {
    pub fn new(
        target: &'a SpeedTarget,
        benchmarks: &'a [Box<dyn Benchmark>],
        results: Option<&Results>,
    ) -> Self {
        let (mut rows, mut measured) = (0, Vec::new());
        for benchmark in benchmarks.iter().map(Box::as_ref).filter(|&own| target.covers(own)) {
            let row = results.and_then(|results| results.current(benchmark));
            let has_peer = row.is_some_and(|row| !row.peer.is_empty());
            match row.and_then(|row| target.figure.of(row)) {
                Some(figure) => measured.push((benchmark, figure)),
                None if has_peer && target.figure == Figure::Speedup => continue,
                None => {}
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
        let figures = self.measured.iter().map(|&(_, figure)| figure);
        (!self.measured.is_empty()).then(|| geomean(figures))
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
