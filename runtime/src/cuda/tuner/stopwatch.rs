//! Timing one launch without waiting for it.

use std::ffi::c_uint;
use std::sync::Arc;

use cudarc::driver::sys::{self, CUevent, CUevent_flags, CUresult};
use cudarc::driver::{CudaContext, CudaEvent, CudaStream};

use crate::Error;
use crate::cuda::Doing;
use crate::cuda::driver::Symbol;

const TIMING: &str = "time a launch";

#[derive(Debug)]
pub(super) struct Stopwatch {
    start: CudaEvent,
    end: CudaEvent,
}

impl Stopwatch {
    pub(super) fn new(context: &Arc<CudaContext>) -> Result<Self, Error> {
        let event = || context.new_event(Some(CUevent_flags::CU_EVENT_DEFAULT)).doing(TIMING);
        Ok(Self { start: event()?, end: event()? })
    }

    pub(super) fn start(&self, stream: &CudaStream) -> Result<(), Error> {
        self.start.record(stream).doing(TIMING)
    }

    pub(super) fn stop(&self, stream: &CudaStream) -> Result<(), Error> {
        self.end.record(stream).doing(TIMING)
    }

    /// The microseconds from start to stop, or `simulated` in their place. Nothing, if the GPU has not
    /// come that far.
    #[inline]
    pub(super) fn read(&self, simulated: Option<f64>) -> Result<Option<f64>, Error> {
        self.end.context().bind_to_thread().doing(TIMING)?;
        let _relaxed = RelaxedCapture::begin();
        // SAFETY: the event lives as long as `self`.
        let status = unsafe { sys::cuEventQuery(self.end.cu_event()) };
        if status == CUresult::CUDA_ERROR_NOT_READY {
            return Ok(None);
        }
        status.result().doing(TIMING)?;
        simulated.map_or_else(|| self.elapsed(), Ok).map(Some)
    }

    /// cudarc's own method waits, and its bindings for CUDA 13 call a function that older drivers lack.
    fn elapsed(&self) -> Result<f64, Error> {
        type ElapsedTime = unsafe extern "C" fn(*mut f32, CUevent, CUevent) -> CUresult;
        // SAFETY: that is its signature.
        static ELAPSED_TIME: Symbol<ElapsedTime> = unsafe { Symbol::new(c"cuEventElapsedTime") };
        let (elapsed_time, mut milliseconds) = (ELAPSED_TIME.get()?, 0.0);
        // SAFETY: the output is a live number, and both events live as long as `self`.
        let status = unsafe {
            elapsed_time(&raw mut milliseconds, self.start.cu_event(), self.end.cu_event())
        };
        status.result().doing(TIMING).map(|()| f64::from(milliseconds) * 1000.0)
    }
}

/// While it lives, this thread can ask about an event without spoiling another stream's capture.
struct RelaxedCapture {
    earlier_mode: c_uint,
}

impl RelaxedCapture {
    const MODE: c_uint = 2;

    fn begin() -> Option<Self> {
        Self::exchange(Self::MODE).map(|earlier_mode| Self { earlier_mode })
    }

    fn exchange(mut mode: c_uint) -> Option<c_uint> {
        type Exchange = unsafe extern "C" fn(*mut c_uint) -> CUresult;
        // SAFETY: that is its signature.
        static EXCHANGE: Symbol<Exchange> =
            unsafe { Symbol::new(c"cuThreadExchangeStreamCaptureMode") };
        // SAFETY: the pointer is to a live mode.
        let status = unsafe { EXCHANGE.get().ok()?(&raw mut mode) };
        status.result().ok().map(|()| mode)
    }
}

impl Drop for RelaxedCapture {
    fn drop(&mut self) {
        Self::exchange(self.earlier_mode);
    }
}
