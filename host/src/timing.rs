//! Timing several contenders so that none is favoured by its turn, or by the caches.

use anyhow::Result;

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

/// How many copies of `bytes` put `cold_bytes` between two uses of one. A pass over more than that
/// evicts its own start, so one copy will do.
pub fn cold_copies(bytes: f64, cold_bytes: f64) -> usize {
    if bytes >= cold_bytes { 1 } else { ((cold_bytes / bytes).ceil() as usize).saturating_add(1) }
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
