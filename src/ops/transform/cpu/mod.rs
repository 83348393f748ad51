//! Transforms under `--device cpu`.

use anyhow::{Result, ensure};
use tilebake::cpu::Cpu;
use tilebake::{DType, Transform};
use tilebake_host::cpu::cold_bytes;
use tilebake_host::cpu::transform::{Case, Fixture};

use super::fixture::benchmark_name;
use crate::harness::bench::ResultsFile;
use crate::harness::cpu::{BANDWIDTH, Battery, CpuBenchmark, against_a_copy};
use crate::kernels::Kernels;
use crate::measurements::Row;
use crate::stock;
use crate::target::Scale;

const TIMED_COLUMNS: usize = 4096;

/// A loop takes 32 items at a time, aligns from 512 on, and threads share pieces of 16,384.
fn cases() -> [(&'static str, Case); 7] {
    let case = Case::new;
    [
        ("no items", case(0, 5)),
        ("rows of one", case(5, 1)),
        ("short rows, with extremes", Case { extremes: true, ..case(40, 3) }),
        ("unaligned rows with gaps", Case { gap: 3, ..case(6, 77) }),
        ("aligning, on whole numbers", Case { is_whole: true, gap: 1, ..case(2, 600) }),
        ("in place", Case { in_place: true, ..case(7, 64) }),
        ("a row that threads share", case(1, 33_001)),
    ]
}

pub fn batteries(kernels: &Kernels) -> Vec<Battery> {
    let entries = tilebake::cpu::__private::tables(&stock::CPU_SET).transforms;
    let in_stock = || entries.iter().map(|entry| entry.transform);
    let declared =
        kernels.cpu_configs::<Transform>().map_or_else(|| in_stock().collect(), <[_]>::to_vec);
    let battery = |transform: Transform| {
        let run = move |cpu: &Cpu, &case: &Case| {
            let [mut shared, mut alone] = [(); 2].map(|()| Fixture::new(transform, case));
            shared.run(&cpu.clone().with_threads(3))?;
            shared.compare()?;
            alone.run(&cpu.clone().with_threads(1))?;
            ensure!(shared.has_the_bits_of(&alone), "one thread gave other bits than three");
            Ok(())
        };
        let is_same = |own: Transform| own.without_len() == transform.without_len();
        Battery::new(format!("{}_{}", transform.name(), transform.dtype()), cases(), run)
            .if_in_stock(in_stock().any(is_same))
    };
    declared.into_iter().map(battery).collect()
}

struct Stock(Transform);

pub fn benchmarks() -> Vec<Box<dyn CpuBenchmark>> {
    let transforms = [
        stock::FILL.with_dtype(DType::F32),
        stock::COPY,
        stock::CAST,
        stock::TRIAD.with_dtype(DType::F32),
        stock::TRIAD.with_dtype(DType::Bf16),
        stock::AXPY.with_dtype(DType::F64),
        stock::GELU.with_dtype(DType::Bf16),
        stock::SILU_MUL,
        stock::RMS_NORM,
        stock::SOFTMAX,
    ];
    transforms.map(|transform| Box::new(Stock(transform)) as _).into()
}

impl Stock {
    /// As many as leave nothing in the caches.
    fn rows(&self) -> usize {
        cold_bytes() / self.0.with_len(TIMED_COLUMNS).traffic_bytes() as usize
    }
}

impl CpuBenchmark for Stock {
    fn results_file(&self) -> &'static ResultsFile {
        &BANDWIDTH
    }

    fn row(&self) -> Row {
        Row {
            suite: "transform".to_owned(),
            name: benchmark_name(self.0),
            dtype: self.0.output_dtype(0).unwrap_or(self.0.dtype()).name().to_owned(),
            size: self.rows() * TIMED_COLUMNS,
            ..Row::default()
        }
    }

    fn measure(&self, cpu: &Cpu, scale: Scale, row: &mut Row) -> Result<()> {
        let mut fixture =
            Fixture::new(self.0, Case::new(scale.pick(self.rows(), 2), TIMED_COLUMNS));
        fixture.run(cpu)?;
        fixture.compare()?;
        if scale == Scale::Rehearsal {
            return Ok(());
        }
        let bytes = fixture.transform.traffic_bytes() as usize;
        against_a_copy(Box::new(|| fixture.run(cpu)), bytes, row)
    }
}
