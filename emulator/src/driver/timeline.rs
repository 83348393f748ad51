//! The order that streams, events and the host's waits put on work, and races between streams.
//!
//! Work runs as it is submitted, but it stays on record until the host has waited for it. New work
//! must not conflict with any on record that it is not ordered after.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex};

use super::abi::Handle;
use super::context::Context;
use super::{new_handle, stream};
use crate::usage::Usage;
use crate::{Fault, FaultKind, lock};

/// The most work that a context keeps on record. The oldest is forgotten.
const MAX_RECORDS: usize = 64;
const LEGACY: Handle = 0;

static TIMELINES: Mutex<BTreeMap<Handle, Timeline>> = Mutex::new(BTreeMap::new());

thread_local! {
    static PER_THREAD: Handle = new_handle();
}

/// For each stream, by context and handle, how much of its work is ordered before some point.
#[derive(Clone, Default)]
pub(super) struct Past(BTreeMap<(Handle, Handle), u64>);

impl Past {
    fn join(&mut self, other: &Self) {
        for (&stream, &count) in &other.0 {
            let known = self.0.entry(stream).or_default();
            *known = count.max(*known);
        }
    }

    fn includes(&self, record: &Record) -> bool {
        self.0.get(&record.stream).is_some_and(|&count| record.number <= count)
    }
}

struct Record {
    stream: (Handle, Handle),
    number: u64,
    usage: Arc<Usage>,
}

#[derive(Default)]
struct Line {
    past: Past,
    is_blocking: bool,
    /// The launches that a programmatic launch on this stream could overlap.
    overlappable: Vec<Arc<Usage>>,
}

#[derive(Default)]
struct Timeline {
    lines: BTreeMap<Handle, Line>,
    records: VecDeque<Record>,
}

/// Which launches the next programmatic launch can overlap, after some work.
pub(super) enum Overlap {
    Nothing,
    /// This launch, and those earlier ones that it need not have waited for by then.
    ThisAnd(Vec<Arc<Usage>>),
}

/// The one handle by which a stream is known here.
fn canonical(stream: Handle) -> Handle {
    match stream {
        stream::PER_THREAD_STREAM => PER_THREAD.try_with(|&handle| handle).unwrap_or(stream),
        _ if stream::is_legacy(stream) => LEGACY,
        _ => stream,
    }
}

/// Acts on a stream's line and its context's records, once the line has waited as the legacy
/// stream and blocking streams do for each other.
fn with_line<T>(
    context: &Context,
    stream: Handle,
    act: impl FnOnce(&mut Line, &mut VecDeque<Record>) -> T,
) -> T {
    let (is_blocking, stream) = (stream::is_blocking(stream).unwrap_or(true), canonical(stream));
    let mut timelines = lock(&TIMELINES);
    let Timeline { lines, records } = timelines.entry(context.handle).or_default();
    let mut line = Line { is_blocking, ..lines.remove(&stream).unwrap_or_default() };
    for (&handle, other) in lines.iter() {
        if is_blocking && other.is_blocking && [stream, handle].contains(&LEGACY) {
            line.past.join(&other.past);
        }
    }
    let result = act(&mut line, records);
    lines.insert(stream, line);
    result
}

/// Everything that is ordered before the stream's next work.
pub(super) fn past(context: &Context, stream: Handle) -> Past {
    with_line(context, stream, |line, _| line.past.clone())
}

pub(super) fn wait(context: &Context, stream: Handle, past: &Past) {
    with_line(context, stream, |line, _| line.past.join(past));
}

/// Notes that the host has waited for `past`, which therefore precedes all later work.
pub(super) fn retire(past: &Past) {
    let mut timelines = lock(&TIMELINES);
    for (context, _) in past.0.keys() {
        if let Some(Timeline { lines, records }) = timelines.get_mut(context) {
            records.retain(|record| !past.includes(record));
            for line in lines.values_mut() {
                line.overlappable
                    .retain(|usage| records.iter().any(|r| Arc::ptr_eq(&r.usage, usage)));
            }
        }
    }
}

pub(super) fn retire_stream(context: &Context, stream: Handle) {
    retire(&past(context, stream));
}

pub(super) fn retire_context(context: Handle) {
    let mut all = Past::default();
    if let Some(timeline) = lock(&TIMELINES).get(&context) {
        timeline.lines.values().for_each(|line| all.join(&line.past));
        all.0.extend(timeline.records.iter().map(|record| (record.stream, u64::MAX)));
    }
    retire(&all);
}

pub(super) fn forget_context(context: Handle) {
    lock(&TIMELINES).remove(&context);
}

/// Drops a destroyed stream. The legacy stream still waits for its work if it was blocking.
pub(super) fn forget_stream(context: Handle, stream: Handle) {
    if let Some(Timeline { lines, .. }) = lock(&TIMELINES).get_mut(&context)
        && let Some(line) = lines.remove(&stream).filter(|line| line.is_blocking)
    {
        lines
            .entry(LEGACY)
            .or_insert(Line { is_blocking: true, ..Line::default() })
            .past
            .join(&line.past);
    }
}

/// The launches that may still be running when a programmatic launch starts on the stream.
pub(super) fn prerequisites(context: &Context, stream: Handle) -> Vec<Arc<Usage>> {
    with_line(context, stream, |line, _| line.overlappable.clone())
}

/// Keeps the stream's next launch from overlapping any before it.
pub(super) fn separate(context: &Context, stream: Handle) {
    with_line(context, stream, |line, _| line.overlappable.clear());
}

/// Puts work on record, and faults the context if it races with work on another stream.
pub(super) fn record(context: &Context, stream: Handle, usage: Usage, overlap: Overlap) {
    let (usage, key) = (Arc::new(usage), (context.handle, canonical(stream)));
    let race = with_line(context, stream, |line, records| {
        let mut unordered = records.iter().filter(|record| !line.past.includes(record));
        let race = unordered.find_map(|r| Some((r.usage.conflict_with(&usage)?, r.usage.clone())));
        let number = line.past.0.entry(key).or_default();
        *number += 1;
        records.push_back(Record { stream: key, number: *number, usage: usage.clone() });
        records.drain(..records.len().saturating_sub(MAX_RECORDS));
        line.overlappable = match overlap {
            Overlap::Nothing => Vec::new(),
            Overlap::ThisAnd(earlier) => {
                [usage.clone()].into_iter().chain(earlier).take(MAX_RECORDS).collect()
            }
        };
        race
    });
    if let Some((conflict, earlier)) = race {
        let (kind, place) =
            (FaultKind::StreamRace, context.device.state().memory.describe(conflict.address));
        let (title, what) = (kind.title(), conflict.describe(&place, &earlier.name));
        let message = format!(
            "{title}: {} {what} on another stream, with no event or wait between them",
            usage.name
        );
        context.fault(Fault::new(kind, 0, message));
    }
}
