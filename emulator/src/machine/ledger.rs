//! Which bytes of global memory a launch has read and written, and who did.
//!
//! Each page keeps a bit for every byte read and every byte written. Most accesses meet no bit that
//! could conflict, and only add themselves. The others search the page's history for a race. The
//! history holds the first reader of bytes that nobody has written, and the latest few uses of the
//! rest, so it can miss a race but never invents one.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hasher};
use std::ops::Range;
use std::sync::Mutex;

use super::Site;
use crate::lock;
use crate::memory::{low_bits, pieces};
use crate::program::{Scope, Semantics};
use crate::usage::{Ranges, Usage};

const PAGE_BYTES: usize = 1024;
const SHARDS: usize = 61;
/// How many reads, or strong accesses, of the same bytes the history keeps.
const MAX_ALIKE: usize = 8;

/// What an access does to its bytes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Use {
    pub reads: bool,
    pub writes: bool,
    /// Whether it is strong for the whole device.
    pub is_strong: bool,
}

impl Use {
    pub const READ: Self = Self { reads: true, writes: false, is_strong: false };
    pub const WRITE: Self = Self { reads: false, writes: true, is_strong: false };
    pub const UPDATE: Self = Self { reads: true, ..Self::WRITE };

    pub fn with(self, semantics: Semantics) -> Self {
        Self { is_strong: semantics.is_strong && semantics.scope >= Scope::Cluster, ..self }
    }

    fn conflicts_with(self, other: Self) -> bool {
        (self.writes || other.writes) && !(self.is_strong && other.is_strong)
    }
}

/// An access by one warp.
#[derive(Clone, Copy)]
pub(super) struct Entry {
    pub cluster: u64,
    pub site: Site,
    pub time: u32,
    pub how: Use,
}

impl Entry {
    fn block(&self) -> (u64, usize) {
        (self.cluster, self.site.rank())
    }
}

type Bits = [u64; PAGE_BYTES / 64];

/// The words of a bitmap that a range of bytes falls in, each with the mask of its bits.
fn words(bytes: Range<usize>) -> impl Iterator<Item = (usize, u64)> {
    pieces(bytes, 64).map(|piece| (piece.start / 64, low_bits(piece.len()) << (piece.start % 64)))
}

#[derive(Default)]
struct Page {
    read: Bits,
    written: Bits,
    history: Vec<(Range<u16>, Entry)>,
}

impl Page {
    /// Returns whether any of the bytes is new to this kind of use, or else the race.
    fn add(
        &mut self,
        bytes: Range<usize>,
        entry: Entry,
        is_in_past: &mut impl FnMut(&Entry) -> bool,
    ) -> Result<bool, (usize, Entry)> {
        let (mut is_new, mut may_conflict) = (false, false);
        for (word, mask) in words(bytes.clone()) {
            let (read, written) = (&mut self.read[word], &mut self.written[word]);
            may_conflict |= (*written | if entry.how.writes { *read } else { 0 }) & mask != 0;
            let own = if entry.how.writes { written } else { read };
            is_new |= *own & mask != mask;
            *own |= mask;
        }
        let bytes = bytes.start as u16..bytes.end as u16;
        if may_conflict {
            self.check(&bytes, entry, is_in_past)?;
        }
        if may_conflict || is_new {
            self.history.push((bytes, entry));
        }
        Ok(is_new)
    }

    /// Looks for a race, and forgets what `entry` makes redundant.
    fn check(
        &mut self,
        bytes: &Range<u16>,
        entry: Entry,
        is_in_past: &mut impl FnMut(&Entry) -> bool,
    ) -> Result<(), (usize, Entry)> {
        let (mut alike, mut has_observed) = (0, false);
        for index in (0..self.history.len()).rev() {
            let (range, earlier) = &self.history[index];
            if range.end <= bytes.start || bytes.end <= range.start {
                continue;
            }
            let is_own = earlier.block() == entry.block();
            // A strong write precedes whatever follows a strong read of it, so a block that has
            // seen a flag may reset it.
            has_observed |= is_own && earlier.how.is_strong && earlier.how.reads;
            let is_observed = has_observed && earlier.how.is_strong && earlier.how.writes;
            if !is_own
                && earlier.how.conflicts_with(entry.how)
                && !is_observed
                && !is_in_past(earlier)
            {
                return Err((range.start.max(bytes.start).into(), *earlier));
            }
            let is_alike = earlier.how == entry.how;
            alike += usize::from(is_alike);
            let is_repeat = is_alike && is_own && earlier.site.warp_id() == entry.site.warp_id();
            let is_covered = bytes.start <= range.start && range.end <= bytes.end;
            let is_surplus = is_alike && alike >= MAX_ALIKE && entry.how != Use::WRITE;
            if is_covered && (is_repeat || entry.how == Use::WRITE) || is_surplus {
                self.history.remove(index);
            }
        }
        Ok(())
    }
}

/// Page numbers are not chosen by an adversary, and the default hasher would be most of the cost.
#[derive(Default)]
struct PageHasher(u64);

impl Hasher for PageHasher {
    fn write(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|&byte| self.write_u64(byte.into()));
    }

    fn write_u64(&mut self, value: u64) {
        self.0 = (self.0 ^ value).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(32);
    }

    fn finish(&self) -> u64 {
        self.0
    }
}

type Pages = HashMap<u64, Box<Page>, BuildHasherDefault<PageHasher>>;

pub(super) struct Ledger([Mutex<Pages>; SHARDS]);

impl Default for Ledger {
    fn default() -> Self {
        Self(std::array::from_fn(|_| Mutex::default()))
    }
}

impl Ledger {
    /// Adds an access. Returns whether any of its bytes is new to the launch, or else the address
    /// and the entry of an access by another block that it races with.
    pub fn add(
        &self,
        range: Range<u64>,
        entry: Entry,
        mut is_in_past: impl FnMut(&Entry) -> bool,
    ) -> Result<bool, (u64, Entry)> {
        let mut is_new = false;
        for piece in pieces(range.start as usize..range.end as usize, PAGE_BYTES) {
            let (number, start) = (piece.start / PAGE_BYTES, piece.start % PAGE_BYTES);
            let mut pages = lock(&self.0[number % SHARDS]);
            let page = pages.entry(number as u64).or_default();
            is_new |= page
                .add(start..start + piece.len(), entry, &mut is_in_past)
                .map_err(|(at, earlier)| ((number * PAGE_BYTES + at) as u64, earlier))?;
        }
        Ok(is_new)
    }

    pub fn into_usage(self, name: String) -> Usage {
        let shards = self.0.iter().map(|shard| std::mem::take(&mut *lock(shard)));
        let mut pages: Vec<_> = shards.flatten().collect();
        pages.sort_unstable_by_key(|page| page.0);
        let mut usage = Usage { name, ..Usage::default() };
        for (number, page) in pages {
            push_bits(&mut usage.read, number * PAGE_BYTES as u64, &page.read);
            push_bits(&mut usage.written, number * PAGE_BYTES as u64, &page.written);
        }
        usage
    }
}

fn push_bits(ranges: &mut Ranges, base: u64, bits: &Bits) {
    for (&(mut word), base) in bits.iter().zip((base..).step_by(64)) {
        while word != 0 {
            let start = word.trailing_zeros();
            let end = start + (word >> start).trailing_ones();
            ranges.push(base + u64::from(start)..base + u64::from(end));
            word &= u64::MAX.unbounded_shl(end);
        }
    }
}
