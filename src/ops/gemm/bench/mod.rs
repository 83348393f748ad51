//! The row of a GEMM.

pub mod comparison;
pub mod roofline;
pub mod variants;

use anyhow::{Context, Result, anyhow};
use tilebake::{Choice, Device, Gemm, Plan};

use self::roofline::{Roofline, bytes, flops};
use super::Scale;
use crate::harness::bench::contest::{Outcome, run};
use crate::harness::bench::{Bench, MAX_LAUNCHES, Rotation, rounded};
use crate::harness::timing::Timing;
use crate::kernels::{Kernels, ON_THE_SPOT, Pick};
use crate::measurements::{GemmRow, ptx_hash};
use crate::peers::cublaslt::CublasLt;
use crate::shapes::Shape;

impl Bench {
    /// The name and version of the peer for GEMM, or why there is none.
    pub fn peer(&self) -> Result<String, &str> {
        self.cublaslt().map(CublasLt::name)
    }

    /// The row for a shape. One that we have no kernel for is no error: its row says so.
    pub fn measure(&self, shape: &Shape) -> Result<GemmRow> {
        let mut row =
            GemmRow { peer: self.peer().unwrap_or_default(), ..GemmRow::new(shape, &self.origin) };
        let pick = match self.pick(shape)? {
            Ok(pick) => pick,
            Err(reason) => {
                row.add_note(&reason);
                return Ok(row);
            }
        };
        let (kernel, gemm) = (pick.choice.kernel(), pick.forced());
        (row.kernel, row.ptx_hash) = (kernel.name().to_owned(), ptx_hash(kernel));
        if pick.is_on_the_spot {
            row.add_note(ON_THE_SPOT);
        }

        let roofline = self.ceilings.of(self, &gemm).context("cannot measure the roofline")?;
        let (plan, rotation) = match self.scale {
            Scale::Full => {
                let l2_bytes = self.gpu.device().hardware().l2_bytes;
                (
                    self.gpu.plan_with(kernel, gemm)?,
                    Rotation::new(bytes(&gemm), roofline.floor_us(&gemm), l2_bytes),
                )
            }
            Scale::Rehearsal => (self.shrunken(pick)?, Rotation::PAIR),
        };
        if rotation.copies == MAX_LAUNCHES {
            row.add_note("the operands are too small to keep out of L2");
        }
        let outcome = run(self, &plan, rotation)?;
        outcome.notes.iter().for_each(|note| row.add_note(note));
        if self.scale == Scale::Full {
            record(&mut row, &gemm, &outcome, roofline);
            return Ok(row);
        }
        if outcome.dependent.is_some() {
            row.add_note("with dependent launch too");
        }
        let sides = if outcome.peer.best.is_some() { "both sides" } else { "our side" };
        row.add_note(&format!("rehearsed on {sides}"));
        Ok(row)
    }

    /// As [`benchable`], among its own kernels.
    pub fn pick(&self, shape: &Shape) -> Result<Result<Pick, String>> {
        pick(&self.kernels, shape, self.gpu.device())
    }

    /// For a product that is no row, and so has nothing to do with a manifest.
    pub fn stock_plan(&self, gemm: Gemm) -> Result<Plan> {
        let pick = Kernels::stock().pick(self.gpu.device(), gemm)?.map_err(|why| anyhow!(why))?;
        Ok(self.gpu.plan_with(pick.choice.kernel(), gemm)?)
    }

    /// A small product like the chosen one. It is on the same kernel, unless that has a larger shape.
    fn shrunken(&self, pick: Pick) -> Result<Plan> {
        let (kernel, gemm) = (pick.choice.kernel(), pick.choice.gemm());
        // Sides that differ, and keep their alignment.
        let shrink = |side: usize, most: usize| side.min(most + side % 16);
        let small = gemm.with_m(shrink(gemm.m(), 16)).with_n(shrink(gemm.n(), 32));
        let small = small.with_k(shrink(gemm.k(), 48)).with_batch(gemm.batches()[1].min(2));
        match small {
            _ if small == gemm => Ok(self.gpu.plan_with(kernel, pick.forced())?),
            _ if kernel.is_specialised() => self.stock_plan(small),
            _ => Ok(self.gpu.plan_with(kernel, small)?),
        }
    }
}

/// As [`Kernels::pick`] of the stock set, except that an empty product has nothing to time.
pub fn benchable(shape: &Shape, device: Device) -> Result<Result<Choice, String>> {
    Ok(pick(&Kernels::stock(), shape, device)?.map(|pick| pick.choice))
}

fn pick(kernels: &Kernels, shape: &Shape, device: Device) -> Result<Result<Pick, String>> {
    if shape.batch == 0 || shape.size.contains(&0) {
        return Ok(Err("the product is empty".to_owned()));
    }
    kernels.pick(device, shape.gemm())
}

fn record(row: &mut GemmRow, gemm: &Gemm, outcome: &Outcome, roofline: Roofline) {
    let Timing { microseconds: time, spread } = outcome.best();
    (row.time_us, row.spread) = (rounded(time), rounded(spread));
    row.plain_us = rounded(outcome.plain.microseconds);
    if let Some((best, algorithm)) = &outcome.peer.best {
        (row.peer_us, row.peer_spread) = (rounded(best.microseconds), rounded(best.spread));
        row.speedup = rounded(best.microseconds / time);
        row.speedup_plain = rounded(best.microseconds / outcome.plain.microseconds);
        row.peer_variant.clone_from(algorithm);
    }
    if let Some(first) = outcome.peer.first {
        (row.peer_first_us, row.speedup_first) =
            (rounded(first.microseconds), rounded(first.microseconds / time));
    }
    (row.tflops, row.gb_per_s) =
        (rounded(flops(gemm) / time / 1e6), rounded(bytes(gemm) / time / 1e3));
    row.roofline_share = rounded(roofline.floor_us(gemm) / time);
    (row.peak_tflops, row.peak_gb_per_s) =
        (rounded(roofline.flops_per_us / 1e6), rounded(roofline.bytes_per_us / 1e3));
}

#[cfg(test)]
mod tests {
    use tilebake::{DType, Layout};

    use super::*;
    use crate::harness::bench::REPLAY_MICROSECONDS;
    use crate::harness::bench::contest::PeerTimes;

    /// 800 TFLOP/s and 3 TB/s.
    const ROOFLINE: Roofline = Roofline { flops_per_us: 8e8, bytes_per_us: 3e6 };
    const L2: u32 = 50 << 20;

    #[test]
    fn a_copy_is_out_of_l2_before_its_next_turn() {
        for [m, n, k] in [[8, 32, 2880], [8, 4096, 4096], [1, 256_000, 3584], [8192; 3], [256; 3]] {
            let gemm = Gemm::new(m, n, k, DType::Bf16, Layout::NT);
            let Rotation { copies, launches } =
                Rotation::new(bytes(&gemm), ROOFLINE.floor_us(&gemm), L2);
            assert!((copies - 1) as f64 * bytes(&gemm) >= 3.0 * f64::from(L2), "{gemm}");
            assert!(launches.is_multiple_of(copies) && launches <= MAX_LAUNCHES, "{gemm}");
            assert!(
                launches as f64 * (ROOFLINE.floor_us(&gemm) + 2.0) >= REPLAY_MICROSECONDS / 2.0,
                "{gemm}"
            );
        }
    }

    #[test]
    fn figures_follow_from_the_times() {
        let timing = |microseconds| Timing { microseconds, spread: 0.01 };
        let gemm = Gemm::new(1000, 1000, 1000, DType::F16, Layout::NN).with_batch(2);
        let mut outcome = Outcome {
            plain: timing(16.0),
            dependent: Some(timing(10.0)),
            peer: PeerTimes {
                best: Some((timing(12.0), "best".to_owned())),
                first: Some(timing(15.0)),
            },
            notes: Vec::new(),
        };
        let mut row = GemmRow::default();
        record(&mut row, &gemm, &outcome, ROOFLINE);
        assert_eq!([row.peer_us, row.speedup, row.speedup_first], [12.0, 1.2, 1.5].map(Some));
        assert_eq!([row.tflops, row.gb_per_s, row.roofline_share], [400.0, 1200.0, 0.5].map(Some));
        assert_eq!([row.plain_us, row.speedup_plain], [16.0, 0.75].map(Some));
        assert_eq!(row.peer_variant, "best");
        assert_eq!([row.peak_tflops, row.peak_gb_per_s], [800.0, 3000.0].map(Some));

        (outcome.peer, row) = (PeerTimes::default(), GemmRow::default());
        record(&mut row, &gemm, &outcome, ROOFLINE);
        assert_eq!([row.time_us, row.peer_us, row.speedup], [Some(10.0), None, None]);
        assert_eq!([row.plain_us, row.speedup_plain], [Some(16.0), None]);

        outcome.plain = timing(9.0);
        record(&mut row, &gemm, &outcome, ROOFLINE);
        assert_eq!([row.time_us, row.plain_us], [Some(9.0); 2]);
    }
}
