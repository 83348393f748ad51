//! The tree that both front ends produce.

use proc_macro2::TokenStream;

use crate::spelling;

/// Where something was written. Its meaning belongs to the front end that made it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Place(pub usize);

pub(crate) type Result<T, E = Diagnostic> = std::result::Result<T, E>;

/// One mistake, and where it is.
#[derive(Clone, Debug)]
pub struct Diagnostic {
    /// The key or value at fault.
    pub place: Place,
    /// What is wrong, and a way out.
    pub message: String,
    /// For a mistake inside [`Value::Code`], the same on the very tokens.
    pub on_tokens: Option<syn::Error>,
}

impl Diagnostic {
    pub(crate) fn new(place: Place, message: impl Into<String>) -> Self {
        Self { place, message: message.into(), on_tokens: None }
    }
}

/// A value and its place.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub struct Node {
    pub place: Place,
    pub value: Value,
}

/// What stands to the right of an `=`.
#[derive(Clone, Debug)]
pub enum Value {
    /// A string, or a bare word or number. Each key reads it in its own way.
    Text(String),
    /// Values in brackets.
    List(Vec<Node>),
    /// Keys with values.
    Table(Vec<Field>),
    /// A closure, which only an attribute can have.
    Code(TokenStream),
}

/// A key, its place and its value.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub struct Field {
    pub key: String,
    pub place: Place,
    pub node: Node,
}

impl Field {
    /// Keys are compared in lower case, and with `_` for `-`.
    pub fn new(key: &str, place: Place, node: Node) -> Self {
        Self { key: key.to_ascii_lowercase().replace('-', "_"), place, node }
    }
}

impl Node {
    pub(crate) fn error(&self, message: impl Into<String>) -> Diagnostic {
        Diagnostic::new(self.place, message)
    }

    pub(crate) fn expected(&self, what: &str) -> Diagnostic {
        let found = match &self.value {
            Value::Text(text) => spelling::excerpt(text),
            Value::List(_) => "a list".to_owned(),
            Value::Table(_) => "a table".to_owned(),
            Value::Code(_) => "a closure".to_owned(),
        };
        self.error(format!("expected {what}, found {found}"))
    }

    /// The text, without the spaces around it. `what` describes it in case there is none.
    pub(crate) fn text(&self, what: &str) -> Result<&str> {
        let Value::Text(text) = &self.value else { return Err(self.expected(what)) };
        Ok(text.trim())
    }

    pub(crate) fn flag(&self, key: &str) -> Result<bool> {
        let what = format!("`{key}` to be true or false");
        self.text(&what)?.to_ascii_lowercase().parse().map_err(|_| self.expected(&what))
    }

    /// The items of a list. A lone value is a list of one.
    pub(crate) fn items(&self, key: &str) -> Result<&[Self]> {
        match &self.value {
            Value::List(items) if items.is_empty() => {
                Err(self
                    .error(format!("`{key}` is empty, so nothing would be baked; list a value")))
            }
            Value::List(items) => Ok(items),
            Value::Text(_) | Value::Table(_) | Value::Code(_) => Ok(std::slice::from_ref(self)),
        }
    }

    /// Parses each item of a list, in which none may stand twice.
    pub(crate) fn set_of<T: PartialEq>(
        &self,
        key: &str,
        parse: impl Fn(&Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut set = Vec::new();
        for item in self.items(key)? {
            let parsed = parse(item)
                .map_err(|mistake| item.unsplit(&|part| parse(part).is_ok()).unwrap_or(mistake))?;
            item.check_joins(key, set.len(), set.contains(&parsed))?;
            set.push(parsed);
        }
        Ok(set)
    }

    /// That it can follow `count` other items of a list.
    fn check_joins(&self, key: &str, count: usize, is_listed: bool) -> Result<()> {
        if is_listed {
            Err(self.error(format!("`{key}` already lists this value; remove one")))
        } else if count == super::MAX_KERNELS {
            Err(self.error(format!("`{key}` can list at most {count} values")))
        } else {
            Ok(())
        }
    }

    /// The message for a string that holds several good values, as in `"sm80, sm90"`.
    fn unsplit(&self, parses: &dyn Fn(&Self) -> bool) -> Option<Diagnostic> {
        let parts: Vec<_> = self.text("").ok()?.split([',', ';']).map(str::trim).collect();
        let is_good = |part: &&str| {
            parses(&Self { place: self.place, value: Value::Text((*part).to_owned()) })
        };
        let (first, second) = (parts.first()?, parts.get(1)?);
        let message = format!("give each value its own quotes, in a list: [{first:?}, {second:?}]");
        parts.iter().all(is_good).then(|| self.error(message))
    }
}

/// A table whose keys are all known, and none repeated.
#[derive(Clone, Copy, Default)]
pub(crate) struct Fields<'a> {
    all: &'a [Field],
    /// These stand in for any of `all` that have their keys.
    replacements: &'a [Field],
    pub(crate) place: Place,
}

impl<'a> Fields<'a> {
    pub(crate) fn new(fields: &'a [Field], place: Place, keys: &[&str]) -> Result<Self> {
        for (index, Field { key, place, .. }) in fields.iter().enumerate() {
            if !keys.contains(&key.as_str()) {
                return Err(Diagnostic::new(*place, spelling::unknown("key", key, keys)));
            }
            if fields[..index].iter().any(|earlier| earlier.key == *key) {
                return Err(Diagnostic::new(*place, format!("`{key}` is set twice; remove one")));
            }
        }
        Ok(Self { all: fields, replacements: &[], place })
    }

    pub(crate) fn of(node: &'a Node, keys: &[&str]) -> Result<Self> {
        let Value::Table(fields) = &node.value else {
            return Err(node.expected(&format!("a table with keys such as `{}`", keys[0])));
        };
        Self::new(fields, node.place, keys)
    }

    /// A mistake in the value of `key`, or in the whole table if that was not written.
    pub(crate) fn error(&self, key: &str, message: impl Into<String>) -> Diagnostic {
        Diagnostic::new(self.get(key).map_or(self.place, |node| node.place), message)
    }

    pub(crate) fn require(&self, key: &str) -> Result<&'a Node> {
        self.get(key).ok_or_else(|| self.error(key, format!("`{key}` is missing here")))
    }

    pub(crate) fn get(&self, key: &str) -> Option<&'a Node> {
        let mut fields = self.replacements.iter().chain(self.all);
        fields.find(|field| field.key == key).map(|field| &field.node)
    }

    /// With the values of `others` in place of its own.
    pub(super) fn replaced_by(self, others: Self) -> Self {
        Self { replacements: others.all, ..self }
    }

    /// The items of a list, or none if it is left out.
    pub(crate) fn items(&self, key: &str) -> Result<&'a [Node]> {
        self.get(key).map_or(Ok(&[]), |node| node.items(key))
    }

    /// A flag, which is false if it is left out.
    pub(crate) fn flag(&self, key: &str) -> Result<bool> {
        self.get(key).map_or(Ok(false), |node| node.flag(key))
    }

    /// The values of a list that may be left out.
    pub(crate) fn list<T: Copy + PartialEq>(
        &self,
        key: &str,
        default: &[T],
        parse: impl Fn(&Node) -> Result<T>,
    ) -> Result<Vec<T>> {
        self.get(key).map_or_else(|| Ok(default.to_vec()), |node| node.set_of(key, parse))
    }

    /// The value of a key that may be left out.
    pub(crate) fn parse<T>(
        &self,
        key: &str,
        parse: impl FnOnce(&Node) -> Result<T>,
    ) -> Result<Option<T>> {
        self.get(key).map(parse).transpose()
    }
}
