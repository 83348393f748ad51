//! A whole manifest, or all the attributes of a module, as entries and settings.

use std::collections::HashSet;

use super::entry::Targets;
use super::{Diagnostic, Entry, Field, Fields, MAX_KERNELS, Node, Place, Result, Value};
use crate::spelling;

const CUBIN_KEYS: [&str; 2] = ["cubins", "keep_ptx"];
/// Of each operation. Entries for the CPU can share their kernels, so the limit on those is no bound.
const MAX_ENTRIES: usize = MAX_KERNELS;

/// A macro runs again at each keystroke in an editor, and has no folder to keep its work in.
pub(crate) const NOT_IN_AN_ATTRIBUTE: &str = "an attribute cannot run ptxas; for `cubins`, call \
    `tilebake_build::bake(\"kernels.toml\")` in build.rs, and write \
    `mod kernels { tilebake::include_kernels!(); }`";

/// The name of an operation's tables, and their keys.
#[derive(Clone, Copy)]
pub(crate) struct Schema {
    pub(crate) name: &'static str,
    pub(crate) keys: &'static [&'static str],
}

/// The arguments of one attribute.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub struct Attribute {
    /// Such as `"gemm"`.
    pub operation: &'static str,
    pub fields: Vec<Field>,
    pub place: Place,
}

impl Attribute {
    /// One that a program makes up, with a word or a string for each key.
    pub fn of_texts(operation: &'static str, texts: &[(&str, &str)]) -> Self {
        let place = Place(0);
        let field = |&(key, text): &(&str, &str)| {
            Field::new(key, place, Node { place, value: Value::Text(text.to_owned()) })
        };
        Self { operation, fields: texts.iter().map(field).collect(), place }
    }
}

/// All that was written, before any operation has read its own keys.
#[derive(Default)]
pub(crate) struct Document<'a> {
    /// The value of `tuning`.
    pub(crate) tuning_file: Option<String>,
    /// The keys above a manifest's first table.
    pub(crate) settings: Fields<'a>,
    /// In the order in which they were written. A mistake stays in its place, so that one in an
    /// earlier entry's values is reported first.
    pub(crate) entries: Vec<Result<Entry<'a>>>,
}

impl<'a> Document<'a> {
    pub(crate) fn of_manifest(fields: &'a [Field], schemas: &[Schema]) -> Result<Self> {
        fields.iter().try_for_each(|field| check_top_level(field, schemas))?;
        let names = schemas.iter().map(|schema| schema.name);
        let keys: Vec<_> = ["arch", "tuning"].into_iter().chain(CUBIN_KEYS).chain(names).collect();
        let settings = Fields::new(fields, Place(0), &keys)?;
        let defaults = settings.parse("arch", Targets::parse)?;

        let mut tables = Vec::new();
        for &schema in schemas {
            tables.extend(settings.items(schema.name)?.iter().map(|node| (schema, node)));
        }
        if tables.is_empty() {
            let headers = schemas.iter().map(|schema| format!("`[[{}]]`", schema.name));
            let choices = spelling::either(headers);
            let message = format!("no kernels are declared; add a {choices} table");
            return Err(Diagnostic::new(Place(0), message));
        }
        tables.sort_by_key(|(_, node)| node.place.0);

        let tuning_file = settings.parse("tuning", tuning_file)?;
        let mut names = Names::default();
        let entry = |(schema, node): (Schema, &'a Node)| {
            let fields = table_fields(schema, node)?;
            names.claim(Entry::parse(schema, fields, defaults.as_ref())?)
        };
        Ok(Self { tuning_file, settings, entries: tables.into_iter().map(entry).collect() })
    }

    pub(crate) fn of_attributes(attributes: &'a [Attribute], schemas: &[Schema]) -> Self {
        let mut document = Self::default();
        let mut names = Names::default();
        for attribute in attributes {
            let entry = document.read(attribute, schemas).and_then(|entry| names.claim(entry));
            document.entries.push(entry);
        }
        document
    }

    fn read(
        &mut self,
        &Attribute { operation, ref fields, place }: &'a Attribute,
        schemas: &[Schema],
    ) -> Result<Entry<'a>> {
        let Some(schema) = schemas.iter().find(|schema| schema.name == operation) else {
            let known: Vec<_> = schemas.iter().map(|schema| schema.name).collect();
            return Err(Diagnostic::new(place, spelling::unknown("operation", operation, &known)));
        };
        if let Some(field) = fields.iter().find(|field| CUBIN_KEYS.contains(&field.key.as_str())) {
            return Err(Diagnostic::new(field.place, NOT_IN_AN_ATTRIBUTE));
        }
        // The macro has dealt with `manifest`, which is known here so that it can be suggested.
        let fields = Fields::new(fields, place, &[schema.keys, &["tuning", "manifest"]].concat())?;
        if let Some(node) = fields.get("tuning") {
            let file = tuning_file(node)?;
            if *self.tuning_file.get_or_insert_with(|| file.clone()) != file {
                return Err(node.error("a module has one `tuning` file; give it in one attribute"));
            }
        }
        Entry::parse(*schema, fields, None)
    }
}

/// Refuses an entry's key that stands above every table, and too many tables.
fn check_top_level(field: &Field, schemas: &[Schema]) -> Result<()> {
    let Field { key, place, node } = field;
    for schema in schemas {
        if key != "arch" && schema.keys.contains(&key.as_str()) {
            let message = format!("`{key}` belongs under a `[[{}]]` line", schema.name);
            return Err(Diagnostic::new(*place, message));
        } else if key == schema.name
            && let Value::List(entries) = &node.value
            && let Some(extra) = entries.get(MAX_ENTRIES)
        {
            return Err(extra.error(format!(
                "a manifest can have {MAX_ENTRIES} `[[{key}]]` tables; split it in several"
            )));
        }
    }
    Ok(())
}

fn table_fields(Schema { name, keys }: Schema, node: &Node) -> Result<Fields<'_>> {
    let Value::Table(fields) = &node.value else {
        return Err(node.expected(&format!("a table, written `[[{name}]]`")));
    };
    let is_setting = |key| key == "tuning" || CUBIN_KEYS.contains(&key);
    if let Some(Field { key, place, .. }) = fields.iter().find(|field| is_setting(&field.key)) {
        let message =
            format!("`{key}` is for the whole manifest; move it above the first `[[{name}]]` line");
        return Err(Diagnostic::new(*place, message));
    }
    Fields::new(fields, node.place, keys)
}

/// Those of the entries so far. Case is ignored, so that each can also stand as a Rust constant.
#[derive(Default)]
struct Names(HashSet<String>);

impl Names {
    fn claim<'a>(&mut self, entry: Entry<'a>) -> Result<Entry<'a>> {
        let name = &entry.name;
        if self.0.insert(name.to_ascii_uppercase()) {
            return Ok(entry);
        }
        let message = format!("two entries are named `{name}`; give each a `name` of its own");
        Err(entry.fields.error("name", message))
    }
}

fn tuning_file(node: &Node) -> Result<String> {
    let what = "one path, such as \"tuning.toml\"";
    match node.text(what)? {
        "" | "true" | "false" => Err(node.expected(what)),
        path => Ok(path.to_owned()),
    }
}
