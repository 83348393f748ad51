//! A value that is a closure: tokens in an attribute, or a string anywhere.

use proc_macro2::TokenStream;

use super::node::{Diagnostic, Node, Result, Value};
use crate::expression::Mistake;
use crate::spelling;

/// Both are ample for the tokens that an expression can have. Even to look at those takes recursion.
const MAX_BYTES: usize = 8192;
const MAX_BRACKETS: usize = 256;

/// `what` describes it, in case it is something else.
pub(crate) fn tokens(node: &Node, what: &str) -> Result<TokenStream> {
    if let Value::Code(tokens) = &node.value {
        return Ok(tokens.clone());
    }
    match text(node, what)? {
        text if text.contains('|') => syn::parse_str(text).map_err(|_| {
            let usual = "a bracket, quote or comment is not closed, or a character is not Rust";
            let cause = spelling::foreign_character(text).unwrap_or_else(|| usual.to_owned());
            node.error(format!("in the expression: {cause}"))
        }),
        _ => Err(node.expected(what)),
    }
}

pub(crate) fn text<'a>(node: &'a Node, what: &str) -> Result<&'a str> {
    let text = node.text(what)?;
    if text.len() > MAX_BYTES || text.matches(['(', '[', '{']).count() > MAX_BRACKETS {
        return Err(node.error(format!(
            "an expression can have {MAX_BYTES} bytes, with {MAX_BRACKETS} pairs of brackets"
        )));
    }
    Ok(text)
}

pub(crate) fn blame(node: &Node, mistake: Mistake) -> Diagnostic {
    let diagnostic = node.error(mistake.to_string());
    match node.value {
        Value::Code(_) => Diagnostic { on_tokens: Some(mistake.error), ..diagnostic },
        Value::Text(_) | Value::List(_) | Value::Table(_) => diagnostic,
    }
}
