//! The functions of cuBLAS, cuRAND and candle's own C++ that a test program links.
//!
//! candle makes a cuBLAS handle and a generator for each device, so those calls succeed. All that would
//! compute something end the program, so no result can come from anything but tilebake's kernels.

use std::ffi::c_void;
use std::ptr;

const SUCCESS: u32 = 0;

// In the C calling conventions of Linux the caller removes the arguments, so each function lists only
// those that it reads.

macro_rules! create {
    ($($name:ident)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(handle: *mut *mut c_void) -> u32 {
            // SAFETY: the caller gives a place for the handle.
            unsafe { handle.write(ptr::dangling_mut()) };
            SUCCESS
        }
    )*};
}

macro_rules! ignore {
    ($($name:ident)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name() -> u32 {
            SUCCESS
        }
    )*};
}

macro_rules! refuse {
    ($($name:ident)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name() {
            panic!(concat!("`", stringify!($name), "` needs the CUDA toolkit"));
        }
    )*};
}

create!(cublasCreate_v2 curandCreateGenerator);
ignore!(cublasDestroy_v2 cublasSetStream_v2 curandDestroyGenerator curandSetStream);
ignore!(curandSetPseudoRandomGeneratorSeed);
refuse!(cublasGemmStridedBatchedEx cublasDgemmStridedBatched);
refuse!(curandGenerateNormal curandGenerateNormalDouble);
refuse!(curandGenerateUniform curandGenerateUniformDouble);
