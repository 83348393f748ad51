//! Compares two buffers on the device, which reads them a hundred times as fast as the host could.

use std::ffi::CString;
use std::ptr;
use std::sync::Arc;

use anyhow::{Result, ensure};
use cudarc::driver::sys::{CUfunction, CUmodule};
use cudarc::driver::{CudaSlice, CudaStream, DevicePtr, result};

const THREADS: u32 = 256;
/// What one thread compares.
pub const CHUNK_BYTES: usize = 16;

const PTX: &str = "
    .version 6.5
    .target sm_75
    .address_size 64
    .visible .entry differ(.param .u64 a, .param .u64 b, .param .u64 flag, .param .u32 chunks)
    {
        .reg .pred %is_done;
        .reg .b32 %chunk, %t, %threads, %a<4>, %b<4>;
        .reg .b64 %at;
        mov.u32 %chunk, %tid.x;
        mov.u32 %t, %ctaid.x;
        mov.u32 %threads, %ntid.x;
        mad.lo.u32 %chunk, %t, %threads, %chunk;
        ld.param.u32 %t, [chunks];
        setp.ge.u32 %is_done, %chunk, %t;
        @%is_done ret;

        ld.param.u64 %at, [a];
        mad.wide.u32 %at, %chunk, 16, %at;
        ld.global.v4.b32 {%a0, %a1, %a2, %a3}, [%at];
        ld.param.u64 %at, [b];
        mad.wide.u32 %at, %chunk, 16, %at;
        ld.global.v4.b32 {%b0, %b1, %b2, %b3}, [%at];
        xor.b32 %a0, %a0, %b0;
        xor.b32 %a1, %a1, %b1;
        xor.b32 %a2, %a2, %b2;
        xor.b32 %a3, %a3, %b3;
        or.b32 %a0, %a0, %a1;
        or.b32 %a2, %a2, %a3;
        or.b32 %a0, %a0, %a2;
        setp.eq.u32 %is_done, %a0, 0;
        @%is_done ret;

        ld.param.u64 %at, [flag];
        atom.global.add.u32 %t, [%at], 1;
        ret;
    }";

pub struct Comparer {
    module: CUmodule,
    function: CUfunction,
    /// Counts the chunks that differ.
    flag: CudaSlice<u32>,
}

impl Comparer {
    pub fn new(stream: &Arc<CudaStream>) -> Result<Self> {
        let (flag, text) = (stream.alloc_zeros(1)?, CString::new(PTX)?);
        // SAFETY: the text ends with a NUL, and the module is live when it is asked for its entry.
        let (module, function) = unsafe {
            let module = result::module::load_data(text.as_ptr().cast())?;
            (module, result::module::get_function(module, c"differ".into())?)
        };
        Ok(Self { module, function, flag })
    }

    /// Whether any byte differs. Both have the same whole number of chunks.
    pub fn differ(&mut self, a: &CudaSlice<u8>, b: &CudaSlice<u8>) -> Result<bool> {
        ensure!(
            a.len() == b.len() && !a.is_empty() && a.len().is_multiple_of(CHUNK_BYTES),
            "buffers of {} and {} bytes cannot be compared",
            a.len(),
            b.len()
        );
        let (stream, chunks) =
            (Arc::clone(self.flag.stream()), u32::try_from(a.len() / CHUNK_BYTES)?);
        stream.memset_zeros(&mut self.flag)?;
        let addresses =
            [a.device_ptr(&stream).0, b.device_ptr(&stream).0, self.flag.device_ptr(&stream).0];
        let [a, b, flag] = addresses.each_ref().map(|own| ptr::from_ref(own).cast_mut().cast());
        let mut parameters = [a, b, flag, ptr::from_ref(&chunks).cast_mut().cast()];
        let (grid, block) = ((chunks.div_ceil(THREADS), 1, 1), (THREADS, 1, 1));
        // SAFETY: these are the kernel's parameters, which the driver only reads. It stays within
        // the three buffers, which live until the wait below.
        unsafe {
            result::launch_kernel(
                self.function,
                grid,
                block,
                0,
                stream.cu_stream(),
                &mut parameters,
            )
        }?;
        let count = stream.clone_dtoh(&self.flag)?;
        stream.synchronize()?;
        Ok(count != [0])
    }
}

impl Drop for Comparer {
    fn drop(&mut self) {
        // SAFETY: only this value holds the module, and each launch has been waited for. This fails
        // only if the context has faulted, and then the module goes with it.
        let _ = unsafe { result::module::unload(self.module) };
    }
}
