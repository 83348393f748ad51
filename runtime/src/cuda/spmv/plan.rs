//! A sparse matrix on the device, with its kernel.

use std::sync::Arc;

use cudarc::driver::CudaStream;
use cudarc::driver::sys::CUdeviceptr;
use tilebake_dispatch::internal::{Selection, SpmvArgs, named};
use tilebake_weights::internal::Accuracy;

use super::layout::{Encoded, Uploaded};
use crate::cuda::memory::{BufferSpec, order};
use crate::cuda::{Doing, LoadedKernel, driver};
use crate::{
    Csr, CsrIndex, CsrValue, Element, Error, Input, Output, Parameter, Pattern, SpmvKernel,
    Workspace,
};

/// A sparse matrix on the device, with its kernel selected and compiled. It runs any number of times,
/// from any thread, and gives the same bits every time.
///
/// Clones share the matrix. Dropping the last of them waits for the context's work.
///
/// ```
/// use tilebake::Csr;
///
/// #[tilebake::spmv_kernels(arch = "sm80", storage = "f16", compute = "f32")]
/// mod kernels {}
///
/// fn main() -> Result<(), Box<dyn std::error::Error>> {
/// #   tilebake_emulator::install(tilebake_emulator::Model::A100)?;
///     let ctx = tilebake::context(0)?;
///     let stream = ctx.default_stream();
///     let matrix = Csr::new(2, 3, &[0, 2, 3], &[0, 2, 1], &[1.0, 0.5, 4.0])?;
///     let plan = kernels::SET.load(&ctx)?.plan_spmv(kernels::SPMV, &stream, &matrix)?;
///
///     let x = stream.clone_htod(&[1.0f32, 2.0, 4.0])?;
///     let mut y = stream.alloc_zeros::<f32>(2)?;
///     plan.run(&stream, &mut plan.workspace(&stream)?, &x, &mut y)?;
///     assert_eq!(stream.clone_dtoh(&y)?, [3.0, 8.0]);
///     Ok(())
/// }
/// ```
#[derive(Clone, Debug)]
pub struct SpmvPlan {
    loaded: LoadedKernel<SpmvKernel>,
    pattern: Pattern,
    accuracy: Accuracy,
    matrix: Arc<Uploaded>,
    alpha: f64,
    beta: f64,
}

impl SpmvPlan {
    /// `selection` is for this matrix on the stream's GPU.
    pub(super) fn new<I: CsrIndex, V: CsrValue>(
        selection: Selection<SpmvKernel>,
        stream: &Arc<CudaStream>,
        csr: &Csr<'_, I, V>,
    ) -> Result<Self, Error> {
        let kernel = selection.kernel;
        let accuracy = Accuracy::measure(kernel.spmv(), csr)?;
        let encode = if kernel.lanes().is_some() { Encoded::by_rows } else { Encoded::by_steps };
        let matrix = Arc::new(encode(csr, kernel.storage()).upload(stream)?);
        let loaded = LoadedKernel::new(stream.context(), selection)?;
        Ok(Self { loaded, pattern: csr.pattern(), accuracy, matrix, alpha: 1.0, beta: 0.0 })
    }

    /// The same matrix and kernel, for y = alpha A x + beta y. Both are rounded to the compute type.
    ///
    /// A new plan has an alpha of 1 and a beta of 0, with which y is not read. This costs no more than
    /// a clone of an `Arc`.
    #[must_use]
    pub fn scaled(&self, alpha: f64, beta: f64) -> Self {
        Self { alpha, beta, ..self.clone() }
    }

    plan_accessors!(SpmvKernel, loaded);

    /// The matrix's size, and how its entries are spread.
    pub fn pattern(&self) -> Pattern {
        self.pattern
    }

    /// The device memory of the matrix: values, indices and padding.
    pub fn footprint_bytes(&self) -> u64 {
        self.matrix.bytes()
    }

    /// How much less that is than CSR with 32-bit indices and values of the compute type.
    pub fn saving_bytes(&self) -> i64 {
        let (entries, rows) = (self.pattern.entries() as i64, self.pattern.rows() as i64);
        entries * (4 + self.kernel().compute().bytes() as i64) + 4 * (rows + 1)
            - self.footprint_bytes() as i64
    }

    /// How many values were too small for their type, and have become 0.
    pub fn flushed(&self) -> usize {
        self.accuracy.flushed
    }

    /// The most that any element of y can differ from the exact result on the values as they were
    /// given, if no element of x, or of y before the call, exceeds these magnitudes.
    ///
    /// It is infinite if a sum could overflow, or the matrix has a value that is not finite.
    pub fn error_bound(&self, greatest_x: f64, greatest_y: f64) -> f64 {
        self.accuracy.bound(self.alpha, greatest_x, self.beta, greatest_y)
    }

    /// Scratch memory for this plan on `stream`, of [`Estimate::workspace_bytes`](crate::Estimate::workspace_bytes).
    ///
    /// # Errors
    ///
    /// If the stream belongs to another context or is being captured, or memory has run out.
    pub fn workspace(&self, stream: &Arc<CudaStream>) -> Result<Workspace, Error> {
        Workspace::new(&self.matrix.context, stream, self.estimate().workspace_bytes(), false)
    }

    /// Enqueues y = alpha A x + beta y.
    ///
    /// The buffers can be dropped, or used on another stream, as soon as this returns: cudarc's
    /// events order that after the kernel.
    ///
    /// # Errors
    ///
    /// Before anything is launched, if a buffer is too short, of another type or from another
    /// context, if the stream or workspace does not belong here, or if the stream is being captured.
    pub fn run<T: Element>(
        &self,
        stream: &CudaStream,
        workspace: &mut Workspace,
        x: &impl Input<T>,
        y: &mut impl Output<T>,
    ) -> Result<(), Error> {
        let context = &self.matrix.context;
        let [x_spec, y_spec] = self.specs();
        workspace.claim(context, stream, self.estimate().workspace_bytes())?;
        x_spec.check(context, x)?;
        y_spec.check(context, y)?;
        order::check_events(stream, [x.home(), y.home()].into_iter())?;
        let ((x, _x_guard), (y, _y_guard)) = (x.read_on(stream), y.write_on(stream));
        stream.context().check_err().doing("wait for the operands")?;
        // SAFETY: both are cudarc's own buffers, on this context, of the right type and length. y is
        // borrowed exclusively, the events order any later use, and the matrix waits as it is dropped.
        unsafe { self.run_raw(stream, workspace, x, y) }
    }

    /// Enqueues the product on raw addresses, without cudarc's events. This is the form to capture
    /// in a graph.
    ///
    /// # Errors
    ///
    /// Before anything is launched, if an address is null or not aligned to its element, if x and y
    /// overlap, or if the stream or workspace does not belong here.
    ///
    /// # Safety
    ///
    /// `x` must point to an element of the compute type for each column, and `y` to one for each row,
    /// which this plan's context can access. Until the kernel has finished, and every replay of a graph
    /// that captured it, they, the workspace and this plan must stay alive, nothing else may write
    /// them, and nothing else may read y. A replay on another stream must not overlap any other use of
    /// the workspace.
    #[inline]
    pub unsafe fn run_raw(
        &self,
        stream: &CudaStream,
        workspace: &mut Workspace,
        x: CUdeviceptr,
        y: CUdeviceptr,
    ) -> Result<(), Error> {
        let context = &self.matrix.context;
        let kernel = self.kernel();
        let [x_spec, y_spec] = self.specs();
        workspace.claim(context, stream, self.estimate().workspace_bytes())?;
        y_spec.at(y)?.check_apart(x_spec.at(x)?)?;
        // The entries that stand in for empty rows read a first element of x, even if it has none.
        let x = if x_spec.len == 0 { self.matrix.args.values } else { x };
        let [alpha, beta] = [self.alpha, self.beta].map(|scalar| kernel.compute().bits_of(scalar));
        let mut args =
            SpmvArgs { alpha, beta, x, y, workspace: workspace.address(), ..self.matrix.args };
        // Each row has its lanes, or each task a warp.
        let blocks = args.count.div_ceil(kernel.threads() / kernel.lanes().unwrap_or(32));
        if blocks == 0 {
            return Ok(());
        }
        driver::make_current(context)?;
        // SAFETY: the function is this context's and takes these arguments. Every index of the matrix
        // was checked and cannot have changed, and the caller vouches for x and y.
        unsafe { self.loaded.enqueue(stream, blocks, &mut [(&raw mut args).cast()]) }
    }

    pub(in crate::cuda) fn specs(&self) -> [BufferSpec; 2] {
        static VECTORS: [Parameter; 2] = [named("x"), named("y")];
        let dtype = self.kernel().compute();
        let spec = |parameter, len| BufferSpec { parameter, dtype, len };
        [spec(&VECTORS[0], self.pattern.columns()), spec(&VECTORS[1], self.pattern.rows())]
    }
}
