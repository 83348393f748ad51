//! The benchmarks of the stock transforms.

use anyhow::Result;
use tilebake::{DType, Device, Transform};

use super::Case;
use super::fixture::{TransformFixture, benchmark_name};
use crate::harness::bench::{Bench, Benchmark, ResultsFile, Setup, Work};
use crate::harness::verify::AnyKernel;
use crate::measurements::Row;
use crate::peers::Peers;
use crate::stock;

const ITEMS: usize = 1 << 28;
/// More than one block, and a ragged end.
const REHEARSED_ITEMS: usize = 5003;

pub static RESULTS: ResultsFile = ResultsFile::of_bandwidth("transform");

struct Stock(Transform);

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
    transforms.map(|transform| Box::new(Stock(transform)) as _).into()
}

impl Benchmark for Stock {
    fn peer(&self, peers: &Peers) -> Result<String> {
        Ok(peers.cub()?.name())
    }

    fn results_file(&self) -> &'static ResultsFile {
        &RESULTS
    }

    fn row(&self) -> Row {
        let dtype = self.0.output_dtype(0).unwrap_or(self.0.dtype());
        Row {
            suite: RESULTS.name.to_owned(),
            name: benchmark_name(self.0),
            dtype: dtype.name().to_owned(),
            size: ITEMS,
            ..Row::default()
        }
    }

    fn stock_kernel(&self, device: Device, _: &Row) -> Option<&'static dyn AnyKernel> {
        Some(stock::SET.select_transform(device, self.0.with_len(ITEMS)).ok()?.kernel())
    }

    fn measure(&self, bench: &Bench, row: &mut Row) -> Result<()> {
        let len = bench.scale.pick(ITEMS, REHEARSED_ITEMS);
        let transform = self.0.with_len(len);
        let kernel = bench.gpu.plan_transform(transform)?.kernel();
        row.set_kernel(kernel.name(), kernel.ptx());
        let work = Work { flops: None, bytes: transform.traffic_bytes() as f64 };
        let rotation = bench.rotation_for_pass(work.bytes);
        let fixture =
            TransformFixture::new(&bench.stream, transform, Case::periodic(len), rotation.copies)?;
        bench.time(Setup::new(fixture, rotation, kernel, work), row)
    }
}
