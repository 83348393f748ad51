//! Shared memory, and the search for races in it.
//!
//! Every 16 bytes keep a list of the accesses that a later one could still race with. A new access
//! is checked against that list by happens-before, so a race is found whichever side runs first.

use super::Result;
use super::order::IN_FLIGHT;
use super::race::{Access, Viewer};
use crate::FaultKind;

/// The address of a block's first byte. It is not 0, so that a null address is out of bounds, and
/// it is aligned as compilers expect dynamic shared memory to be.
pub(super) const SHARED_BASE: u64 = 1024;

/// The bits of a shared address, from this one up, that say which block of the cluster it is in.
const RANK_SHIFT: u32 = 24;
const MAX_RANK: u64 = 0xff;

pub(crate) fn rank_of(address: u64) -> usize {
    (address >> RANK_SHIFT & MAX_RANK) as usize
}

/// The address of the same place in another block, as `mapa` gives it.
pub(crate) fn in_block(address: u64, rank: u32) -> u64 {
    address & !(MAX_RANK << RANK_SHIFT) | u64::from(rank).min(MAX_RANK) << RANK_SHIFT
}

/// Where a swizzle of `span` bytes puts the chunk at `offset`: the number of its 128-byte line,
/// counted from `first_line`, flips the number of the chunk within the span. 16 means no swizzle.
#[inline]
pub(super) fn swizzle(offset: usize, span: usize, first_line: usize) -> usize {
    offset ^ (offset >> 7).wrapping_sub(first_line) << 4 & (span - 16)
}

/// Sixteen bytes, and which of them have been written. No access crosses from one to the next.
#[derive(Clone, Copy, Default)]
pub(super) struct Bytes {
    value: u128,
    written: u16,
}

impl Bytes {
    /// One bit for each of the `len` bytes at `offset`.
    #[inline]
    pub fn mask(offset: usize, len: usize) -> u16 {
        (u16::MAX >> (16 - len)) << (offset % 16)
    }

    /// `None` unless all the bytes have been written.
    #[inline]
    pub fn read(&self, offset: usize, len: usize) -> Option<u128> {
        let is_written = Self::mask(offset, len) & !self.written == 0;
        is_written.then(|| self.value >> (offset % 16 * 8) & low_bytes(len))
    }

    #[inline]
    pub fn write(&mut self, offset: usize, len: usize, value: u128) {
        let (shift, mask) = (offset % 16 * 8, low_bytes(len));
        self.value = self.value & !(mask << shift) | (value & mask) << shift;
        self.written |= Self::mask(offset, len);
    }
}

#[inline]
pub(super) fn low_bytes(len: usize) -> u128 {
    u128::MAX >> (128 - 8 * len)
}

#[derive(Default)]
struct Cell {
    bytes: Bytes,
    /// The bytes that hold a valid mbarrier.
    reserved: u16,
    history: Vec<Access>,
}

impl Cell {
    /// Checks `access` against the history, and puts it in the place of what it makes redundant.
    /// `value_is_same` says that it writes what the bytes already hold.
    #[inline]
    fn record(
        &mut self,
        access: Access,
        viewer: Viewer<'_>,
        offset: usize,
        value_is_same: bool,
    ) -> Result {
        if self.reserved & access.bytes != 0 {
            let at = offset / 16 * 16 + (self.reserved & access.bytes).trailing_zeros() as usize;
            let detail = format!("shared offset {at} holds an mbarrier that is not invalidated");
            return Err(access.site().violation(FaultKind::InvalidMbarrier, detail));
        }
        let mut is_merged = false;
        for earlier in self.history.iter_mut().filter(|earlier| earlier.bytes & access.bytes != 0) {
            let is_ordered = earlier.admit(&access, viewer, offset, value_is_same)?;
            if access.time != IN_FLIGHT && (Access { lanes: access.lanes, ..*earlier }) == access {
                earlier.lanes |= access.lanes;
                is_merged = true;
            } else {
                earlier.give_way_to(&access, is_ordered);
            }
        }
        self.history.retain(|earlier| earlier.bytes != 0 && earlier.lanes != 0);
        if !is_merged {
            self.history.push(access);
        }
        Ok(())
    }
}

#[derive(Default)]
pub(super) struct SharedMemory {
    /// The block's cells, followed by any left from a larger block.
    cells: Vec<Cell>,
    len: usize,
}

impl SharedMemory {
    pub fn reset(&mut self, len: usize) {
        let count = len.div_ceil(16);
        self.len = len;
        self.cells.resize_with(count.max(self.cells.len()), Cell::default);
        for cell in &mut self.cells[..count] {
            cell.bytes.written = 0;
            cell.reserved = 0;
            cell.history.clear();
        }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// Checks and records an access, without moving any data.
    #[inline]
    pub fn claim(&mut self, offset: usize, access: Access, viewer: Viewer<'_>) -> Result {
        self.cells[offset / 16].record(access, viewer, offset, false)
    }

    /// The bytes that `access` has claimed.
    #[inline]
    pub fn get(&self, offset: usize, len: usize, access: Access) -> Result<u128> {
        self.cells[offset / 16].bytes.read(offset, len).ok_or_else(|| {
            let detail = format!("some of the {len} bytes at shared offset {offset} hold no value");
            access.site().violation(FaultKind::Uninitialized, detail)
        })
    }

    /// Changes bytes that an access has claimed.
    #[inline]
    pub fn set(&mut self, offset: usize, len: usize, value: u128) {
        self.cells[offset / 16].bytes.write(offset, len, value);
    }

    #[inline]
    pub fn read(
        &mut self,
        offset: usize,
        len: usize,
        access: Access,
        viewer: Viewer<'_>,
    ) -> Result<u128> {
        self.claim(offset, access, viewer)?;
        self.get(offset, len, access)
    }

    pub fn write(
        &mut self,
        offset: usize,
        len: usize,
        value: u128,
        access: Access,
        viewer: Viewer<'_>,
    ) -> Result {
        let cell = &mut self.cells[offset / 16];
        let value_is_same = cell.bytes.read(offset, len) == Some(value & low_bytes(len));
        cell.record(access, viewer, offset, value_is_same)?;
        cell.bytes.write(offset, len, value);
        Ok(())
    }

    /// Gives the 8 bytes at `offset` to an mbarrier, or takes them back, holding no value.
    pub fn reserve(&mut self, offset: usize, is_reserved: bool) {
        let (cell, mask) = (&mut self.cells[offset / 16], Bytes::mask(offset, 8));
        cell.reserved = cell.reserved & !mask | if is_reserved { mask } else { 0 };
        cell.bytes.written &= !mask;
    }

    /// Replaces the record of a copy in flight by one that says how its end can be known.
    pub fn land(&mut self, offset: usize, issued: Access, landed: Access) {
        let history = &mut self.cells[offset / 16].history;
        history.iter_mut().filter(|access| **access == issued).for_each(|copy| *copy = landed);
    }
}
