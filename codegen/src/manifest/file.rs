//! Between TOML and nodes, whose places are byte offsets.

use std::collections::HashMap;
use std::io::{self, ErrorKind, Read};
use std::thread;

use tilebake_dispatch::internal::Quoted;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::node::{Diagnostic, Field, Node, Place, Result, Value};
use crate::Error;
use crate::spelling::{self, excerpt};

/// The one way in which a file becomes text: it is UTF-8, with or without a byte order mark. No other
/// encoding is guessed, and no byte is dropped or replaced.
pub fn read_text(source: impl Read, max_mib: u64) -> io::Result<String> {
    let mut bytes = Vec::new();
    source.take((max_mib << 20) + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > max_mib << 20 {
        let message = format!("it is over the limit of {max_mib} MiB");
        return Err(io::Error::new(ErrorKind::FileTooLarge, message));
    }
    let mut text = String::from_utf8(bytes).map_err(|error| {
        let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
        let line = valid.split(|&byte| byte == b'\n').count();
        io::Error::new(
            ErrorKind::InvalidData,
            format!("line {line} is not UTF-8; save it as UTF-8"),
        )
    })?;
    if text.starts_with('\u{feff}') {
        text.remove(0);
    }
    Ok(text)
}

/// Has `read` make something of a TOML file's fields and text, and places any mistake in the file.
pub(crate) fn parse<T>(
    text: &str,
    shown_as: &str,
    read: impl FnOnce(&[Field], &str) -> Result<T>,
) -> Result<T, Error> {
    let text = text.strip_prefix('\u{feff}').unwrap_or(text);
    let outcome = parse_syntax(text).and_then(|table| read(&fields(&table, text)?, text));
    outcome.map_err(|Diagnostic { place, message, .. }| {
        let before = &text[..text.floor_char_boundary(place.0)];
        let line = before.matches('\n').count() + 1;
        let column = before.chars().rev().take_while(|&c| c != '\n').count() + 1;
        Error(format!("{shown_as}:{line}:{column}: {message}"))
    })
}

/// The same for the value of `key`, which was kept apart from its file.
pub(crate) fn parse_value<T>(
    key: &str,
    text: &str,
    read: impl FnOnce(&Node) -> Result<T>,
) -> Result<T, Error> {
    parse(&format!("{key} = {text}"), key, |fields, _| match fields {
        [only] => read(&only.node),
        _ => Err(Diagnostic::new(Place(0), "expected one inline table")),
    })
}

/// Where each line of a text ends.
pub(crate) struct Lines(Vec<usize>);

impl Lines {
    pub(crate) fn of(text: &str) -> Self {
        Self(text.match_indices('\n').map(|(at, _)| at).collect())
    }

    /// From 1.
    pub(crate) fn number(&self, place: Place) -> usize {
        self.0.partition_point(|&at| at < place.0) + 1
    }
}

/// In the order of the file, so that the first mistake is the one reported.
fn fields(table: &DeTable<'_>, text: &str) -> Result<Vec<Field>> {
    let mut pairs: Vec<_> = table.iter().collect();
    pairs.sort_by_key(|(key, _)| key.span().start);
    let mut fields = Vec::new();
    let mut spellings = HashMap::new();
    for (key, value) in pairs {
        let field = Field::new(key.get_ref(), Place(key.span().start), node(value, text)?);
        // To TOML they are two keys.
        if let Some(earlier) = spellings.insert(field.key.clone(), key.get_ref()) {
            let [earlier, later] = [earlier, key.get_ref()].map(|key| excerpt(key));
            let advice = if value.get_ref().is_array() { "spell them alike" } else { "remove one" };
            let message = format!("{later} is the same key as {earlier}; {advice}");
            return Err(Diagnostic::new(field.place, message));
        }
        fields.push(field);
    }
    Ok(fields)
}

/// [`parse_syntax`] limits nesting, and so this recursion.
fn node(spanned: &Spanned<DeValue<'_>>, text: &str) -> Result<Node> {
    let written = || text.get(spanned.span()).unwrap_or_default().to_owned();
    let value = match spanned.get_ref() {
        DeValue::String(string) => Value::Text(string.to_string()),
        DeValue::Array(items) => {
            Value::List(items.iter().map(|item| node(item, text)).collect::<Result<_, _>>()?)
        }
        DeValue::Table(table) => Value::Table(fields(table, text)?),
        DeValue::Integer(integer) => {
            let number = i64::from_str_radix(integer.as_str(), integer.radix());
            Value::Text(number.map_or_else(|_| written(), |number| number.to_string()))
        }
        DeValue::Float(_) | DeValue::Boolean(_) | DeValue::Datetime(_) => Value::Text(written()),
    };
    Ok(Node { place: Place(spanned.span().start), value })
}

/// TOML that reads as the same node again.
pub(crate) fn inline(node: &Node) -> String {
    let is_plain =
        |key: &str| !key.is_empty() && key.chars().all(|c| c == '_' || c.is_ascii_alphanumeric());
    match &node.value {
        Value::Text(text) if text.parse::<bool>().is_ok() => text.clone(),
        Value::Text(text)
            if text.parse::<i64>().is_ok_and(|number| number.to_string() == *text) =>
        {
            text.clone()
        }
        Value::Text(text) => Quoted(text).to_string(),
        Value::Code(tokens) => Quoted(&tokens.to_string()).to_string(),
        Value::List(items) => {
            format!("[{}]", items.iter().map(inline).collect::<Vec<_>>().join(", "))
        }
        Value::Table(fields) => {
            let pairs = fields.iter().map(|field| match &*field.key {
                key if is_plain(key) => format!("{key} = {}", inline(&field.node)),
                key => format!("{} = {}", Quoted(key), inline(&field.node)),
            });
            format!("{{ {} }}", pairs.collect::<Vec<_>>().join(", "))
        }
    }
}

/// Of tables and lists. A manifest needs 5.
const MAX_DEPTH: usize = 16;
/// The parser allows 80 brackets with a key of 80 parts in each, and both it and dropping its tree
/// recurse. Only the pages that are touched cost anything.
const STACK_BYTES: usize = 64 << 20;

/// From TOML's text to a table that is shallow enough to walk, or a message for whoever typed it.
fn parse_syntax(text: &str) -> Result<DeTable<'_>> {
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
