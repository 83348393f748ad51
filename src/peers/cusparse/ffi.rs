//! The part of `cusparse.h` that we call. Preprocessing came with CUDA 12.4.

use std::ffi::{c_char, c_int, c_void};

use cudarc::driver::sys::CUstream;

use crate::peers::library::{Handle, Status, functions};

pub const NON_TRANSPOSE: c_int = 0;
pub const INDEX_32I: c_int = 2;
pub const INDEX_BASE_ZERO: c_int = 0;
/// The major and minor versions, and the patch level.
pub const VERSION_PROPERTIES: [c_int; 3] = [0, 1, 2];

functions! {
    property = cusparseGetProperty(c_int, *mut c_int) -> Status;
    status_name = cusparseGetErrorName(Status) -> *const c_char;
    create = cusparseCreate(*mut Handle) -> Status;
    destroy = cusparseDestroy(Handle) -> Status;
    set_stream = cusparseSetStream(Handle, CUstream) -> Status;
    // The rows, columns and entries; the offsets, indices and values; the types of the first two,
    // the first index, and the type of the values.
    csr_create = cusparseCreateCsr(
        *mut Handle, i64, i64, i64, u64, u64, u64, c_int, c_int, c_int, c_int,
    ) -> Status;
    csr_destroy = cusparseDestroySpMat(Handle) -> Status;
    vector_create = cusparseCreateDnVec(*mut Handle, i64, u64, c_int) -> Status;
    vector_destroy = cusparseDestroyDnVec(Handle) -> Status;
    // These three take the library, the operation, alpha, A, x, beta, y, the compute type and the
    // algorithm, and then the buffer or a place for its size.
    buffer_size = cusparseSpMV_bufferSize(
        Handle, c_int, *const c_void, Handle, Handle, *const c_void, Handle, c_int, c_int, *mut usize,
    ) -> Status;
    preprocess = cusparseSpMV_preprocess(
        Handle, c_int, *const c_void, Handle, Handle, *const c_void, Handle, c_int, c_int, u64,
    ) -> Status;
    spmv = cusparseSpMV(
        Handle, c_int, *const c_void, Handle, Handle, *const c_void, Handle, c_int, c_int, u64,
    ) -> Status;
}
