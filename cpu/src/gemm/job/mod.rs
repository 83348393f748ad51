//! One call, from its checked operands to a finished D.
//!
//! A band is a block of rows of one product, and a task is a block of a band's columns, with all of
//! its K. Threads first pack the A of as many bands as the last cache holds, if it needs packing, and
//! then take their tasks. No task reads what another writes.

mod decode;
mod dot;
mod finish;
mod grouped;
mod moves;
mod outer;
mod scratch;
mod tiles;

use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use tilebake_dispatch::Gemm;

pub(crate) use self::grouped::GroupedJob;
use self::scratch::Scratch;
use super::{Call, Factor, Finished, Form, Kernels, Problem, Spread};
use crate::threads::{Executor, Queue, StandardMode, wait_until};
use crate::{Error, Schedule, Workspace};
pub(crate) type OnTile<'a> = dyn Fn(Finished<'_>) + Sync + 'a;

/// What all calls of one plan have in common.
#[derive(Clone, Debug)]
pub(crate) struct Context {
    pub(crate) gemm: Gemm,
    pub(crate) kernels: Kernels,
    pub(crate) executor: Executor,
}

impl Context {
    /// For a B that is not packed.
    pub(crate) fn problem(&self) -> Problem {
        Problem::new(&self.gemm, &self.kernels)
    }
}

/// A matrix in the sums' type. Its pitch is in bytes.
#[derive(Clone, Copy)]
struct Grid {
    start: *mut u8,
    pitch: usize,
}

impl Grid {
    fn at(self, row: usize, offset_bytes: usize) -> Self {
        Self { start: self.start.wrapping_add(row * self.pitch + offset_bytes), ..self }
    }
}

struct Band {
    /// The outer and inner index in the batch.
    product: [usize; 2],
    rows: Range<usize>,
    /// The first block of K of its rows of A, or of its panels of them, as the kernels read it.
    a: Grid,
    /// From one block of K to the next.
    block_bytes: usize,
}

impl Band {
    fn block(&self, index: usize) -> Grid {
        self.a.at(0, index * self.block_bytes)
    }
}

struct Task {
    band: Band,
    columns: Range<usize>,
    /// The scratch of the thread that has it.
    own: *mut u8,
}

pub(crate) struct Job<'a> {
    context: &'a Context,
    problem: &'a Problem,
    schedule: Schedule,
    call: &'a Call<'a>,
    then: Option<&'a OnTile<'a>>,
    scratch: Scratch,
    threads: usize,
}

// SAFETY: its pointers stand for the borrows of a call. Threads write only to their own scratch, their
// own tasks' part of D, and their own pieces of A, which nobody reads until all are packed.
unsafe impl Sync for Job<'_> {}

impl<'a> Job<'a> {
    /// For a product with elements, and a schedule that is fitted to it.
    pub(crate) fn new(
        context: &'a Context,
        problem: &'a Problem,
        schedule: Schedule,
        call: &'a Call<'a>,
        workspace: &'a mut Workspace,
        then: Option<&'a OnTile<'a>>,
    ) -> Result<Self, Error> {
        let threads = schedule.threads.min(context.executor.threads());
        let machine = context.executor.machine;
        let scratch = Scratch::new(machine, problem, &schedule, &call.a, threads, workspace)?;
        Ok(Self { context, problem, schedule, call, then, scratch, threads })
    }

    pub(crate) fn run(&self) {
        let bands = self.problem.count * self.problem.m.div_ceil(self.schedule.block[0]);
        blocks(0..bands, self.scratch.bands).for_each(|bands| self.run_bands(bands));
    }

    fn run_bands(&self, bands: Range<usize>) {
        let Schedule { block: [_, width, _], grain, spread, .. } = self.schedule;
        let executor @ Executor { machine, pool } = &self.context.executor;
        let n = self.problem.n;
        let across = n.div_ceil(width);
        let pieces = self.pieces();
        let threads = self.threads.min((bands.len() * across).div_ceil(grain));
        let clusters = if threads > 1 { machine.cluster_count() } else { 1 };
        let cluster = || if clusters > 1 { machine.cluster() } else { 0 };
        let home = (spread == Spread::Cluster).then(cluster);
        // A task that streams its weights prefetches those of the next, which must then be the same
        // thread's.
        let streams = self.problem.streams_weights(self.schedule.lines);
        let runs = if home.is_some() { 1 } else { clusters };
        let queue = Queue::new(bands.len() * across, grain, if streams { threads } else { runs });
        let [seats, claimed, packed] = [0; 3].map(AtomicUsize::new);

        let work = |seat: usize| {
            let _mode = StandardMode::enter();
            let claims = std::iter::repeat_with(|| claimed.fetch_add(1, Relaxed));
            for piece in claims.take_while(|&piece| piece < bands.len() * pieces) {
                let band = self.band(bands.start, piece / pieces);
                // SAFETY: this thread alone has claimed the piece.
                unsafe { self.pack_piece(&band, piece % pieces) };
                packed.fetch_add(1, Release);
            }
            // Every piece has been claimed by a thread that is running.
            wait_until(|| packed.load(Acquire) == bands.len() * pieces);
            for task in queue.tasks(if streams { seat } else { cluster() }) {
                let band = self.band(bands.start, task / across);
                let first = task % across * width;
                let columns = first..n.min(first + width);
                let task = Task { band, columns, own: self.scratch.own(seat) };
                // SAFETY: A is packed, and this thread alone has the task and the seat.
                unsafe { self.compute(&task) };
            }
        };
        if threads > 1 {
            // Threads cannot be asked for by cluster, so all come, and those of the others leave.
            let invited = if home.is_some() { executor.threads() } else { threads };
            pool.run(invited, &|| {
                if home.is_none_or(|home| home == cluster()) {
                    let seat = seats.fetch_add(1, Relaxed);
                    (seat < threads).then(|| work(seat));
                }
            });
        }
        // All of it if the pool sent nobody, and otherwise nothing.
        work(0);
    }

    fn band(&self, first: usize, index: usize) -> Band {
        let (m, height) = (self.problem.m, self.schedule.block[0]);
        let down = m.div_ceil(height);
        let inner = self.context.gemm.batches()[1];
        let (number, top) = ((first + index) / down, (first + index) % down * height);
        self.band_of([number / inner, number % inner], top..m.min(top + height), index)
    }

    /// `index` is its place among those that are packed at once.
    fn band_of(&self, product: [usize; 2], rows: Range<usize>, index: usize) -> Band {
        let (a, block_bytes) = self.scratch.band(index).unwrap_or_else(|| {
            let Factor { matrices, .. } = self.call.a;
            // With nothing to sum, A need have no elements, and its strides no bound.
            let start = if self.problem.k == 0 {
                matrices.start
            } else {
                matrices.at(product, rows.start, 0)
            };
            (
                Grid { start: start.cast_mut(), pitch: matrices.pitch },
                self.schedule.block[2].saturating_mul(self.problem.sum_bytes()),
            )
        });
        Band { product, rows, a, block_bytes }
    }

    /// The caller must have the task and its scratch to itself, and the band's A must be packed.
    unsafe fn compute(&self, task: &Task) {
        let direct = self.direct(task);
        let sums =
            [0, 1].map(|factor| direct.unwrap_or_else(|| self.scratch.sums(task.own, factor)));
        let (first, second) = (&self.call.b, self.call.second.as_ref());
        for (b, sums) in [Some(first), second].into_iter().flatten().zip(sums) {
            // SAFETY: as the caller promises. The sums are the task's part of D, or scratch for a block.
            unsafe {
                match self.schedule.form {
                    _ if self.problem.k == 0 => self.clear(task, sums),
                    Form::Dot => self.dot(task, b, sums),
                    Form::Pack | Form::Stream => self.outer(task, b, sums),
                    Form::Swap => self.swapped(task, b, sums),
                    Form::Decode => self.decode(task, b, sums),
                }
            }
        }
        if direct.is_none() {
            // SAFETY: the sums are complete.
            unsafe { self.finish(task, sums) };
        }
        if let Some(then) = self.then {
            then(self.finished(task));
        }
    }

    unsafe fn clear(&self, task: &Task, sums: Grid) {
        let bytes = task.columns.len() * self.problem.sum_bytes();
        for row in 0..task.band.rows.len() {
            // SAFETY: the sums are the caller's to write.
            unsafe { sums.at(row, 0).start.write_bytes(0, bytes) };
        }
    }
}

/// Lines of B that are read side by side.
#[derive(Clone, Copy)]
struct Group {
    first: usize,
    count: usize,
    spacing: usize,
}

/// So many lines in groups of `size`, and then any that are left over.
///
/// The lines of a group are far apart, and each is followed in memory by one of the next group. That
/// makes a few long streams, which memory serves much faster than the short ones of neighbouring lines.
fn groups(lines: usize, size: usize) -> impl Iterator<Item = Group> {
    let (spacing, count) = (lines / size, lines % size);
    let rest = (count > 0).then_some(Group { first: lines - count, count, spacing: 1 });
    (0..spacing).map(move |first| Group { first, count: size, spacing }).chain(rest)
}

/// A range in parts of `size`, and a shorter one at the end.
fn blocks(Range { start, end }: Range<usize>, size: usize) -> impl Iterator<Item = Range<usize>> {
    (start..end).step_by(size).map(move |first| first..end.min(first.saturating_add(size)))
}
