//! The selection of an SpMV kernel.

use std::sync::Arc;

use cudarc::driver::CudaStream;
use tilebake_dispatch::internal::{Method, Selection};

use super::{Csr, CsrIndex, CsrValue, SpmvPlan};
use crate::cuda::driver;
use crate::cuda::driver::module;
use crate::{
    Basis, DType, Device, Error, Estimate, Gpu, KernelSet, Pattern, SelectError, Spmv,
    SpmvAlgorithm, SpmvKernel,
};

/// A kernel that was selected for a kind of matrix. It runs any other too.
///
/// In a constant, it is all that the program needs: the linker drops the rest of the set.
#[derive(Clone, Copy, Debug)]
pub struct SpmvChoice(Selection<SpmvKernel>);

impl SpmvChoice {
    /// The kernel.
    pub const fn kernel(&self) -> &'static SpmvKernel {
        self.0.kernel
    }

    /// The cost model's account of it, on the device and pattern that it was selected for.
    pub const fn estimate(&self) -> Estimate {
        self.0.estimate
    }

    /// What the choice rests on: the model or timings.
    pub const fn basis(&self) -> Basis {
        self.0.basis
    }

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
        let (kernel, device) = (self.kernel(), driver::describe(stream.context())?);
        let picked = Selection::<SpmvKernel>::new(
            kernel,
            self.basis(),
            &device,
            kernel.spmv(),
            matrix.pattern(),
        )?;
        SpmvPlan::new(picked, stream, matrix)
    }

    /// As [`Choice::__placeholder`](crate::Choice::__placeholder).
    #[doc(hidden)]
    pub const fn __placeholder() -> Self {
        // SAFETY: there is no code to load.
        static NONE: SpmvKernel = unsafe {
            SpmvKernel::from_parts(
                module::PLACEHOLDER,
                Spmv::new(DType::F32, DType::F32),
                Method { algorithm: SpmvAlgorithm::Balanced, lanes: None },
            )
        };
        Self(Selection::placeholder(&NONE))
    }
}

impl KernelSet {
    /// Every SpMV kernel: in the order of declaration, and then those that `tuning` adds.
    pub const fn spmv_kernels(&self) -> &'static [&'static SpmvKernel] {
        self.spmvs.kernels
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
        match self.spmvs.select(&device, spmv, pattern) {
            Ok(picked) => Ok(SpmvChoice(picked)),
            Err(error) => Err(error),
        }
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
        let picked = self.set.spmvs.select(&self.device(), spmv, matrix.pattern())?;
        SpmvPlan::new(picked, self.own(stream)?, matrix)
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
        let picked = Selection::<SpmvKernel>::new(
            kernel,
            Basis::Forced,
            &self.device(),
            kernel.spmv(),
            matrix.pattern(),
        )?;
        SpmvPlan::new(picked, self.own(stream)?, matrix)
    }

    fn own<'a>(&self, stream: &'a Arc<CudaStream>) -> Result<&'a Arc<CudaStream>, Error> {
        if stream.context() == self.context() { Ok(stream) } else { Err(Error::ForeignStream) }
    }
}
