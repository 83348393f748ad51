//! A checked set of kernels: a table for each operation.
//!
//! ```text
//! text -> Document -> TableBuilders -> PTX, cubins and Rust
//!    parse         plan            emit
//! ```

use std::any::Any;
use std::fs::File;
use std::path::{Path, PathBuf};

use tilebake_dispatch::internal::{Clock, GENERATOR, KernelTable};

use super::cubin::{Assembled, KernelInfo, Request};
use super::operations::OPERATIONS;
use super::record::AnyRecord;
use super::table::{AnyTable, TableBuilder};
use super::tuning::Tuning;
use crate::Error;
use crate::manifest::{Attribute, Document, NOT_IN_AN_ATTRIBUTE, Result, Schema, file};
use crate::operation::{Declared, Operation};

/// Far above real use, so that the wrong file is refused quickly.
const MAX_MIB: u64 = 1;

/// Kernels that have passed every check. Generating them cannot fail.
#[derive(Debug)]
pub struct KernelSet {
    tables: Vec<Box<dyn AnyTable>>,
    pub(super) cubins: Option<Request>,
    tuning_file: Option<String>,
    /// Where that was found, once it has been read.
    tuning_path: Option<PathBuf>,
    warnings: Vec<String>,
}

/// Reads and checks the manifest at `path`, with any tuning results that it names. Messages call it
/// `shown_as`.
pub fn read(path: &Path, shown_as: &str) -> Result<KernelSet, Error> {
    let mut set = read_untuned(path, shown_as)?;
    if let Some(written) = set.tuning_file() {
        let beside = |manifest: &Path| manifest.parent().unwrap_or(manifest).join(written);
        let [path, shown] = [path, Path::new(shown_as)].map(beside);
        set.tune_from(&path, &shown.display().to_string())?;
    }
    Ok(set)
}

/// The same without the tuning results, which need not exist yet.
pub fn read_untuned(path: &Path, shown_as: &str) -> Result<KernelSet, Error> {
    let text = File::open(path)
        .and_then(|file| file::read_text(file, MAX_MIB))
        .map_err(|cause| Error(format!("cannot read the manifest `{shown_as}`: {cause}")))?;
    KernelSet::from_toml(&text, shown_as)
}

fn schemas() -> Vec<Schema> {
    OPERATIONS.iter().map(|operation| operation.schema).collect()
}

impl KernelSet {
    /// Checks the text of a manifest, leaving out any tuning. Messages call it `shown_as`.
    pub fn from_toml(text: &str, shown_as: &str) -> Result<Self, Error> {
        file::parse(text, shown_as, |fields, _| {
            Self::plan(Document::of_manifest(fields, &schemas())?)
        })
    }

    /// Checks the attributes of one module.
    pub fn from_attributes(attributes: &[Attribute]) -> Result<Self> {
        Self::plan(Document::of_attributes(attributes, &schemas()))
    }

    fn plan(Document { tuning_file, settings, entries }: Document<'_>) -> Result<Self> {
        let tables = OPERATIONS.iter().map(|operation| (operation.new_table)()).collect();
        let mut set =
            Self { tables, cubins: None, tuning_file, tuning_path: None, warnings: Vec::new() };
        for entry in entries {
            let entry = entry?;
            set.table_named(entry.operation).declare(&entry)?;
        }
        set.cubins = Request::parse(settings, || set.kernels())?;
        Ok(set)
    }

    /// What its entries declare of one operation, apart from any tuning.
    pub fn declared<O: Operation>(&self) -> &Declared<O> {
        &self.table().declared
    }

    /// An operation's table as if it had been baked into this process, which keeps it for good.
    pub fn leak<O: Operation>(&self) -> KernelTable<O::Kernel> {
        self.table::<O>().leak()
    }

    fn table<O: Operation>(&self) -> &TableBuilder<O> {
        let own = self.tables.iter().find_map(|table| (&**table as &dyn Any).downcast_ref());
        own.expect("every operation is listed")
    }

    fn table_named(&mut self, operation: &str) -> &mut dyn AnyTable {
        let own = self.tables.iter_mut().find(|table| table.operation() == operation);
        &mut **own.expect("every operation is listed")
    }

    /// The value of `tuning`, as it was written.
    pub fn tuning_file(&self) -> Option<&str> {
        self.tuning_file.as_deref()
    }

    /// The tuning results that have been read, which a build depends on.
    pub fn tuning_path(&self) -> Option<&Path> {
        self.tuning_path.as_deref()
    }

    /// What is amiss in the tuning results, each with its file and line.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// Why an attribute cannot bake it, if it cannot.
    pub fn needs_a_script(&self) -> Option<&'static str> {
        self.cubins.as_ref().map(|_| NOT_IN_AN_ATTRIBUTE)
    }

    /// Bakes the results in the file at `path`. Messages call it `shown_as`.
    pub fn tune_from(&mut self, path: &Path, shown_as: &str) -> Result<(), Error> {
        self.tune(&Tuning::read(path, shown_as)?, shown_as);
        self.tuning_path = Some(path.to_owned());
        Ok(())
    }

    /// Bakes the entries for workloads that the set declares. The others may be another set's.
    pub fn tune(&mut self, tuning: &Tuning, shown_as: &str) {
        let mut baked = Vec::new();
        for record in tuning.all() {
            match self.table_named(record.operation()).tune(record) {
                Some(Ok(())) => baked.push(record),
                Some(Err(why)) => self.warnings.push(format!(
                    "{shown_as}:{}: this entry is left out, so correct it, or remove it and tune again: {why}",
                    record.line()
                )),
                None => {}
            }
        }

        let mut warn = |applies: fn(&dyn AnyRecord) -> bool, what: &str| {
            let lines = baked.iter().filter(|own| applies(**own)).map(|own| own.line());
            let count = lines.clone().count();
            self.warnings.extend(lines.min().map(|first| {
                format!(
                    "{shown_as}:{first}: {count} of the baked entries, from this one on, {what}"
                )
            }));
        };
        warn(
            |record| record.clock() == Clock::Simulated,
            "had a simulated clock and say nothing about speed; tune on a GPU",
        );
        warn(
            |record| record.generator() != GENERATOR,
            &format!("won under another generator than {GENERATOR}; tune again"),
        );
    }

    /// In the order of [`Self::ptx`].
    pub(super) fn kernels(&self) -> Vec<KernelInfo> {
        self.tables.iter().flat_map(|table| table.kernels()).collect()
    }

    /// The name and PTX of each kernel. With `annotate`, each line names the Rust that wrote it.
    pub fn ptx(&self, annotate: bool) -> impl Iterator<Item = (String, String)> {
        self.tables.iter().flat_map(|table| table.modules()).map(move |(name, module)| {
            (name, if annotate { format!("{module:#}") } else { module.to_string() })
        })
    }

    /// Whether anything is declared for the CPU.
    pub fn has_cpu(&self) -> bool {
        self.tables.iter().any(|table| table.has_cpu())
    }

    /// The items of a kernel module for the CPU alone, if anything is declared for it.
    pub fn cpu_rust(&self) -> Option<String> {
        let tables = self.tables.iter().filter(|table| table.has_cpu());
        Some(self.cpu_set()? + &tables.map(|table| table.constants()).collect::<String>())
    }

    fn cpu_set(&self) -> Option<String> {
        let tables = self.tables.iter().filter(|table| table.has_cpu());
        let fields = tables.map(|table| table.cpu_source()).reduce(|a, b| a + &b)?;
        Some(format!("::tilebake::__cpu_module! {{\n{fields}}}\n"))
    }

    /// The items of a kernel module: `SET`, `CPU_SET`, the selectors and the constants.
    pub fn to_rust(&self) -> String {
        self.to_rust_with(None)
    }

    pub(super) fn to_rust_with(&self, cubins: Option<&Assembled<'_>>) -> String {
        let mut source = "::tilebake::__kernel_module! {\n".to_owned();
        source.extend(self.tables.iter().map(|table| table.source(cubins)));
        source += "}\n";
        source.extend(self.cpu_set());
        source.extend(self.tables.iter().map(|table| table.constants()));
        source
    }
}

/// Generated source that reaches the runtime by another path than `::tilebake`.
pub fn reroot(source: &str, root: &str) -> String {
    source.replace("::tilebake::", &format!("{root}::"))
}
