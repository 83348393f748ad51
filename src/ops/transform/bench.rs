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
const COLUMNS: usize = 4096;
/// The logits of one token of Llama 3.
const VOCABULARY: usize = 128_256;
/// More than one block, and a ragged end.
const REHEARSED_ITEMS: usize = 5003;

pub static RESULTS: ResultsFile = ResultsFile::of_bandwidth("transform");

/// It has its shape.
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
    let rows = [stock::RMS_NORM, stock::QUANTISE_ROWS, stock::GATHER_ROWS, stock::SCATTER_ROWS];
    let all = (transforms.map(|own| own.with_len(ITEMS)).into_iter())
        .chain(rows.map(|own| own.with_shape(ITEMS / COLUMNS, COLUMNS)))
        .chain([stock::ARGMAX, stock::SOFTMAX].map(|own| own.with_len(VOCABULARY)));
    all.map(|transform| Box::new(Stock(transform)) as _).collect()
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
            size: self.0.len(),
            ..Row::default()
        }
    }

    fn stock_kernel(&self, device: Device, _: &Row) -> Option<&'static dyn AnyKernel> {
        Some(stock::SET.select_transform(device, self.0).ok()?.kernel())
    }

    fn measure(&self, bench: &Bench, row: &mut Row) -> Result<()> {
        let rehearsed = match (self.0.rows(), self.0.has_rows()) {
            (1, true) => self.0.with_len(8 * REHEARSED_ITEMS),
            (1, false) => self.0.with_len(REHEARSED_ITEMS),
            _ => self.0.with_shape(3, COLUMNS),
        };
        let transform = bench.scale.pick(self.0, rehearsed);
        let case = Case { table_len: transform.len(), ..Case::periodic(transform.len()) };
        let kernel = bench.gpu.plan_transform(case.spaced(transform))?.kernel();
        row.set_kernel(kernel.name(), kernel.ptx());
        let work = Work { flops: None, bytes: transform.traffic_bytes() as f64 };
        let rotation = bench.rotation_for_pass(work.bytes);
        let fixture = TransformFixture::new(&bench.stream, transform, case, rotation.copies)?;
        bench.time(Setup::new(fixture, rotation, kernel, work), row)
    }
}
