//! Streams and events. Work runs as it is submitted, so there is never any to wait for.

use std::sync::Arc;

use super::Table;
use super::abi::{Handle, HostFunction, Out, Untyped};
use super::context::{self, Context};
use super::status::{Error, Result};

struct Stream;
struct Event;

static STREAMS: Table<Stream> = Table::new();
static EVENTS: Table<Event> = Table::new();

/// The highest of the handles that mean a default stream of the current context.
const PER_THREAD_STREAM: Handle = 2;

pub(super) fn forget_context(context: Handle) {
    STREAMS.remove_owned_by(context);
    EVENTS.remove_owned_by(context);
}

/// The context in which a stream's work runs, if it is able to run any.
pub(super) fn owner(stream: Handle) -> Result<Arc<Context>> {
    if stream <= PER_THREAD_STREAM {
        context::current()
    } else {
        context::find(STREAMS.get(stream)?.0)
    }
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
    stream.set(STREAMS.insert(context.handle, Stream))
}

pub(super) fn destroy(stream: Handle) -> Result {
    STREAMS.remove(stream).map(drop)
}

pub(super) fn context(stream: Handle, context: Out<Handle>) -> Result {
    context.set(owner(stream)?.handle)
}

pub(super) fn query(stream: Handle) -> Result {
    owner(stream).map(drop)
}

pub(super) fn synchronize(stream: Handle) -> Result {
    owner(stream).map(|context| context.count_wait())
}

/// A stream may wait for an event of any context.
pub(super) fn wait_for_event(stream: Handle, event: Handle) -> Result {
    owner(stream)?;
    EVENTS.get(event).map(drop)
}

pub(super) fn capture_status(stream: Handle, status: Out<u32>) -> Result {
    owner(stream)?;
    status.set(0)
}

pub(super) fn call_host(stream: Handle, function: HostFunction, data: Untyped) -> Result {
    owner(stream)?;
    function.ok_or(Error::InvalidValue)?(data);
    Ok(())
}

pub(super) fn create_event(event: Out<Handle>, flags: u32) -> Result {
    let context = context::current()?;
    if flags > 7 || event.is_null() {
        return Err(Error::InvalidValue);
    }
    event.set(EVENTS.insert(context.handle, Event))
}

pub(super) fn destroy_event(event: Handle) -> Result {
    EVENTS.remove(event).map(drop)
}

pub(super) fn record_event(event: Handle, stream: Handle) -> Result {
    EVENTS.get_in(owner(stream)?.handle, event).map(drop)
}

pub(super) fn query_event(event: Handle) -> Result {
    context::find(EVENTS.get(event)?.0).map(drop)
}

pub(super) fn synchronize_event(event: Handle) -> Result {
    context::find(EVENTS.get(event)?.0).map(|context| context.count_wait())
}
