//! The global memory that a piece of work has read and written.

use std::ops::Range;

/// A set of addresses, as ranges that ascend and do not touch.
#[derive(Default)]
pub(crate) struct Ranges(Vec<Range<u64>>);

impl Ranges {
    pub fn of(start: u64, len: usize) -> Self {
        let mut ranges = Self::default();
        ranges.push(start..start + len as u64);
        ranges
    }

    /// Adds a range that lies above all the others.
    pub fn push(&mut self, range: Range<u64>) {
        match self.0.last_mut() {
            Some(last) if last.end == range.start => last.end = range.end,
            _ => self.0.push(range),
        }
    }

    /// The lowest address of `range` that is in the set.
    fn first_in(&self, range: &Range<u64>) -> Option<u64> {
        let next = self.0.get(self.0.partition_point(|own| own.end <= range.start))?;
        (next.start < range.end).then(|| next.start.max(range.start))
    }

    fn first_shared_with(&self, other: &Self) -> Option<u64> {
        let (few, many) = if self.0.len() < other.0.len() { (self, other) } else { (other, self) };
        few.0.iter().find_map(|range| many.first_in(range))
    }
}

#[derive(Default)]
pub(crate) struct Usage {
    /// What did the work, such as "kernel `gemm`".
    pub name: String,
    pub read: Ranges,
    pub written: Ranges,
}

/// An address that two pieces of work both use, at least one of them by writing.
pub(crate) struct Conflict {
    pub address: u64,
    pub earlier_writes: bool,
    pub later_writes: bool,
}

impl Conflict {
    /// Says what the later work does, where `place` is the address in words.
    pub fn describe(&self, place: &str, earlier: &str) -> String {
        let later = if self.later_writes { "writes" } else { "reads" };
        let verb = if self.earlier_writes { "wrote" } else { "read" };
        format!("{later} {place}, which {earlier} {verb}")
    }
}

impl Usage {
    /// How a later access to `range` conflicts with this work.
    pub fn conflict_at(&self, range: &Range<u64>, later_writes: bool) -> Option<Conflict> {
        self.conflict(later_writes, |own| own.first_in(range))
    }

    pub fn conflict_with(&self, later: &Self) -> Option<Conflict> {
        self.conflict(true, |own| own.first_shared_with(&later.written))
            .or_else(|| self.conflict(false, |own| own.first_shared_with(&later.read)))
    }

    fn conflict(
        &self,
        later_writes: bool,
        overlap: impl Fn(&Ranges) -> Option<u64>,
    ) -> Option<Conflict> {
        let written = overlap(&self.written).map(|address| (address, true));
        let read = || overlap(later_writes.then_some(&self.read)?).map(|address| (address, false));
        let (address, earlier_writes) = written.or_else(read)?;
        Some(Conflict { address, earlier_writes, later_writes })
    }
}
