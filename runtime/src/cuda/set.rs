//! The static table, and selection from it.

use std::sync::Arc;

use cudarc::driver::CudaContext;
use tilebake_dispatch::internal::KernelTable;

use crate::{
    Candidates, Choice, Device, Error, Gemm, Gpu, Kernel, SelectError, SpmvKernel, TransformKernel,
};

/// The kernels of one attribute or manifest: the `SET` of a kernel module.
#[derive(Clone, Copy, Debug)]
pub struct KernelSet {
    pub(crate) table: KernelTable<Kernel>,
    pub(crate) transforms: KernelTable<TransformKernel>,
    pub(crate) spmvs: KernelTable<SpmvKernel>,
}

impl KernelSet {
    #[doc(hidden)]
    pub const fn __new(kernels: &'static [&'static Kernel]) -> Self {
        Self::__from_table(KernelTable::plain(kernels))
    }

    #[doc(hidden)]
    pub const fn __from_table(table: KernelTable<Kernel>) -> Self {
        Self { table, transforms: KernelTable::EMPTY, spmvs: KernelTable::EMPTY }
    }

    #[doc(hidden)]
    pub const fn __with_shelves(
        self,
        transforms: KernelTable<TransformKernel>,
        spmvs: KernelTable<SpmvKernel>,
    ) -> Self {
        Self { transforms, spmvs, ..self }
    }

    /// Every GEMM kernel: in the order of declaration, and then those that `tuning` adds.
    pub const fn kernels(&self) -> &'static [&'static Kernel] {
        self.table.kernels
    }

    /// The kernel with this [`Kernel::name`].
    pub const fn by_name(&self, name: &str) -> Option<&'static Kernel> {
        let mut rest = self.kernels();
        while let [kernel, others @ ..] = rest {
            if kernel.is_named(name) {
                return Some(kernel);
            }
            rest = others;
        }
        None
    }

    /// The kernel with this [`Kernel::id`].
    pub const fn by_id(&self, id: u64) -> Option<&'static Kernel> {
        let mut rest = self.kernels();
        while let [kernel, others @ ..] = rest {
            if kernel.id() == id {
                return Some(kernel);
            }
            rest = others;
        }
        None
    }

    /// The kernel that was tuned for `gemm` on `device`, if there is one and it can run this call.
    /// Otherwise, of those that can, the one that the cost model ranks first.
    ///
    /// # Errors
    ///
    /// If none can. The message says what to declare.
    pub const fn select(&self, device: Device, gemm: Gemm) -> Result<Choice, SelectError> {
        match self.table.select(&device, &gemm) {
            Ok(pick) => Ok(Choice::from_pick(pick, gemm)),
            Err(error) => Err(error),
        }
    }

    /// The kernels that can run `gemm` on `device`, from that of [`Self::select`] down.
    ///
    /// # Errors
    ///
    /// As for [`Self::select`].
    pub const fn candidates(&self, device: Device, gemm: Gemm) -> Result<Candidates, SelectError> {
        match self.table.rank(&device, &gemm) {
            Ok(ranking) => Ok(Candidates::new(ranking, gemm)),
            Err(error) => Err(error),
        }
    }

    /// The device memory of a workspace that serves every plan of this set on `device`.
    ///
    /// Only a product that is forced into [`Split::Parts`](crate::Split::Parts) can need more.
    pub const fn workspace_bytes(&self, device: Device) -> u64 {
        let (dense, sparse) = (self.table.workspace_bytes(&device), self.spmvs.workspace_bytes());
        if dense > sparse { dense } else { sparse }
    }

    /// Prepares the set for use on a context. Each kernel is compiled when a plan first needs it,
    /// unless [`Gpu::preload`] has done so.
    ///
    /// # Errors
    ///
    /// If the driver is too old, or cannot describe the GPU.
    pub fn load(&self, context: &Arc<CudaContext>) -> Result<Gpu, Error> {
        Gpu::new(*self, context)
    }
}
