//! One call as tasks.
//!
//! A row is reduced in pieces that depend on its length alone, and they are joined in order. So the
//! bits are the same whether one thread has the row or several share it.

use std::cell::Cell;
use std::ops::Range;
use std::sync::OnceLock;

use tilebake_dispatch::Transform;
use tilebake_dispatch::internal::MAX_CPU_REDUCTIONS;

use super::call::Call;
use super::kept::Kept;
use super::reduce::Partial;
use super::seam::Seam;
use super::span::Reductions;
use super::table::Loop;
use super::{GROUP, Pass, Span, TransformPlan};
use crate::vector::end_streams;

/// The least items of a piece, and those that repay a thread.
const PIECE_ITEMS: usize = 1 << 14;
const MOST_PIECES: usize = 64;
/// The tasks that a thread should have, so that all finish at about the same time.
const TASKS_TO_A_THREAD: usize = 8;
/// From so many columns on, aligned stores repay a short first and last group. Streams need them.
const LEAST_ALIGNED_COLUMNS: usize = 128 * GROUP;

type Partials = [Partial; MAX_CPU_REDUCTIONS];

pub(super) struct Job<'a> {
    pub(super) plan: &'a TransformPlan,
    pub(super) call: &'a Call<'a>,
    /// Writes the outputs that have a value for each item.
    pub(super) items: Option<Loop>,
}

impl Job<'_> {
    pub(super) fn run(&self) {
        match self.items.zip(self.plan.entry.tabulated_input) {
            Some((items, input)) if self.repays_tabulating() => self.run_tabulated(items, input),
            _ => self.run_loops(),
        }
    }

    pub(super) fn run_loops(&self) {
        let Call { rows, columns, .. } = *self.call;
        let executor = &self.plan.executor;
        let threads = executor.threads_for(rows * columns, PIECE_ITEMS);
        let tasks = if threads == 1 { 1 } else { threads * TASKS_TO_A_THREAD };
        if threads > 1 && rows < 2 * threads && columns >= 2 * PIECE_ITEMS {
            let threads = executor.threads_for(columns, PIECE_ITEMS);
            executor.share(rows, 1, &|_, row| self.share_row(row, threads));
        } else if self.call.is_indexed() {
            // Rows that have the same index fall to one thread, so the last of them stays.
            let owner = |row| self.call.destination(row).unwrap_or(row) % threads;
            executor.share(threads, threads, &|_, task| {
                self.whole_rows((0..rows).filter(|&row| owner(row) == task));
            });
        } else {
            let size = rows.div_ceil(tasks);
            executor.share(rows.div_ceil(size), threads, &|_, task| {
                self.whole_rows(part(rows, size, task));
            });
        }
    }

    /// Those that a row is reduced in. Any columns past its whole groups are the last.
    fn pieces(&self) -> impl Iterator<Item = Range<usize>> + Clone + Sync + use<> {
        let columns = self.call.columns;
        let size = columns.div_ceil(MOST_PIECES - 1).next_multiple_of(PIECE_ITEMS);
        let whole = columns - columns % GROUP;
        let rest = (whole < columns).then_some(whole..columns);
        (0..whole.div_ceil(size)).map(move |nth| part(whole, size, nth)).chain(rest)
    }

    /// Each pass, with the numbers of its reductions.
    fn passes(&self) -> impl Iterator<Item = (&Pass, Range<usize>)> {
        self.plan.entry.passes.iter().scan(0, |first, pass| {
            let numbers = *first..*first + pass.joins.len();
            *first = numbers.end;
            Some((pass, numbers))
        })
    }

    fn whole_rows(&self, rows: impl Iterator<Item = usize>) {
        let pieces = self.pieces();
        let reductions = Reductions::default();
        Kept::with(self.plan.entry.kept_bytes, self.call.columns, |kept| {
            let mut span = self.call.span(&reductions, kept);
            self.writing(|seams| {
                for row in rows {
                    self.call.move_to(&mut span, row);
                    for pass in self.plan.entry.passes {
                        for piece in pieces.clone() {
                            span.resumes = piece.start > 0;
                            self.take(pass.run, &mut span, piece, &mut []);
                        }
                    }
                    self.write_items(&mut span, 0..self.call.columns, seams);
                    self.write_row(&span);
                }
            });
        });
    }

    fn share_row(&self, row: usize, threads: usize) {
        let columns = self.call.columns;
        let executor = &self.plan.executor;
        let mut reduced = Partials::default();
        for (pass, numbers) in self.passes() {
            let results = [const { OnceLock::new() }; MOST_PIECES];
            executor.share(self.pieces().count(), threads, &|_, nth| {
                let reductions = reduced.map(Cell::new);
                let mut span = self.span_of_shared(row, &reductions);
                self.take(pass.run, &mut span, self.pieces().nth(nth).unwrap_or_default(), &mut []);
                results[nth].get_or_init(|| reductions.map(Cell::into_inner));
            });
            let all =
                results.iter().map_while(OnceLock::get).copied().reduce(|mut earlier, later| {
                    join(pass, &numbers, &mut earlier, &later);
                    earlier
                });
            reduced = all.unwrap_or(reduced);
        }
        if self.items.is_some() {
            let size =
                columns.div_ceil(threads * TASKS_TO_A_THREAD).next_multiple_of(PIECE_ITEMS / 2);
            executor.share(columns.div_ceil(size), threads, &|_, task| {
                let reductions = reduced.map(Cell::new);
                let mut span = self.span_of_shared(row, &reductions);
                self.writing(|seams| self.write_items(&mut span, part(columns, size, task), seams));
            });
        }
        self.write_row(&self.span_of_shared(row, &reduced.map(Cell::new)));
    }

    fn span_of_shared<'a>(&'a self, row: usize, reductions: &'a Reductions) -> Span<'a> {
        let mut span = self.call.span(reductions, None);
        self.call.move_to(&mut span, row);
        span
    }

    /// Runs a loop on whole groups, or on less than one. One that writes gets a seam for each output, and
    /// only this thread may then have these columns of the span's row.
    fn take(&self, body: Loop, span: &mut Span, columns: Range<usize>, seams: &mut [Seam]) {
        // SAFETY: the instructions were detected.
        let run = |span: &Span| unsafe { body(self.plan.isa, span) };
        if columns.len() >= GROUP {
            span.columns = columns;
            let streams = !seams.is_empty() && self.call.streams;
            streams.then(|| self.call.choose_streams(span));
            run(span);
            streams.then(|| span.targets.iter_mut().for_each(|target| target.streams = false));
        } else if !columns.is_empty() {
            // SAFETY: as the caller promises. A span streams only above.
            unsafe { self.call.with_padding(span, columns, seams, run) };
        }
    }

    fn write_items(&self, span: &mut Span, columns: Range<usize>, seams: &mut [Seam]) {
        let Some(items) = self.items else { return };
        span.columns = columns.clone();
        let repays = self.call.streams || columns.len() >= LEAST_ALIGNED_COLUMNS;
        let aligned = match repays && !self.plan.entry.has_fixed_groups {
            true => self.call.aligned_column(span).min(columns.end),
            false => columns.start,
        };
        let rest = columns.end - (columns.end - aligned) % GROUP;
        self.take(items, span, columns.start..aligned, seams);
        self.take(items, span, aligned..rest, seams);
        self.take(items, span, rest..columns.end, seams);
    }

    fn write_row(&self, span: &Span) {
        self.plan.entry.row.inspect(|write| write(span));
    }

    /// Gives a task its seams, and sees that all it has written is in place when it ends.
    fn writing(&self, task: impl FnOnce(&mut [Seam])) {
        task(&mut <[Seam; Transform::MAX_OUTPUTS]>::default()[..self.plan.transform.outputs()]);
        if self.call.streams {
            end_streams();
        }
    }
}

/// One of the parts of this size that so many items have.
fn part(items: usize, size: usize, nth: usize) -> Range<usize> {
    nth * size..items.min((nth + 1) * size)
}

fn join(pass: &Pass, numbers: &Range<usize>, earlier: &mut Partials, later: &Partials) {
    for (number, join) in numbers.clone().zip(pass.joins) {
        earlier[number] = join(earlier[number], later[number]);
    }
}
