//! Dividing a matrix into the balanced kernel's steps and tasks, which `tilebake_dispatch` describes.

use std::ops::{ControlFlow, Range};

use tilebake_dispatch::Pattern;
use tilebake_dispatch::internal::steps::{
    self, LANE_ENTRIES, PADDING_SHARE, STEP_ENTRIES, Task, WINDOW_BITS, WINDOWS,
};

const ENTRIES: usize = STEP_ENTRIES as usize;
const WINDOW_WIDTH: u32 = 1 << WINDOW_BITS;

/// What a warp reads in one step.
pub struct StepEntries {
    /// The entry of the matrix in each slot. Padding and an empty row have none.
    pub entries: [Option<u32>; ENTRIES],
    /// A byte for each lane.
    pub row_ends: [u8; ENTRIES / LANE_ENTRIES as usize],
}

impl StepEntries {
    const EMPTY: Self = Self { entries: [None; _], row_ends: [0; _] };
}

/// Shows `take` each step of these rows' entries in turn, and gives the tasks.
pub fn partition(
    pattern: &Pattern,
    rows: impl Iterator<Item = Range<usize>>,
    take: impl FnMut(&StepEntries) -> ControlFlow<()>,
) -> ControlFlow<(), Vec<Task>> {
    let task_slots = steps::steps_per_task(pattern) * u64::from(STEP_ENTRIES);
    let mut cursor = Cursor { step: StepEntries::EMPTY, slots: 0, take };
    let mut tasks = Vec::new();
    for (row, entries) in (0..).zip(rows) {
        let (len, room) = (entries.len().max(1), task_slots - cursor.slots % task_slots);
        if len as u64 > room && room * PADDING_SHARE <= task_slots {
            cursor.pad_to(task_slots)?;
        }
        let [first, last] =
            [0, len as u64 - 1].map(|slot| ((cursor.slots + slot) / task_slots) as u32);
        tasks.extend((tasks.len() as u32..=last).map(|task| Task {
            first_row: row,
            head_start: task,
            tail: [task; 2],
        }));
        if first < last {
            tasks[first as usize..last as usize]
                .iter_mut()
                .for_each(|task| task.tail = [first, last]);
            tasks[last as usize].head_start = first;
        }
        for nth in 0..len {
            cursor.push(
                (!entries.is_empty()).then_some((entries.start + nth) as u32),
                nth + 1 == len,
            )?;
        }
    }
    cursor.pad_to(task_slots)?;
    ControlFlow::Continue(tasks)
}

struct Cursor<F> {
    step: StepEntries,
    slots: u64,
    take: F,
}

impl<F: FnMut(&StepEntries) -> ControlFlow<()>> Cursor<F> {
    fn push(&mut self, entry: Option<u32>, ends_row: bool) -> ControlFlow<()> {
        let (slot, per_lane) = ((self.slots % ENTRIES as u64) as usize, LANE_ENTRIES as usize);
        self.step.entries[slot] = entry;
        self.step.row_ends[slot / per_lane] |= u8::from(ends_row) << (slot % per_lane);
        self.slots += 1;
        if slot + 1 == ENTRIES {
            (self.take)(&self.step)?;
            self.step = StepEntries::EMPTY;
        }
        ControlFlow::Continue(())
    }

    fn pad_to(&mut self, multiple: u64) -> ControlFlow<()> {
        (self.slots..self.slots.next_multiple_of(multiple)).try_for_each(|_| self.push(None, false))
    }
}

/// The starts of a step's windows, in ascending order.
pub struct Windows([u32; WINDOWS as usize]);

impl Windows {
    /// Those that cover its columns, if so few can. Each starts at the least column that is left.
    pub fn of(step: &StepEntries, column: impl Fn(usize) -> u32) -> Option<Self> {
        // No window ever reaches this.
        let columns =
            step.entries.map(|entry| entry.map_or(u32::MAX, |entry| column(entry as usize)));
        let least_from = |from: u32| {
            columns
                .iter()
                .map(|&column| if column < from { u32::MAX } else { column })
                .fold(u32::MAX, u32::min)
        };
        let (mut starts, mut next) = ([u32::MAX; _], least_from(0));
        for start in &mut starts {
            if next != u32::MAX {
                (*start, next) = (next, least_from(next + WINDOW_WIDTH));
            }
        }
        (next == u32::MAX).then_some(Self(starts))
    }

    /// What a kernel adds to the 16 bits of a column in each.
    pub fn addends(&self) -> impl Iterator<Item = u32> {
        let addend = |(window, start): (u32, u32)| {
            if start == u32::MAX { 0 } else { start.wrapping_sub(window << WINDOW_BITS) }
        };
        (0..).zip(self.0).map(addend)
    }

    /// One of the step's columns in 16 bits.
    pub fn encode(&self, column: u32) -> u32 {
        let window = self.0.iter().filter(|&&start| start <= column).count() - 1;
        (window as u32) << WINDOW_BITS | (column - self.0[window])
    }
}

/// Whether every step has windows.
pub fn is_local(
    pattern: &Pattern,
    rows: impl Iterator<Item = Range<usize>>,
    column: impl Fn(usize) -> u32,
) -> bool {
    let has_windows = |step: &StepEntries| {
        if Windows::of(step, &column).is_some() {
            ControlFlow::Continue(())
        } else {
            ControlFlow::Break(())
        }
    };
    pattern.columns() <= (WINDOWS * WINDOW_WIDTH) as usize
        || partition(pattern, rows, has_windows).is_continue()
}
