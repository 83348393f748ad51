//! Ordering a launch with the other uses of its buffers.
//!
//! cudarc does that with events, but each `CudaContext` handle decides for itself whether to: one that
//! has made no stream assumes that all work is on its own. So between two handles of one GPU it can
//! leave out the wait before a kernel, the record after it, or the wait before a buffer is freed.

use std::mem::ManuallyDrop;
use std::ptr;
use std::sync::Arc;

use cudarc::driver::sys::{CUdeviceptr, CUstreamCaptureStatus};
use cudarc::driver::{CudaStream, DevicePtr, DevicePtrMut, SyncOnDrop};
use tilebake_dispatch::internal::AttentionOperand;

use crate::cuda::Doing;
use crate::{Error, Operand, Transform};

/// A buffer's use by the work that is enqueued while this lives. A failure is left on the stream's
/// context, as cudarc leaves its own.
pub struct Use<'a> {
    /// The buffer's own stream, and another that it has been lent to.
    loan: Option<[&'a CudaStream; 2]>,
    _record: SyncOnDrop<'a>,
}

impl<'a> Use<'a> {
    /// Makes the stream wait for the buffer's earlier writes.
    pub(crate) fn read<T>(
        buffer: &'a impl DevicePtr<T>,
        stream: &'a CudaStream,
    ) -> (CUdeviceptr, Self) {
        Self::begin(buffer.stream(), stream, |stream| buffer.device_ptr(stream))
    }

    /// Makes the stream wait for all the buffer's earlier uses. It is one of cudarc's own.
    pub(crate) fn write<T>(
        buffer: &'a mut impl DevicePtrMut<T>,
        stream: &'a CudaStream,
    ) -> (CUdeviceptr, Self) {
        // SAFETY: cudarc's buffers keep their stream for life, and this one is borrowed for 'a.
        let home = unsafe { &*Arc::as_ptr(buffer.stream()) };
        Self::begin(home, stream, |stream| buffer.device_ptr_mut(stream))
    }

    /// Where cudarc would lose track, the use counts as one on `home`, the buffer's own stream, from
    /// which `stream` forks and which it joins again.
    fn begin(
        home: &'a CudaStream,
        stream: &'a CudaStream,
        take: impl FnOnce(&'a CudaStream) -> (CUdeviceptr, SyncOnDrop<'a>),
    ) -> (CUdeviceptr, Self) {
        let is_lent = is_lost_between(home, stream);
        let (address, _record) = take(if is_lent { home } else { stream });
        let loan = (is_lent && home != stream).then_some([home, stream]);
        if loan.is_some() {
            stream.context().record_err(stream.join(home));
        }
        (address, Self { loan, _record })
    }
}

impl Drop for Use<'_> {
    fn drop(&mut self) {
        if let Some([home, stream]) = self.loan {
            stream.context().record_err(home.join(stream));
        }
    }
}

/// The uses of a launch's buffers.
///
/// It ends them in a loop, where the array's own drop would be unrolled, and again for unwinding.
pub(crate) struct Uses<'a> {
    all: ManuallyDrop<[Option<Use<'a>>; MOST_USES]>,
    len: usize,
}

/// A product has the most operands.
const MOST_USES: usize = Operand::COUNT;
const _: () = assert!(Transform::MAX_PARAMETERS + Transform::MAX_OUTPUTS <= MOST_USES);
const _: () = assert!(AttentionOperand::ALL.len() <= MOST_USES);

impl<'a> Uses<'a> {
    pub(crate) const fn new() -> Self {
        Self { all: ManuallyDrop::new([const { None }; _]), len: 0 }
    }

    /// Keeps a use, and gives back its address.
    pub(crate) fn keep(&mut self, (address, own): (CUdeviceptr, Use<'a>)) -> CUdeviceptr {
        self.all[self.len] = Some(own);
        self.len += 1;
        address
    }
}

impl Drop for Uses<'_> {
    #[inline(never)]
    fn drop(&mut self) {
        self.all[..self.len].iter_mut().for_each(|own| drop(own.take()));
    }
}

/// A program that has turned cudarc's events off has promised to order its streams itself.
fn is_lost_between(home: &CudaStream, stream: &CudaStream) -> bool {
    let handles = [&**home.context(), &**stream.context()];
    !ptr::eq(handles[0], handles[1])
        && handles[0].is_event_tracking()
        && !handles.iter().all(|handle| handle.is_managing_stream_synchronization())
}

/// Refuses a launch whose events would spoil a capture. `homes` are the streams of its buffers.
pub(crate) fn check_events<'a>(
    stream: &CudaStream,
    homes: impl Iterator<Item = &'a CudaStream>,
) -> Result<(), Error> {
    let (action, mut has_events) = ("ask about a capture", stream.context().is_event_tracking());
    for home in homes {
        has_events |= home.context().is_event_tracking();
        if is_lost_between(home, stream) && is_captured(home, action)? {
            return Err(Error::RunInCapture);
        }
    }
    if has_events && is_captured(stream, action)? { Err(Error::RunInCapture) } else { Ok(()) }
}

/// Refuses an allocation or an upload, which a replay could not repeat.
pub(crate) fn check_uncaptured(stream: &CudaStream, action: &'static str) -> Result<(), Error> {
    if is_captured(stream, action)? { Err(Error::Capturing) } else { Ok(()) }
}

fn is_captured(stream: &CudaStream, action: &'static str) -> Result<bool, Error> {
    // The default stream cannot be.
    Ok(!stream.cu_stream().is_null()
        && stream.capture_status().doing(action)?
            != CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE)
}
