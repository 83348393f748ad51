//! From TOML's text to a table that is shallow enough to walk, or a message for whoever typed it.

use std::thread;

use toml::de::{DeTable, DeValue};

use crate::manifest::node::{Diagnostic, Place, Result};
use crate::spelling;

/// Of tables and lists. A manifest needs 5.
const MAX_DEPTH: usize = 16;
/// The parser allows 80 brackets with a key of 80 parts in each, and both it and dropping its tree
/// recurse. Only the pages that are touched cost anything.
const STACK_BYTES: usize = 64 << 20;

pub(super) fn parse(text: &str) -> Result<DeTable<'_>> {
    let parse = || {
        let table = DeTable::parse(text).map_err(|error| {
            let at = text.floor_char_boundary(error.span().map_or(0, |span| span.start));
            Diagnostic::new(Place(at), format!("{}{}", error.message(), advice(text, at)))
        })?;
        table.get_ref().values().try_for_each(|value| check_depth(value, 1))?;
        Ok(table.into_inner())
    };
    thread::scope(|scope| {
        let parser = thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, parse);
        let parser = parser.map_err(|cause| {
            Diagnostic::new(Place(0), format!("cannot start a thread to read it: {cause}"))
        })?;
        parser.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

fn check_depth(value: &toml::Spanned<DeValue<'_>>, depth: usize) -> Result<()> {
    let check = |inner| check_depth(inner, depth + 1);
    match value.get_ref() {
        _ if depth > MAX_DEPTH => Err(Diagnostic::new(
            Place(value.span().start),
            format!("tables and lists can be nested {MAX_DEPTH} deep"),
        )),
        DeValue::Array(items) => items.iter().try_for_each(check),
        DeValue::Table(table) => table.values().try_for_each(check),
        DeValue::String(_)
        | DeValue::Integer(_)
        | DeValue::Float(_)
        | DeValue::Boolean(_)
        | DeValue::Datetime(_) => Ok(()),
    }
}

/// For the mistakes that the parser misnames: it takes a bare `f16` for a misspelt `false`.
fn advice(text: &str, at: usize) -> String {
    let (before, after) = text.split_at(at);
    let before = before.rsplit('\n').next().unwrap_or_default();
    let after = after.split(['\n', '#']).next().unwrap_or_default();
    if let Some(advice) = spelling::foreign_character(&format!("{before}{after}")) {
        return format!("; {advice}");
    }
    let is_bare = before.split_once('=').is_some_and(|(_, value)| {
        let is_in_a_string = value.matches(['"', '\'']).count() % 2 == 1;
        let is_at_a_word = after.starts_with(|c: char| c.is_alphanumeric() || "=.|".contains(c));
        value.trim_start().starts_with('|') || (is_at_a_word && !is_in_a_string)
    });
    let advice =
        "; in TOML, text such as \"f16\", \"128x128x32\", \"1..=8192\" or a closure needs quotes";
    if is_bare { advice.to_owned() } else { String::new() }
}
