//! A table of output rows that is known to be safe.

use std::sync::Arc;

use cudarc::driver::sys::CUdeviceptr;
use cudarc::driver::{CudaSlice, CudaStream, result};
use tilebake_dispatch::internal::{Contents, SKIPPED_ROW, check_row_indices};

use crate::cuda::Doing;
use crate::cuda::memory::Buffer;
use crate::cuda::memory::order::{self, Use};
use crate::{DType, Error, Gemm};

/// For each row of a product, the row of D that it goes to, such as a token's slot in a KV cache.
///
/// It lives on the device. Its indices were checked when they were given, so no call has to. For a
/// table that a kernel writes, see [`Inputs::with_device_rows`](crate::Inputs::with_device_rows).
#[derive(Debug)]
pub struct RowIndices {
    memory: CudaSlice<u32>,
    len: usize,
    rows: usize,
}

impl RowIndices {
    /// The index of a row that is not written, such as that of a padding token. It can stand any number
    /// of times.
    pub const SKIP: u32 = SKIPPED_ROW;

    /// Checks and uploads a table for a D that has at least `rows` rows.
    ///
    /// # Errors
    ///
    /// If an index other than [`Self::SKIP`] is `rows` or more, or stands twice, if the stream is being captured, or if memory
    /// has run out.
    #[inline]
    pub fn new(stream: &Arc<CudaStream>, indices: &[u32], rows: usize) -> Result<Self, Error> {
        let mut table = Self::with_capacity(stream, indices.len(), rows)?;
        table.update(stream, indices)?;
        Ok(table)
    }

    /// An empty table that [`Self::update`] can give `capacity` indices, or one for each row if that
    /// is fewer.
    ///
    /// # Errors
    ///
    /// If the stream is being captured, or memory has run out.
    #[inline]
    pub fn with_capacity(
        stream: &Arc<CudaStream>,
        capacity: usize,
        rows: usize,
    ) -> Result<Self, Error> {
        // No product reads more, and cudarc does not check the size in bytes for overflow.
        let capacity = capacity.min(rows).clamp(1, Gemm::MAX_EXTENT);
        let action = "allocate the table of rows";
        order::check_uncaptured(stream, action)?;
        let memory = stream.alloc_zeros(capacity).doing(action)?;
        Ok(Self { memory, len: 0, rows })
    }

    /// Replaces the indices with no more than it was made for. Its address stays the same.
    ///
    /// # Errors
    ///
    /// As for [`Self::new`], or if there are too many. The table then keeps its old indices.
    #[inline]
    pub fn update(&mut self, stream: &Arc<CudaStream>, indices: &[u32]) -> Result<(), Error> {
        check_row_indices(indices, self.rows, &mut Vec::new())?;
        let (given, capacity) = (indices.len(), self.memory.len());
        if given > capacity {
            return Err(Error::TableFull { capacity, given });
        } else if **stream.context() != *self.context() {
            return Err(Error::ForeignStream);
        }
        let action = "upload the table of rows";
        order::check_uncaptured(stream, action)?;
        // A copy that fails may leave a mixture of two tables, which could repeat a row.
        self.len = 0;
        if !indices.is_empty() {
            let (address, _use) = Use::write(&mut self.memory, stream);
            stream.context().bind_to_thread().doing(action)?;
            // SAFETY: the table has room for them. The driver has read pageable memory when it returns.
            unsafe { result::memcpy_htod_async(address, indices, stream.cu_stream()) }
                .doing(action)?;
        }
        self.len = indices.len();
        Ok(())
    }

    /// How many indices it has. A product uses the first m.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has none.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The number that every index is below.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// Its address, for [`Pointers::with_rows`](crate::Pointers::with_rows). The stream first waits
    /// for the upload, so take it before a capture begins.
    pub fn address(&self, stream: &CudaStream) -> CUdeviceptr {
        self.read_on(stream).0
    }
}

impl Buffer for RowIndices {
    /// An index that is used is below 2^31, or is -1.
    fn dtype(&self) -> DType {
        DType::I32
    }

    fn elements(&self) -> usize {
        self.len
    }

    fn contents(&self) -> Contents {
        Contents::RowIndices { len: self.len, rows: self.rows }
    }

    fn home(&self) -> &CudaStream {
        self.memory.stream()
    }

    fn read_on<'a>(&'a self, stream: &'a CudaStream) -> (CUdeviceptr, Use<'a>) {
        Use::read(&self.memory, stream)
    }
}
