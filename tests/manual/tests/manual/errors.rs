//! docs/errors.md has a section for each public error type, with a row for each of its variants.
//!
//! The types are found in the source by their names, so a new one is checked from the start. Macros
//! declare several of them, so the source is read as the text that they and rustfmt lay out.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use crate::page;

/// Each folder that holds a library, with the path of its `Error`.
const LIBRARIES: [(&str, &str); 6] = [
    ("runtime", "tilebake::"),
    ("cpu", "tilebake::cpu::"),
    ("models", "tilebake_models::"),
    ("emulator", "tilebake_emulator::"),
    ("dispatch", "tilebake::"),
    ("weights", "tilebake::"),
];

/// A macro appends the variants of `CallError` to each target's `Error`.
const SHARED_VARIANTS: &str = "@list [$($request)*]";
const SHARED_HEADING: &str = "Wrong operands";

#[test]
fn every_variant_has_a_cause_and_a_remedy() {
    let page = fs::read_to_string(page::root().join("docs/errors.md")).unwrap();
    let (mut mistakes, mut sections) = (Vec::new(), 0);
    for (heading, variants) in error_types() {
        let Some(rows) = rows_under(&page, &heading) else {
            mistakes.push(format!("no heading names {heading}"));
            continue;
        };
        let missing = variants.difference(&rows).map(|name| format!("{heading} lacks `{name}`"));
        let stale = rows.difference(&variants).map(|name| format!("{heading} has no `{name}`"));
        mistakes.extend(missing.chain(stale));
        sections += usize::from(!rows.is_empty());
    }
    assert!(mistakes.is_empty(), "in docs/errors.md: {mistakes:#?}");
    assert_eq!(
        sections,
        page.matches("| Variant |").count(),
        "a table is of no type in the source"
    );
}

/// What each type's heading must contain, and its variants.
fn error_types() -> Vec<(String, BTreeSet<String>)> {
    let mut types = Vec::new();
    for (folder, prefix) in LIBRARIES {
        for path in page::files(Path::new(folder).join("src"), "rs") {
            let prefix =
                if path.starts_with("runtime/src/target") { "tilebake::target::" } else { prefix };
            let source = fs::read_to_string(page::root().join(path)).unwrap();
            let lines = Vec::from_iter(source.lines());
            for (index, line) in lines.iter().enumerate() {
                let body = &lines[index + 1..];
                let variants = |depth| variants(body, indent(line) + depth);
                if line.trim() == SHARED_VARIANTS {
                    types.push((SHARED_HEADING.to_owned(), variants(0)));
                } else if let Some(name) = declared_error(line) {
                    let prefix = if name == "Error" { prefix } else { "" };
                    let is_enum = line.contains("pub enum");
                    let variants = if is_enum { variants(4) } else { BTreeSet::new() };
                    types.push((format!("`{prefix}{name}`"), variants));
                }
            }
        }
    }
    types
}

/// The name of the error type that a line declares, if it declares one.
fn declared_error(line: &str) -> Option<&str> {
    let rest =
        ["pub enum ", "pub struct "].iter().find_map(|start| line.trim().strip_prefix(start));
    let name = identifier(rest?);
    let is_error = name.ends_with("Error")
        || name.starts_with("Invalid")
        || ["Mismatch", "FaultKind"].contains(&name);
    (is_error && name != "CallError").then_some(name)
}

/// The capitalised names that start a line at this indent, up to the first line with less.
fn variants(body: &[&str], depth: usize) -> BTreeSet<String> {
    let inside = body.iter().take_while(|line| line.is_empty() || indent(line) >= depth);
    let names = inside.filter(|line| indent(line) == depth).map(|line| identifier(line.trim()));
    names.filter(|name| name.starts_with(char::is_uppercase)).map(str::to_owned).collect()
}

/// The variants that have a cause and a remedy, in the section whose heading contains `heading`.
fn rows_under(page: &str, heading: &str) -> Option<BTreeSet<String>> {
    let mut lines = page.lines();
    lines.find(|line| line.starts_with('#') && line.contains(heading))?;
    let rows = lines.take_while(|line| !line.starts_with('#')).filter_map(|line| {
        let cells = Vec::from_iter(line.strip_prefix("| `")?.split('|').map(str::trim));
        let [name, cause, remedy, ""] = cells[..] else { return None };
        (!cause.is_empty() && !remedy.is_empty()).then(|| identifier(name).to_owned())
    });
    Some(rows.collect())
}

fn identifier(text: &str) -> &str {
    text.split(|c: char| !c.is_alphanumeric()).next().unwrap_or_default()
}

fn indent(line: &str) -> usize {
    line.len() - line.trim_start().len()
}
