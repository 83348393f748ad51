//! Reading `tuning.toml`, which docs/tuning.md describes.
//!
//! Every release reads every earlier format. A kernel that this one cannot build is no mistake in the
//! file: its entry is kept as it was written.

mod entry;
mod kernel;
mod task;

use std::collections::HashMap;
use std::fs::File;
use std::io::ErrorKind;
use std::path::Path;

use tilebake_dispatch::internal::{
    Clock, FORMAT, GemmConfig, GpuKey, TuningRecord, Workload, write_file,
};

pub use self::kernel::Winner;
use super::node::{Diagnostic, Field, Fields, Node, Place, Value};
use super::{file, values};
use crate::Error;
use crate::streaming::{Blueprint, Task};

type ReadTask = fn(&Node) -> Result<Task, Diagnostic>;
const TASKS: [(&str, ReadTask); 2] =
    [("spmv", task::spmv_task), ("transform", task::transform_task)];

/// One `[[gemm]]` of the file.
pub type Record = TuningRecord<String, Winner, Workload>;
/// One `[[transform]]` or `[[spmv]]`.
pub type TaskRecord = TuningRecord<String, Winner<Blueprint>, Task>;

/// The entries of a file, one for each GPU and workload.
#[derive(Clone, Debug, Default)]
pub struct Tuning {
    products: HashMap<(GpuKey, Workload), Record>,
    tasks: Vec<TaskRecord>,
}

impl Tuning {
    /// The most that a file may have: some tens of thousands of entries.
    pub const MAX_MIB: u64 = 16;

    /// Reads the file at `path`. Messages call it `shown_as`.
    pub fn read(path: &Path, shown_as: &str) -> Result<Self, Error> {
        let text = File::open(path).and_then(|file| file::read_text(file, Self::MAX_MIB));
        let text = text.map_err(|cause| {
            let is_missing = cause.kind() == ErrorKind::NotFound;
            let advice = if is_missing { "; `tilebake tune` writes them" } else { "" };
            Error(format!("cannot read the tuning results `{shown_as}`: {cause}{advice}"))
        })?;
        Self::from_toml(&text, shown_as)
    }

    /// Reads the text of a file. Messages call it `shown_as`.
    pub fn from_toml(text: &str, shown_as: &str) -> Result<Self, Error> {
        file::parse(text, shown_as, |fields, text| {
            check_format(fields)?;
            let fields = Fields::new(fields, &["format", "gemm", "spmv", "transform", "end"])?;
            check_end(fields.get("end"), Place(text.trim_end().len()))?;
            let newlines: Vec<_> = text.match_indices('\n').map(|(at, _)| at).collect();
            let line_of = |place: Place| newlines.partition_point(|&at| at < place.0) + 1;
            let mut tuning = Self::default();
            let tables = |name| fields.get(name).map_or(Ok(&[][..]), |node| node.items(name));
            for node in tables("gemm")? {
                let winner = |node: &Node, workload: Workload| {
                    kernel::config(node, workload.signature).map(Winner::new)
                };
                tuning.insert(entry::parse(node, line_of, entry::workload, winner)?);
            }
            for (name, problem) in TASKS {
                for node in tables(name)? {
                    let winner = |node: &Node, task| task::blueprint(node, task).map(Winner::from);
                    tuning.insert_task(entry::parse(node, line_of, problem, winner)?);
                }
            }
            Ok(tuning)
        })
    }

    /// Replaces the entry for the same GPU and workload, unless that was timed and this is simulated.
    pub fn insert(&mut self, record: Record) {
        let key = (record.gpu, record.workload);
        if self.products.get(&key).is_none_or(|old| replaces(record.clock, old.clock)) {
            self.products.insert(key, record);
        }
    }

    /// The same for a task.
    pub fn insert_task(&mut self, record: TaskRecord) {
        let key = |record: &TaskRecord| (record.workload.key(), record.gpu);
        match self.tasks.binary_search_by_key(&key(&record), key) {
            Ok(place) if replaces(record.clock, self.tasks[place].clock) => {
                self.tasks[place] = record
            }
            Ok(_) => {}
            Err(place) => self.tasks.insert(place, record),
        }
    }

    /// Inserts all the entries of another file.
    pub fn merge(&mut self, other: Self) {
        other.products.into_values().for_each(|record| self.insert(record));
        other.tasks.into_iter().for_each(|record| self.insert_task(record));
    }

    /// Its entries for the GPUs and problems that `other` has entries for.
    pub fn counterparts(&self, other: &Self) -> Self {
        let products = other.products.keys().filter_map(|key| self.products.get_key_value(key));
        let key = |record: &TaskRecord| (record.workload.key(), record.gpu);
        let places =
            other.tasks.iter().flat_map(|task| self.tasks.binary_search_by_key(&key(task), key));
        Self {
            products: products.map(|(&key, record)| (key, record.clone())).collect(),
            tasks: places.map(|place| self.tasks[place].clone()).collect(),
        }
    }

    /// The generator and the clock of each entry.
    pub fn origins(&self) -> impl Iterator<Item = (&str, Clock)> {
        let products = self.products.values().map(|record| (&*record.generator, record.clock));
        products.chain(self.tasks.iter().map(|record| (&*record.generator, record.clock)))
    }

    /// How many entries it has.
    pub fn count(&self) -> usize {
        self.products.len() + self.tasks.len()
    }

    /// In the order of a file.
    pub fn tasks(&self) -> &[TaskRecord] {
        &self.tasks
    }

    /// In the order of a file.
    pub fn records(&self) -> Vec<Record> {
        let mut records: Vec<_> = self.products.values().cloned().collect();
        TuningRecord::sort(&mut records);
        records
    }

    /// The text of a file, in the present format.
    pub fn to_toml(&self) -> String {
        let mut text = String::new();
        let products = self.records().into_iter().map(|record| record.to_string());
        let tasks = self.tasks.iter().map(TaskRecord::to_string);
        write_file(&mut text, products.chain(tasks)).expect("a string takes any text");
        text
    }
}

fn replaces(new: Clock, old: Clock) -> bool {
    new != Clock::Simulated || old == Clock::Simulated
}

/// First of all, since a later format may have other keys.
fn check_format(fields: &[Field]) -> Result<(), Diagnostic> {
    let Some(Field { node, .. }) = fields.iter().find(|field| field.key == "format") else {
        let message = "`format` is missing, so this is not a whole file of `tilebake tune`'s";
        return Err(Diagnostic::new(Place(0), message));
    };
    match values::count(node, "format", 1..=u32::MAX)? {
        ..=FORMAT => Ok(()),
        later => Err(node.error(format!(
            "format {later} is from a later tilebake, and this one reads up to {FORMAT}; update it, or tune again"
        ))),
    }
}

fn check_end(end: Option<&Node>, last: Place) -> Result<(), Diagnostic> {
    match end.map(|node| &node.value) {
        Some(Value::Table(fields)) => match fields.first() {
            Some(stray) => Err(Diagnostic::new(stray.place, "no key belongs under `[end]`")),
            None => Ok(()),
        },
        _ => Err(Diagnostic::new(
            last,
            "the file is cut off: its last line should be `[end]`; restore it, or remove it and tune again",
        )),
    }
}

/// Reads the value of a `problem` that was kept apart from its file.
pub fn parse_problem(text: &str) -> Result<Workload, Error> {
    parse_alone("problem", text, entry::workload)
}

/// The same for a `kernel`, which this generator must be able to build.
pub fn parse_kernel(text: &str, workload: &Workload) -> Result<GemmConfig, Error> {
    parse_alone("kernel", text, |node| kernel::config(node, workload.signature))
}

/// The same for the `problem` of a `[[transform]]` or an `[[spmv]]`.
pub fn parse_task(text: &str) -> Result<Task, Error> {
    parse_alone("problem", text, |node| {
        task::spmv_task(node).or_else(|_| task::transform_task(node))
    })
}

/// And for its `kernel`.
pub fn parse_blueprint(text: &str, task: Task) -> Result<Blueprint, Error> {
    parse_alone("kernel", text, |node| task::blueprint(node, task))
}

fn parse_alone<T>(
    key: &str,
    text: &str,
    parse: impl FnOnce(&Node) -> Result<T, Diagnostic>,
) -> Result<T, Error> {
    file::parse(&format!("{key} = {text}"), key, |fields, _| match fields {
        [only] => parse(&only.node),
        _ => Err(Diagnostic::new(Place(0), "expected one inline table")),
    })
}

/// An inline table or a `[[gemm]]`, some of whose keys must be there.
#[derive(Clone, Copy)]
struct Table<'a> {
    node: &'a Node,
    fields: Fields<'a>,
}

impl<'a> Table<'a> {
    fn new(node: &'a Node, keys: &[&str]) -> Result<Self, Diagnostic> {
        match &node.value {
            Value::Table(fields) => Ok(Self { node, fields: Fields::new(fields, keys)? }),
            _ => Err(node.expected(&format!("a table with keys such as `{}`", keys[0]))),
        }
    }

    fn get(self, key: &str) -> Result<&'a Node, Diagnostic> {
        self.fields.get(key).ok_or_else(|| self.node.error(format!("`{key}` is missing here")))
    }

    fn text(self, key: &str) -> Result<String, Diagnostic> {
        Ok(self.get(key)?.text("a string")?.to_owned())
    }

    fn flag(self, key: &str) -> Result<bool, Diagnostic> {
        Ok(self.fields.parse(key, |node| values::flag(node, key))?.unwrap_or(false))
    }
}
