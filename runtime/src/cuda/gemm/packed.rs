//! Quantised weights on a GPU.

use std::slice;
use std::sync::Arc;

use cudarc::driver::sys::CUdeviceptr;
use cudarc::driver::{CudaSlice, CudaStream};
use tilebake_dispatch::internal::{Contents, Packing};
use tilebake_weights::internal::{Records, pack_for_gpu};

use crate::cuda::error::Doing;
use crate::cuda::memory::buffer::sealed::{Buffer, Parts};
use crate::cuda::memory::order::{self, Use};
use crate::{DType, Error, Factor, Quantised, Weights};

/// Quantised weights in device memory. Every plan for their format, n and k takes them as its B.
#[derive(Debug)]
pub struct Packed {
    memory: CudaSlice<u8>,
    pub(crate) packing: Packing,
}

impl Packed {
    /// Rearranges a checkpoint's weights for the kernels, without loss, and uploads them.
    ///
    /// # Errors
    ///
    /// If the stream is being captured, or memory has run out.
    #[inline]
    pub fn new(stream: &Arc<CudaStream>, weights: &Quantised<'_>) -> Result<Self, Error> {
        Self::upload(stream, slice::from_ref(weights), weights.packing())
    }

    /// The same for a grouped product, from one matrix for each group.
    ///
    /// # Errors
    ///
    /// As for [`Self::new`], or if the matrices differ in their format or their sides.
    #[inline]
    pub fn of_groups(stream: &Arc<CudaStream>, matrices: &[Quantised<'_>]) -> Result<Self, Error> {
        Self::upload(
            stream,
            matrices,
            Quantised::packing_of_groups(matrices).map_err(Error::Weights)?,
        )
    }

    #[inline]
    fn upload(
        stream: &Arc<CudaStream>,
        weights: &[Quantised<'_>],
        packing: Packing,
    ) -> Result<Self, Error> {
        let action = "upload the weights";
        order::check_uncaptured(stream, action)?;
        let Records { mut bytes, exceeds_f16 } = pack_for_gpu(weights);
        let packing = Packing { exceeds_f16, ..packing };
        // The driver refuses to allocate nothing.
        bytes.resize(bytes.len().max(1), 0);
        Ok(Self { memory: stream.clone_htod(&bytes).doing(action)?, packing })
    }

    /// A copy in device memory of its own.
    ///
    /// # Errors
    ///
    /// If the stream that uploaded them is being captured, or memory has run out.
    #[inline]
    pub fn try_clone(&self) -> Result<Self, Error> {
        let action = "copy the weights";
        order::check_uncaptured(self.home(), action)?;
        Ok(Self { memory: self.memory.try_clone().doing(action)?, packing: self.packing })
    }

    /// Their format.
    pub fn weights(&self) -> Weights {
        self.packing.weights
    }

    /// Their rows.
    pub fn n(&self) -> usize {
        self.packing.sides[0]
    }

    /// The weights in a row.
    pub fn k(&self) -> usize {
        self.packing.sides[1]
    }

    /// Whether f16 activations can take them. A safe call checks this, and `run_raw` does not.
    pub fn fits_f16(&self) -> bool {
        !self.packing.exceeds_f16
    }

    /// The device memory that they take.
    pub fn bytes(&self) -> usize {
        self.memory.len()
    }

    /// Their address, for [`Pointers::with_second`](crate::Pointers::with_second). The stream first
    /// waits for the upload, so take it before a capture begins.
    pub fn address(&self, stream: &CudaStream) -> CUdeviceptr {
        self.read_on(stream).0
    }

    pub(super) fn is_sorted(&self) -> bool {
        self.packing.order.is_some()
    }
}

impl Buffer for Packed {
    fn dtype(&self) -> DType {
        DType::U8
    }

    fn elements(&self) -> usize {
        self.bytes()
    }

    fn contents(&self) -> Contents {
        Contents::Quantised(self.packing)
    }

    fn home(&self) -> &CudaStream {
        self.memory.stream()
    }

    fn read_on<'a>(&'a self, stream: &'a CudaStream) -> (CUdeviceptr, Use<'a>) {
        Use::read(&self.memory, stream)
    }
}

impl Parts for Packed {
    fn values(&self) -> &dyn Buffer {
        self
    }

    fn scales(&self) -> Option<&dyn Buffer> {
        None
    }
}

impl<T> Factor<T> for Packed {}
