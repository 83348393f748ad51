//! The selection of a transform's kernel.

use std::sync::Arc;

use cudarc::driver::CudaContext;
use tilebake_dispatch::const_try;
use tilebake_dispatch::internal::Selection;

use super::TransformPlan;
use crate::cuda::{LoadedKernel, driver};
use crate::{Device, Error, Gpu, KernelSet, SelectError, Transform, TransformKernel};

/// A kernel that was selected for a transform.
///
/// In a constant, it is all that the program needs: the linker drops the rest of the set.
#[derive(Clone, Copy, Debug)]
pub struct TransformChoice {
    pub(crate) selection: Selection<TransformKernel>,
    pub(crate) transform: Transform,
}

impl TransformChoice {
    /// Forces a kernel, such as one from [`KernelSet::transform_kernels`].
    ///
    /// # Errors
    ///
    /// If it cannot run `transform` on `device`.
    pub const fn new(
        kernel: &'static TransformKernel,
        device: Device,
        transform: Transform,
    ) -> Result<Self, SelectError> {
        let selection = const_try!(Selection::unchecked(kernel).moved_to(&device, transform));
        Ok(Self { selection, transform })
    }

    choice_accessors!(TransformKernel);

    /// The transform.
    pub const fn transform(&self) -> Transform {
        self.transform
    }

    /// The same kernel for another length, which a constant may not know.
    #[must_use]
    pub const fn with_len(self, len: usize) -> Self {
        Self { transform: self.transform.with_len(len), ..self }
    }

    /// The same for another number of rows and columns.
    #[must_use]
    pub const fn with_shape(self, rows: usize, columns: usize) -> Self {
        Self { transform: self.transform.with_shape(rows, columns), ..self }
    }

    /// Compiles the kernel on a context, unless it already is, and plans the transform.
    ///
    /// # Errors
    ///
    /// If the length is unset, or the context's GPU or driver cannot run the kernel.
    pub fn load(&self, context: &Arc<CudaContext>) -> Result<TransformPlan, Error> {
        let device = driver::describe(context)?;
        let selection = self.selection.moved_to(&device, self.transform)?;
        Self { selection, ..*self }.plan(context, &device)
    }

    /// It has been checked for the context's device.
    fn plan(self, context: &Arc<CudaContext>, device: &Device) -> Result<TransformPlan, Error> {
        self.transform.check_len(device)?;
        let loaded = LoadedKernel::new(context, self.selection)?;
        Ok(TransformPlan { context: Arc::clone(context), transform: self.transform, loaded })
    }
}

impl KernelSet {
    /// Every kernel of a transform: in the order of declaration, and then those that `tuning` adds.
    pub const fn transform_kernels(&self) -> &'static [&'static TransformKernel] {
        self.0.transforms.kernels
    }

    /// The kernel that was tuned for `transform` on `device`, if there is one. Otherwise, of those
    /// for the newest architecture that it runs, the one with the algorithm that suits it best.
    ///
    /// # Errors
    ///
    /// If none can run it. The message says what to declare.
    pub const fn select_transform(
        &self,
        device: Device,
        transform: Transform,
    ) -> Result<TransformChoice, SelectError> {
        let selection = const_try!(self.0.transforms.select(&device, transform));
        Ok(TransformChoice { selection, transform })
    }
}

impl Gpu {
    /// Selects a kernel for `transform`, and compiles it if this is its first use on the context.
    ///
    /// # Errors
    ///
    /// If its length is unset, no kernel of the set can run it here, or the driver refuses the kernel.
    pub fn plan_transform(&self, transform: Transform) -> Result<TransformPlan, Error> {
        let choice = self.tables.into_set().select_transform(self.device(), transform)?;
        choice.plan(self.context(), &self.device())
    }

    /// Plans `transform` on a kernel of the caller's choosing.
    ///
    /// # Errors
    ///
    /// If its length is unset, that kernel cannot run it here, or the driver refuses the kernel.
    pub fn plan_transform_with(
        &self,
        kernel: &'static TransformKernel,
        transform: Transform,
    ) -> Result<TransformPlan, Error> {
        TransformChoice::new(kernel, self.device(), transform)?.plan(self.context(), &self.device())
    }
}
