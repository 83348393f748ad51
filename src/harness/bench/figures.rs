//! From times to the figures of a row.

use tilebake_host::timing::Timing;

use super::PeerTimes;
use crate::measurements::Row;

/// What one launch has to do.
#[derive(Clone, Copy, Debug)]
pub struct Work {
    /// Nothing, where it is not counted.
    pub flops: Option<f64>,
    /// Each input read once, and each output written once.
    pub bytes: f64,
}

/// The ceilings for one kind of arithmetic, as measured in the same run.
#[derive(Clone, Copy, Debug)]
pub struct Roofline {
    pub flops_per_us: f64,
    pub bytes_per_us: f64,
}

impl Roofline {
    /// The least time that the work could take.
    pub fn floor_us(self, work: Work) -> f64 {
        (work.flops.unwrap_or(0.0) / self.flops_per_us).max(work.bytes / self.bytes_per_us)
    }
}

/// Each is that of one launch.
pub(super) struct Times {
    pub plain: Timing,
    pub dependent: Option<Timing>,
    pub peer: PeerTimes,
    pub even: Option<Timing>,
    pub read: Option<Timing>,
    pub copy_bytes_per_us: Option<f64>,
}

impl Times {
    pub fn record(&self, row: &mut Row, work: Work, roofline: Option<Roofline>) {
        let plain_us = self.plain.microseconds;
        // The faster way to launch. The peer too starts early where it can.
        let best = self.dependent.filter(|own| own.microseconds < plain_us).unwrap_or(self.plain);
        let time = best.microseconds;
        row.time_us = rounded(time);
        row.spread = rounded(best.spread);
        row.plain_us = rounded(plain_us);
        row.gflops = work.flops.and_then(|flops| rounded(flops / time / 1e3));
        row.tflops = work.flops.and_then(|flops| rounded(flops / time / 1e6));
        row.gb_per_s = rounded(work.bytes / time / 1e3);
        if let Some((peer, variant)) = &self.peer.best {
            row.peer_us = rounded(peer.microseconds);
            row.peer_spread = rounded(peer.spread);
            row.speedup = rounded(peer.microseconds / time);
            row.speedup_plain = rounded(peer.microseconds / plain_us);
            row.peer_variant.clone_from(variant);
        }
        if let Some(first) = self.peer.first_choice {
            row.peer_first_us = rounded(first.microseconds);
            row.speedup_first = rounded(first.microseconds / time);
        }
        if let Some(even) = self.even {
            row.even_us = rounded(even.microseconds);
            row.even_share = rounded(even.microseconds / time);
        }
        if let Some(read) = self.read {
            row.read_us = rounded(read.microseconds);
            row.read_share = rounded(read.microseconds / time);
        }
        if let Some(bytes_per_us) = self.copy_bytes_per_us {
            row.copy_gb_per_s = rounded(bytes_per_us / 1e3);
            row.copy_share = rounded(work.bytes / time / bytes_per_us);
        }
        if let Some(roofline) = roofline {
            row.roofline_share = rounded(roofline.floor_us(work) / time);
            row.peak_tflops = rounded(roofline.flops_per_us / 1e6);
            row.peak_gb_per_s = rounded(roofline.bytes_per_us / 1e3);
        }
    }
}

/// A figure as a row holds it.
fn rounded(figure: f64) -> Option<f64> {
    Some((figure * 1e4).round() / 1e4)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn timing(microseconds: f64) -> Timing {
        Timing { microseconds, spread: 0.01, best_us: microseconds }
    }

    #[test]
    fn figures_follow_from_the_times_and_the_roofline() {
        let peers = [(timing(15.0), "first", true), (timing(12.0), "best", false)];
        let mut times = Times {
            plain: timing(16.0),
            dependent: Some(timing(10.0)),
            peer: PeerTimes::of(peers.into_iter()),
            even: None,
            read: None,
            copy_bytes_per_us: None,
        };
        let row_of = |times: &Times| {
            let mut row = Row::default();
            let roofline = Roofline { flops_per_us: 8e8, bytes_per_us: 3e6 };
            times.record(&mut row, Work { flops: Some(4e9), bytes: 12e6 }, Some(roofline));
            row
        };
        let row = row_of(&times);
        assert_eq!([row.peer_us, row.speedup, row.speedup_first], [12.0, 1.2, 1.5].map(Some));
        assert_eq!([row.tflops, row.gb_per_s, row.roofline_share], [400.0, 1200.0, 0.5].map(Some));
        assert_eq!([row.plain_us, row.speedup_plain], [16.0, 0.75].map(Some));
        assert_eq!(row.peer_variant, "best");
        assert_eq!([row.peak_tflops, row.peak_gb_per_s], [800.0, 3000.0].map(Some));

        times.peer = PeerTimes::default();
        let row = row_of(&times);
        assert_eq!([row.time_us, row.peer_us, row.speedup], [Some(10.0), None, None]);
        assert_eq!([row.plain_us, row.speedup_plain], [Some(16.0), None]);

        times.plain = timing(9.0);
        let row = row_of(&times);
        assert_eq!([row.time_us, row.plain_us], [Some(9.0); 2]);
    }

    #[test]
    fn figures_follow_from_the_times_and_the_yardsticks() {
        let peers = [(timing(150.0), "slow", true), (timing(125.0), "fast", false)];
        let times = Times {
            plain: timing(100.0),
            dependent: None,
            peer: PeerTimes::of(peers.into_iter()),
            even: Some(timing(90.0)),
            read: Some(timing(70.0)),
            copy_bytes_per_us: Some(2.5e6),
        };
        let mut row = Row::default();
        times.record(&mut row, Work { flops: Some(5e7), bytes: 2e8 }, None);
        assert_eq!((row.peer_us, row.peer_variant.as_str()), (Some(125.0), "fast"));
        assert_eq!([row.speedup, row.even_share, row.copy_share], [1.25, 0.9, 0.8].map(Some));
        assert_eq!([row.read_us, row.read_share], [70.0, 0.7].map(Some));
        assert_eq!([row.gflops, row.gb_per_s, row.copy_gb_per_s], [500., 2000., 2500.].map(Some));
    }
}
