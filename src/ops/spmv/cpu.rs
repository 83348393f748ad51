//! SpMV under `--device cpu`.

use anyhow::{Result, ensure};
use tilebake::cpu::{Cpu, SpmvPlan};
use tilebake::{DType, Spmv};

use super::battery::{self, Case, Values};
use crate::harness::bench::ResultsFile;
use crate::harness::cpu::{BANDWIDTH, Battery, CpuBenchmark, HostBuffer, against_a_copy};
use crate::kernels::Kernels;
use crate::measurements::Row;
use crate::reference::number::{from_bytes, to_bytes};
use crate::sparse::generate::Structure;
use crate::stock;
use crate::target::Scale;

/// At 6 bytes each, several times a last cache.
const ENTRIES: usize = 1 << 24;
const REHEARSED_ENTRIES: usize = 5003;

/// A case's plan and vectors.
struct Fixture<'a> {
    case: &'a Case,
    plan: SpmvPlan,
    compute: DType,
    values: [Vec<f64>; 2],
    x: HostBuffer,
    y: HostBuffer,
}

impl<'a> Fixture<'a> {
    fn new(cpu: &Cpu, spmv: Spmv, case: &'a Case) -> Result<Self> {
        let plan = cpu.plan_spmv(spmv, &case.matrix.csr()?)?.scaled(case.alpha, case.beta);
        let compute = spmv.compute();
        let values = case.vectors(compute);
        let [x, y] =
            values.each_ref().map(|own| HostBuffer::new(&to_bytes(compute, own.iter().copied())));
        Ok(Self { case, plan, compute, values, x, y })
    }

    fn run(&mut self, scratch: &mut tilebake::cpu::Workspace) -> Result<()> {
        Ok(match self.compute == DType::F64 {
            true => self.plan.run::<f64>(scratch, self.x.elements(), self.y.elements_mut()),
            false => self.plan.run::<f32>(scratch, self.x.elements(), self.y.elements_mut()),
        }?)
    }

    fn check(&mut self, cpu: &Cpu) -> Result<()> {
        self.run(&mut cpu.workspace())?;
        let is_exact = matches!(self.case.values, Values::Integers | Values::Poisoned);
        let bound = if is_exact { 0.0 } else { self.plan.error_bound(1.0, 1.0) };
        let found = Vec::from_iter(from_bytes(self.compute, self.y.bytes()));
        self.case.compare([&self.values[0], &self.values[1]], &found, |_| bound)
    }
}

pub fn batteries(kernels: &Kernels) -> Vec<Battery> {
    let in_stock = || stock_tables().iter().map(|entry| Spmv::new(entry.types[0], entry.types[1]));
    let declared =
        kernels.cpu_configs::<Spmv>().map_or_else(|| in_stock().collect(), <[_]>::to_vec);
    let battery = |spmv: Spmv| {
        let run = move |cpu: &Cpu, case: &Case| {
            let mut fixture = Fixture::new(cpu, spmv, case)?;
            fixture.check(cpu)?;
            if case.values == Values::Random {
                let alone = cpu.clone().with_threads(1);
                let mut again = Fixture::new(&alone, spmv, case)?;
                again.run(&mut alone.workspace())?;
                ensure!(again.y == fixture.y, "one thread gave other bits");
            }
            Ok(())
        };
        let cases = battery::for_the_cpu().into_iter().map(|case| (case.name, case));
        Battery::new(format!("spmv_{}_{}", spmv.storage(), spmv.compute()), cases, run)
    };
    declared.into_iter().map(battery).collect()
}

fn stock_tables() -> &'static [tilebake::cpu::__private::SpmvEntry] {
    tilebake::cpu::__private::tables(&stock::CPU_SET).spmvs
}

struct Generated(Structure, Spmv);

pub fn benchmarks() -> Vec<Box<dyn CpuBenchmark>> {
    let types = [DType::F32, DType::F64, DType::F16].map(|own| Spmv::new(own, own.sum_type()));
    let of_structure = |structure| types.map(|spmv| Box::new(Generated(structure, spmv)) as _);
    [Structure::Stencil, Structure::Banded, Structure::PowerLaw]
        .into_iter()
        .flat_map(of_structure)
        .collect()
}

impl CpuBenchmark for Generated {
    fn results_file(&self) -> &'static ResultsFile {
        &BANDWIDTH
    }

    fn row(&self) -> Row {
        Row {
            suite: "spmv".to_owned(),
            name: format!("{}-{}", self.0.name(), self.1.storage()),
            dtype: self.1.storage().name().to_owned(),
            size: ENTRIES,
            ..Row::default()
        }
    }

    fn measure(&self, cpu: &Cpu, scale: Scale, row: &mut Row) -> Result<()> {
        let case = Case::timed(self.0.generate(scale.pick(ENTRIES, REHEARSED_ENTRIES), 1).into());
        let mut fixture = Fixture::new(cpu, self.1, &case)?;
        fixture.check(cpu)?;
        if scale == Scale::Rehearsal {
            return Ok(());
        }
        let vectors = fixture.x.bytes().len() + fixture.y.bytes().len();
        let bytes = fixture.plan.footprint_bytes() as usize + vectors;
        let mut scratch = cpu.workspace();
        against_a_copy(Box::new(|| fixture.run(&mut scratch)), bytes, row)
    }
}
