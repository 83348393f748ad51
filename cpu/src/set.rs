//! The static table, and the table on this machine with its threads.

use std::fmt;
use std::sync::Arc;

use tilebake_dispatch::Gemm;
use tilebake_dispatch::internal::Router;

use crate::attention::AttentionTable;
use crate::gemm::{Context, GemmTable, candidates};
use crate::isa::Instructions;
use crate::spmv::SpmvEntry;
use crate::threads::Executor;
use crate::transform::TransformEntry;
use crate::{Error, Isa, Plan, Pool, Schedule, Workspace};

/// The CPU kernels of one attribute or manifest: the `CPU_SET` of a kernel module.
#[derive(Clone, Copy, Debug)]
pub struct KernelSet {
    pub(crate) tables: &'static Tables,
}

/// What was baked for each operation.
#[derive(Debug)]
#[allow(missing_docs)]
pub struct Tables {
    pub gemms: GemmTable,
    pub attentions: AttentionTable,
    pub transforms: &'static [TransformEntry],
    pub spmvs: &'static [SpmvEntry],
    pub routers: &'static [Router],
}

impl Tables {
    /// Those of a set that declares nothing.
    pub const EMPTY: Self = Self {
        gemms: GemmTable::EMPTY,
        attentions: AttentionTable::EMPTY,
        transforms: &[],
        spmvs: &[],
        routers: &[],
    };
}

impl KernelSet {
    /// Prepares the set for this processor, with a thread for each core that the process may use.
    /// All sets share those threads, which start when a call first wants them.
    pub fn load(&self) -> Cpu {
        Cpu {
            set: *self,
            isa: Isa::detect(),
            allows_dot_products: true,
            executor: Executor::shared(),
        }
    }
}

/// A set on this machine. It is cheap to clone, and can be shared between threads.
#[derive(Clone)]
pub struct Cpu {
    pub(crate) set: KernelSet,
    isa: Isa,
    pub(crate) allows_dot_products: bool,
    pub(crate) executor: Executor,
}

impl Cpu {
    /// Gives it threads of its own, from 1 to 1024 with the caller. With 1, it never starts any.
    #[must_use]
    pub fn with_threads(self, threads: usize) -> Self {
        Self { executor: self.executor.with_threads(threads), ..self }
    }

    /// Has it run on threads that the program already has.
    #[must_use]
    pub fn with_pool(self, pool: Arc<dyn Pool>) -> Self {
        Self { executor: Executor { pool, ..self.executor }, ..self }
    }

    /// Has it use these instructions instead of the best that the processor has.
    ///
    /// # Errors
    ///
    /// If the processor lacks them.
    pub fn with_isa(self, isa: Isa) -> Result<Self, Error> {
        if isa.is_present() { Ok(Self { isa, ..self }) } else { Err(Error::NoIsa(isa)) }
    }

    /// The instructions that it uses.
    pub fn isa(&self) -> Isa {
        self.isa
    }

    /// The most threads that a call uses.
    pub fn threads(&self) -> usize {
        self.executor.threads()
    }

    /// An empty workspace. Keep one for each thread that makes calls.
    pub fn workspace(&self) -> Workspace {
        Workspace::default()
    }

    /// Prepares a product, with the schedule that the heuristic puts first. It allocates nothing.
    ///
    /// # Errors
    ///
    /// If the product is invalid, or nothing was declared for it.
    pub fn plan(&self, gemm: Gemm) -> Result<Plan, Error> {
        Ok(Plan::new(self.context(gemm)?, |problem| candidates::first(problem, &self.executor)))
    }

    /// The schedules that an [`OnlineTuner`](crate::OnlineTuner) would try, the heuristic's first.
    ///
    /// # Errors
    ///
    /// As for [`Self::plan`].
    pub fn candidates(&self, gemm: Gemm) -> Result<Vec<Schedule>, Error> {
        Ok(candidates::all(&self.context(gemm)?.problem(), &self.executor))
    }

    /// As [`Self::plan`], with this schedule, or with the nearest that can run the product.
    ///
    /// # Errors
    ///
    /// As for [`Self::plan`].
    pub fn plan_with(&self, schedule: Schedule, gemm: Gemm) -> Result<Plan, Error> {
        let mut plan = Plan::new(self.context(gemm)?, |problem| schedule.fitted(problem));
        plan.demanded = Some(schedule);
        Ok(plan)
    }

    fn context(&self, gemm: Gemm) -> Result<Context, Error> {
        gemm.validate().map_err(Error::Invalid)?;
        let Self { isa, allows_dot_products, .. } = *self;
        let kernels = self.set.tables.gemms.find(Instructions { isa, allows_dot_products }, &gemm);
        let kernels = kernels.ok_or_else(|| Error::NoKernel(Box::new(gemm)))?;
        Ok(Context { gemm, kernels, executor: self.executor.clone() })
    }
}

impl fmt::Debug for Cpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Cpu");
        fields.field("isa", &self.isa).field("threads", &self.threads()).finish_non_exhaustive()
    }
}
