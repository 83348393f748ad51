//! The static table, and the table on this machine with its threads.

use std::fmt;
use std::sync::{Arc, OnceLock};

use tilebake_dispatch::internal::Signature;
use tilebake_dispatch::{DType, Gemm};

use crate::gemm::candidates;
use crate::gemm::problem::Problem;
use crate::gemm::routines::{Entry, Routines};
use crate::threads::machine::Machine;
use crate::threads::workers::Threads;
use crate::{Error, Isa, Plan, Pool, Schedule, Workspace};

/// Far above any machine, so that a wrong count cannot ask for endless threads or scratch.
const MAX_THREADS: usize = 1024;

/// The CPU kernels of one attribute or manifest: the `CPU_SET` of a kernel module.
#[derive(Clone, Copy, Debug)]
pub struct KernelSet {
    entries: &'static [Entry],
    vector: &'static [Routines],
    portable: &'static [Routines],
}

impl KernelSet {
    /// The routines must do what their arguments describe, for every type that the entries can read.
    #[doc(hidden)]
    pub const unsafe fn __new(
        entries: &'static [Entry],
        vector: &'static [Routines],
        portable: &'static [Routines],
    ) -> Self {
        Self { entries, vector, portable }
    }

    #[doc(hidden)]
    pub fn __signatures(&self) -> impl Iterator<Item = Signature> + use<> {
        self.entries.iter().map(|entry| entry.signature)
    }

    /// Prepares the set for this processor, with a thread for each core that the process may use.
    /// All sets share those threads, which start when a call first wants them.
    pub fn load(&self) -> Cpu {
        static SHARED: OnceLock<Arc<Threads>> = OnceLock::new();
        let machine = Machine::detect();
        let pool = SHARED.get_or_init(|| Arc::new(Threads::new(machine.threads))).clone();
        Cpu { set: *self, isa: Isa::detect(), machine, pool }
    }
}

/// A set on this machine. It is cheap to clone, and can be shared between threads.
#[derive(Clone)]
pub struct Cpu {
    set: KernelSet,
    isa: Isa,
    pub(crate) machine: &'static Machine,
    pub(crate) pool: Arc<dyn Pool>,
}

impl Cpu {
    /// Gives it threads of its own, from 1 to 1024 with the caller. With 1, it never starts any.
    #[must_use]
    pub fn with_threads(self, threads: usize) -> Self {
        self.with_pool(Arc::new(Threads::new(threads.clamp(1, MAX_THREADS))))
    }

    /// Has it run on threads that the program already has.
    #[must_use]
    pub fn with_pool(self, pool: Arc<dyn Pool>) -> Self {
        Self { pool, ..self }
    }

    /// Has it use these instructions instead of the best that the processor has.
    ///
    /// # Errors
    ///
    /// If the processor lacks them.
    pub fn with_isa(self, isa: Isa) -> Result<Self, Error> {
        if isa.is_present() { Ok(Self { isa, ..self }) } else { Err(Error::NoIsa(isa)) }
    }

    #[doc(hidden)]
    #[must_use]
    pub fn __with_machine(self, machine: &'static Machine) -> Self {
        Self { machine, ..self }
    }

    /// The instructions that it uses.
    pub fn isa(&self) -> Isa {
        self.isa
    }

    /// The most threads that a call uses.
    pub fn threads(&self) -> usize {
        self.pool.threads().clamp(1, MAX_THREADS)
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
        let (entry, problem) = self.admit(&gemm)?;
        Ok(Plan::new(self, gemm, entry, problem, |problem| candidates::first(problem, self)))
    }

    /// The schedules that an [`OnlineTuner`](crate::OnlineTuner) would try, the heuristic's first.
    ///
    /// # Errors
    ///
    /// As for [`Self::plan`].
    pub fn candidates(&self, gemm: Gemm) -> Result<Vec<Schedule>, Error> {
        Ok(candidates::all(&self.admit(&gemm)?.1, self))
    }

    /// As [`Self::plan`], with this schedule, or with the nearest that can run the product.
    ///
    /// # Errors
    ///
    /// As for [`Self::plan`].
    pub fn plan_with(&self, schedule: Schedule, gemm: Gemm) -> Result<Plan, Error> {
        let (entry, problem) = self.admit(&gemm)?;
        Ok(Plan::new(self, gemm, entry, problem, |problem| schedule.fitted(problem)))
    }

    fn admit(&self, gemm: &Gemm) -> Result<(&'static Entry, Problem), Error> {
        gemm.validate().map_err(Error::Invalid)?;
        let wanted = (gemm.dtype(), gemm.output(), gemm.row_major().layout(), gemm.epilogue());
        let suits = |entry: &&Entry| {
            let Signature { dtype, output, layout, epilogue, indexed_rows, .. } = entry.signature;
            (dtype, output, layout, epilogue) == wanted
                && indexed_rows == gemm.indexed_rows().is_some()
        };
        let entry = self.set.entries.iter().find(suits);
        let entry = entry.ok_or_else(|| Error::NoKernel(Box::new(*gemm)))?;
        Ok((entry, Problem::new(gemm, self.routines(gemm.dtype().sum_type()))))
    }

    /// For a type that one of the entries can read.
    pub(crate) fn routines(&self, dtype: DType) -> &'static Routines {
        let all = if self.isa == Isa::Portable { self.set.portable } else { self.set.vector };
        let found = all.iter().find(|routines| (routines.isa, routines.dtype) == (self.isa, dtype));
        found.expect("the generator bakes routines for every type that an entry reads")
    }
}

impl fmt::Debug for Cpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Cpu");
        fields.field("isa", &self.isa).field("threads", &self.threads()).finish_non_exhaustive()
    }
}
