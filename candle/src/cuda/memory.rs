//! The buffers of a launch: candle's inputs, a new output, and the workspace.

use std::sync::PoisonError;

use candle_core::cuda::CudaDType;
use candle_core::{CudaStorage, Error, Layout, Result, Storage, bail};
use tilebake::cudarc::driver::{CudaSlice, CudaStream, CudaView};
use tilebake::{Element, Workspace};

use super::Loaded;

/// All from a view's first element on. tilebake checks that it holds the view.
pub(super) fn elements<'a, T: CudaDType>(
    storage: &'a CudaStorage,
    view: &Layout,
) -> Result<CudaView<'a, T>> {
    let all = storage.as_cuda_slice::<T>()?;
    Ok(all.slice(view.start_offset().min(all.len())..))
}

/// The same for what `Tensor::storage_and_layout` gives.
pub(super) fn held<'a, T: CudaDType>(
    storage: &'a Storage,
    view: &Layout,
) -> Result<CudaView<'a, T>> {
    let Storage::Cuda(storage) = storage else { bail!("the tensor is not on a GPU") };
    elements(storage, view)
}

impl Loaded {
    /// New storage of `len` elements. `launch` must write them all, or fail.
    pub(super) fn fill<T: Element + CudaDType>(
        &self,
        len: usize,
        launch: impl FnOnce(&CudaStream, &mut Workspace, &mut CudaSlice<T>) -> Outcome,
    ) -> Result<CudaStorage> {
        // SAFETY: any bits are a float, and candle gets the buffer only behind the kernel that writes it.
        let mut output = unsafe { self.device.alloc(len) }?;
        let mut scratch = self.scratch.lock().unwrap_or_else(PoisonError::into_inner);
        launch(&self.device.cuda_stream(), &mut scratch, &mut output).map_err(Error::wrap)?;
        Ok(CudaStorage::wrap_cuda_slice(output, self.device.clone()))
    }
}

type Outcome = std::result::Result<(), tilebake::Error>;
