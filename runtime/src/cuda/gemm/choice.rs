//! The selection of a product's kernel.

use std::sync::Arc;

use cudarc::driver::CudaContext;
use tilebake_dispatch::const_try;
use tilebake_dispatch::internal::Selection;

use super::{Kernels, Plan};
use crate::cuda::accessors::choice_accessors;
use crate::cuda::driver::{self, LoadedKernel};
use crate::{Device, Error, Gemm, Gpu, Kernel, KernelSet, SelectError};

/// A kernel that was selected for a product.
///
/// In a constant, it is all that the program needs: the linker drops the rest of the set.
#[derive(Clone, Copy, Debug)]
pub struct Choice {
    pub(crate) selection: Selection<Kernel>,
    pub(crate) gemm: Gemm,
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
        let selection = const_try!(Selection::forced(kernel, &device, &gemm));
        Ok(Self { selection, gemm })
    }

    choice_accessors!(Kernel);

    /// The product.
    pub const fn gemm(&self) -> Gemm {
        self.gemm
    }

    /// Compiles the kernel on a context, unless it already is, and plans the product.
    ///
    /// # Errors
    ///
    /// If the context's GPU or driver cannot run the kernel.
    pub fn load(&self, context: &Arc<CudaContext>) -> Result<Plan, Error> {
        let device = driver::describe(context)?;
        // A tuned split may not suit another GPU than the one that it was selected for.
        let selection = (self.selection.moved_to(&device, &self.gemm))
            .or_else(|_| Selection::forced(self.kernel(), &device, &self.gemm))?;
        Ok(Plan::new(context, self.gemm, Kernels::One(LoadedKernel::new(context, selection)?)))
    }
}

impl KernelSet {
    /// Every GEMM kernel: in the order of declaration, and then those that `tuning` adds.
    pub const fn kernels(&self) -> &'static [&'static Kernel] {
        self.0.gemms.kernels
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
        let selection = const_try!(self.0.gemms.select(&device, &gemm));
        Ok(Choice { selection, gemm })
    }
}

impl Gpu {
    /// Selects a kernel for `gemm`, and compiles it if this is its first use on the context.
    ///
    /// # Errors
    ///
    /// If a size is unset, no kernel of the set can run it here, or the driver refuses the kernel.
    pub fn plan(&self, gemm: Gemm) -> Result<Plan, Error> {
        let selection = self.tables.gemms.select(&self.device(), &gemm)?;
        Ok(Plan::new(self.context(), gemm, Kernels::One(self.load_gemm(selection)?)))
    }

    /// Plans `gemm` on a kernel of the caller's choosing.
    ///
    /// # Errors
    ///
    /// If that kernel cannot run it here, or the driver refuses the kernel.
    pub fn plan_with(&self, kernel: &'static Kernel, gemm: Gemm) -> Result<Plan, Error> {
        let selection = Selection::forced(kernel, &self.device(), &gemm)?;
        Ok(Plan::new(self.context(), gemm, Kernels::One(self.load_gemm(selection)?)))
    }
}
