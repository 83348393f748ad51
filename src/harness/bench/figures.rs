//! SpMV and transforms, which stream through memory: ours against a peer and a plain copy.

use anyhow::Result;
use cudarc::driver::CudaGraph;
use tilebake::Error;

pub use super::benchmark::{Suite, Task, Workload};
use super::copy::DeviceCopy;
use super::{Bench, L2_TURNOVERS, Rotation, rounded};
use crate::harness::timing::{Timing, race};
use crate::measurements::StreamingRow;
use crate::ops::gemm::Scale;

/// Graphs that have given the right result.
pub struct Entrants<'a> {
    pub ours: &'a CudaGraph,
    /// Ours on an even matrix of the same size.
    pub even: Option<&'a CudaGraph>,
    pub peers: &'a [(String, CudaGraph)],
}

impl Bench {
    /// The name and version of a suite's peer, or why there is none.
    pub fn peer_of(&self, suite: Suite) -> Result<String, &str> {
        match suite {
            Suite::Spmv => self.cusparse().map(|library| library.name()),
            Suite::Transform => self.cub().map(|library| library.name()),
        }
    }

    /// The row for a workload. One that we have no kernel for is no error: its row says so.
    pub fn measure_streaming(&self, workload: &Workload) -> Result<StreamingRow> {
        let peer = self.peer_of(workload.suite()).unwrap_or_default();
        let mut row = StreamingRow { peer, ..StreamingRow::new(workload, &self.origin) };
        // A rehearsal has more than one block, and a ragged end.
        let size = if self.scale == Scale::Full { workload.size } else { 5003 };
        let outcome = match workload.task {
            Task::Spmv(structure, spmv) => {
                crate::ops::spmv::bench::run(self, structure, spmv, size, &mut row)
            }
            Task::Transform(transform, formula) => crate::ops::transform::bench::run(
                self,
                &workload.name,
                transform.with_len(size),
                formula,
                &mut row,
            ),
        };
        match outcome {
            Err(error) if matches!(error.downcast_ref(), Some(Error::NoKernel(_))) => {
                row.add_note(&error.to_string());
            }
            other => other?,
        }
        Ok(row)
    }

    /// For launches that move this many bytes.
    pub fn rotation(&self, bytes: f64) -> Rotation {
        if self.scale == Scale::Rehearsal {
            return Rotation::PAIR;
        }
        let hardware = self.gpu.device().hardware();
        let floor_us = bytes / (1e3 * f64::from(hardware.dram_gb_per_s.max(1)));
        // So long a stream puts its own start out of L2.
        if bytes >= L2_TURNOVERS * f64::from(hardware.l2_bytes) {
            return Rotation::of_copies(1, floor_us);
        }
        Rotation::new(bytes, floor_us, hardware.l2_bytes)
    }

    /// Times the entrants and a copy of as many bytes in the same rounds, and fills in the row.
    pub fn settle(
        &self,
        Entrants { ours, even, peers }: Entrants<'_>,
        bytes: f64,
        rotation: Rotation,
        row: &mut StreamingRow,
    ) -> Result<()> {
        let copy = DeviceCopy::new(&self.stream, bytes as usize, rotation)?;
        let others = even.into_iter().chain(peers.iter().map(|(_, graph)| graph));
        let graphs: Vec<_> = [ours].into_iter().chain(others).collect();
        let timings = race(graphs.len() + 1, self.rounds, |index| {
            let time = match graphs.get(index) {
                Some(graph) => self.stopwatch.time(graph),
                None => self.stopwatch.time_work(|| copy.enqueue()),
            };
            Ok(time? / rotation.launches as f64)
        })?;
        if self.scale == Scale::Rehearsal {
            let sides = if peers.is_empty() { "our side" } else { "both sides" };
            row.add_note(&format!("rehearsed on {sides}"));
            return Ok(());
        }
        let names = peers.iter().map(|(name, _)| name.as_str());
        let outcome = Outcome {
            ours: timings[0],
            even: even.map(|_| timings[1]),
            peers: names.zip(timings[graphs.len() - peers.len()..].iter().copied()).collect(),
            copy_bytes_per_us: copy.traffic_bytes() / timings[graphs.len()].microseconds,
        };
        outcome.record(row, bytes);
        Ok(())
    }
}

pub struct Outcome<'a> {
    ours: Timing,
    even: Option<Timing>,
    peers: Vec<(&'a str, Timing)>,
    copy_bytes_per_us: f64,
}

impl Outcome<'_> {
    pub fn record(&self, row: &mut StreamingRow, bytes: f64) {
        let time = self.ours.microseconds;
        (row.time_us, row.spread) = (rounded(time), rounded(self.ours.spread));
        let best = self.peers.iter().min_by(|a, b| a.1.microseconds.total_cmp(&b.1.microseconds));
        if let Some(&(variant, best)) = best {
            (row.peer_us, row.peer_spread) = (rounded(best.microseconds), rounded(best.spread));
            (row.speedup, row.peer_variant) = (rounded(best.microseconds / time), variant.into());
        }
        if let Some(even) = self.even.map(|even| even.microseconds) {
            (row.even_us, row.even_share) = (rounded(even), rounded(even / time));
        }
        row.gflops = row.entries.and_then(|entries| rounded(2.0 * entries as f64 / time / 1e3));
        row.gb_per_s = rounded(bytes / time / 1e3);
        row.copy_gb_per_s = rounded(self.copy_bytes_per_us / 1e3);
        row.copy_share = rounded(bytes / time / self.copy_bytes_per_us);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_follow_from_the_times() {
        let timing = |microseconds| Timing { microseconds, spread: 0.01 };
        let outcome = Outcome {
            ours: timing(100.0),
            even: Some(timing(90.0)),
            peers: vec![("slow", timing(150.0)), ("fast", timing(125.0))],
            copy_bytes_per_us: 2.5e6,
        };
        let mut row = StreamingRow { entries: Some(25_000_000), ..StreamingRow::default() };
        outcome.record(&mut row, 2e8);
        assert_eq!((row.peer_us, row.peer_variant.as_str()), (Some(125.0), "fast"));
        assert_eq!([row.speedup, row.even_share, row.copy_share], [1.25, 0.9, 0.8].map(Some));
        assert_eq!([row.gflops, row.gb_per_s, row.copy_gb_per_s], [500., 2000., 2500.].map(Some));
    }
}
