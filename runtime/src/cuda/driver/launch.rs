//! The driver's two ways to enqueue a kernel.

use std::ffi::{c_int, c_uint, c_void};
use std::ptr;
use std::sync::OnceLock;

use cudarc::driver::{CudaStream, sys};
use tilebake_dispatch::internal::Code;

use crate::cuda::driver;
use crate::cuda::driver::module::Function;
use crate::cuda::error::Doing;
use crate::{Error, Estimate};

/// `CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION`.
const DEPENDENT_LAUNCH: c_uint = 6;

/// `CUlaunchAttribute`, with a value of one `int` in its union of 64 bytes.
#[repr(C, align(8))]
struct Attribute {
    id: c_uint,
    padding: c_uint,
    value: [c_int; 16],
}

/// `CUlaunchConfig`.
#[repr(C)]
struct LaunchConfig {
    grid: [c_uint; 3],
    block: [c_uint; 3],
    shared_bytes: c_uint,
    stream: sys::CUstream,
    attributes: *const Attribute,
    attribute_count: c_uint,
}

type LaunchKernelEx = unsafe extern "C" fn(
    *const LaunchConfig,
    sys::CUfunction,
    *mut *mut c_void,
    *mut *mut c_void,
) -> sys::CUresult;

/// A grid of one dimension, since y and z stop at 65535. A cluster's size is part of its PTX.
pub(crate) struct Launch {
    function: Function,
    blocks: u32,
    threads: u32,
    shared_bytes: u32,
    /// Whether the kernel may start before the one ahead of it has finished.
    dependent: bool,
}

impl Launch {
    pub(crate) fn new(function: Function, code: Code, blocks: u32, estimate: &Estimate) -> Self {
        let Code { threads, shared_bytes, .. } = code;
        Self { function, blocks, threads, shared_bytes, dependent: estimate.starts_early() }
    }

    /// # Safety
    ///
    /// The function belongs to the stream's context, which is current. It takes the parameters that
    /// these point to, and running it on them is sound.
    pub(crate) unsafe fn enqueue(
        &self,
        stream: &CudaStream,
        parameters: &mut [*mut c_void],
    ) -> Result<(), Error> {
        let Self {
            function: Function { handle: function, .. },
            blocks,
            threads,
            shared_bytes,
            dependent,
        } = *self;
        let (stream, parameters, extra) =
            (stream.cu_stream(), parameters.as_mut_ptr(), ptr::null_mut());
        let status = if dependent {
            static LAUNCH: OnceLock<LaunchKernelEx> = OnceLock::new();
            // SAFETY: that is its signature since CUDA 11.8, which PTX for sm90 needs too.
            let launch = unsafe { driver::function(&LAUNCH, c"cuLaunchKernelEx") }?;
            let mut attribute = Attribute { id: DEPENDENT_LAUNCH, padding: 0, value: [0; _] };
            attribute.value[0] = 1;
            let config = LaunchConfig {
                grid: [blocks, 1, 1],
                block: [threads, 1, 1],
                shared_bytes,
                stream,
                attributes: &raw const attribute,
                attribute_count: 1,
            };
            // SAFETY: the caller vouches for the kernel, and the driver copies the rest at once.
            unsafe { launch(&raw const config, function, parameters, extra) }
        } else {
            // SAFETY: as above.
            unsafe {
                sys::cuLaunchKernel(
                    function,
                    blocks,
                    1,
                    1,
                    threads,
                    1,
                    1,
                    shared_bytes,
                    stream,
                    parameters,
                    extra,
                )
            }
        };
        status.result().doing("launch the kernel")
    }
}
