//! Allocating, copying and filling memory.

use std::sync::Arc;

use super::abi::{Handle, In, Out};
use super::context::{self, Context};
use super::status::{Error, Result, refuse};
use super::work::{Place, Work, record_transfer};
use super::{capture, stream, timeline};
use crate::memory::{Allocation, Kind};
use crate::usage::Ranges;

impl Context {
    pub(super) fn allocate(&self, len: usize, kind: Kind) -> Result<u64> {
        let mut state = self.device.state();
        let total = self.device.model().spec().memory_bytes();
        if kind != Kind::Pinned && len > total.saturating_sub(state.memory.used_bytes()) {
            return Err(Error::OutOfMemory);
        }
        let allocation = Allocation::new(len, kind, self.handle).map_err(|_| Error::OutOfMemory)?;
        let base = allocation.base;
        Arc::make_mut(&mut state.memory).insert(allocation);
        Ok(base)
    }

    /// An allocation that the program asked for, as opposed to a module's variable.
    fn allocate_for(&self, address: Out<u64>, len: usize, kind: Kind) -> Result {
        address.set(0)?;
        capture::check_unsafe_call(self)?;
        if len > 0 {
            address.set(self.allocate(len, kind)?)?;
            self.device.state().counters.allocations += 1;
        }
        Ok(())
    }

    /// Frees the allocation that starts at `address`, if it is of one of these kinds.
    pub(super) fn free(&self, address: u64, kinds: &[Kind]) -> Result {
        let memory = &mut self.device.state().memory;
        match memory.find(address, 0) {
            _ if address == 0 => {}
            Some((found, 0)) if kinds.contains(&found.kind) => {
                Arc::make_mut(memory).remove(address)
            }
            _ => return Err(Error::InvalidValue),
        }
        Ok(())
    }

    /// The allocation of this device that holds `len` bytes at `address`, and their offset in it.
    pub(super) fn find(&self, address: u64, len: usize) -> Result<(Arc<Allocation>, usize)> {
        let state = self.device.state();
        let (allocation, offset) = state.memory.find(address, len).ok_or(Error::InvalidValue)?;
        Ok((allocation.clone(), offset))
    }
}

pub(super) fn info(free: Out<usize>, total: Out<usize>) -> Result {
    let device = &context::current()?.device;
    let bytes = device.model().spec().memory_bytes();
    free.offer(bytes.saturating_sub(device.state().memory.used_bytes())).and(total.offer(bytes))
}

pub(super) fn range(base: Out<u64>, len: Out<usize>, address: u64) -> Result {
    let (allocation, _) = context::current()?.find(address, 1).or(Err(Error::NotFound))?;
    base.offer(allocation.base).and(len.offer(allocation.len))
}

fn nonzero(len: usize) -> Result<usize> {
    if len == 0 { Err(Error::InvalidValue) } else { Ok(len) }
}

pub(super) fn allocate(address: Out<u64>, len: usize) -> Result {
    context::current()?.allocate_for(address, nonzero(len)?, Kind::Device)
}

/// Unlike `cuMemAlloc`, this accepts a length of 0, and gives a null address for it.
pub(super) fn allocate_async(address: Out<u64>, len: usize, stream: Handle) -> Result {
    stream::uncaptured(stream, "stream-ordered allocation")?.allocate_for(
        address,
        len,
        Kind::Device,
    )
}

pub(super) fn allocate_managed(address: Out<u64>, len: usize) -> Result {
    context::current()?.allocate_for(address, nonzero(len)?, Kind::Managed)
}

pub(super) fn allocate_pinned(address: Out<u64>, len: usize) -> Result {
    context::current()?.allocate_for(address, len, Kind::Pinned)
}

pub(super) fn map_pinned(device: Out<u64>, host: u64) -> Result {
    match context::current()?.find(host, 1)?.0.kind {
        Kind::Pinned => device.set(host),
        _ => Err(Error::InvalidValue),
    }
}

pub(super) fn free(address: u64) -> Result {
    let context = context::current()?;
    capture::check_unsafe_call(&context)?;
    timeline::retire_context(context.handle);
    context.free(address, &[Kind::Device, Kind::Managed]).map(|()| context.count_wait())
}

pub(super) fn free_async(address: u64, stream: Handle) -> Result {
    let context = stream::uncaptured(stream, "stream-ordered freeing")?;
    capture::check_unsafe_call(&context)?;
    context.free(address, &[Kind::Device, Kind::Managed])
}

pub(super) fn free_pinned(address: u64) -> Result {
    let context = context::current()?;
    capture::check_unsafe_call(&context)?;
    timeline::retire_context(context.handle);
    context.free(address, &[Kind::Pinned])
}

pub(super) fn prefetch(_: u64, _: usize, _: i32, stream: Handle) -> Result {
    stream::uncaptured(stream, "prefetching").map(drop)
}

pub(super) fn prefetch_v2(address: u64, len: usize, _: u64, _: u32, stream: Handle) -> Result {
    prefetch(address, len, 0, stream)
}

/// Makes a copy on the legacy stream, for which the host waits.
fn wait_for(copy: impl FnOnce() -> Result) -> Result {
    stream::query(0)?;
    copy().and_then(|()| stream::synchronize(0))
}

/// Captures a copy of which one end, `host`, is host memory. Only of memory that the driver
/// allocated can a replay know that it still exists.
fn capture_transfer(to: u64, from: u64, host: u64, len: usize, stream: Handle) -> Result {
    stream::submit(stream, |context| match context.find(host, 1).map(|found| found.0.kind) {
        Ok(Kind::Pinned | Kind::Managed) => copy_between(context, to, context, from, len),
        _ if len == 0 => Ok(Work::Nothing),
        _ => refuse("copying to or from pageable memory inside a capture"),
    })
}

pub(super) fn upload(to: u64, from: In<u8>, len: usize) -> Result {
    wait_for(|| upload_async(to, from, len, 0))
}

pub(super) fn upload_async(to: u64, from: In<u8>, len: usize, stream: Handle) -> Result {
    stream::with(stream, |context, capture| {
        if capture.is_some() {
            return capture_transfer(to, from.address(), from.address(), len, stream);
        } else if len > 0 {
            let (allocation, offset) = context.find(to, len)?;
            allocation.write(offset, from.bytes(len)?);
            record_transfer(&context, stream, "a copy", Ranges::default(), Ranges::of(to, len));
        }
        Ok(())
    })
}

pub(super) fn download(to: Out<u8>, from: u64, len: usize) -> Result {
    wait_for(|| download_async(to, from, len, 0))
}

pub(super) fn download_async(to: Out<u8>, from: u64, len: usize, stream: Handle) -> Result {
    stream::with(stream, |context, capture| {
        let (mut outcome, host) = (Ok(()), to.as_in().address());
        if capture.is_some() {
            return capture_transfer(host, from, host, len, stream);
        } else if len > 0 {
            let (allocation, offset) = context.find(from, len)?;
            allocation.read(offset, len, |at, bytes| outcome = to.set_at(at, bytes));
            context.device.state().counters.bytes_to_host += len as u64;
            record_transfer(&context, stream, "a copy", Ranges::of(from, len), Ranges::default());
            // A copy to pageable memory returns only when it is over.
            if context.find(host, 1).is_err() {
                timeline::retire_stream(&context, stream);
            }
        }
        outcome
    })
}

fn copy_between(
    destination: &Context,
    to: u64,
    source: &Context,
    from: u64,
    len: usize,
) -> Result<Work> {
    if len == 0 {
        return Ok(Work::Nothing);
    }
    let (to, from) = (Place::new(destination, to, len)?, Place::new(source, from, len)?);
    Ok(Work::Copy { to, from, len })
}

pub(super) fn copy(to: u64, from: u64, len: usize) -> Result {
    copy_async(to, from, len, 0)
}

pub(super) fn copy_async(to: u64, from: u64, len: usize, stream: Handle) -> Result {
    stream::submit(stream, |context| copy_between(context, to, context, from, len))
}

pub(super) fn copy_peer(
    to: u64,
    to_context: Handle,
    from: u64,
    from_context: Handle,
    len: usize,
    stream: Handle,
) -> Result {
    stream::submit(stream, |_| {
        let (destination, source) = (context::find(to_context)?, context::find(from_context)?);
        copy_between(&destination, to, &source, from, len)
    })
}

pub(super) fn set<T: Into<u64>>(to: u64, value: T, count: usize) -> Result {
    set_async(to, value, count, 0)
}

pub(super) fn set_async<T: Into<u64>>(to: u64, value: T, count: usize, stream: Handle) -> Result {
    stream::submit(stream, |context| {
        let size = size_of::<T>();
        let len = count.checked_mul(size).filter(|_| to.is_multiple_of(size as u64));
        let ones_at_each_element = u64::MAX / (u64::MAX >> (64 - 8 * size));
        let pattern = value.into() * ones_at_each_element;
        match len.ok_or(Error::InvalidValue)? {
            0 => Ok(Work::Nothing),
            len => Ok(Work::Fill { to: Place::new(context, to, len)?, pattern, len }),
        }
    })
}
