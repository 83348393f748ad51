//! Scratch memory, which the caller owns.

use std::sync::Arc;
use std::thread::{self, ThreadId};

use cudarc::driver::sys::CUdeviceptr;
use cudarc::driver::{CudaContext, CudaSlice, CudaStream, DevicePtr};
use tilebake_dispatch::internal::{COUNTER_BYTES, Fault};

use super::{TensorMaps, order};
use crate::Error;
use crate::cuda::Doing;

/// `CU_STREAM_PER_THREAD`: one handle that names another stream on each thread.
const PER_THREAD_STREAM: usize = 2;

/// The scratch memory of plans that run on one stream.
///
/// Launches on a stream run one after another, so they can share it. It serves no other stream, and
/// a launch borrows it exclusively. It never grows or moves, so a captured graph can rely on it.
///
/// One for the per-thread stream can go from thread to thread. Its first launch on a new thread waits,
/// on the GPU, for the work of every thread's stream.
///
/// On the device it holds the partial sums of split products, split attention and long sparse rows. On
/// the host it remembers the tensor maps of recent launches.
#[derive(Debug)]
pub struct Workspace {
    stream: Arc<CudaStream>,
    /// Whose stream it was last used on, if each thread has its own.
    thread: Option<ThreadId>,
    /// The address is taken once: asking cudarc again would record an event, which breaks a capture.
    memory: Option<(CudaSlice<u8>, CUdeviceptr)>,
    /// The word in which attention kernels report bad lengths and pages, and its address.
    faults: Option<(CudaSlice<u8>, CUdeviceptr)>,
    pub(crate) tensor_maps: TensorMaps,
}

impl Workspace {
    pub(crate) fn new(
        context: &CudaContext,
        stream: &Arc<CudaStream>,
        bytes: u64,
        uses_tma: bool,
    ) -> Result<Self, Error> {
        if **stream.context() != *context {
            return Err(Error::ForeignStream);
        }

        Ok(Self {
            stream: Arc::clone(stream),
            thread: (stream.cu_stream().addr() == PER_THREAD_STREAM)
                .then(|| thread::current().id()),
            memory: (bytes > 0).then(|| allocate(stream, bytes)).transpose()?,
            faults: None,
            tensor_maps: TensorMaps::new(uses_tma),
        })
    }

    /// The same, fit for attention.
    pub(crate) fn with_faults(mut self) -> Result<Self, Error> {
        self.faults = Some(allocate(&self.stream, size_of::<u32>() as u64)?);
        Ok(self)
    }

    pub(crate) fn faults_address(&self) -> Result<CUdeviceptr, Error> {
        let found = self.bytes();
        let missing = Error::SmallWorkspace { needed: found + size_of::<u32>() as u64, found };
        self.faults.as_ref().map(|&(_, address)| address).ok_or(missing)
    }

    /// Waits for its stream, and reports a bad length or page number that any attention has met since
    /// the last check. Of several it gives that of the first sequence.
    ///
    /// # Errors
    ///
    /// [`Error::Batch`] if there was one: the output of that launch is then not to be trusted. Also if
    /// the stream is being captured.
    #[inline]
    pub fn check_batches(&mut self) -> Result<(), Error> {
        let action = "read the workspace's report";
        order::check_uncaptured(&self.stream, action)?;
        if self.was_used_elsewhere() {
            self.move_to_this_thread()?;
        }
        let Some((word, _)) = &mut self.faults else { return Ok(()) };
        let mut report = [0; size_of::<u32>()];
        self.stream.memcpy_dtoh(word, &mut report).doing(action)?;
        self.stream.memset_zeros(word).doing(action)?;
        self.stream.synchronize().doing(action)?;
        Fault::read(u32::from_le_bytes(report)).map_err(Error::Batch)
    }

    /// The stream that it serves.
    pub fn stream(&self) -> &Arc<CudaStream> {
        &self.stream
    }

    /// Has it serve another stream, and returns the one that it served. No work is ordered by this.
    pub(crate) fn replace_stream(&mut self, stream: Arc<CudaStream>) -> Arc<CudaStream> {
        std::mem::replace(&mut self.stream, stream)
    }

    /// The device memory that it holds.
    pub fn bytes(&self) -> u64 {
        self.memory.as_ref().map_or(0, |(memory, _)| memory.len() as u64)
    }

    pub(crate) fn address(&self) -> CUdeviceptr {
        self.memory.as_ref().map_or(0, |&(_, address)| address)
    }

    /// Readies it for a launch on `stream` of a plan on `context`, if it can serve that.
    pub(crate) fn claim(
        &mut self,
        context: &CudaContext,
        stream: &CudaStream,
        needed: u64,
    ) -> Result<(), Error> {
        if **stream.context() != *context {
            Err(Error::ForeignStream)
        } else if *self.stream != *stream {
            Err(Error::ForeignWorkspace)
        } else if self.bytes() < needed {
            Err(Error::SmallWorkspace { needed, found: self.bytes() })
        } else if self.was_used_elsewhere() {
            self.move_to_this_thread()
        } else {
            Ok(())
        }
    }

    /// Whether another thread's stream may still be using its memory.
    fn was_used_elsewhere(&self) -> bool {
        (self.memory.is_some() || self.faults.is_some())
            && self.thread.is_some_and(|last| last != thread::current().id())
    }

    /// No handle names another thread's stream, but the default stream waits for all of those.
    #[cold]
    fn move_to_this_thread(&mut self) -> Result<(), Error> {
        let action = "move the workspace here from another thread's per-thread stream";
        let default = self.stream.context().default_stream();
        // This fails while any of them is being captured, where the join would spoil the capture.
        default.capture_status().doing(action)?;
        self.stream.join(&default).doing(action)?;
        self.thread = Some(thread::current().id());
        Ok(())
    }
}

impl Drop for Workspace {
    /// Another thread would free the memory on its own stream, under a kernel that may be running.
    fn drop(&mut self) {
        if self.was_used_elsewhere() {
            let context = self.stream.context();
            context.record_err(context.synchronize());
        }
    }
}

/// Memory whose counters, or all of it if it is smaller than those, start at 0.
fn allocate(stream: &Arc<CudaStream>, bytes: u64) -> Result<(CudaSlice<u8>, CUdeviceptr), Error> {
    let action = "allocate the workspace";
    // The memory would belong to the graph, and its counters would not be cleared until a replay.
    order::check_uncaptured(stream, action)?;
    // SAFETY: any bits are a valid byte, and kernels read only the counters before writing.
    let mut memory = unsafe { stream.alloc::<u8>(bytes as usize) }.doing(action)?;
    let counters = bytes.min(COUNTER_BYTES.into()) as usize;
    stream.memset_zeros(&mut memory.slice_mut(..counters)).doing(action)?;
    let address = memory.device_ptr(stream).0;
    Ok((memory, address))
}
