//! Events, which remember the work that they follow, or the capture that they are in.

use std::sync::{Arc, Mutex};

use super::abi::{Handle, Out};
use super::context::{self, Context};
use super::status::{Error, Result, refuse};
use super::timeline::{self, Past};
use super::{Table, capture, stream};
use crate::lock;

static EVENTS: Table<Mutex<Recorded>> = Table::new();

#[derive(Clone)]
enum Recorded {
    Never,
    Outside(Past),
    /// In the capture with this identity, which may have ended since.
    Inside(Handle),
}

pub(super) fn forget_context(context: Handle) {
    EVENTS.remove_owned_by(context);
}

pub(super) fn create(event: Out<Handle>, flags: u32) -> Result {
    let context = context::current()?;
    if flags > 7 || event.is_null() {
        return Err(Error::InvalidValue);
    }
    event.set(EVENTS.insert(context.handle, Mutex::new(Recorded::Never)))
}

pub(super) fn destroy(event: Handle) -> Result {
    EVENTS.remove(event).map(drop)
}

pub(super) fn record(event: Handle, stream: Handle) -> Result {
    stream::with(stream, |context, capture| {
        let event = EVENTS.get_in(context.handle, event)?;
        *lock(&event) = capture
            .map_or_else(|| Recorded::Outside(timeline::past(&context, stream)), Recorded::Inside);
        Ok(())
    })
}

/// A stream may wait for an event of any context.
pub(super) fn wait(stream: Handle, event: Handle, flags: u32) -> Result {
    stream::with(stream, |context, capture| {
        let recorded = lock(&EVENTS.get(event)?.1).clone();
        match (recorded, capture) {
            _ if flags == 1 && capture.is_some() => refuse("external events inside a capture"),
            _ if flags != 0 => Err(Error::InvalidValue),
            (Recorded::Never, _) => Ok(()),
            (Recorded::Outside(past), None) => {
                timeline::wait(&context, stream, &past);
                Ok(())
            }
            (Recorded::Outside(_), Some(_)) => Err(Error::StreamCaptureIsolation),
            (Recorded::Inside(id), _) if Some(id) == capture => Ok(()),
            (Recorded::Inside(id), _) if !capture::is_in_progress(id) => Err(Error::CapturedEvent),
            (Recorded::Inside(id), _) => {
                capture::invalidate(id);
                match capture {
                    Some(_) => Err(Error::StreamCaptureMerge),
                    None if stream::is_legacy(stream) => Err(Error::StreamCaptureImplicit),
                    None => refuse("forking a capture to another stream"),
                }
            }
        }
    })
}

/// The context of an event, if the host may ask whether the event has happened.
fn observe(event: Handle) -> Result<Arc<Context>> {
    let (owner, event) = EVENTS.get(event)?;
    let (context, recorded) = (context::find(owner)?, lock(&event).clone());
    if let Recorded::Inside(id) = recorded {
        capture::invalidate(id);
        return Err(Error::CapturedEvent);
    }
    capture::check_unsafe_call(&context)?;
    if let Recorded::Outside(past) = recorded {
        timeline::retire(&past);
    }
    Ok(context)
}

pub(super) fn query(event: Handle) -> Result {
    observe(event).map(drop)
}

pub(super) fn synchronize(event: Handle) -> Result {
    observe(event).map(|context| context.count_wait())
}
