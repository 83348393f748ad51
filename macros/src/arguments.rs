//! The attribute's arguments, as the tree that a manifest also becomes.

use proc_macro2::Span;
use syn::ext::IdentExt;
use syn::parse::{Parse, ParseStream};
use syn::{Error, Ident, Lit, Result, Token, bracketed, token};
use tilebake_build::internal::{Field, Node, Place, Value};

/// `key = value` pairs. Each [`Place`] in them is the index of a span.
pub(crate) struct Arguments {
    pub(crate) fields: Vec<Field>,
    spans: Vec<Span>,
}

impl Arguments {
    /// The attribute as a whole.
    pub(crate) const WHOLE: Place = Place(0);

    pub(crate) fn span(&self, place: Place) -> Span {
        self.spans[place.0]
    }

    fn place(&mut self, span: Span) -> Place {
        self.spans.push(span);
        Place(self.spans.len() - 1)
    }

    fn field(&mut self, input: ParseStream<'_>) -> Result<Field> {
        let key = Ident::parse_any(input).map_err(|error| {
            Error::new(error.span(), "expected `key = value`, such as `arch = \"sm80\"`")
        })?;
        input.parse::<Token![=]>()?;
        let node = if input.peek(token::Bracket) { self.list(input) } else { self.word(input) }?;
        Ok(Field { key: key.to_string(), place: self.place(key.span()), node })
    }

    fn list(&mut self, input: ParseStream<'_>) -> Result<Node> {
        let inside;
        let brackets = bracketed!(inside in input);
        let items = separated(&inside, |input| self.word(input))?;
        Ok(Node { place: self.place(brackets.span.join()), value: Value::List(items) })
    }

    /// A string, or a word without quotes: `bf16`, `3` and `128x128x32` are one token each.
    fn word(&mut self, input: ParseStream<'_>) -> Result<Node> {
        let (text, span) = if let Some((literal, _)) = input.cursor().literal() {
            // A bare tile is not a number that syn could read, so only strings go through it.
            input.parse::<proc_macro2::Literal>()?;
            let (text, span) = (literal.to_string(), literal.span());
            if text.ends_with(['"', '#'])
                && let Lit::Str(string) = Lit::new(literal)
            {
                (string.value(), span)
            } else {
                (text, span)
            }
        } else if input.peek(Ident::peek_any) {
            let word = Ident::parse_any(input)?;
            (word.to_string(), word.span())
        } else {
            return Err(
                input.error("expected a string, a word, a count or a tile such as 128x128x32")
            );
        };
        Ok(Node { place: self.place(span), value: Value::Text(text) })
    }
}

impl Parse for Arguments {
    fn parse(input: ParseStream<'_>) -> Result<Self> {
        let mut arguments = Self { fields: Vec::new(), spans: vec![Span::call_site()] };
        arguments.fields = separated(input, |input| arguments.field(input))?;
        Ok(arguments)
    }
}

/// Items with commas between them, and perhaps one after.
fn separated<T>(
    input: ParseStream<'_>,
    mut item: impl FnMut(ParseStream<'_>) -> Result<T>,
) -> Result<Vec<T>> {
    let mut items = Vec::new();
    while !input.is_empty() {
        items.push(item(input)?);
        if !input.is_empty() {
            input.parse::<Token![,]>()?;
        }
    }
    Ok(items)
}
