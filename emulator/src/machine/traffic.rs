//! What one warp instruction costs the memory system: bank conflicts and sectors.

use std::ops::Range;

use crate::program::WARP_SIZE;

const SECTOR_BYTES: u64 = 32;
/// Shared memory serves one row of its 32 four-byte banks in each wavefront.
const WAVEFRONT_BYTES: usize = 128;

/// The addresses that the lanes of one instruction use in one state space.
#[derive(Default)]
pub(super) struct Footprint {
    addresses: [u64; WARP_SIZE],
    lens: [u8; WARP_SIZE],
    lanes: u32,
}

impl Footprint {
    pub fn add(&mut self, lane: usize, address: u64, len: usize) {
        self.lens[lane] = len as u8;
        self.addresses[lane] = address;
        self.lanes |= 1 << lane;
    }

    fn addresses(&self, lanes: u32) -> impl Iterator<Item = u64> {
        super::each(self.lanes & lanes).map(|lane| self.addresses[lane])
    }

    pub fn first_address(&self) -> Option<u64> {
        self.addresses(u32::MAX).next()
    }

    /// Visits the distinct bytes as the fewest ranges, each with a lane that uses it. Lanes for
    /// which `class` differs get ranges of their own.
    pub fn for_each_run(
        &self,
        class: u32,
        mut visit: impl FnMut(Range<u64>, usize) -> super::Result,
    ) -> super::Result {
        let (mut order, mut count) = ([0; WARP_SIZE], 0);
        for lane in super::each(self.lanes) {
            order[count] = lane;
            count += 1;
        }
        let order = &mut order[..count];
        order.sort_unstable_by_key(|&lane| self.addresses[lane]);
        let mut run: Option<(Range<u64>, usize)> = None;
        for &mut lane in order {
            let start = self.addresses[lane];
            let end = start + u64::from(self.lens[lane]);
            match &mut run {
                Some((range, head))
                    if start <= range.end && (class >> lane ^ class >> *head) & 1 == 0 =>
                {
                    range.end = range.end.max(end);
                }
                _ => run
                    .replace((start..end, lane))
                    .map_or(Ok(()), |(range, head)| visit(range, head))?,
            }
        }
        run.map_or(Ok(()), |(range, head)| visit(range, head))
    }

    /// The distinct sectors. An aligned access never spans two.
    pub fn sectors(&self) -> u64 {
        distinct(self.addresses(u32::MAX).map(|address| address / SECTOR_BYTES), |_| {})
    }

    /// The wavefronts beyond one for each phase, when each lane accesses `bytes`.
    ///
    /// A phase is as many consecutive lanes as could fill one wavefront. Lanes that use the same
    /// word share it, and different words in one bank take a wavefront each.
    pub fn bank_conflicts(&self, bytes: usize) -> u64 {
        let unit = bytes.max(4);
        let width = WAVEFRONT_BYTES / unit;
        let phase = |start: usize| {
            let mut depths = [0u8; WARP_SIZE];
            let lanes = u32::MAX >> (WARP_SIZE - width) << start;
            let units = self.addresses(lanes).map(|address| address >> unit.ilog2());
            distinct(units, |unit| depths[unit as usize & (width - 1)] += 1);
            u64::from(depths.into_iter().max().unwrap_or(0).saturating_sub(1))
        };
        if self.lanes == 0 { 0 } else { (0..WARP_SIZE).step_by(width).map(phase).sum() }
    }
}

/// Visits and counts the distinct ones among up to 32 values, fastest when they ascend.
fn distinct(values: impl Iterator<Item = u64>, mut visit: impl FnMut(u64)) -> u64 {
    let (mut seen, mut count, mut greatest) = ([0; WARP_SIZE], 0, None);
    for value in values {
        if Some(value) > greatest || !seen[..count].iter().rev().any(|&other| other == value) {
            seen[count] = value;
            count += 1;
            greatest = greatest.max(Some(value));
            visit(value);
        }
    }
    count as u64
}
