//! One call as tasks. The workspace has a record of each sequence, their partial results, and then
//! each thread's scratch.

use std::slice;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::AcqRel;

use tilebake_dispatch::internal::cpu_attention::QUAD_ROWS;

use super::quads::Partials;
use super::rows::Call;
use super::sequence::Sequence;
use super::{panels, quads};
use crate::memory::CACHE_LINE_BYTES;
use crate::threads::Executor;
use crate::{Error, Workspace};

/// The rows times keys times head that repay a thread: about 5 microseconds.
const THREAD_WORK: usize = 1 << 17;
/// The tasks that a thread should have, so that all finish at about the same time.
const TASKS_TO_A_THREAD: usize = 4;

#[repr(align(64))]
struct Record {
    sequence: Sequence,
    /// The number of its first task in the call.
    first_task: usize,
    /// Where its partial results start, in floats.
    first_partial: usize,
    unfinished_tasks: AtomicUsize,
}

/// How much one task takes. It has no effect on any bit of the result.
#[derive(Clone, Copy)]
struct Grain {
    /// The rows of a task in panels.
    rows: usize,
    /// The heads of K and V of a task in quads.
    kv_heads: usize,
}

impl Grain {
    fn tasks(self, call: &Call<'_>, sequence: &Sequence) -> usize {
        let kv_heads = call.attention.kv_heads();
        match sequence.tokens {
            0 => 0,
            _ if sequence.goes_in_quads() => sequence.splits() * kv_heads.div_ceil(self.kv_heads),
            _ => kv_heads * sequence.rows().div_ceil(self.rows),
        }
    }
}

/// What all the sequences come to.
#[derive(Default)]
struct Demand {
    work: usize,
    /// Those of one head of K and V, in each form.
    splits: usize,
    panels: usize,
    partial_floats: usize,
    quad_scratch_floats: usize,
}

impl Demand {
    fn of(call: &Call<'_>) -> Self {
        let width = panels::Layout::new(call).width;
        let mut demand = Self::default();
        let sequences = (0..call.attention.sequences()).map(|number| call.sequence(number));
        for sequence in sequences.filter(|sequence| sequence.tokens > 0) {
            let rows = sequence.rows().max(QUAD_ROWS) * call.attention.kv_heads();
            let work =
                rows.saturating_mul(sequence.live_keys().len() + 1).saturating_mul(call.depth);
            demand.work = demand.work.saturating_add(work);
            if sequence.goes_in_quads() {
                demand.splits += sequence.splits();
                demand.partial_floats =
                    demand.partial_floats.saturating_add(Partials::floats(call, &sequence));
                demand.quad_scratch_floats =
                    demand.quad_scratch_floats.max(quads::Task::scratch_floats(call, &sequence));
            } else {
                demand.panels += sequence.rows().div_ceil(width);
            }
        }
        demand
    }
}

pub(super) struct Job<'a> {
    call: &'a Call<'a>,
    executor: &'a Executor,
    threads: usize,
    tasks: usize,
    grain: Grain,
    records: &'a [Record],
    partials: *mut f32,
    scratch: *mut f32,
    scratch_floats: usize,
}

// SAFETY: each task has parts of its own, and each thread scratch of its own.
unsafe impl Sync for Job<'_> {}

impl<'a> Job<'a> {
    pub(super) fn new(
        call: &'a Call<'a>,
        executor: &'a Executor,
        workspace: &'a mut Workspace,
    ) -> Result<Self, Error> {
        let demand = Demand::of(call);
        let layout = panels::Layout::new(call);
        let kv_heads = call.attention.kv_heads();
        let threads = executor.threads_for(demand.work, THREAD_WORK);
        let wanted = if threads == 1 { 1 } else { threads * TASKS_TO_A_THREAD };
        // A task's panels should stay in L2 beside its block, also if two threads share that cache.
        let most_panels = executor.machine.caches[1] / 3 / (layout.panel() * size_of::<f32>());
        let panels = (demand.panels * kv_heads / wanted).min(most_panels).max(1);
        // A key's heads are usually neighbours in memory, which comes fastest when it is read straight
        // through. So they are divided only to give every thread a task.
        let head_groups = threads.div_ceil(demand.splits.max(1)).min(kv_heads);
        let grain = Grain { rows: panels * layout.width, kv_heads: kv_heads.div_ceil(head_groups) };

        let panel_floats = if demand.panels > 0 { layout.floats(panels) } else { 0 };
        let scratch_floats = panel_floats
            .max(demand.quad_scratch_floats)
            .next_multiple_of(CACHE_LINE_BYTES / size_of::<f32>());
        // A growing cache then makes the workspace grow only when it has doubled.
        let partial_floats =
            demand.partial_floats.checked_next_power_of_two().unwrap_or(usize::MAX);
        let floats = partial_floats.saturating_add(threads * scratch_floats);
        let sequences = call.attention.sequences();
        let record_bytes = sequences.saturating_mul(size_of::<Record>());
        let bytes = floats.saturating_mul(size_of::<f32>()).saturating_add(record_bytes);
        let records = workspace.0.reserve(bytes)?.cast::<Record>();

        let mut tasks = 0;
        let mut first_partial = 0;
        for number in 0..sequences {
            let sequence = call.sequence(number);
            let own = grain.tasks(call, &sequence);
            let record =
                Record { sequence, first_task: tasks, first_partial, unfinished_tasks: own.into() };
            // SAFETY: the workspace starts with room for the records, and on a cache line.
            unsafe { records.add(number).write(record) };
            tasks += own;
            if sequence.goes_in_quads() {
                first_partial += Partials::floats(call, &sequence);
            }
        }
        let scratch = records.wrapping_add(sequences).cast::<f32>();
        Ok(Self {
            call,
            executor,
            threads,
            tasks,
            grain,
            // SAFETY: they have just been written, and the workspace is borrowed for as long.
            records: unsafe { slice::from_raw_parts(records, sequences) },
            partials: scratch.wrapping_add(threads * scratch_floats),
            scratch,
            scratch_floats,
        })
    }

    pub(super) fn run(&self) {
        self.executor.share(self.tasks, self.threads, &|seat, task| {
            let record =
                &self.records[self.records.partition_point(|own| own.first_task <= task) - 1];
            let scratch = self.scratch.wrapping_add(seat * self.scratch_floats);
            let nth = task - record.first_task;
            // SAFETY: each task is given out once, and each seat to one thread.
            unsafe {
                if record.sequence.goes_in_quads() {
                    self.in_quads(record, nth, scratch);
                } else {
                    self.in_panels(&record.sequence, nth, scratch);
                }
            }
        });
    }

    /// A head's last rows come first, since under a causal mask they see the most.
    unsafe fn in_panels(&self, sequence: &Sequence, nth: usize, scratch: *mut f32) {
        let to_a_head = sequence.rows().div_ceil(self.grain.rows);
        let first = (to_a_head - 1 - nth % to_a_head) * self.grain.rows;
        let rows = first..sequence.rows().min(first + self.grain.rows);
        let task =
            panels::Task { call: self.call, sequence, kv_head: nth / to_a_head, rows, scratch };
        // SAFETY: the caller has the task and the scratch to itself.
        unsafe { task.run() }
    }

    unsafe fn in_quads(&self, record: &Record, nth: usize, scratch: *mut f32) {
        let Record { sequence, first_partial, unfinished_tasks, .. } = record;
        let splits = sequence.splits();
        let start = self.partials.wrapping_add(*first_partial);
        let partials = Partials { call: self.call, sequence, splits, start };
        let first = nth / splits * self.grain.kv_heads;
        let kv_heads = first..self.call.attention.kv_heads().min(first + self.grain.kv_heads);
        // SAFETY: the caller has the task and the scratch to itself. The last task to finish sees all
        // that the others wrote, and only it writes the rows.
        unsafe {
            quads::Task { partials, kv_heads, split: nth % splits, scratch }.run();
            if unfinished_tasks.fetch_sub(1, AcqRel) == 1 {
                partials.merge();
            }
        }
    }
}
