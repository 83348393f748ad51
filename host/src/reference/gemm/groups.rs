//! Which rows of a grouped product belong to which group, and where each is read and written.

use std::ops::Range;
use std::sync::Arc;

use tilebake::{Gemm, Groups};

/// How a case divides its rows. It does so by a routing if its product gathers or scatters, and
/// otherwise by offsets.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Division {
    /// As a router would: any group may have rows, and the busiest has several times the mean.
    Skewed,
    /// Three groups have them all, with empty groups at both ends and in between.
    Few,
    /// The last group has them all.
    One,
    /// As `Few`, but a third of them have no group here.
    Foreign,
    /// Only so many at the end have a group, which is the last.
    Last(usize),
    /// As `Few`, but the last of those groups ends at this offset.
    EndingAt(u32),
    /// The group of each slot.
    Given(Arc<[u32]>),
}

impl Division {
    fn ids(&self, slots: usize, groups: usize) -> Vec<u32> {
        let (mut rng, last) = (fastrand::Rng::with_seed(1), groups as u32 - 1);
        let few = [last.min(1), last / 2, last.saturating_sub(1)];
        let id = |slot: usize| match *self {
            Self::Skewed => (groups as f64 * rng.f64().powf(1.5)) as u32,
            Self::Foreign if slot.is_multiple_of(3) => Groups::NONE,
            Self::Few | Self::Foreign | Self::EndingAt(_) => few[[2, 1, 0, 1, 1, 1, 1][slot % 7]],
            Self::Last(count) if slot + count < slots => Groups::NONE,
            Self::One | Self::Last(_) => last,
            Self::Given(ref ids) => ids[slot],
        };
        (0..slots).map(id).collect()
    }
}

/// What a program would give the runtime.
pub enum Table {
    Offsets(Vec<u32>),
    Routing { top_k: usize, ids: Vec<u32> },
}

pub struct HostGroups {
    gemm: Gemm,
    pub table: Table,
    /// Each run of the product's rows that one group multiplies. No other row is written.
    pub runs: Vec<(usize, Range<usize>)>,
    /// Whether the kernel has to report the table.
    pub is_bad: bool,
    /// The slot of each of the product's rows, unless that is the row itself.
    slots: Option<Vec<u32>>,
}

impl HostGroups {
    /// Nothing, unless the product is grouped.
    pub fn new(gemm: Gemm, division: &Division) -> Option<Self> {
        let groups = gemm.groups()?;
        let ids = division.ids(gemm.m(), groups);
        if gemm.gather().is_some() || gemm.scatters() {
            return Some(Self::of_routing(gemm, groups, ids));
        }
        let mut counts = vec![0; groups];
        ids.iter().filter(|&&id| id != Groups::NONE).for_each(|&id| counts[id as usize] += 1);
        let mut offsets = vec![ids.iter().take_while(|&&id| id == Groups::NONE).count() as u32];
        (0..groups).for_each(|group| offsets.push(offsets[group] + counts[group]));
        if let Division::EndingAt(end) = *division {
            offsets[counts.iter().rposition(|&count| count > 0).unwrap_or(0) + 1] = end;
        }
        let ranges = offsets.windows(2).map(|pair| pair[0] as usize..pair[1] as usize);
        let sound = ranges.take_while(|rows| rows.start <= rows.end && rows.end <= gemm.m());
        let mut runs = Vec::from_iter(sound.enumerate());
        let is_bad = runs.len() < groups;
        runs.retain(|(_, rows)| !rows.is_empty());
        Some(Self { gemm, table: Table::Offsets(offsets), runs, is_bad, slots: None })
    }

    fn of_routing(gemm: Gemm, groups: usize, ids: Vec<u32>) -> Self {
        let top_k = gemm.gather().unwrap_or(1);
        let mut slots = Vec::from_iter(0..ids.len() as u32);
        let is_sorted = is_sorted(ids.len() / top_k, top_k, groups);
        if is_sorted {
            slots.sort_by_key(|&slot| ids[slot as usize]);
        }
        let (mut runs, mut start) = (Vec::new(), 0);
        for run in slots.chunk_by(|&a, &b| is_sorted && ids[a as usize] == ids[b as usize]) {
            let id = ids[run[0] as usize];
            runs.extend((id != Groups::NONE).then_some((id as usize, start..start + run.len())));
            start += run.len();
        }
        Self { gemm, table: Table::Routing { top_k, ids }, runs, is_bad: false, slots: Some(slots) }
    }

    pub fn count(&self) -> usize {
        self.gemm.groups().unwrap_or(0)
    }

    /// How many rows each group has.
    pub fn sizes(&self) -> Vec<usize> {
        let mut sizes = vec![0; self.count()];
        self.runs.iter().for_each(|(group, rows)| sizes[*group] += rows.len());
        sizes
    }

    /// The groups that have a row.
    pub fn busy(&self) -> usize {
        self.sizes().into_iter().filter(|&rows| rows > 0).count()
    }

    /// What an epilogue knows a row of the product by.
    pub fn slot(&self, i: usize) -> usize {
        self.slots.as_ref().map_or(i, |slots| slots[i] as usize)
    }

    pub fn input_row(&self, i: usize) -> usize {
        self.gemm.gather().map_or(i, |top_k| self.slot(i) / top_k)
    }

    pub fn output_row(&self, i: usize) -> usize {
        if self.gemm.scatters() { self.slot(i) } else { i }
    }

    /// The rows of D that no group writes.
    pub fn idle_rows(&self) -> Vec<usize> {
        let mut is_idle = vec![true; self.gemm.m()];
        let rows = self.runs.iter().flat_map(|(_, rows)| rows.clone());
        rows.for_each(|i| is_idle[self.output_row(i)] = false);
        (0..is_idle.len()).filter(|&row| is_idle[row]).collect()
    }
}

/// Whether a routing's slots are sorted by their groups, as docs/experts.md has it.
pub fn is_sorted(tokens: usize, top_k: usize, groups: usize) -> bool {
    tokens * top_k * if tokens == 1 { 1 } else { 8 } > groups
}
