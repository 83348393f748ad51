//! The least time that a product could take on this GPU, from ceilings measured in the same run.

use anyhow::Result;
use tilebake::{DType, Gemm, Layout, Math};
use tilebake_host::reference::gemm::{products, traffic_bytes};

use super::stock_variant;
use crate::harness::bench::{Bench, Contest, Roofline, Work};
use crate::harness::timing::Rotation;
use crate::ops::gemm::fixture::{GemmFixture, timed_case};

pub fn work(gemm: &Gemm) -> Work {
    Work { flops: Some(flops(gemm)), bytes: traffic_bytes(&timed_case(*gemm)) as f64 }
}

fn flops(gemm: &Gemm) -> f64 {
    let products = products(gemm) as f64 * f64::from(gemm.epilogue().products());
    2.0 * gemm.m() as f64 * gemm.n() as f64 * gemm.k() as f64 * products
}

pub fn roofline(bench: &Bench, gemm: &Gemm) -> Result<Roofline> {
    // Types of one width share a rate, and cuBLASLt does not multiply e5m2 by e5m2.
    let stand_ins = [(DType::F16, DType::Bf16), (DType::E5m2, DType::E4m3)];
    let stand_in = stand_ins.into_iter().find(|&(own, _)| own == gemm.dtype());
    let dtype = stand_in.map_or(gemm.dtype(), |(_, other)| other);
    let math = gemm.math();
    Ok(Roofline {
        bytes_per_us: bench.bandwidth()?,
        flops_per_us: bench
            .ceiling(&format!("{dtype} {math}"), || multiply_rate(bench, dtype, math))?,
    })
}

/// The peer on a large product.
fn multiply_rate(bench: &Bench, dtype: DType, math: Math) -> Result<f64> {
    // These two are so much slower that a smaller one takes as long.
    let side = if dtype == DType::F64 {
        2048
    } else if dtype == DType::F32 && math == Math::Full {
        4096
    } else {
        8192
    };
    let side = bench.scale.pick(side, 32);
    let gemm = Gemm::new(side, side, side, dtype, Layout::NT).with_math(math);
    let fixture = GemmFixture::new(&bench.stream, &timed_case(gemm), Rotation::PAIR.copies)?;
    let mut contest = Contest::new(bench, fixture, Rotation::PAIR);
    contest.enter_peers()?;
    if let Some((timing, _)) = contest.decide(&[], &[])?.1.best {
        return Ok(flops(&gemm) / timing.microseconds);
    }
    // Our kernel only stands in, so that a fault in it cannot spoil the rows of the others.
    let plain = stock_variant(bench, gemm)?;
    let variants = [plain].into_iter().chain(plain.dependent(&bench.gpu));
    let entrants = variants.map(|own| contest.enter_checked(&own)).collect::<Result<Vec<_>>>()?;
    let (timings, _) = contest.decide(&entrants, &[])?;
    Ok(flops(&gemm) / timings.iter().map(|timing| timing.microseconds).fold(f64::NAN, f64::min))
}
