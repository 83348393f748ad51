//! A set of kernels on one context.

use std::ptr;
use std::sync::{Arc, OnceLock};

use cudarc::driver::{CudaContext, CudaStream};
use tilebake_dispatch::internal::Selection;

use crate::cuda::driver;
use crate::cuda::driver::module::{self, Function};
use crate::cuda::gemm::launch::Runner;
use crate::{Basis, Device, Error, Gemm, Kernel, KernelSet, Pattern, Plan, SpmvKernel, Workspace};

/// A [`KernelSet`] on one context. It plans products and transforms, and can be shared between threads.
#[derive(Debug)]
pub struct Gpu {
    pub(crate) set: KernelSet,
    context: Arc<CudaContext>,
    device: Device,
    /// One for each kernel of the set, so that planning takes no lock.
    functions: Box<[OnceLock<Function>]>,
}

impl Gpu {
    pub(crate) fn new(set: KernelSet, context: &Arc<CudaContext>) -> Result<Self, Error> {
        let functions = set.kernels().iter().map(|_| OnceLock::new()).collect();
        Ok(Self {
            set,
            context: Arc::clone(context),
            device: driver::describe(context)?,
            functions,
        })
    }

    /// The context that it was loaded on.
    pub fn context(&self) -> &Arc<CudaContext> {
        &self.context
    }

    /// The GPU and driver, as selection sees them.
    pub fn device(&self) -> Device {
        self.device
    }

    /// Compiles every kernel that this GPU can run, so that no later plan waits for the compiler.
    ///
    /// # Errors
    ///
    /// If the driver refuses a kernel, or the GPU can run none of them.
    pub fn preload(&self) -> Result<(), Error> {
        let mut outcome = None;
        let products = self
            .set
            .kernels()
            .iter()
            .map(|&kernel| self.plan_with(kernel, kernel.smallest_product()).map(drop));
        let transforms = self.set.transform_kernels().iter().map(|&kernel| {
            self.plan_transform_with(kernel, kernel.transform().with_len(1)).map(drop)
        });
        let spmvs = self.set.spmv_kernels().iter().map(|&kernel| {
            Selection::<SpmvKernel>::new(
                kernel,
                Basis::Forced,
                &self.device,
                kernel.spmv(),
                Pattern::new(1, 1, 1),
            )?;
            module::function(&self.context, kernel.code()).map(drop)
        });
        for loaded in products.chain(transforms).chain(spmvs) {
            match loaded {
                Ok(()) => outcome = Some(Ok(())),
                Err(unfit @ Error::NoKernel(_)) => _ = outcome.get_or_insert(Err(unfit)),
                Err(error) => return Err(error),
            }
        }
        outcome.unwrap_or(Ok(()))
    }

    /// Scratch memory for all of this set's plans on `stream`, of [`KernelSet::workspace_bytes`].
    ///
    /// # Errors
    ///
    /// If the stream belongs to another context or is being captured, or memory has run out.
    pub fn workspace(&self, stream: &Arc<CudaStream>) -> Result<Workspace, Error> {
        Workspace::new(
            &self.context,
            stream,
            self.set.workspace_bytes(self.device),
            self.set.kernels(),
        )
    }

    /// Selects a kernel for `gemm`, and compiles it if this is its first use on the context.
    ///
    /// # Errors
    ///
    /// If a size is unset, no kernel of the set can run it here, or the driver refuses the kernel.
    pub fn plan(&self, gemm: Gemm) -> Result<Plan, Error> {
        let pick = self.set.table.select(&self.device, &gemm)?;
        Ok(Plan::new(&self.context, gemm, self.runner(pick)?))
    }

    /// Plans `gemm` on a kernel of the caller's choosing.
    ///
    /// # Errors
    ///
    /// If that kernel cannot run it here, or the driver refuses the kernel.
    pub fn plan_with(&self, kernel: &'static Kernel, gemm: Gemm) -> Result<Plan, Error> {
        let pick = Selection::forced(kernel, &self.device, &gemm)?;
        Ok(Plan::new(&self.context, gemm, self.runner(pick)?))
    }

    /// Compiles the kernel if this is its first use on the context.
    pub(crate) fn runner(&self, pick: Selection<Kernel>) -> Result<Runner, Error> {
        let index = self.set.kernels().iter().position(|&own| ptr::eq(own, pick.kernel));
        let cell = index.map(|index| &self.functions[index]);
        let function = match cell.and_then(OnceLock::get) {
            Some(&function) => function,
            None => {
                let function = module::function(&self.context, pick.kernel.code())?;
                cell.map_or(function, |cell| *cell.get_or_init(|| function))
            }
        };
        Ok(Runner { pick, function })
    }
}
