//! Streams. Work runs as it is submitted, so there is never any to wait for.

use std::sync::Arc;

use super::abi::{Handle, HostFunction, Out, Untyped};
use super::context::{self, Context};
use super::status::{Error, Result, refuse};
use super::work::Work;
use super::{Table, capture, timeline};

struct Stream {
    is_blocking: bool,
}

static STREAMS: Table<Stream> = Table::new();

/// The highest of the handles that mean a default stream of the current context.
pub(super) const PER_THREAD_STREAM: Handle = 2;

pub(super) fn forget_context(context: Handle) {
    STREAMS.remove_owned_by(context);
}

pub(super) fn is_legacy(stream: Handle) -> bool {
    stream < PER_THREAD_STREAM
}

/// Whether a stream that the program created is ordered with the legacy stream.
pub(super) fn is_blocking(stream: Handle) -> Result<bool> {
    Ok(STREAMS.get(stream)?.1.is_blocking)
}

/// The context in which a stream's work runs, if it is able to run any.
pub(super) fn owner(stream: Handle) -> Result<Arc<Context>> {
    if stream <= PER_THREAD_STREAM {
        context::current()
    } else {
        context::find(STREAMS.get(stream)?.0)
    }
}

/// Makes a call on a stream, given its context and the identity of its capture, if it has one.
/// If the call fails, that capture is invalidated.
pub(super) fn with<T>(
    stream: Handle,
    call: impl FnOnce(Arc<Context>, Option<Handle>) -> Result<T>,
) -> Result<T> {
    let context = owner(stream)?;
    if is_legacy(stream) {
        capture::check_legacy_stream(&context)?;
    }
    let capture = capture::on(stream)?;
    call(context, capture).inspect_err(|_| capture.into_iter().for_each(capture::invalidate))
}

/// Runs the work that `prepare` describes, or adds it to the stream's capture.
pub(super) fn submit(stream: Handle, prepare: impl FnOnce(&Context) -> Result<Work>) -> Result {
    with(stream, |context, capture| match capture {
        None => prepare(&context)?.run(&context, stream),
        Some(_) => capture::append(stream, prepare(&context)?),
    })
}

/// The context for a `feature` that the emulator implements only outside a capture.
pub(super) fn uncaptured(stream: Handle, feature: &str) -> Result<Arc<Context>> {
    with(stream, |context, capture| match capture {
        None => Ok(context),
        Some(_) => refuse(&format!("{feature} inside a capture")),
    })
}

/// The context for a call that no driver allows on a capturing stream.
fn never_captured(stream: Handle) -> Result<Arc<Context>> {
    with(stream, |context, capture| match capture {
        None => Ok(context),
        Some(_) => Err(Error::StreamCaptureUnsupported),
    })
}

pub(super) fn priority_range(least: Out<i32>, greatest: Out<i32>) -> Result {
    context::current()?;
    least.offer(0).and(greatest.offer(-5))
}

pub(super) fn create(stream: Out<Handle>, flags: u32) -> Result {
    let context = context::current()?;
    if flags > 1 || stream.is_null() {
        return Err(Error::InvalidValue);
    }
    stream.set(STREAMS.insert(context.handle, Stream { is_blocking: flags == 0 }))
}

pub(super) fn destroy(stream: Handle) -> Result {
    timeline::forget_stream(STREAMS.remove(stream)?.0, stream);
    capture::forget_stream(stream);
    Ok(())
}

pub(super) fn context(stream: Handle, context: Out<Handle>) -> Result {
    context.set(owner(stream)?.handle)
}

/// Lets the host see that a stream's work is over.
fn observe(stream: Handle) -> Result<Arc<Context>> {
    let context = never_captured(stream)?;
    capture::check_unsafe_call(&context)?;
    timeline::retire_stream(&context, stream);
    Ok(context)
}

pub(super) fn query(stream: Handle) -> Result {
    observe(stream).map(drop)
}

pub(super) fn synchronize(stream: Handle) -> Result {
    observe(stream).map(|context| context.count_wait())
}

/// Every stream reaches all managed memory already.
pub(super) fn attach_memory(stream: Handle) -> Result {
    never_captured(stream).map(drop)
}

pub(super) fn call_host(stream: Handle, function: HostFunction, data: Untyped) -> Result {
    // The function can tell the rest of the host that the stream has come this far.
    timeline::retire_stream(&*uncaptured(stream, "host functions")?, stream);
    function.ok_or(Error::InvalidValue)?(data);
    Ok(())
}
