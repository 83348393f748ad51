//! Tuning GEMM: the contenders' kernels, and the operands that they share.

mod checker;
mod comparer;
mod compiler;

use std::collections::HashSet;
use std::sync::OnceLock;
use std::thread;

use anyhow::{Context, Result, anyhow, ensure};
use sha2::{Digest, Sha256};
use tilebake::{Device, Gemm, Kernel, Operand, Weights};
use tilebake_dispatch::internal::{GemmConfig, Workload, m_bucket};
use tilebake_host::reference::gemm::{
    HostOperands, operand_bytes, products, span_bytes, traffic_bytes,
};

use self::checker::Checker;
use self::compiler::Compiler;
use super::fixture::{GemmFixture, Variant, timed_case};
use super::{Case, Fill, planted, run_on};
use crate::harness::Fixture;
use crate::harness::timing::Enqueue;
use crate::harness::tune::{Contenders, Entrant, Loader, Problem, Tunable, Worker};
use crate::matrices::MatrixSource;
use crate::shapes::Shape;

/// Of a product with more multiplies, the emulator checks a sample of the blocks, and replays nothing.
const MOST_EMULATED: usize = 1 << 20;

/// A row of a list is timed at its own sizes, and stands for those below them in their buckets.
pub fn workload_of(shape: &Shape, device: Device) -> Option<Workload> {
    let gemm = shape.gemm();
    let is_in_range = shape.size.iter().all(|&side| side <= Gemm::MAX_EXTENT);
    let mut workload = is_in_range.then(|| Workload::of(&device, &gemm))??;
    let m = gemm.row_major().m() as u32;
    workload.shape.m = [m_bucket(m)[0], m];
    workload.shape.batch[1] = shape.batch as u32;
    Some(workload)
}

/// In a fixed but scattered order, so that a budget that ends early has sampled the whole list.
pub fn listed_problems(list: &[Shape], device: Device) -> Result<Vec<Problem>> {
    let workload = |shape: &Shape| {
        workload_of(shape, device).with_context(|| {
            format!("`{}` is empty or too large, so it cannot be tuned", shape.name)
        })
    };
    let mut workloads = list.iter().map(workload).collect::<Result<Vec<_>>>()?;
    let mut seen = HashSet::new();
    workloads.retain(|&workload| seen.insert(workload));
    workloads.sort_by_cached_key(|workload| Sha256::digest(workload.to_string())[0]);
    Ok(workloads.into_iter().map(|workload| Problem::new::<Gemm>(workload, None)).collect())
}

impl Tunable for Gemm {
    const SWEEP_FOLDER: &str = "sweep";
    const HAS_PLANTED_FAULTS: bool = true;

    fn describe(workload: Workload) -> String {
        workload.largest().to_string()
    }

    fn log_name(workload: Workload) -> String {
        let gemm = workload.largest();
        // Quantised weights have only one layout.
        let b = gemm.weights().map_or(gemm.layout().name(), Weights::name);
        let groups = gemm.groups().map(|groups| format!("-{groups}groups")).unwrap_or_default();
        format!("{}x{}x{}-{}-{b}{groups}", gemm.m(), gemm.n(), gemm.k(), gemm.dtype())
    }

    fn prepare(
        worker: &Worker,
        workload: Workload,
        _: Option<MatrixSource>,
        entrants: Vec<Entrant<GemmConfig>>,
    ) -> Result<Loader<'_>> {
        let gemm = workload.largest();
        let (_, memory) = worker.target.context.mem_get_info()?;
        let is_emulated = worker.target.is_emulated();
        let host = thread::spawn(move || operands(gemm, memory, is_emulated));

        let compiler = Compiler::shared(worker.gpu.device(), is_emulated)?;
        let mut configs = Vec::from_iter(entrants.iter().map(|entrant| entrant.config));
        configs.sort_by_key(|config| config.id());
        configs.dedup();
        thread::spawn(move || compiler.each(&configs, |&config| _ = compiler.kernel(config)));

        Ok(Box::new(move || {
            let host = host.join().map_err(|_| anyhow!("making the operands panicked"))??;
            let fixtures = host.map(|host| Fixtures::new(worker, gemm, host)).transpose()?;
            let lazy = |entrant| LazyKernel { entrant, kernel: OnceLock::new() };
            let kernels = entrants.into_iter().map(lazy).collect();
            Ok(Box::new(GemmContenders { worker, compiler, workload, kernels, fixtures }))
        }))
    }
}

/// Small integers, on which one misplaced element shows.
fn exact_case(gemm: Gemm) -> Case {
    Case::new("tuning", gemm, Fill::Integers)
}

/// The exact operands and the timed ones, which the host can make while the GPU is busy with another
/// workload. Nothing, for a product that is too large to emulate whole. `memory` is the GPU's, in bytes.
fn operands(gemm: Gemm, memory: usize, is_emulated: bool) -> Result<Option<[HostOperands; 2]>> {
    // Two to time and one to check with, which has two more of D.
    let extra_outputs = span_bytes(&gemm, Operand::D).saturating_mul(2);
    let bytes = operand_bytes(&gemm).saturating_mul(3).saturating_add(extra_outputs);
    ensure!(
        bytes < memory as u64,
        "the copies of its operands take {} MiB, and do not fit the GPU",
        bytes >> 20
    );
    let multiplies =
        [gemm.m(), gemm.n(), gemm.k()].into_iter().fold(products(&gemm), usize::saturating_mul);
    if is_emulated && multiplies > MOST_EMULATED {
        return Ok(None);
    }
    Ok(Some([HostOperands::new(&exact_case(gemm))?, HostOperands::new(&timed_case(gemm))?]))
}

struct Fixtures {
    checker: Checker,
    timed: GemmFixture,
}

impl Fixtures {
    fn new(worker: &Worker, gemm: Gemm, [exact, timed]: [HostOperands; 2]) -> Result<Self> {
        let copies = worker.cold_copies(traffic_bytes(&timed_case(gemm)) as f64);
        Ok(Self {
            timed: GemmFixture::of_host(&worker.stream, &timed_case(gemm), timed, copies)?,
            checker: Checker::new(&worker.stream, &exact_case(gemm), exact)?,
        })
    }
}

/// A contender's kernel, which is generated when it is first needed.
struct LazyKernel {
    entrant: Entrant<GemmConfig>,
    kernel: OnceLock<&'static Kernel>,
}

impl LazyKernel {
    fn variant(&self, compiler: &Compiler) -> Variant {
        let Entrant { config, split, fault } = self.entrant;
        let kernel = self.kernel.get_or_init(|| {
            let kernel = compiler.kernel(config);
            fault.map_or(kernel, |fault| planted::kernel(kernel, fault))
        });
        Variant::plain(kernel, split)
    }
}

struct GemmContenders<'a> {
    worker: &'a Worker,
    compiler: &'static Compiler,
    workload: Workload,
    kernels: Vec<LazyKernel>,
    fixtures: Option<Fixtures>,
}

impl GemmContenders<'_> {
    fn variant(&self, contender: usize) -> Variant {
        self.kernels[contender].variant(self.compiler)
    }

    fn check_alone(&self, contender: usize, gemm: Gemm) -> Result<()> {
        let Variant { kernel, split, .. } = self.variant(contender);
        let Worker { target, gpu, .. } = self.worker;
        run_on(target, gpu, kernel, &exact_case(gemm.with_split(split))).map(drop)
    }
}

impl Contenders for GemmContenders<'_> {
    fn compile(&self) {
        let compiler = self.compiler;
        let gpu = &self.worker.gpu;
        let gemm = self.workload.largest();
        compiler.each(&self.kernels, |kernel| _ = kernel.variant(compiler).plan(gpu, gemm));
    }

    /// Compares the largest product with the reference.
    fn check(&mut self, contender: usize) -> Result<()> {
        let gemm = self.workload.largest();
        let plan = self.variant(contender).plan(&self.worker.gpu, gemm)?;
        match &mut self.fixtures {
            // SAFETY: the plan is of the checker's own product.
            Some(fixtures) => unsafe { fixtures.checker.check(&plan) },
            None => self.check_alone(contender, gemm),
        }
    }

    /// The same for the smallest. A declared kernel's range may start within the workload's.
    fn confirm(&mut self, contender: usize) -> Result<()> {
        // A later contender may have shown a fault in the result that this one was compared with.
        if self.fixtures.is_some() {
            self.check(contender)?;
        }
        let wanted = self.workload.shape;
        let own = self.kernels[contender].entrant.config.shape.unwrap_or(wanted);
        let gemm =
            self.workload.product(own.m[0].max(wanted.m[0]), own.batch[0].max(wanted.batch[0]));
        if gemm == self.workload.largest() {
            return Ok(());
        }
        self.check_alone(contender, gemm)
    }

    unsafe fn enqueue(&mut self, contender: usize) -> Result<Option<Enqueue<'static>>> {
        let Some(Fixtures { timed, .. }) = &self.fixtures else { return Ok(None) };
        // SAFETY: the caller keeps this value, and with it the fixture.
        unsafe { timed.ours(&self.worker.gpu, &self.variant(contender)) }.map(Some)
    }

    fn copies(&self) -> usize {
        self.fixtures.as_ref().map_or(1, |fixtures| fixtures.timed.d.buffer.copies())
    }
}
