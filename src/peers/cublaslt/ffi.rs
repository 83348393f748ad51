//! The part of `cublasLt.h` that we call. It is the same in CUDA 12 and 13.

use std::ffi::{c_char, c_int, c_void};

use cudarc::driver::sys::CUstream;

use crate::peers::library::{Handle, Status, functions};

pub const NOT_SUPPORTED: Status = 15;

pub const COMPUTE_32F: c_int = 68;
pub const COMPUTE_64F: c_int = 70;
pub const COMPUTE_32I: c_int = 72;
pub const COMPUTE_32F_FAST_TF32: c_int = 77;

/// Takes an `i32`.
pub const LAYOUT_BATCH_COUNT: c_int = 5;
/// Takes an `i64`, in elements.
pub const LAYOUT_BATCH_STRIDE: c_int = 6;

/// Each takes an `i32`: 0 for a matrix as stored, 1 for its transpose.
pub const DESC_TRANSA: c_int = 3;
pub const DESC_TRANSB: c_int = 4;
/// Takes an `i8`: 1 to leave sums of fp8 products in the tensor cores.
pub const DESC_FAST_ACCUM: c_int = 25;
/// Takes a `u64`.
pub const PREF_MAX_WORKSPACE_BYTES: c_int = 1;
/// Takes a `u32`.
pub const PREF_REDUCTION_SCHEME_MASK: c_int = 3;
/// Each gives 32 bits.
pub const ALGO_ID: c_int = 0;
pub const ALGO_TILE: c_int = 1;
pub const ALGO_SPLIT: c_int = 2;
pub const REDUCE_IN_COMPUTE_TYPE: u32 = 2;
pub const REDUCE_IN_ANY_TYPE: u32 = 7;

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Algorithm([u64; 8]);

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct HeuristicResult {
    pub algorithm: Algorithm,
    workspace_bytes: usize,
    pub state: Status,
    waves: f32,
    reserved: [c_int; 4],
}

functions! {
    version = cublasLtGetVersion() -> usize;
    status_name = cublasLtGetStatusName(Status) -> *const c_char;
    create = cublasLtCreate(*mut Handle) -> Status;
    destroy = cublasLtDestroy(Handle) -> Status;
    desc_create = cublasLtMatmulDescCreate(*mut Handle, c_int, c_int) -> Status;
    desc_set = cublasLtMatmulDescSetAttribute(Handle, c_int, *const c_void, usize) -> Status;
    desc_destroy = cublasLtMatmulDescDestroy(Handle) -> Status;
    layout_create = cublasLtMatrixLayoutCreate(*mut Handle, c_int, u64, u64, i64) -> Status;
    layout_set = cublasLtMatrixLayoutSetAttribute(Handle, c_int, *const c_void, usize) -> Status;
    layout_destroy = cublasLtMatrixLayoutDestroy(Handle) -> Status;
    preference_create = cublasLtMatmulPreferenceCreate(*mut Handle) -> Status;
    preference_set = cublasLtMatmulPreferenceSetAttribute(Handle, c_int, *const c_void, usize) -> Status;
    preference_destroy = cublasLtMatmulPreferenceDestroy(Handle) -> Status;
    // The library, the product, the layouts of A, B, C and D, and the preference.
    heuristic = cublasLtMatmulAlgoGetHeuristic(
        Handle, Handle, Handle, Handle, Handle, Handle, Handle,
        c_int, *mut HeuristicResult, *mut c_int,
    ) -> Status;
    algorithm_get = cublasLtMatmulAlgoConfigGetAttribute(
        *const Algorithm, c_int, *mut c_void, usize, *mut usize,
    ) -> Status;
    // Each matrix is a device address followed by its layout. Scalars are of the scale type.
    matmul = cublasLtMatmul(
        Handle, Handle,
        *const c_void, u64, Handle, u64, Handle,
        *const c_void, u64, Handle, u64, Handle,
        *const Algorithm, u64, usize, CUstream,
    ) -> Status;
}
