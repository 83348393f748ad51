//! The path by which generated code reaches the runtime, which a crate may have renamed, or may know
//! only through another crate.

use proc_macro_crate::{FoundCrate, crate_name};
use proc_macro2::Span;
use syn::parse::Parser;
use syn::{Attribute, Error, Path, Result};
use tilebake_build::internal::Value;

use crate::arguments::Arguments;

const DEFAULT: &str = "::tilebake";

/// The path that `crate = "..."` gives, which is taken out of the arguments.
pub(crate) fn given(arguments: &mut Arguments) -> Result<Option<String>> {
    let fields = arguments.take("crate");
    let node = match &fields[..] {
        [] => return Ok(None),
        [only] => &only.node,
        [_, again, ..] => {
            let message = "a module needs `crate` only once";
            return Err(Error::new(arguments.span(again.place), message));
        }
    };
    if let Value::Text(path) = &node.value
        && Path::parse_mod_style.parse_str(path).is_ok()
    {
        return Ok(Some(path.clone()));
    }
    let message = "expected the path of tilebake, such as \"engine::tilebake\"";
    Err(Error::new(arguments.span(node.place), message))
}

/// The name in the crate's Cargo.toml, or else the path by which it has called the attribute.
pub(crate) fn found() -> Result<String> {
    match crate_name("tilebake") {
        Ok(FoundCrate::Name(name)) => Ok(format!("::{name}")),
        Err(proc_macro_crate::Error::CrateNotFound { .. }) => as_called().ok_or_else(|| {
            let message = "this crate does not depend on tilebake; give its path, as in \
                           `crate = \"engine::tilebake\"`";
            Error::new(Span::call_site(), message)
        }),
        // Its own tests, and builds without Cargo.
        _ => Ok(DEFAULT.to_owned()),
    }
}

/// As seen from inside the module.
fn as_called() -> Option<String> {
    let attribute =
        Attribute::parse_outer.parse_str(&Span::call_site().source_text()?).ok()?.pop()?;
    let names = Vec::from_iter(attribute.path().segments.iter().map(|own| own.ident.to_string()));
    let (_, names) = names.split_last()?;
    Some(match names.first()?.as_str() {
        "self" => [&["super".to_owned()], &names[1..]].concat().join("::"),
        // It is no dependency, so it has been imported.
        "super" | "tilebake" => format!("super::{}", names.join("::")),
        _ => names.join("::"),
    })
}
