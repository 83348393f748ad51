//! SpMV under `--device cpu`.

use anyhow::{Result, ensure};
use tilebake::cpu::Cpu;
use tilebake::{DType, Spmv};
use tilebake_host::cpu::spmv::Fixture;
use tilebake_host::sparse::generate::Structure;

use super::{Case, Values, battery};
use crate::harness::bench::ResultsFile;
use crate::harness::cpu::{BANDWIDTH, Battery, CpuBenchmark, against_a_copy};
use crate::kernels::Kernels;
use crate::measurements::Row;
use crate::stock;
use crate::target::Scale;

/// At 6 bytes each, several times a last cache.
const ENTRIES: usize = 1 << 24;
const REHEARSED_ENTRIES: usize = 5003;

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
                ensure!(again.has_the_bits_of(&fixture), "one thread gave other bits");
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
        let bytes = fixture.traffic_bytes();
        let mut scratch = cpu.workspace();
        against_a_copy(Box::new(|| fixture.run(&mut scratch)), bytes, row)
    }
}
