//! One kernel's launch of one product.

use cudarc::driver::sys::CUdeviceptr;
use tilebake_dispatch::internal::Selection;

use crate::cuda::driver::launch::Launch;
use crate::cuda::driver::module::Function;
use crate::cuda::gemm::bindings::Matched;
use crate::cuda::gemm::params::Arguments;
use crate::cuda::tuner::Stopwatch;
use crate::{Error, Gemm, Kernel, Workspace};

/// A kernel that is compiled, with its share-out of one product.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Runner {
    pub(crate) pick: Selection<Kernel>,
    pub(crate) function: Function,
}

impl Runner {
    /// Enqueues the kernel on the workspace's stream, straight after starting any stopwatch. After an
    /// error, no kernel has been enqueued.
    ///
    /// # Safety
    ///
    /// As for [`Plan::run_raw`](crate::Plan::run_raw). It was picked for `gemm`, which is not empty.
    /// The workspace is large enough, and its context is the function's and is current.
    pub(crate) unsafe fn enqueue(
        &self,
        gemm: &Gemm,
        workspace: &mut Workspace,
        addresses: &Matched<CUdeviceptr>,
        stopwatch: Option<&Stopwatch>,
    ) -> Result<(), Error> {
        let Selection { kernel, estimate, .. } = self.pick;
        let mut arguments = Arguments::new(kernel, gemm, &estimate, addresses, workspace)?;
        // Selection has checked that the count fits a grid.
        let launch = Launch::new(self.function, kernel.code(), estimate.blocks() as u32, &estimate);
        stopwatch.map_or(Ok(()), |stopwatch| stopwatch.start(workspace.stream()))?;
        // SAFETY: the function lives as long as its context, and takes these parameters. It touches
        // only the elements that they name, and the workspace, which is large enough and is freed in
        // the order of this stream.
        unsafe { launch.enqueue(workspace.stream(), &mut arguments.parameters()) }
    }
}
