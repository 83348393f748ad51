//! The selection of an SpMV kernel.

use std::sync::Arc;

use cudarc::driver::CudaStream;
use tilebake_dispatch::const_try;
use tilebake_dispatch::internal::Selection;

use super::SpmvPlan;
use crate::cuda::driver;
use crate::{
    Csr, CsrIndex, CsrValue, Device, Error, Gpu, KernelSet, Pattern, SelectError, Spmv, SpmvKernel,
};

/// A kernel that was selected for a kind of matrix. It runs any other too.
///
/// In a constant, it is all that the program needs: the linker drops the rest of the set.
#[derive(Clone, Copy, Debug)]
pub struct SpmvChoice {
    pub(crate) selection: Selection<SpmvKernel>,
}

impl SpmvChoice {
    choice_accessors!(SpmvKernel);

    /// Compiles the kernel on the stream's context, unless it already is, and plans the product.
    ///
    /// # Errors
    ///
    /// As for [`Gpu::plan_spmv`].
    pub fn load<I: CsrIndex, V: CsrValue>(
        &self,
        stream: &Arc<CudaStream>,
        matrix: &Csr<'_, I, V>,
    ) -> Result<SpmvPlan, Error> {
        let device = driver::describe(stream.context())?;
        SpmvPlan::new(self.selection.moved_to(&device, matrix.pattern())?, stream, matrix)
    }
}

impl KernelSet {
    /// Every SpMV kernel: in the order of declaration, and then those that `tuning` adds.
    pub const fn spmv_kernels(&self) -> &'static [&'static SpmvKernel] {
        self.0.spmvs.kernels
    }

    /// The kernel that was tuned for such a matrix on `device`, if there is one. Otherwise the one
    /// that the cost model ranks first.
    ///
    /// # Errors
    ///
    /// If none can run `spmv`. The message says what to declare.
    pub const fn select_spmv(
        &self,
        device: Device,
        spmv: Spmv,
        pattern: Pattern,
    ) -> Result<SpmvChoice, SelectError> {
        let selection = const_try!(self.0.spmvs.select(&device, spmv, pattern));
        Ok(SpmvChoice { selection })
    }
}

impl Gpu {
    /// Selects a kernel for a matrix, and uploads the matrix in that kernel's type and layout.
    ///
    /// It waits for `stream`. The plan can then run on any stream of the context.
    ///
    /// # Errors
    ///
    /// If no kernel of the set has these types here, if a value overflows them, if the stream belongs
    /// to another context or is being captured, or if memory has run out.
    pub fn plan_spmv<I: CsrIndex, V: CsrValue>(
        &self,
        spmv: Spmv,
        stream: &Arc<CudaStream>,
        matrix: &Csr<'_, I, V>,
    ) -> Result<SpmvPlan, Error> {
        let selection = self.tables.spmvs.select(&self.device(), spmv, matrix.pattern())?;
        SpmvPlan::new(selection, self.own(stream)?, matrix)
    }

    /// The same on a kernel of the caller's choosing.
    ///
    /// # Errors
    ///
    /// As for [`Self::plan_spmv`].
    pub fn plan_spmv_with<I: CsrIndex, V: CsrValue>(
        &self,
        kernel: &'static SpmvKernel,
        stream: &Arc<CudaStream>,
        matrix: &Csr<'_, I, V>,
    ) -> Result<SpmvPlan, Error> {
        let selection = Selection::unchecked(kernel).moved_to(&self.device(), matrix.pattern())?;
        SpmvPlan::new(selection, self.own(stream)?, matrix)
    }

    fn own<'a>(&self, stream: &'a Arc<CudaStream>) -> Result<&'a Arc<CudaStream>, Error> {
        if stream.context() == self.context() { Ok(stream) } else { Err(Error::ForeignStream) }
    }
}
