//! `tuning.toml`, which docs/tuning.md describes. Every release reads every earlier format.

use std::fs::File;
use std::io::ErrorKind;
use std::path::Path;
use std::sync::Arc;

use tilebake_dispatch::internal::{Clock, FORMAT, write_file};

use super::operations::{OPERATIONS, operation_names};
use super::record::{AnyRecord, Record};
use crate::Error;
use crate::manifest::file::{self, Lines};
use crate::manifest::{Diagnostic, Field, Fields, Node, Place, Result, Value, values};
use crate::operation::Operation;

/// The entries of a file, one for each GPU and workload, in the order of their keys.
#[derive(Clone, Debug, Default)]
pub struct Tuning(Vec<Arc<dyn AnyRecord>>);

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
            let keys: Vec<_> =
                ["format"].into_iter().chain(operation_names()).chain(["end"]).collect();
            let fields = Fields::new(fields, Place(0), &keys)?;
            check_end(fields.get("end"), Place(text.trim_end().len()))?;
            let lines = Lines::of(text);
            let mut tuning = Self::default();
            for operation in OPERATIONS {
                for node in fields.items(operation.schema.name)? {
                    tuning.put((operation.parse_record)(node, &lines)?);
                }
            }
            Ok(tuning)
        })
    }

    /// Replaces the entry for the same GPU and workload, unless that was timed and this is simulated.
    pub fn insert<O: Operation>(&mut self, record: Record<O>) {
        self.put(Arc::new(record));
    }

    fn put(&mut self, new: Arc<dyn AnyRecord>) {
        let is_simulated = |record: &Arc<dyn AnyRecord>| record.clock() == Clock::Simulated;
        match self.find(&*new) {
            Ok(place) if is_simulated(&new) && !is_simulated(&self.0[place]) => {}
            Ok(place) => self.0[place] = new,
            Err(place) => self.0.insert(place, new),
        }
    }

    fn find(&self, record: &dyn AnyRecord) -> Result<usize, usize> {
        self.0.binary_search_by(|own| own.compare(record))
    }

    /// Inserts all the entries of another file.
    pub fn merge(&mut self, other: Self) {
        other.0.into_iter().for_each(|record| self.put(record));
    }

    /// Its entries for the GPUs and problems that `other` has entries for.
    pub fn counterparts(&self, other: &Self) -> Self {
        let places = other.all().filter_map(|record| self.find(record).ok());
        Self(places.map(|place| Arc::clone(&self.0[place])).collect())
    }

    /// The generator and the clock of each entry.
    pub fn origins(&self) -> impl Iterator<Item = (&str, Clock)> {
        self.all().map(|record| (record.generator(), record.clock()))
    }

    /// How many entries it has.
    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// Those of one operation, in the order of a file.
    pub fn records<O: Operation>(&self) -> impl Iterator<Item = &Record<O>> {
        self.all().filter_map(|record| record.of::<O>())
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &dyn AnyRecord> {
        self.0.iter().map(|record| &**record)
    }

    /// The text of a file, in the present format.
    pub fn to_toml(&self) -> String {
        let mut text = String::new();
        write_file(&mut text, self.all()).expect("a string takes any text");
        text
    }
}

/// First of all, since a later format may have other keys.
fn check_format(fields: &[Field]) -> Result<()> {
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

fn check_end(end: Option<&Node>, last: Place) -> Result<()> {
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
