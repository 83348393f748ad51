//! The driver's two ways to enqueue a kernel.

use std::ffi::{c_int, c_uint, c_void};
use std::ptr;
use std::sync::Arc;

use cudarc::driver::result::launch_kernel;
use cudarc::driver::{CudaContext, CudaStream, sys};
use tilebake_dispatch::internal::{BakedKernel, Code, Selection};

use super::{Function, Symbol, module};
use crate::Error;
use crate::cuda::error::Doing;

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

/// A selected kernel that is on a context, ready to launch.
#[derive(Debug)]
pub(crate) struct LoadedKernel<K: 'static> {
    pub(crate) selection: Selection<K>,
    pub(crate) function: Function,
}

impl<K> Clone for LoadedKernel<K> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<K> Copy for LoadedKernel<K> {}

impl<K: BakedKernel> LoadedKernel<K> {
    /// Compiles the kernel if this is its first use on the context.
    pub(crate) fn new(context: &Arc<CudaContext>, selection: Selection<K>) -> Result<Self, Error> {
        Ok(Self { selection, function: module::function(context, selection.kernel.code())? })
    }

    /// The grid has one dimension, since y and z stop at 65535. A cluster's size is part of its PTX.
    ///
    /// # Safety
    ///
    /// It was loaded on the stream's context, which is current. It takes the parameters that these
    /// point to, and running it on them is sound.
    pub(crate) unsafe fn enqueue(
        &self,
        stream: &CudaStream,
        blocks: u32,
        parameters: &mut [*mut c_void],
    ) -> Result<(), Error> {
        let Code { shared_bytes, .. } = self.selection.kernel.code();
        // SAFETY: the caller vouches for it.
        unsafe { self.enqueue_sized(stream, blocks, shared_bytes, parameters) }
    }

    /// The same with only some of the shared memory that the kernel may have.
    ///
    /// # Safety
    ///
    /// As for [`Self::enqueue`], and on these parameters it uses no more.
    pub(crate) unsafe fn enqueue_sized(
        &self,
        stream: &CudaStream,
        blocks: u32,
        shared_bytes: u32,
        parameters: &mut [*mut c_void],
    ) -> Result<(), Error> {
        let Selection { kernel, estimate, .. } = &self.selection;
        let Code { threads, .. } = kernel.code();
        let grid = Grid { blocks, threads, shared_bytes, starts_early: estimate.starts_early() };
        // SAFETY: the caller vouches for it.
        unsafe { grid.enqueue(self.function, stream, parameters) }
    }
}

/// What a launch asks of the GPU, whatever its operation.
struct Grid {
    blocks: u32,
    threads: u32,
    shared_bytes: u32,
    starts_early: bool,
}

impl Grid {
    /// # Safety
    ///
    /// As for [`LoadedKernel::enqueue_sized`].
    unsafe fn enqueue(
        self,
        function: Function,
        stream: &CudaStream,
        parameters: &mut [*mut c_void],
    ) -> Result<(), Error> {
        let Self { blocks, threads, shared_bytes, starts_early } = self;
        let function = function.handle;
        let stream = stream.cu_stream();
        let status = if starts_early {
            // SAFETY: that is its signature since CUDA 11.8, which PTX for sm90 needs too.
            static LAUNCH: Symbol<LaunchKernelEx> = unsafe { Symbol::new(c"cuLaunchKernelEx") };
            let launch = LAUNCH.get()?;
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
            unsafe { launch(&raw const config, function, parameters.as_mut_ptr(), ptr::null_mut()) }
                .result()
        } else {
            let grid = (blocks, 1, 1);
            // SAFETY: as above.
            unsafe {
                launch_kernel(function, grid, (threads, 1, 1), shared_bytes, stream, parameters)
            }
        };
        status.doing("launch the kernel")
    }
}
