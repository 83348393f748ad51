//! A set of kernels on one context.

use std::ptr;
use std::sync::{Arc, OnceLock};

use cudarc::driver::{CudaContext, CudaStream};
use tilebake_dispatch::internal::Selection;

use super::driver::{self, Function, LoadedKernel};
use super::set::Tables;
use crate::{Device, Error, Kernel, KernelSet, Pattern, Workspace};

/// A [`KernelSet`] on one context. It plans products and transforms, and can be shared between threads.
#[derive(Debug)]
pub struct Gpu {
    pub(crate) tables: Tables,
    context: Arc<CudaContext>,
    device: Device,
    /// One for each GEMM kernel of the set, so that planning takes no lock.
    functions: Box<[OnceLock<Function>]>,
}

impl KernelSet {
    /// Prepares the set for use on a context. Each kernel is compiled when a plan first needs it,
    /// unless [`Gpu::preload`] has done so.
    ///
    /// # Errors
    ///
    /// If the driver is too old, or cannot describe the GPU.
    pub fn load(&self, context: &Arc<CudaContext>) -> Result<Gpu, Error> {
        let functions = self.0.gemms.kernels.iter().map(|_| OnceLock::new()).collect();
        let device = driver::describe(context)?;
        Ok(Gpu { tables: self.0, context: Arc::clone(context), device, functions })
    }
}

impl Gpu {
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
    #[inline] // So that only a program that calls it compiles it.
    pub fn preload(&self) -> Result<(), Error> {
        let Self { tables, context, device, .. } = self;
        let gemms = tables.gemms.kernels.iter().map(|&kernel| {
            self.load_gemm(Selection::forced(kernel, device, &kernel.smallest_product())?).map(drop)
        });
        let transforms = tables.transforms.kernels.iter().map(|&kernel| {
            let selection =
                Selection::unchecked(kernel).moved_to(device, kernel.transform().with_len(1))?;
            LoadedKernel::new(context, selection).map(drop)
        });
        let spmvs = tables.spmvs.kernels.iter().map(|&kernel| {
            let selection = Selection::unchecked(kernel).moved_to(device, Pattern::new(1, 1, 1))?;
            LoadedKernel::new(context, selection).map(drop)
        });
        let routings = tables.routings.kernels.iter().map(|kernel| {
            let routing = kernel.routing().with_shape(1, 1);
            LoadedKernel::new(context, tables.routings.select(device, &routing, kernel.step())?)
                .map(drop)
        });
        let attentions = tables.attentions.kernels.iter().map(|&kernel| {
            let selection =
                Selection::unchecked(kernel).moved_to(device, &kernel.smallest_attention())?;
            LoadedKernel::new(context, selection).map(drop)
        });
        let lookups = tables.lookups.kernels.iter().map(|&kernel| {
            let selection = Selection::unchecked(kernel).moved_to(device, kernel.weights())?;
            LoadedKernel::new(context, selection).map(drop)
        });
        let mut outcome = None;
        for loaded in
            gemms.chain(transforms).chain(spmvs).chain(routings).chain(attentions).chain(lookups)
        {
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
        let bytes = self.tables.into_set().workspace_bytes(self.device);
        let attentions = self.tables.attentions.kernels;
        let uses_tma = self.tables.gemms.kernels.iter().any(|own| own.form().facts().uses_tma())
            || attentions.iter().any(|own| own.uses_tma());
        let workspace = Workspace::new(&self.context, stream, bytes, uses_tma)?;
        if attentions.is_empty() { Ok(workspace) } else { workspace.with_faults() }
    }

    /// Compiles a GEMM kernel if this is its first use on the context.
    pub(crate) fn load_gemm(
        &self,
        selection: Selection<Kernel>,
    ) -> Result<LoadedKernel<Kernel>, Error> {
        let index =
            self.tables.gemms.kernels.iter().position(|&own| ptr::eq(own, selection.kernel));
        let cell = index.map(|index| &self.functions[index]);
        if let Some(&function) = cell.and_then(OnceLock::get) {
            return Ok(LoadedKernel { selection, function });
        }
        let loaded = LoadedKernel::new(&self.context, selection)?;
        if let Some(cell) = cell {
            cell.get_or_init(|| loaded.function);
        }
        Ok(loaded)
    }
}
