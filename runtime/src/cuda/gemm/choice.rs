//! The outcome of a selection.

use std::sync::Arc;

use cudarc::driver::CudaContext;
use tilebake_dispatch::internal::{GemmConfig, Schedule, Selection, Signature};

use crate::cuda::driver;
use crate::cuda::driver::module;
use crate::cuda::gemm::launch::Runner;
use crate::{
    Arch, Basis, DType, Device, Error, Estimate, Form, Gemm, Kernel, Layout, Plan, SelectError,
    Split, Tile, TileOrder,
};

/// A kernel that was selected for a product.
///
/// In a constant, it is all that the program needs: the linker drops the rest of the set.
#[derive(Clone, Copy, Debug)]
pub struct Choice {
    pub(crate) pick: Selection<Kernel>,
    gemm: Gemm,
}

impl Choice {
    /// Forces a kernel, such as one from [`KernelSet::by_name`](crate::KernelSet::by_name).
    ///
    /// # Errors
    ///
    /// If it cannot run `gemm` on `device`.
    pub const fn new(
        kernel: &'static Kernel,
        device: Device,
        gemm: Gemm,
    ) -> Result<Self, SelectError> {
        match Selection::forced(kernel, &device, &gemm) {
            Ok(pick) => Ok(Self { pick, gemm }),
            Err(error) => Err(error),
        }
    }

    pub(crate) const fn from_pick(pick: Selection<Kernel>, gemm: Gemm) -> Self {
        Self { pick, gemm }
    }

    /// The kernel.
    pub const fn kernel(&self) -> &'static Kernel {
        self.pick.kernel
    }

    /// The product.
    pub const fn gemm(&self) -> Gemm {
        self.gemm
    }

    /// The cost model's account of it, on the device that it was selected for.
    pub const fn estimate(&self) -> Estimate {
        self.pick.estimate
    }

    /// What the choice rests on: the model, timings or the caller's word.
    pub const fn basis(&self) -> Basis {
        self.pick.basis
    }

    /// What to ask of the kernel, to have it share out the product as this choice does.
    #[doc(hidden)]
    pub const fn __split(&self) -> Split {
        self.pick.split
    }

    /// Compiles the kernel on a context, unless it already is, and plans the product.
    ///
    /// # Errors
    ///
    /// If the context's GPU or driver cannot run the kernel.
    pub fn load(&self, context: &Arc<CudaContext>) -> Result<Plan, Error> {
        let (device, gemm) = (&driver::describe(context)?, &self.gemm);
        // A tuned split may not suit another GPU than the one that it was selected for.
        let pick = self
            .pick
            .moved_to(device, gemm)
            .or_else(|_| Selection::forced(self.kernel(), device, gemm))?;
        let function = module::function(context, pick.kernel.code())?;
        Ok(Plan::new(context, self.gemm, Runner { pick, function }))
    }

    /// What `select` returns in a module whose declaration has a mistake. That build fails, and
    /// this keeps a constant from reporting the same mistake again.
    #[doc(hidden)]
    pub const fn __placeholder(gemm: Gemm) -> Self {
        static NONE: Kernel = Kernel::without_code(GemmConfig {
            arch: Arch::Sm80,
            signature: Signature::plain(DType::F16, Layout::NN),
            schedule: Schedule {
                form: Form::Multistage,
                tile: Tile { m: 16, n: 8, k: 16 },
                warps: [1, 1],
                cluster: [1, 1],
                stages: 2,
                splits: false,
                threads: 32,
                shared_bytes: 0,
                blocks_per_sm: 1,
            },
            order: TileOrder::Rows,
            shape: None,
        });
        Self { pick: Selection::placeholder(&NONE), gemm }
    }
}
