//! The peer for SpMV: cuSPARSE's generic API, on a matrix that it has preprocessed.

mod ffi;

use std::ffi::{c_int, c_void};
use std::sync::Arc;

use anyhow::{Context, Result};
use cudarc::driver::{CudaSlice, CudaStream, DevicePtr};
use tilebake::DType;
use tilebake_host::reference::number::encode;
use tilebake_host::sparse::Matrix;

use self::ffi::Api;
use super::library::{Calls, Handle, Owned, Search, Status, data_type};

/// The names and numbers of its algorithms for CSR. The first is its default, and only the second
/// gives the same bits on every run.
pub const ALGORITHMS: [(&str, c_int); 2] = [("CSR_ALG1", 2), ("CSR_ALG2", 3)];

/// The type that it stores values in where we store `storage`. It takes 16-bit values only with an
/// x of 16 bits.
pub fn nearest_storage(storage: DType) -> DType {
    if storage == DType::F64 { storage } else { DType::F32 }
}

/// The library, with its handle on one stream.
pub struct Cusparse {
    // Dropped in this order.
    handle: Owned,
    api: Api,
    stream: Arc<CudaStream>,
}

/// CSR arrays with 32-bit offsets and indices, and the two vectors.
#[derive(Clone, Copy)]
pub struct Addresses {
    pub offsets: u64,
    pub indices: u64,
    pub values: u64,
    pub x: u64,
    pub y: u64,
}

impl Cusparse {
    pub fn load(stream: &Arc<CudaStream>) -> Result<Self> {
        // CUDA 12 and 13 give it the same name, so only creating a handle shows which the driver runs.
        let search = Search {
            name: "cuSPARSE",
            setting: "TILEBAKE_CUSPARSE",
            stem: "cusparse",
            majors: &[12],
            wheel: "cusparse",
        };
        search.open(|library| {
            let api =
                Api::new(library).context("the library is not cuSPARSE of CUDA 12.4 or later")?;
            // The handle belongs to whichever context is current.
            stream.context().bind_to_thread()?;
            // SAFETY: `out` points to a live handle.
            let handle =
                api.own("cusparseCreate", |out| unsafe { (api.create)(out) }, api.destroy)?;
            // SAFETY: the handle is live, and the stream is kept for as long as it is.
            let status = unsafe { (api.set_stream)(handle.handle, stream.cu_stream()) };
            api.check(status, "cusparseSetStream")?;
            Ok(Self { handle, api, stream: Arc::clone(stream) })
        })
    }

    /// Such as `cuSPARSE 12.6.3`.
    pub fn name(&self) -> String {
        let [major, minor, patch] = ffi::VERSION_PROPERTIES.map(|property| {
            let mut value = 0;
            // SAFETY: it writes one integer, or nothing if it fails.
            unsafe { (self.api.property)(property, &raw mut value) };
            value
        });
        format!("cuSPARSE {major}.{minor}.{patch}")
    }

    /// Describes and preprocesses y = A x. A description remembers only its latest preprocessing,
    /// so each algorithm gets its own.
    ///
    /// # Safety
    ///
    /// The addresses hold `matrix` and its vectors in these types, until the product is dropped and
    /// its work has run.
    pub unsafe fn prepare(
        &self,
        matrix: &Matrix,
        [storage, compute]: [DType; 2],
        Addresses { offsets, indices, values, x, y }: Addresses,
        algorithm: c_int,
    ) -> Result<Product<'_>> {
        let (api, value_type, compute_type) = (&self.api, data_type(storage)?, data_type(compute)?);
        let [rows, columns, entries] =
            [matrix.rows, matrix.columns, matrix.entries()].map(|count| count as i64);
        let (index, base) = (ffi::INDEX_32I, ffi::INDEX_BASE_ZERO);
        // SAFETY: `out` points to a live handle, and the rest are only recorded.
        let csr = |out| unsafe {
            (api.csr_create)(
                out, rows, columns, entries, offsets, indices, values, index, index, base,
                value_type,
            )
        };
        let vector = |len, address| {
            // SAFETY: as above.
            let create = |out| unsafe { (api.vector_create)(out, len, address, compute_type) };
            api.own("cusparseCreateDnVec", create, api.vector_destroy)
        };
        let call = Call {
            library: self,
            a: api.own("cusparseCreateCsr", csr, api.csr_destroy)?,
            x: vector(columns, x)?,
            y: vector(rows, y)?,
            scalars: [1.0, 0.0].map(|scalar| encode(compute, scalar)),
            compute_type,
            algorithm,
        };

        let mut bytes = 0;
        // SAFETY: the caller vouches for the operands, and the size goes to a local.
        unsafe { call.make("cusparseSpMV_bufferSize", api.buffer_size, &raw mut bytes) }?;
        let buffer = self.stream.alloc_zeros(bytes.max(1))?;
        let address = buffer.device_ptr(&self.stream).0;
        // SAFETY: the caller vouches for the operands, and the buffer has the size that was asked for.
        unsafe { call.make("cusparseSpMV_preprocess", api.preprocess, address) }?;
        Ok(Product { call, _buffer: buffer, address })
    }
}

/// A product that is ready for any number of launches.
pub struct Product<'a> {
    call: Call<'a>,
    _buffer: CudaSlice<u8>,
    /// Taken once: asking cudarc again would record an event, which breaks a capture.
    address: u64,
}

impl Product<'_> {
    /// Enqueues it on the stream that the library was loaded with. A graph that captures this must
    /// not be replayed once the product is dropped.
    pub fn launch(&self) -> Result<()> {
        // SAFETY: whoever prepared it vouched for the operands, and the buffer is the preprocessed one.
        unsafe { self.call.make("cusparseSpMV", self.call.library.api.spmv, self.address) }
    }
}

/// The arguments that sizing, preprocessing and multiplying must agree on.
struct Call<'a> {
    library: &'a Cusparse,
    a: Owned,
    x: Owned,
    y: Owned,
    /// The bits of alpha and beta. The library reads as many bytes as the compute type has, which
    /// are the low ones.
    scalars: [u64; 2],
    compute_type: c_int,
    algorithm: c_int,
}

type Scalar = *const c_void;
type Function<Last> = unsafe extern "C" fn(
    Handle,
    c_int,
    Scalar,
    Handle,
    Handle,
    Scalar,
    Handle,
    c_int,
    c_int,
    Last,
) -> Status;

impl Call<'_> {
    /// # Safety
    ///
    /// The operands are live, and `last` is what the function takes.
    unsafe fn make<Last>(&self, name: &str, function: Function<Last>, last: Last) -> Result<()> {
        let Self { library, compute_type: dtype, algorithm, .. } = *self;
        let [handle, a, x, y] = [&library.handle, &self.a, &self.x, &self.y].map(|own| own.handle);
        let [alpha, beta] = self.scalars.each_ref().map(|bits| (&raw const *bits).cast());
        // SAFETY: every handle is live, the scalars are read from the host before the call returns,
        // and the caller vouches for the rest.
        let status = unsafe {
            function(handle, ffi::NON_TRANSPOSE, alpha, a, x, beta, y, dtype, algorithm, last)
        };
        library.api.check(status, name)
    }
}
