//! The schedules that are worth trying, from the sizes of the caches, and the one to try first.

use tilebake_dispatch::internal::DOT_COLUMNS;

use super::quantised::blocking;
use super::{Form, Problem, Spread};
use crate::Schedule;
use crate::memory::PAGE_BYTES;
use crate::threads::Executor;

/// The multiply-adds that repay waking a thread: about 10 microseconds of a core.
pub(crate) const WORK_FOR_A_THREAD: usize = 1 << 19;
/// Reading an element of B from memory takes as long as multiplying it by so many rows.
const ROWS_FOR_A_READ: usize = 8;
/// With a few tasks for each, threads that start late or run slowly still end together.
const TASKS_FOR_A_THREAD: usize = 4;
/// Copying A costs under a hundredth of multiplying it by so many columns, and saves more in misses.
const COLUMNS_FOR_A_COPY: usize = 1024;
/// The stored rows of B that are read side by side. Prefetchers follow only so many streams.
const STREAMS: usize = 8;
/// A block of B gains nothing from being larger.
const MOST_BLOCK_BYTES: usize = 2 << 20;

/// The heuristic's choice.
pub(crate) fn first(problem: &Problem, executor: &Executor) -> Schedule {
    let form = usual_form(problem, executor);
    Derivation { problem, executor, threads: usual_threads(problem, executor) }.usual(form)
}

/// The same for a product that one thread has to itself.
pub(crate) fn alone(problem: &Problem, executor: &Executor) -> Schedule {
    Derivation { problem, executor, threads: 1 }.usual(usual_form(problem, executor))
}

/// The first, and then those that differ from it in one respect.
pub(crate) fn all(problem: &Problem, executor: &Executor) -> Vec<Schedule> {
    let first = first(problem, executor);
    let own = Derivation { problem, executor, threads: first.threads };
    let Schedule { form, block: [m, n, k], .. } = first;

    // Past a few tiles of rows, reading B where it is stored saves nothing.
    let is_skinny = problem.m <= 4 * problem.panel_width() || problem.n <= problem.panel_width();
    let forms = [Form::Pack, Form::Swap, Form::Dot, Form::Stream].into_iter();
    let forms = forms.filter(|form| is_skinny || matches!(form, Form::Pack | Form::Swap));
    let forms = forms.filter(|&form| own.usual(form).form == form).map(|form| own.usual(form));
    let tiles: Vec<_> = match problem.decoder {
        Some(decoder) => {
            let tall = decoder.tiles.iter().filter(|tile| tile.rows > 2);
            tall.map(|tile| own.with_sides(form, [tile.rows, tile.width()])).collect()
        }
        None => {
            (2..=problem.routines.tiles.len()).map(|vectors| own.with_tile(form, vectors)).collect()
        }
    };
    let blocks = [
        [m, n.saturating_mul(2), k / 2],
        [m, n / 2, k.saturating_mul(2)],
        [m, n / 2, k],
        [m, n.saturating_mul(2), k],
        [m / 2, n, k],
        [problem.m, n, k],
        [m, n, problem.k],
    ];
    let blocks = blocks.map(|block| Schedule { block, ..first });
    let others = [
        Schedule { copies_a: !first.copies_a, ..first },
        Schedule { grain: if first.threads > 1 { 2 } else { 1 }, ..first },
    ];
    let (most, cluster) = (executor.threads(), cluster_threads(executor));
    let spreads = [(Spread::Machine, most), (Spread::Cluster, cluster), (Spread::Caller, 1)];
    // One thread could not keep up with many, and its turns would be long.
    let spreads = spreads.into_iter().filter(|&(spread, threads)| match spread {
        Spread::Machine => threads > 1,
        Spread::Cluster => 1 < threads && threads < most,
        Spread::Caller => work(problem) <= 16 * WORK_FOR_A_THREAD,
    });
    let spreads = spreads
        .map(|(spread, threads)| Schedule { spread, ..Derivation { threads, ..own }.usual(form) });

    let mut schedules = vec![first];
    for schedule in forms.chain(tiles).chain(blocks).chain(others).chain(spreads) {
        let schedule = schedule.fitted(problem);
        if !schedules.contains(&schedule) {
            schedules.push(schedule);
        }
    }
    schedules
}

fn usual_form(problem: &Problem, executor: &Executor) -> Form {
    let &Problem { m, n, k, routines, .. } = problem;
    // Wider vectors speed both forms alike, and so do not move the line between them.
    let lanes = routines.lanes.min(32 / problem.sum_bytes());
    // The dot form's loads and totals cost it about a quarter, as do so many idle lanes in a tile.
    let idles = |lanes_in_use: usize| 4 * lanes_in_use <= 3 * lanes_in_use.next_multiple_of(lanes);
    if problem.decoder.is_some() {
        Form::Decode
    } else if problem.is_packed {
        Form::Stream
    } else if !problem.layout.transposes_b() {
        if is_small(problem, executor) || m <= 2 * routines.tiles[0].len() {
            Form::Stream
        } else {
            Form::Pack
        }
    } else if (m.min(n) <= lanes || idles(m.min(n)))
        && k >= 8 * routines.lanes
        && !problem.batch_invariant
    {
        Form::Dot
    } else if m < n.min(k) && m <= 32 * lanes {
        // It transposes A and D, which are smaller than the B that it spares.
        Form::Swap
    } else {
        Form::Pack
    }
}

/// Whether B fits in L1.
fn is_small(problem: &Problem, executor: &Executor) -> bool {
    problem.n.saturating_mul(problem.k) <= executor.machine.caches[0] / problem.sum_bytes()
}

/// In multiply-adds.
pub(crate) fn work(problem: &Problem) -> usize {
    let sides = [problem.m.max(ROWS_FOR_A_READ), problem.n, problem.k.max(1), problem.count];
    sides.into_iter().fold(problem.factors, usize::saturating_mul)
}

fn usual_threads(problem: &Problem, executor: &Executor) -> usize {
    (work(problem) / WORK_FOR_A_THREAD).clamp(1, executor.threads())
}

/// How many of the pool's threads to expect in one cluster.
fn cluster_threads(executor: &Executor) -> usize {
    executor.threads() / executor.machine.cluster_count()
}

#[derive(Clone, Copy)]
struct Derivation<'a> {
    problem: &'a Problem,
    executor: &'a Executor,
    threads: usize,
}

impl Derivation<'_> {
    fn usual(&self, form: Form) -> Schedule {
        if let Some(decoder) = &self.problem.decoder {
            let tile = blocking::usual_tile(decoder, self.problem.m);
            return self.with_sides(Form::Decode, [tile.rows, tile.width()]);
        }
        // The widest tile takes most from each stored row at a visit.
        let routines = self.problem.routines;
        self.with_tile(
            form,
            if self.streams(form) { routines.tiles.len() } else { routines.usual_vectors() },
        )
    }

    /// Whether B goes by a few stored rows at a time, and not in blocks that stay in a cache.
    fn streams(&self, form: Form) -> bool {
        form == Form::Stream && !self.problem.is_packed && !is_small(self.problem, self.executor)
    }

    /// Their tiles take B faster than the last cache gives it, so its blocks must stay in L2. They meet
    /// few panels there, and so do best with a whole page of each line of A, read where it is stored.
    fn has_wide_vectors(&self) -> bool {
        self.problem.routines.lanes * self.problem.sum_bytes() > 32
    }

    fn with_tile(&self, form: Form, vectors: usize) -> Schedule {
        let (problem, routines) = (self.problem, self.problem.routines);
        let sides = match form {
            Form::Dot => (routines.dots.len(), DOT_COLUMNS),
            Form::Swap => {
                let vectors = vectors.min(problem.m.div_ceil(routines.lanes)).max(1);
                (routines.tiles[vectors - 1].len(), vectors * routines.lanes)
            }
            Form::Pack | Form::Stream | Form::Decode => {
                (routines.tiles[vectors - 1].len(), vectors * routines.lanes)
            }
        };
        self.with_sides(form, sides.into())
    }

    fn with_sides(&self, form: Form, [lines, width]: [usize; 2]) -> Schedule {
        let Self { problem, executor, threads } = *self;
        let spread = match threads {
            1 => Spread::Caller,
            _ if threads <= cluster_threads(executor) && executor.machine.cluster_count() > 1 => {
                Spread::Cluster
            }
            _ => Spread::Machine,
        };
        // A dot kernel loads A in whole vectors, which a copy keeps from straddling cache lines.
        let copies_a = match form {
            Form::Decode => true,
            Form::Dot => problem.n >= COLUMNS_FOR_A_COPY / 8,
            Form::Pack | Form::Stream | Form::Swap => {
                !self.has_wide_vectors() && problem.n >= COLUMNS_FOR_A_COPY && !self.streams(form)
            }
        };
        let block = self.shared_out(form, self.cache_block(form, lines, width), [lines, width]);
        Schedule { form, lines, width, block, copies_a, grain: 1, spread, threads }.fitted(problem)
    }

    /// What is read again takes half of its cache, since other data streams through it.
    fn cache_block(&self, form: Form, lines: usize, width: usize) -> [usize; 3] {
        let problem = self.problem;
        let [l1, l2, l3] = self.executor.machine.caches.map(|bytes| bytes / problem.sum_bytes());
        let [m, k] = [problem.m, problem.k].map(|size| size.max(1));
        // The columns whose stream from memory is long enough to reach full speed.
        let streamed = (4 * l2 / k).max(8 * width);
        match form {
            Form::Decode => blocking::cache_block(problem, self.executor.machine, [lines, width]),
            // A stays in L2, and a block of B in L1 from the first pass over it to the last.
            Form::Dot => {
                let depth = if m <= lines { k } else { l1 / 4 / width };
                [(l2 / 2 / k).max(4 * lines), streamed, depth]
            }
            // The panels of A and the sums stay in L2.
            Form::Swap => {
                let rows = m.min(l2 / 2 / (l1 / 32)).next_multiple_of(width);
                [rows, (l2 / 8 / rows).max(4 * lines), l2 / 2 / rows]
            }
            Form::Stream if problem.is_packed && m <= lines => [m, streamed, k],
            // The sums stay in L2 while a few stored rows of B go by.
            Form::Stream if self.streams(form) => {
                let rows = m.min(4 * lines);
                [rows, l2 / 4 / rows, STREAMS]
            }
            // With few rows, packing takes much of the time, and goes fastest by whole pages.
            Form::Pack if !problem.layout.transposes_b() && m <= 16 * lines => {
                [m, PAGE_BYTES / problem.sum_bytes(), l1 / 2 / problem.panel_width()]
            }
            Form::Pack | Form::Stream if self.has_wide_vectors() => {
                let depth = k.div_ceil(k.div_ceil(PAGE_BYTES / problem.sum_bytes()));
                let panels = (l2 / 2 / depth / width).clamp(1, 16);
                [(l3 / 2 / k).max(32 * lines), panels * width, depth]
            }
            // A few lines of A stay in L1, a block of B in L2, and the band of A in the last cache.
            Form::Pack | Form::Stream => {
                let machine = self.executor.machine;
                let usual = l1 / problem.panel_width();
                // An A that the last cache may not keep is better read fewer times, for larger blocks
                // of B that come from that cache.
                let is_large = m.saturating_mul(k) > l3 / 8;
                let share = l3 * machine.cluster_count() / machine.threads.max(1) / 2;
                let room =
                    if is_large { share.min(MOST_BLOCK_BYTES / problem.sum_bytes()) } else { 0 };
                // Sums that are never resumed are worth a deeper block.
                let depth = k.min(if is_large || k <= 2 * usual { 2 * usual } else { usual });
                let columns = (room.max(l2 / 2) / depth).clamp(width, 32 * width);
                [(l3 / 2 / k).min(8 * l2 / columns).max(32 * lines), columns, depth]
            }
        }
    }

    /// Narrows blocks, and then lowers them, until the threads have a few tasks each.
    fn shared_out(&self, form: Form, block: [usize; 3], [lines, width]: [usize; 2]) -> [usize; 3] {
        let (&Problem { m, n, count, .. }, threads) = (self.problem, self.threads);
        let [mut rows, mut columns, depth] = block.map(|side| side.max(1));
        if threads == 1 {
            return block;
        }
        // Narrow blocks would make the streams short.
        let each = if self.streams(form) { 1 } else { TASKS_FOR_A_THREAD };
        let wanted = (each * threads).div_ceil(count.max(1));
        let [least_rows, least_columns] = match form {
            Form::Swap => [width, 4 * lines],
            Form::Decode => [4 * lines, width],
            Form::Pack | Form::Stream if self.has_wide_vectors() => [4 * lines, width],
            Form::Dot | Form::Pack | Form::Stream => [4 * lines, 4 * width],
        };
        let (down, across) = (m.div_ceil(rows).max(1), n.div_ceil(columns).max(1));
        let mut across = across.max(wanted.div_ceil(down).min(n / least_columns));
        if count == 1 && across > threads {
            across = across.next_multiple_of(threads);
        }
        columns = n.div_ceil(across);
        if down * across < wanted.min(threads) {
            rows = m.div_ceil(wanted.div_ceil(across)).max(least_rows);
        }
        [rows, columns, depth]
    }
}
