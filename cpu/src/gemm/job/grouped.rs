//! A grouped product: a [`Job`] for each group that has rows, all in one visit of the threads.
//!
//! Each group has the schedule that suits its own rows. A claim is some neighbouring tasks of one of its
//! bands. The thread that takes a claim gathers and packs that band in its own scratch, so none waits
//! for another. Only the width of a task depends on the threads, and no bit of D depends on that.

use std::ops::Range;

use tilebake_dispatch::Gemm;

use super::moves::Source;
use super::scratch::{Area, Scratch};
use super::{Context, Grid, Job, OnTile, Task, blocks};
use crate::gemm::{Call, Factor, Groups, Matrices, Problem, candidates};
use crate::{Error, Schedule, Workspace};

/// Groups differ in their rows, and with so many claims for each, threads still end together.
const CLAIMS_FOR_A_THREAD: usize = 8;
/// It bounds each thread's scratch. Reading the weights again for so many rows costs next to nothing.
const MOST_BAND_ROWS: usize = 512;

pub(crate) struct GroupedJob<'a> {
    pub(crate) context: &'a Context,
    /// That of any group, but for its m.
    pub(crate) problem: &'a Problem,
    /// For every group, in place of the heuristic's.
    pub(crate) demanded: Option<Schedule>,
    pub(crate) call: &'a Call<'a>,
    pub(crate) groups: &'a Groups,
    pub(crate) then: Option<&'a OnTile<'a>>,
}

/// How one group is multiplied.
struct Part {
    group: usize,
    rows: Range<usize>,
    problem: Problem,
    /// Its grain is the tasks of a claim.
    schedule: Schedule,
    /// A band of A in the sums' type. It is empty if the rows are neighbours already.
    gathered: Area,
    scratch: Scratch,
}

impl Part {
    /// The columns of a claim.
    fn span(&self) -> usize {
        self.schedule.block[1] * self.schedule.grain
    }

    /// The claims in a band.
    fn across(&self) -> usize {
        self.problem.n.div_ceil(self.span())
    }

    fn claims(&self) -> usize {
        self.rows.len().div_ceil(self.schedule.block[0]) * self.across()
    }

    fn bytes(&self) -> usize {
        self.gathered.bytes().saturating_add(self.scratch.bytes(1))
    }
}

/// A call with the workspace of its threads.
struct Seats<'a> {
    job: &'a GroupedJob<'a>,
    all: Grid,
}

// SAFETY: its pointers stand for the borrows of a call. Threads write only to their own seat's scratch
// and their own claims' part of D.
unsafe impl Sync for Seats<'_> {}

impl GroupedJob<'_> {
    /// For a product that has columns.
    pub(crate) fn run(&self, workspace: &mut Workspace) -> Result<(), Error> {
        let (executor, count) = (&self.context.executor, self.groups.table.groups);
        let work = |group| match self.groups.rows(group).len() {
            0 => 0,
            m => candidates::work(&Problem { m, count: 1, ..*self.problem }),
        };
        let work = (0..count).map(work).fold(0, usize::saturating_add);
        let threads = match self.demanded {
            Some(schedule) => schedule.threads.min(executor.threads()),
            None => executor.threads_for(work, candidates::WORK_FOR_A_THREAD),
        };
        let claim_work =
            if threads > 1 { work.div_ceil(threads * CLAIMS_FOR_A_THREAD) } else { usize::MAX };

        // The number of each group's first claim.
        let mut firsts = [0; Gemm::MAX_GROUPS + 1];
        let mut seat_bytes = 0;
        for group in 0..count {
            let part = self.part(group, claim_work);
            firsts[group + 1] = firsts[group] + part.as_ref().map_or(0, Part::claims);
            seat_bytes = seat_bytes.max(part.as_ref().map_or(0, Part::bytes));
        }
        let start = workspace.0.reserve(seat_bytes.saturating_mul(threads))?;
        let seats = &Seats { job: self, all: Grid { start, pitch: seat_bytes } };
        executor.share(firsts[count], threads, &|seat, claim| {
            let Seats { job, all } = *{ seats };
            let group = firsts[..count].partition_point(|&first| first <= claim) - 1;
            let part = job.part(group, claim_work).expect("a group with a claim has rows");
            // SAFETY: this thread alone has the claim and the seat, which holds any part's scratch.
            unsafe { job.compute(part, claim - firsts[group], all.at(seat, 0).start) };
        });
        Ok(())
    }

    /// With claims of about so much work. Nothing if the group is empty.
    fn part(&self, group: usize, claim_work: usize) -> Option<Part> {
        let (rows, executor) = (self.groups.rows(group), &self.context.executor);
        let problem = Problem { m: rows.len(), count: 1, ..*self.problem };
        let Problem { m: m @ 1.., n, k, .. } = problem else { return None };
        let usual = self.demanded.unwrap_or_else(|| candidates::alone(&problem, executor));
        let [height, width, depth] = usual.block;
        let height = height.min(MOST_BAND_ROWS).min(m);
        let across = candidates::work(&Problem { m: height, ..problem }).div_ceil(claim_work);
        let block = [height, width.min(n.div_ceil(across)), depth];
        let mut schedule = Schedule { block, ..usual }.fitted(&problem);
        schedule.grain = n.div_ceil(schedule.block[1]).div_ceil(across);

        let (gathered, dtype) = if self.rows_to_a_token().is_some() && k > 0 {
            let row_bytes = k.saturating_mul(problem.sum_bytes());
            (Area::new(schedule.block[0], row_bytes), problem.routines.dtype)
        } else {
            (Area::default(), self.call.a.matrices.dtype)
        };
        let scratch = Scratch::layout(&problem, &schedule, dtype);
        Some(Part { group, rows, problem, schedule, gathered, scratch })
    }

    /// How many neighbouring slots share a row of A, unless its rows are sorted.
    fn rows_to_a_token(&self) -> Option<usize> {
        self.context.gemm.gather().or((!self.groups.table.is_sorted()).then_some(1))
    }

    /// The caller must have the claim to itself, and the part's bytes from `own` on.
    unsafe fn compute(&self, part: Part, claim: usize, own: *mut u8) {
        let (across, span) = (part.across(), part.span());
        let Part { group, rows, problem, schedule, gathered, scratch } = part;
        let top = rows.start + claim / across * schedule.block[0];
        let rows = top..rows.end.min(top + schedule.block[0]);
        let left = claim % across * span;

        let copy = (gathered.bytes() > 0).then(|| gathered.at(own, 0));
        let a = copy.map_or(self.call.a, |Grid { start, pitch }| {
            // Only the band's rows of it are ever read.
            let start = start.wrapping_sub(top * pitch).cast_const();
            let dtype = problem.routines.dtype;
            Factor { matrices: Matrices { start, dtype, pitch, strides: [0; 2] }, ..self.call.a }
        });
        let k = self.context.gemm.k();
        let order = self.call.order.map(|all| &all[group * k..][..k]);
        let job = Job {
            context: self.context,
            problem: &problem,
            schedule,
            call: &Call { a, order, ..*self.call },
            then: self.then,
            scratch: scratch.at(own.wrapping_add(gathered.bytes())),
            threads: 1,
        };
        let band = || job.band_of([0, group], rows.clone(), 0);
        // SAFETY: the rows are inside the product, and the scratch is the caller's.
        unsafe {
            copy.inspect(|&to| self.gather(&job, rows.clone(), to));
            (0..job.pieces()).for_each(|piece| job.pack_piece(&band(), piece));
            for columns in blocks(left..problem.n.min(left + span), schedule.block[1]) {
                job.compute(&Task { band: band(), columns, own: job.scratch.own(0) });
            }
        }
    }

    /// Widens the rows of A that these sorted rows stand for. `to` must have a line for each.
    unsafe fn gather(&self, job: &Job<'_>, rows: Range<usize>, to: Grid) {
        let (slots, top_k) = self.call.slots.zip(self.rows_to_a_token()).expect("it is routed");
        let mut sources = slots[rows].iter().map(|&slot| slot as usize / top_k).peekable();
        let of_row = |row| Source::of(&self.call.a, [0; 2], &(row..row + 1), &(0..self.problem.k));
        for line in 0.. {
            let Some(from) = sources.next().map(of_row) else { break };
            let next = sources.peek().copied().map_or(from, of_row);
            let ahead = next.start.addr().wrapping_sub(from.start.addr());
            // SAFETY: a slot's token is a row of A, and the caller vouches for the line.
            unsafe { job.relocate(from, to.at(line, 0), false, ahead) };
        }
    }
}
