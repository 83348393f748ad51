//! Timing several contenders so that none is favoured by its turn.

mod replay;
mod rotation;

use std::sync::Arc;

use anyhow::Result;
use cudarc::driver::sys::CUevent_flags;
use cudarc::driver::{CudaEvent, CudaStream};

pub use self::replay::{Enqueue, Replay, run_once};
pub use self::rotation::{Rotation, cold_copies, copies_past_l2};

/// The median of some times, and their interquartile range as a share of it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Timing {
    pub microseconds: f64,
    pub spread: f64,
    /// The least, which other work on the machine has disturbed least.
    pub best_us: f64,
}

impl Timing {
    fn of(mut samples: Vec<f64>) -> Self {
        samples.sort_by(f64::total_cmp);
        let quantile = |share: f64| {
            let at = share * (samples.len() - 1) as f64;
            let (below, above) = (samples[at.floor() as usize], samples[at.ceil() as usize]);
            below + (above - below) * at.fract()
        };
        let median = quantile(0.5);
        let spread = (quantile(0.75) - quantile(0.25)) / median;
        Self { microseconds: median, spread, best_us: samples[0] }
    }
}

/// Times each contender once in each round. Rounds are numbered from 0, and there is at least one.
///
/// Clocks sink as a GPU warms, so the order turns round after each round, and starts one further
/// on after each pair of rounds.
pub fn race(
    contenders: usize,
    rounds: impl Iterator<Item = usize>,
    mut time: impl FnMut(usize) -> Result<f64>,
) -> Result<Vec<Timing>> {
    let mut samples = vec![Vec::new(); contenders];
    for round in rounds {
        for turn in 0..contenders {
            let place = if round % 2 == 0 { turn } else { contenders - 1 - turn };
            let contender = (place + round / 2) % contenders;
            samples[contender].push(time(contender)?);
        }
    }
    Ok(samples.into_iter().map(Timing::of).collect())
}

/// Device events around the replay of a graph.
pub struct Stopwatch {
    stream: Arc<CudaStream>,
    start: CudaEvent,
    end: CudaEvent,
    /// In a rehearsal the events are recorded, but there is nothing to read from them.
    reads: bool,
}

impl Stopwatch {
    pub fn new(stream: &Arc<CudaStream>, reads: bool) -> Result<Self> {
        let event = || stream.context().new_event(Some(CUevent_flags::CU_EVENT_DEFAULT));
        Ok(Self { stream: Arc::clone(stream), start: event()?, end: event()?, reads })
    }

    /// The microseconds of what `enqueue` puts on the stream, or NaN in a rehearsal.
    ///
    /// An untimed replay goes first. The GPU is then busy while the timed one is submitted, and in
    /// the state that this contender leaves it in.
    pub fn time(&self, enqueue: impl Fn() -> Result<()>) -> Result<f64> {
        enqueue()?;
        self.start.record(&self.stream)?;
        enqueue()?;
        self.end.record(&self.stream)?;
        self.end.synchronize()?;
        Ok(if self.reads {
            f64::from(self.start.elapsed_ms(&self.end)?) * 1000.0
        } else {
            f64::NAN
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_drifting_clock_favours_nobody() {
        for contenders in 2..=5 {
            let mut now = 100.0;
            let timings = race(contenders, 0..20, |_| {
                now += 0.01;
                Ok(now)
            });
            let times: Vec<_> = timings.unwrap().iter().map(|timing| timing.microseconds).collect();
            let step = 0.01 * contenders as f64;
            assert!(times.iter().all(|time| (time - times[0]).abs() < step), "{times:?}");
        }
    }

    #[test]
    fn each_contender_takes_each_place_equally_often() {
        let mut order = Vec::new();
        race(3, 0..6, |contender| {
            order.push(contender);
            Ok(1.0)
        })
        .unwrap();
        assert_eq!(order, [0, 1, 2, 2, 1, 0, 1, 2, 0, 0, 2, 1, 2, 0, 1, 1, 0, 2]);
    }

    #[test]
    fn an_outlier_moves_neither_median_nor_spread() {
        let timing = Timing::of(vec![11.0, 9.0, 500.0, 10.0, 8.0]);
        assert_eq!(timing, Timing { microseconds: 10.0, spread: 0.2, best_us: 8.0 });
    }
}
