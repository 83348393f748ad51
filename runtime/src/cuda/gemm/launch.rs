//! One kernel's launch of one product, and how a tuner takes part in it.

use std::fmt;

use cudarc::driver::CudaStream;
use cudarc::driver::sys::CUdeviceptr;
use tilebake_dispatch::internal::{Operands, Selection};

use super::params::Params;
use crate::cuda::LoadedKernel;
use crate::{Error, Gemm, Kernel, Workspace};

/// Several kernels for one product, of which something else picks one for each run. Behind this, a
/// program that never tunes links none of the tuner.
pub(crate) trait Alternatives: Send + Sync {
    fn all(&self) -> &[LoadedKernel<Kernel>];

    /// The one that the plan reports as its kernel.
    fn leader(&self) -> LoadedKernel<Kernel>;

    /// Has exactly one of them enqueued, unless that fails.
    fn run(&self, stream: &CudaStream, enqueue: &mut Enqueue<'_>) -> Result<(), Error>;
}

impl fmt::Debug for dyn Alternatives {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.all().fmt(f)
    }
}

/// [`enqueue`], with a call's own arguments filled in.
pub(crate) type Enqueue<'a> =
    dyn FnMut(&LoadedKernel<Kernel>, &BeforeLaunch<'_>) -> Result<(), Error> + 'a;

/// Called after all of the host's work for a launch, so that a timer can leave that out.
pub(crate) type BeforeLaunch<'a> = dyn Fn() -> Result<(), Error> + 'a;

/// Enqueues a kernel on the workspace's stream. After an error, none has been enqueued.
///
/// # Safety
///
/// As for [`Plan::run_raw`](crate::Plan::run_raw). The kernel was selected for `gemm`, which is not
/// empty. The workspace is large enough, and its context is the function's and is current.
pub(super) unsafe fn enqueue(
    loaded: &LoadedKernel<Kernel>,
    gemm: &Gemm,
    workspace: &mut Workspace,
    addresses: &Operands<CUdeviceptr>,
    before_launch: &BeforeLaunch<'_>,
) -> Result<(), Error> {
    let Selection { kernel, estimate, .. } = loaded.selection;
    let mut params = Params::new(kernel, gemm, &estimate, addresses, workspace)?;
    // Selection has checked that the count fits a grid.
    let blocks = estimate.blocks() as u32;
    before_launch()?;
    // SAFETY: the function lives as long as its context, and takes these parameters. It touches only
    // the elements that they name, and the workspace, which is large enough and is freed in the order
    // of this stream.
    unsafe { loaded.enqueue(workspace.stream(), blocks, &mut params.parameters()) }
}
