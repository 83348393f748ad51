//! Shared memory, and the search for races in it.
//!
//! Every 16 bytes keep a list of the accesses that a later one could still race with. A new access
//! is checked against that list by happens-before, so a race is found whichever side runs first.

use super::order::Order;
use super::{Result, Site, Violation, first};
use crate::FaultKind;

/// The address of a block's first byte. It is not 0, so that a null address is out of bounds, and
/// it is aligned as compilers expect dynamic shared memory to be.
pub(crate) const SHARED_BASE: u64 = 1024;

/// The time of an asynchronous copy that nobody has waited for. No thread ever knows it.
pub(super) const IN_FLIGHT: u32 = u32::MAX;

/// Sixteen bytes, and which of them have been written. No access crosses from one to the next.
#[derive(Clone, Copy, Default)]
pub(super) struct Bytes {
    value: u128,
    written: u16,
}

impl Bytes {
    /// One bit for each of the `len` bytes at `offset`.
    pub fn mask(offset: usize, len: usize) -> u16 {
        (u16::MAX >> (16 - len)) << (offset % 16)
    }

    /// `None` unless all the bytes have been written.
    pub fn read(&self, offset: usize, len: usize) -> Option<u128> {
        let is_written = Self::mask(offset, len) & !self.written == 0;
        is_written.then(|| self.value >> (offset % 16 * 8) & low_bytes(len))
    }

    pub fn write(&mut self, offset: usize, len: usize, value: u128) {
        let (shift, mask) = (offset % 16 * 8, low_bytes(len));
        self.value = self.value & !(mask << shift) | (value & mask) << shift;
        self.written |= Self::mask(offset, len);
    }
}

pub(super) fn low_bytes(len: usize) -> u128 {
    u128::MAX >> (128 - 8 * len)
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Read,
    StrongRead,
    /// An `ldmatrix`, which the warp performs as one: it precedes whatever any lane does next.
    MatrixRead,
    Write,
    StrongWrite,
    AsyncWrite,
}

impl Kind {
    fn writes(self) -> bool {
        matches!(self, Self::Write | Self::StrongWrite | Self::AsyncWrite)
    }

    fn is_strong(self) -> bool {
        matches!(self, Self::StrongRead | Self::StrongWrite)
    }

    fn conflicts_with(self, other: Self) -> bool {
        (self.writes() || other.writes()) && !(self.is_strong() && other.is_strong())
    }

    /// Whether every kind that conflicts with `other` conflicts with this one too.
    fn subsumes(self, other: Self) -> bool {
        (self.writes() || !other.writes()) && (!self.is_strong() || other.is_strong())
    }

    fn noun(self) -> &'static str {
        match self {
            Self::Read | Self::StrongRead | Self::MatrixRead => "read",
            Self::Write | Self::StrongWrite => "write",
            Self::AsyncWrite => "asynchronous copy",
        }
    }
}

/// An access by some lanes of one warp to some bytes of one cell.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Access {
    pub kind: Kind,
    pub warp: u8,
    pub bytes: u16,
    pub lanes: u32,
    pub time: u32,
    pub pc: u32,
}

impl Access {
    fn site(&self) -> Site {
        Site::new(self.warp.into(), first(self.lanes), self.pc as usize)
    }

    fn precedes(&self, later: &Self, order: &Order) -> bool {
        order.knows_warp(self.warp.into(), self.time)
            || self.warp == later.warp
                && self.time != IN_FLIGHT
                && (self.kind == Kind::MatrixRead
                    || order.knows_lanes(later.lanes, self.lanes, self.time))
    }

    /// Whether two unordered writes of the same value are harmless. Compilers emit them where a
    /// layout repeats an element, and every order of them gives the same result. Two copies by
    /// one thread, or by different instructions, are a missing wait instead.
    fn may_duplicate(&self, later: &Self) -> bool {
        match (self.kind, later.kind) {
            (Kind::Write | Kind::StrongWrite, Kind::Write | Kind::StrongWrite) => true,
            (Kind::AsyncWrite, Kind::AsyncWrite) => {
                self.pc == later.pc && (self.warp, self.lanes) != (later.warp, later.lanes)
            }
            _ => false,
        }
    }

    #[cold]
    fn race(&self, later: &Self, offset: usize) -> Box<Violation> {
        let (kind, why) = match self.kind {
            Kind::AsyncWrite if self.time == IN_FLIGHT => {
                (FaultKind::AsyncCopyNotAwaited, "that its thread has not yet waited for")
            }
            Kind::AsyncWrite => {
                (FaultKind::AsyncCopyNotAwaited, "with no barrier since its thread's wait")
            }
            _ if self.warp == later.warp => {
                (FaultKind::SharedRace, "in the same warp, with no `bar.warp.sync` between them")
            }
            _ => (FaultKind::SharedRace, "in another warp, with no barrier between them"),
        };
        let offset = offset / 16 * 16 + (self.bytes & later.bytes).trailing_zeros() as usize;
        let (this, that) = (later.kind.noun(), self.kind.noun());
        let detail =
            format!("this {this} meets an earlier {that} at shared offset {offset}, {why}");
        let others = self.lanes & !later.lanes;
        let lanes = if self.warp == later.warp && others != 0 { others } else { self.lanes };
        later.site().violation(kind, detail).against(Self { lanes, ..*self }.site())
    }
}

#[derive(Default)]
struct Cell {
    bytes: Bytes,
    history: Vec<Access>,
}

impl Cell {
    /// Checks `access` against the history, and puts it in the place of what it makes redundant.
    /// `value_is_same` says that it writes what the bytes already hold.
    fn record(
        &mut self,
        access: Access,
        order: &Order,
        offset: usize,
        value_is_same: bool,
    ) -> Result {
        let mut is_merged = false;
        for earlier in self.history.iter_mut().filter(|earlier| earlier.bytes & access.bytes != 0) {
            let is_ordered = earlier.precedes(&access, order);
            if !is_ordered
                && earlier.kind.conflicts_with(access.kind)
                && !(value_is_same && earlier.may_duplicate(&access))
            {
                return Err(earlier.race(&access, offset));
            }
            if access.time != IN_FLIGHT && (Access { lanes: access.lanes, ..*earlier }) == access {
                earlier.lanes |= access.lanes;
                is_merged = true;
            } else if access.kind.subsumes(earlier.kind) {
                if is_ordered {
                    earlier.bytes &= !access.bytes;
                } else if earlier.warp == access.warp && earlier.bytes & !access.bytes == 0 {
                    earlier.lanes &= !access.lanes;
                }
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
            cell.history.clear();
        }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn read(
        &mut self,
        offset: usize,
        len: usize,
        access: Access,
        order: &Order,
    ) -> Result<u128> {
        let cell = &mut self.cells[offset / 16];
        cell.record(access, order, offset, false)?;
        cell.bytes.read(offset, len).ok_or_else(|| {
            let detail = format!("some of the {len} bytes at shared offset {offset} hold no value");
            access.site().violation(FaultKind::Uninitialized, detail)
        })
    }

    pub fn write(
        &mut self,
        offset: usize,
        len: usize,
        value: u128,
        access: Access,
        order: &Order,
    ) -> Result {
        let cell = &mut self.cells[offset / 16];
        let value_is_same = cell.bytes.read(offset, len) == Some(value & low_bytes(len));
        cell.record(access, order, offset, value_is_same)?;
        cell.bytes.write(offset, len, value);
        Ok(())
    }

    /// Completes the copy that `issued` began: at `time`, and with a new value if it lands late.
    pub fn land(&mut self, offset: usize, issued: Access, time: u32, value: Option<u128>) {
        let cell = &mut self.cells[offset / 16];
        cell.history
            .iter_mut()
            .filter(|access| **access == issued)
            .for_each(|copy| copy.time = time);
        if let Some(value) = value {
            cell.bytes.write(offset, issued.bytes.count_ones() as usize, value);
        }
    }
}
