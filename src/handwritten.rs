//! A helper kernel that is written by hand in PTX, so that it owes nothing to the generator.

use std::ffi::{CStr, CString};
use std::ptr;
use std::sync::Arc;

use anyhow::Result;
use cudarc::driver::sys::{CUfunction, CUmodule};
use cudarc::driver::{CudaStream, result};

/// In each block.
pub const THREADS: u32 = 256;

pub struct Handwritten {
    module: CUmodule,
    function: CUfunction,
    stream: Arc<CudaStream>,
}

impl Handwritten {
    pub fn load(stream: &Arc<CudaStream>, ptx: &str, entry: &CStr) -> Result<Self> {
        let text = CString::new(ptx)?;
        stream.context().bind_to_thread()?;
        // SAFETY: the text ends with a NUL, and the module is live when it is asked for its entry.
        unsafe {
            let module = result::module::load_data(text.as_ptr().cast())?;
            let function = result::module::get_function(module, entry.into())?;
            Ok(Self { module, function, stream: Arc::clone(stream) })
        }
    }

    /// With at least so many threads. Of a narrower parameter, the driver reads the low bytes.
    ///
    /// # Safety
    ///
    /// These are the kernel's parameters, and what it touches stays allocated until it has run.
    pub unsafe fn launch(&self, threads: u32, parameters: &[u64]) -> Result<()> {
        let places = parameters.iter().map(|own| ptr::from_ref(own).cast_mut().cast());
        let grid = (threads.div_ceil(THREADS), 1, 1);
        let stream = self.stream.cu_stream();
        // SAFETY: the driver only reads the parameters, and the caller vouches for them.
        Ok(unsafe {
            result::launch_kernel(
                self.function,
                grid,
                (THREADS, 1, 1),
                0,
                stream,
                &mut Vec::from_iter(places),
            )
        }?)
    }
}

impl Drop for Handwritten {
    fn drop(&mut self) {
        // These fail only if the context has faulted, and then the module goes with it.
        let _ = self.stream.synchronize();
        // SAFETY: only this value holds the module, and nothing that uses it is still running.
        let _ = unsafe { result::module::unload(self.module) };
    }
}
