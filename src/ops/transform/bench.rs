//! The benchmarks of the stock transforms.

use anyhow::Result;
use tilebake::{DType, Device, Transform};

use super::Case;
use super::fixture::{TransformFixture, benchmark_name};
use crate::harness::bench::{Bench, Benchmark, Column, ResultsFile, Setup, Work};
use crate::harness::verify::AnyKernel;
use crate::measurements::Row;
use crate::stock;

const ITEMS: usize = 1 << 28;
/// More than one block, and a ragged end.
const REHEARSED_ITEMS: usize = 5003;

/// It has the same columns as that of SpMV.
pub static RESULTS: ResultsFile = ResultsFile {
    name: "transform",
    keys: "suite name dtype size",
    others: "time_us spread peer_us peer_spread speedup peer_variant gflops gb_per_s copy_gb_per_s \
             copy_share even_us even_share rows entries longest_row deviation local note kernel \
             ptx_hash gpu driver peer",
    shown: &[
        Column::TIME,
        Column::SPREAD,
        Column::PEER,
        Column::SPEEDUP,
        Column::BANDWIDTH,
        Column::COPY_SHARE,
    ],
    peer: |peers| Ok(peers.cub()?.name()),
};

struct Stock {
    name: String,
    transform: Transform,
}

pub fn all() -> Vec<Box<dyn Benchmark>> {
    let transforms = [
        stock::FILL.with_dtype(DType::F32),
        stock::COPY,
        stock::CAST,
        stock::TRIAD.with_dtype(DType::F32),
        stock::TRIAD.with_dtype(DType::Bf16),
        stock::AXPY.with_dtype(DType::F64),
        stock::GELU.with_dtype(DType::Bf16),
        stock::SILU_MUL,
    ];
    let benchmark = |transform| Box::new(Stock { name: benchmark_name(transform), transform }) as _;
    transforms.map(benchmark).into()
}

impl Benchmark for Stock {
    fn name(&self) -> &str {
        &self.name
    }

    fn results_file(&self) -> &'static ResultsFile {
        &RESULTS
    }

    fn row(&self) -> Row {
        let dtype = self.transform.output_dtype(0).unwrap_or(self.transform.dtype());
        Row {
            suite: RESULTS.name.to_owned(),
            name: self.name.clone(),
            dtype: dtype.name().to_owned(),
            size: ITEMS,
            ..Row::default()
        }
    }

    fn stock_kernel(&self, device: Device, _: &Row) -> Option<&'static dyn AnyKernel> {
        Some(stock::SET.select_transform(device, self.transform.with_len(ITEMS)).ok()?.kernel())
    }

    fn measure(&self, bench: &Bench, row: &mut Row) -> Result<()> {
        let len = bench.scale.pick(ITEMS, REHEARSED_ITEMS);
        let transform = self.transform.with_len(len);
        let kernel = bench.gpu.plan_transform(transform)?.kernel();
        row.set_kernel(kernel.name(), kernel.ptx());
        let work = Work { flops: None, bytes: transform.traffic_bytes() as f64 };
        let rotation = bench.rotation_for_pass(work.bytes);
        let fixture =
            TransformFixture::new(&bench.stream, transform, Case::periodic(len), rotation.copies)?;
        let setup = Setup {
            fixture,
            rotation,
            plain: kernel,
            dependent: None,
            even: None,
            work,
            roofline: None,
        };
        bench.time(setup, row)
    }
}
