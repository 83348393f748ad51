//! The line that names a list's columns.

use anyhow::{Context, Result, ensure};
use csv::StringRecord;

/// Each column that is read, with what other tools call it. Those names only earn a hint: the same
/// word can mean something else, and a guess would then run the wrong product.
const COLUMNS: [(&str, &[&str]); 17] = [
    ("m", &[]),
    ("n", &[]),
    ("k", &[]),
    ("suite", &[]),
    ("name", &["label", "layer"]),
    ("batch", &["b", "bs", "count"]),
    ("groups", &["experts"]),
    ("output", &["out", "outdtype", "outtype", "ctype", "dtypec", "dtyped", "dtypeout"]),
    ("dtype", &["type", "datatype", "precision", "input", "atype"]),
    ("weights", &["btype", "format", "quant", "quantisation", "quantization", "wtype"]),
    ("layout", &["trans", "transa", "transb", "transpose", "at", "bt"]),
    ("math", &[]),
    ("scales", &["scaling"]),
    ("epilogue", &["activation", "epilog"]),
    ("column_major", &["colmajor"]),
    ("indexed_rows", &[]),
    ("batch_invariant", &[]),
];

pub(super) struct Header<'a>(&'a StringRecord);

impl<'a> Header<'a> {
    /// Nothing, unless it names the three sizes.
    pub(super) fn new(record: &'a StringRecord) -> Option<Self> {
        Some(Self(record)).filter(|header| ["m", "n", "k"].iter().all(|name| header.has(name)))
    }

    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    fn places(&self, name: &str) -> impl Iterator<Item = usize> {
        (0..self.len()).filter(move |&index| is_named(&self.0[index], name))
    }

    fn has(&self, name: &str) -> bool {
        self.places(name).next().is_some()
    }

    /// What a row has in a column, unless that is missing or empty.
    pub(super) fn field<'r>(&self, row: &'r StringRecord, name: &str) -> Result<Option<&'r str>> {
        let mut places = self.places(name);
        let (first, second) = (places.next(), places.next());
        ensure!(second.is_none(), "two columns are named `{name}`");
        let field =
            first.map(|index| row.get(index).with_context(|| format!("it ends before `{name}`")));
        Ok(field.transpose()?.filter(|field| !field.is_empty()))
    }

    /// Each column that is not read, with a hint if it is near one that the list lacks.
    pub(super) fn ignored(&self, rows: &[StringRecord]) -> Vec<String> {
        let describe = |(index, title): (usize, &str)| {
            if title.is_empty() {
                let is_filled =
                    |row: &StringRecord| row.get(index).is_some_and(|own| !own.is_empty());
                return rows
                    .iter()
                    .any(is_filled)
                    .then(|| format!("{} (it has no name)", index + 1));
            }
            let hint = self.near_miss(title).map(|name| format!(" (did you mean `{name}`?)"));
            let is_read = COLUMNS.iter().any(|(name, _)| is_named(title, name));
            (!is_read).then(|| format!("`{}`{}", title.escape_debug(), hint.unwrap_or_default()))
        };
        self.0.iter().enumerate().filter_map(describe).collect()
    }

    fn near_miss(&self, title: &str) -> Option<&'static str> {
        let written = letters(title);
        let is_near = |(name, others): &(&str, &[&str])| {
            let name = letters(name);
            let slips = if name.len() > 6 { 2 } else { 1 };
            others.contains(&written.as_str())
                || strsim::damerau_levenshtein(&written, &name) <= slips
                || written.starts_with(&name)
                || title.split(|c: char| !c.is_alphanumeric()).any(|word| is_named(word, &name))
        };
        // The longest, so that `batch_invariance` is not taken for `batch`.
        let near = COLUMNS.into_iter().filter(|(name, _)| !self.has(name)).filter(is_near);
        near.map(|(name, _)| name).max_by_key(|name| name.len())
    }
}

/// In any letter case, and with a space or `-` for `_`.
fn is_named(title: &str, name: &str) -> bool {
    title.replace([' ', '-'], "_").eq_ignore_ascii_case(name)
}

fn letters(title: &str) -> String {
    title.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}
