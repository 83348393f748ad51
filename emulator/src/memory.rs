//! Global memory: lazily mapped allocations that know which of their bytes have been written.
//!
//! Blocks run on several host threads and a kernel may race with itself, so every access goes
//! through atomic words. They are all acquire or release, which gives a kernel's own fences and
//! flags the ordering that they ask for.

use std::collections::BTreeMap;
use std::io;
use std::ops::{Deref, Range};
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};

use memmap2::{MmapOptions, MmapRaw};

/// Device addresses lie above every host address and are never reused, so a stale or foreign
/// pointer is always recognised.
static NEXT_ADDRESS: AtomicU64 = AtomicU64::new(0x0002_0000_0000_0000);
/// The unmapped room after each allocation, so that an overrun does not land in its neighbour.
const GAP: u64 = 1 << 30;
/// What the host reads from a byte that was never written: NaN in every floating-point type.
const POISON: u8 = 0xff;

/// Zeroed words that take no memory until they are touched.
struct Words(MmapRaw);

impl Words {
    fn new(count: usize) -> io::Result<Self> {
        Ok(Self(MmapOptions::new().len(count.max(1) * 8).no_reserve_swap().map_anon()?.into()))
    }
}

impl Deref for Words {
    type Target = [AtomicU64];

    fn deref(&self) -> &[AtomicU64] {
        // SAFETY: the mapping is page-aligned, zeroed, writable and lives as long as `self`, and
        // this crate reaches it only through these atomics.
        unsafe { std::slice::from_raw_parts(self.0.as_mut_ptr().cast(), self.0.len() / 8) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Device,
    /// Page-locked host memory, at the same address for the host and for kernels.
    Pinned,
    Managed,
    /// A module's `.global` variable.
    Variable,
    /// A module's `.const` variable, which kernels cannot write.
    Constant,
}

pub(crate) struct Allocation {
    pub base: u64,
    pub len: usize,
    pub kind: Kind,
    /// The handle of the context that frees this when it is destroyed.
    pub owner: usize,
    data: Words,
    /// One bit for each byte, consulted unless `all_written` is set.
    written: Words,
    all_written: AtomicBool,
    /// Whether any byte may differ from zero.
    dirty: AtomicBool,
}

/// A mask of the `count` lowest bits, for `count` in `1..=64`.
#[inline]
pub(crate) fn low_bits(count: usize) -> u64 {
    u64::MAX >> (64 - count)
}

/// Cuts a range at the multiples of `size`.
pub(crate) fn pieces(range: Range<usize>, size: usize) -> impl Iterator<Item = Range<usize>> {
    (range.start / size..range.end.div_ceil(size))
        .map(move |index| range.start.max(index * size)..range.end.min((index + 1) * size))
        .filter(|piece| !piece.is_empty())
}

impl Allocation {
    pub fn new(len: usize, kind: Kind, owner: usize) -> io::Result<Self> {
        let data = Words::new(len.div_ceil(8))?;
        let written = Words::new(len.div_ceil(64))?;
        // The host writes these two kinds behind the emulator's back.
        let host_visible = matches!(kind, Kind::Pinned | Kind::Managed);
        let base = if host_visible {
            data.0.as_mut_ptr().expose_provenance() as u64
        } else {
            NEXT_ADDRESS.fetch_add((len as u64).next_multiple_of(512) + GAP, Relaxed)
        };
        let all_written = AtomicBool::new(kind != Kind::Device);
        Ok(Self { base, len, kind, owner, data, written, all_written, dirty: host_visible.into() })
    }

    /// The offset of `address`, if `len` bytes from there lie inside this allocation.
    #[inline]
    pub fn offset_of(&self, address: u64, len: usize) -> Option<usize> {
        let offset = usize::try_from(address.checked_sub(self.base)?).ok()?;
        (offset.checked_add(len)? <= self.len).then_some(offset)
    }

    /// Whether all of `len` bytes, which cross no multiple of 64, have been written.
    #[inline]
    pub fn is_written(&self, offset: usize, len: usize) -> bool {
        let wanted = low_bits(len) << (offset % 64);
        self.all_written.load(Acquire) || self.written[offset / 64].load(Acquire) & wanted == wanted
    }

    /// Reads up to 16 bytes that lie within one word or start at a word.
    #[inline]
    pub fn load(&self, offset: usize, len: usize) -> u128 {
        let low = self.data[offset / 8].load(Acquire) >> (offset % 8 * 8);
        if len <= 8 {
            return u128::from(low & low_bits(8 * len));
        }
        let high = self.data[offset / 8 + 1].load(Acquire) & low_bits(8 * (len - 8));
        u128::from(high) << 64 | u128::from(low)
    }

    /// Writes a naturally aligned value of up to 16 bytes.
    pub fn store(&self, offset: usize, len: usize, value: u128) {
        self.store_in_word(offset, len.min(8), value as u64);
        if len > 8 {
            self.store_in_word(offset + 8, 8, (value >> 64) as u64);
        }
        self.mark_written(offset..offset + len);
    }

    /// Atomically replaces `len` bytes within one word, and returns what they held.
    pub fn update(&self, offset: usize, len: usize, change: impl Fn(u64) -> u64) -> u64 {
        let (shift, mask) = (offset % 8 * 8, low_bits(8 * len));
        let replace = |word: u64| {
            Some(word & !(mask << shift) | (change(word >> shift & mask) & mask) << shift)
        };
        let (Ok(old) | Err(old)) = self.data[offset / 8].fetch_update(AcqRel, Acquire, replace);
        self.mark_dirty();
        old >> shift & mask
    }

    fn store_in_word(&self, offset: usize, len: usize, value: u64) {
        if len == 8 {
            self.data[offset / 8].store(value, Release);
            self.mark_dirty();
        } else {
            self.update(offset, len, |_| value);
        }
    }

    fn mark_dirty(&self) {
        if !self.dirty.load(Relaxed) {
            self.dirty.store(true, Relaxed);
        }
    }

    fn mark_written(&self, range: Range<usize>) {
        if range.len() == self.len {
            self.all_written.store(true, Release);
        } else if !self.all_written.load(Acquire) {
            for piece in pieces(range, 64) {
                let bits = low_bits(piece.len()) << (piece.start % 64);
                self.written[piece.start / 64].fetch_or(bits, AcqRel);
            }
        }
    }

    /// Copies bytes in from the host.
    pub fn write(&self, offset: usize, bytes: &[u8]) {
        let range = offset..offset + bytes.len();
        for piece in pieces(range.clone(), 8) {
            let part = &bytes[piece.start - offset..piece.end - offset];
            let word = part.try_into().map_or_else(
                |_| part.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte)),
                u64::from_le_bytes,
            );
            self.store_in_word(piece.start, piece.len(), word);
        }
        self.mark_written(range);
    }

    /// Copies out the `len` bytes at `offset`, handing them to `sink` a few at a time.
    pub fn read(&self, offset: usize, len: usize, mut sink: impl FnMut(usize, &[u8])) {
        for piece in pieces(offset..offset + len, 8) {
            let mut bytes = (self.load(piece.start, piece.len()) as u64).to_le_bytes();
            if !self.is_written(piece.start, piece.len()) {
                for at in piece.clone().filter(|&at| !self.is_written(at, 1)) {
                    bytes[at - piece.start] = POISON;
                }
            }
            sink(piece.start - offset, &bytes[..piece.len()]);
        }
    }

    /// Fills a range from a word that repeats the element. Zeroing fresh memory touches no page.
    pub fn fill(&self, range: Range<usize>, pattern: u64) {
        if pattern != 0 || self.dirty.load(Relaxed) {
            for piece in pieces(range.clone(), 8) {
                self.store_in_word(piece.start, piece.len(), pattern);
            }
        }
        self.mark_written(range);
    }

    /// Copies `len` bytes from `source`. A byte never written there counts as such here too.
    pub fn copy_from(&self, offset: usize, source: &Self, source_offset: usize, len: usize) {
        source.read(source_offset, len, |at, bytes| self.write(offset + at, bytes));
        let lines = pieces(source_offset..source_offset + len, 64);
        let incomplete = lines.filter(|line| !source.is_written(line.start, line.len()));
        for at in incomplete.flatten().filter(|&at| !source.is_written(at, 1)) {
            self.mark_unwritten(at - source_offset + offset);
        }
    }

    fn mark_unwritten(&self, offset: usize) {
        if self.kind != Kind::Device {
            return;
        }
        if self.all_written.load(Acquire) {
            self.written.iter().for_each(|bits| bits.store(u64::MAX, Release));
            self.all_written.store(false, Release);
        }
        self.written[offset / 64].fetch_and(!(1 << (offset % 64)), AcqRel);
    }
}

/// The allocations that one device can reach.
#[derive(Clone, Default)]
pub(crate) struct AddressSpace {
    by_base: BTreeMap<u64, Arc<Allocation>>,
}

impl AddressSpace {
    pub fn insert(&mut self, allocation: Allocation) {
        self.by_base.insert(allocation.base, Arc::new(allocation));
    }

    pub fn remove(&mut self, base: u64) {
        self.by_base.remove(&base);
    }

    pub fn remove_owned_by(&mut self, owner: usize) {
        self.by_base.retain(|_, allocation| allocation.owner != owner);
    }

    /// The device memory in use.
    pub fn used_bytes(&self) -> usize {
        self.by_base.values().filter(|a| a.kind != Kind::Pinned).map(|a| a.len).sum()
    }

    /// The allocation that holds all `len` bytes at `address`, and their offset in it.
    pub fn find(&self, address: u64, len: usize) -> Option<(&Arc<Allocation>, usize)> {
        let (_, allocation) = self.by_base.range(..=address).next_back()?;
        Some((allocation, allocation.offset_of(address, len)?))
    }

    /// Says where a stray address lies in relation to the allocation that it probably came from.
    pub fn describe(&self, address: u64) -> String {
        let near = address.saturating_add(GAP / 2);
        match self.by_base.range(..=near).next_back() {
            Some((&base, allocation)) if address < base + allocation.len as u64 + GAP / 2 => {
                let offset = address.wrapping_sub(base) as i64;
                format!("offset {offset} of the {}-byte allocation at {base:#x}", allocation.len)
            }
            _ => format!("{address:#x}, which is near no live allocation of this device"),
        }
    }
}
