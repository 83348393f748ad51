//! Each row of a list of shapes is a benchmark.

pub mod comparison;
mod roofline;
pub mod variants;

use anyhow::{Context, Result, anyhow};
use tilebake::__private::split_of;
use tilebake::{Device, Gemm, Split};
use tilebake_host::reference::gemm::in_whole_blocks;

use self::roofline::roofline;
pub use self::roofline::work;
use super::fixture::{GemmFixture, Variant, timed_case};
use crate::files::to_cell;
use crate::harness::bench::{Bench, Benchmark, Column, Extents, ResultsFile, Setup};
use crate::harness::timing::{Rotation, copies_past_l2};
use crate::harness::verify::AnyKernel;
use crate::kernels::{Kernels, ON_THE_SPOT, Pick};
use crate::measurements::Row;
use crate::peers::Peers;
use crate::shapes::Shape;
use crate::target::Scale;

pub static RESULTS: ResultsFile = ResultsFile {
    name: "gemm",
    keys: "suite name m n k batch dtype math layout",
    others: "weights groups output scales epilogue column_major indexed_rows batch_invariant time_us spread peer_us \
             peer_spread speedup peer_first_us speedup_first plain_us speedup_plain tflops gb_per_s \
             roofline_share peak_tflops peak_gb_per_s note peer_variant kernel ptx_hash gpu driver peer",
    shown: &[
        Column::TIME,
        Column::SPREAD,
        Column::PEER,
        Column::SPEEDUP,
        Column("vs first", 2, |row| row.speedup_first),
        Column("TFLOP/s", 1, |row| row.tflops),
        Column("GB/s", 0, |row| row.gb_per_s),
        Column("roofline %", 0, |row| Some(100.0 * row.roofline_share?)),
        Column("plain us", 1, |row| row.plain_us),
    ],
};

impl Benchmark for Shape {
    fn peer(&self, peers: &Peers) -> Result<String> {
        Ok(peers.cublaslt()?.name())
    }

    fn results_file(&self) -> &'static ResultsFile {
        &RESULTS
    }

    fn row(&self) -> Row {
        let [m, n, k] = self.size;
        Row {
            suite: to_cell(&self.suite),
            name: to_cell(&self.name),
            m,
            n,
            k,
            batch: self.batch,
            dtype: self.dtype.to_owned(),
            math: self.math.name().to_owned(),
            layout: self.layout.name().to_owned(),
            weights: self.weights.map(|weights| weights.to_string()).unwrap_or_default(),
            groups: self.groups,
            output: self.output.name().to_owned(),
            scales: self.scales.name().to_owned(),
            epilogue: self.epilogue.name().to_owned(),
            column_major: self.column_major.to_string(),
            indexed_rows: self.indexed_rows.to_string(),
            batch_invariant: self.batch_invariant.to_string(),
            ..Row::default()
        }
    }

    fn extents(&self) -> Option<Extents> {
        Some(Extents { m: self.size[0], weight_bytes: self.weight_bytes(), batch: self.batch })
    }

    fn stock_kernel(&self, device: Device, _: &Row) -> Option<&'static dyn AnyKernel> {
        Some(pick(&Kernels::stock(), self, device).ok()?.ok()?.choice.kernel())
    }

    fn measure(&self, bench: &Bench, row: &mut Row) -> Result<()> {
        let pick = match pick(&bench.kernels, self, bench.gpu.device())? {
            Ok(pick) => pick,
            Err(reason) => {
                row.add_note(&reason);
                return Ok(());
            }
        };
        let kernel = pick.choice.kernel();
        row.set_kernel(kernel.name(), kernel.ptx());
        if pick.is_on_the_spot {
            row.add_note(ON_THE_SPOT);
        }
        if self.groups.is_some() {
            row.add_note("the peer has no groups");
        }

        let roofline = roofline(bench, &self.gemm()).context("cannot measure the roofline")?;
        let (gemm, plain) = match bench.scale {
            Scale::Full => (self.gemm(), variant_of(pick)),
            Scale::Rehearsal => shrunken(bench, pick)?,
        };
        let work = work(&gemm);
        let rotation = rotation(bench, &gemm, roofline.floor_us(work));
        let fixture = GemmFixture::new(&bench.stream, &timed_case(gemm), rotation.copies)?;
        let setup = Setup::new(fixture, rotation, plain, work);
        let dependent = plain.dependent(&bench.gpu);
        bench.time(Setup { dependent, roofline: Some(roofline), ..setup }, row)
    }
}

/// As [`Kernels::pick`], except that an empty product has nothing to time.
pub fn pick(kernels: &Kernels, shape: &Shape, device: Device) -> Result<Result<Pick, String>> {
    if shape.batch == 0 || shape.size.contains(&0) {
        return Ok(Err("the product is empty".to_owned()));
    }
    kernels.pick(device, shape.gemm())
}

fn variant_of(pick: Pick) -> Variant {
    Variant::plain(pick.choice.kernel(), split_of(&pick.choice))
}

/// For a product that is no row, and so has nothing to do with a manifest.
fn stock_variant(bench: &Bench, gemm: Gemm) -> Result<Variant> {
    let pick = Kernels::stock().pick(bench.gpu.device(), gemm)?;
    pick.map(variant_of).map_err(|reason| anyhow!(reason))
}

/// A small product like the chosen one. It is on the same kernel, unless that has a larger shape.
fn shrunken(bench: &Bench, pick: Pick) -> Result<(Gemm, Variant)> {
    let gemm = pick.choice.gemm();
    // Sides that differ, and keep their alignment.
    let shrink = |side: usize, most: usize| side.min(most + side % 16);
    let small = gemm.with_m(shrink(gemm.m(), 16)).with_n(shrink(gemm.n(), 32));
    let small = small.with_k(shrink(gemm.k(), 48)).with_batch(gemm.batches()[1].min(2));
    let small = in_whole_blocks(small);
    let variant = if small == gemm {
        variant_of(pick)
    } else if pick.choice.kernel().is_specialised() {
        stock_variant(bench, small)?
    } else {
        Variant::plain(pick.choice.kernel(), Split::Auto)
    };
    Ok((small, variant))
}

fn rotation(bench: &Bench, gemm: &Gemm, floor_us: f64) -> Rotation {
    bench.rotation(copies(gemm, bench.gpu.device()), floor_us)
}

/// A product comes back to its operands, so however large they are, one copy would not do.
fn copies(gemm: &Gemm, device: Device) -> usize {
    copies_past_l2(work(gemm).bytes, device).max(2)
}

#[cfg(test)]
mod tests {
    use tilebake::{DType, Layout};

    use super::*;
    use crate::harness::bench::{MOST_COPIES, REPLAY_MICROSECONDS, Roofline, Work, full_rotation};

    /// 800 TFLOP/s and 3 TB/s.
    const ROOFLINE: Roofline = Roofline { flops_per_us: 8e8, bytes_per_us: 3e6 };

    #[test]
    fn a_copy_is_out_of_l2_before_its_next_turn() {
        let l2_bytes = f64::from(Device::H100.hardware().l2_bytes);
        for [m, n, k] in [[8, 32, 2880], [8, 4096, 4096], [1, 256_000, 3584], [8192; 3], [256; 3]] {
            let gemm = Gemm::new(m, n, k, DType::Bf16, Layout::NT);
            let floor_us = ROOFLINE.floor_us(work(&gemm));
            let Rotation { copies, launches } =
                full_rotation(copies(&gemm, Device::H100), floor_us);
            assert!((copies - 1) as f64 * work(&gemm).bytes >= 3.0 * l2_bytes, "{gemm}");
            assert!(launches.is_multiple_of(copies) && launches <= MOST_COPIES, "{gemm}");
            assert!(launches as f64 * (floor_us + 2.0) >= REPLAY_MICROSECONDS / 2.0, "{gemm}");
        }
    }

    #[test]
    fn work_counts_each_product_of_a_batch() {
        let gemm = Gemm::new(1000, 1000, 1000, DType::F16, Layout::NN).with_batch(2);
        let Work { flops, bytes } = work(&gemm);
        assert_eq!((flops, bytes), (Some(4e9), 12e6));
    }
}
