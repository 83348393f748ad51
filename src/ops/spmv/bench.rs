//! The benchmarks of SpMV, on generated matrices.

use std::sync::Arc;

use anyhow::{Result, ensure};
use tilebake::{DType, Device, Spmv, SpmvPlan};
use tilebake_host::sparse::generate::Structure;
use tilebake_host::sparse::{Matrix, traffic_bytes};
use tilebake_host::timing::Timing;

use super::Case;
use super::fixture::SpmvFixture;
use crate::harness::bench::{Bench, Benchmark, ResultsFile, Setup, Work};
use crate::harness::timing::Replay;
use crate::harness::verify::AnyKernel;
use crate::measurements::Row;
use crate::peers::Peers;
use crate::stock;

/// At the 4 bytes that an entry takes at the least, that is four times an H100's L2.
const ENTRIES: usize = 3 << 24;
/// A million rows.
const FULL_ROW_ENTRIES: usize = 4_000_000;
/// More than one block, and a ragged end.
const REHEARSED_ENTRIES: usize = 5003;
const SEED: u64 = 1;

pub static RESULTS: ResultsFile = ResultsFile::of_bandwidth("spmv");

struct Generated {
    structure: Structure,
    /// About how many.
    entries: usize,
    spmv: Spmv,
}

pub fn all() -> Vec<Box<dyn Benchmark>> {
    use DType::{Bf16, F16, F32, F64};

    let benchmark = |structure, entries, storage, compute| -> Box<dyn Benchmark> {
        Box::new(Generated { structure, entries, spmv: Spmv::new(storage, compute) })
    };
    let mut all = Vec::new();
    for structure in [Structure::Stencil, Structure::Banded, Structure::PowerLaw] {
        for (storage, compute) in [(F32, F32), (F64, F64), (F16, F32), (Bf16, F32)] {
            all.push(benchmark(structure, ENTRIES, storage, compute));
        }
    }
    all.push(benchmark(Structure::FullRow, FULL_ROW_ENTRIES, F32, F32));
    all
}

impl Benchmark for Generated {
    fn peer(&self, peers: &Peers) -> Result<String> {
        Ok(peers.cusparse()?.name())
    }

    fn results_file(&self) -> &'static ResultsFile {
        &RESULTS
    }

    fn row(&self) -> Row {
        Row {
            suite: RESULTS.name.to_owned(),
            name: format!("{}-{}", self.structure.name(), self.spmv.storage()),
            dtype: self.spmv.storage().name().to_owned(),
            size: self.entries,
            ..Row::default()
        }
    }

    /// It depends on the pattern, which is known only once the matrix has been generated.
    fn stock_kernel(&self, device: Device, row: &Row) -> Option<&'static dyn AnyKernel> {
        Some(stock::SET.select_spmv(device, self.spmv, row.pattern()?).ok()?.kernel())
    }

    fn measure(&self, bench: &Bench, row: &mut Row) -> Result<()> {
        let entries = bench.scale.pick(self.entries, REHEARSED_ENTRIES);
        let plan_for = |matrix: &Matrix| matrix.plan(&bench.gpu, self.spmv, &bench.stream);
        let matrix = self.structure.generate(entries, SEED);
        let plan = plan_for(&matrix)?;
        let kernel = plan.kernel();
        row.set_kernel(kernel.name(), kernel.ptx());
        row.set_pattern(plan.pattern());
        let work = Work { flops: Some(2.0 * matrix.entries() as f64), bytes: traffic_bytes(&plan) };
        // The fixture makes a plan for each copy.
        drop(plan);

        let rotation = bench.rotation_for_pass(work.bytes);
        let fixture_for = |matrix: Matrix| {
            SpmvFixture::new(&bench.stream, self.spmv, Case::timed(matrix.into()), rotation.copies)
        };
        let even = (self.structure == Structure::FullRow).then(|| {
            let matrix = Structure::Even.generate(entries, SEED);
            let kernel = plan_for(&matrix)?.kernel();
            anyhow::Ok((fixture_for(matrix)?, kernel))
        });
        let setup = Setup::new(fixture_for(matrix)?, rotation, kernel, work);
        bench.time(Setup { even: even.transpose()?, ..setup }, row)
    }
}

/// The time of one product in a run of them on the same buffers, so that L2 keeps what it can.
pub fn time(bench: &Bench, matrix: Arc<Matrix>, plan: &SpmvPlan, x: &[f64]) -> Result<Timing> {
    ensure!(x.len() == plan.pattern().columns(), "the plan is of another matrix");
    let vectors = [x.to_vec(), vec![0.0; plan.pattern().rows()]];
    let spmv = plan.kernel().spmv();
    let fixture = SpmvFixture::with_vectors(&bench.stream, spmv, Case::timed(matrix), vectors, 1)?;
    let rotation = bench.rotation_for_pass(traffic_bytes(plan));
    // SAFETY: the vectors have the plan's sizes and types, and the graph is dropped first.
    let enqueue = unsafe { fixture.enqueue(vec![plan.clone()]) }?;
    let replay = Replay::warmed_up(&bench.stream, rotation.launches, enqueue)?;
    Ok(bench.race(&[&|| replay.launch()], rotation, bench.rounds())?[0])
}
