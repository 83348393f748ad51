//! The attribute's arguments, as the tree that a manifest also becomes.

use proc_macro2::{Span, TokenStream, TokenTree};
use syn::buffer::Cursor;
use syn::ext::IdentExt;
use syn::parse::{ParseStream, Parser};
use syn::{Error, Ident, Lit, Result, Token, braced, bracketed, token};
use tilebake_build::internal::{Attribute, Field, Node, Place, Value};

/// One attribute: its operation, its arguments, and where it stands as a whole.
pub(crate) type Declaration = (&'static str, TokenStream, Span);

/// The `key = value` pairs of each attribute of a module. Each [`Place`] in them is the index of a span.
pub(crate) struct Arguments {
    attributes: Vec<Attribute>,
    spans: Vec<Span>,
}

impl Arguments {
    pub(crate) fn parse(declarations: Vec<Declaration>) -> Result<Self> {
        let mut own = Self { attributes: Vec::new(), spans: Vec::new() };
        for (operation, tokens, span) in declarations {
            let place = own.place(span);
            let fields = |input: ParseStream<'_>| {
                separated(input, |input| own.field(input, Self::list_or_item))
            };
            let fields = fields.parse2(tokens)?;
            own.attributes.push(Attribute { operation, fields, place });
        }
        Ok(own)
    }

    pub(crate) fn attributes(&self) -> &[Attribute] {
        &self.attributes
    }

    /// Those of all the attributes.
    pub(crate) fn fields(&self) -> impl Iterator<Item = &Field> {
        self.attributes.iter().flat_map(|attribute| &attribute.fields)
    }

    /// Takes a key out of each attribute that has it.
    pub(crate) fn take(&mut self, key: &str) -> Vec<Field> {
        let all = self.attributes.iter_mut().map(|attribute| &mut attribute.fields);
        all.flat_map(|fields| fields.extract_if(.., |field| field.key == key)).collect()
    }

    pub(crate) fn span(&self, place: Place) -> Span {
        self.spans[place.0]
    }

    fn place(&mut self, span: Span) -> Place {
        self.spans.push(span);
        Place(self.spans.len() - 1)
    }

    fn field(
        &mut self,
        input: ParseStream<'_>,
        value: fn(&mut Self, ParseStream<'_>) -> Result<Node>,
    ) -> Result<Field> {
        let key = Ident::parse_any(input).map_err(|error| {
            Error::new(error.span(), "expected `key = value`, such as `arch = \"sm80\"`")
        })?;
        input.parse::<Token![=]>()?;
        let node = value(self, input)?;
        Ok(Field::new(&key.to_string(), self.place(key.span()), node))
    }

    fn list_or_item(&mut self, input: ParseStream<'_>) -> Result<Node> {
        if starts_closure(input.cursor()) {
            return self.closure(input);
        } else if !input.peek(token::Bracket) {
            return self.item(input);
        }
        let inside;
        let brackets = bracketed!(inside in input);
        let items = separated(&inside, |input| self.item(input))?;
        Ok(Node { place: self.place(brackets.span.join()), value: Value::List(items) })
    }

    /// Its tokens as they are, up to the first comma after its parameters. The generator parses them.
    fn closure(&mut self, input: ParseStream<'_>) -> Result<Node> {
        let place = self.place(input.span());
        let mut tokens = TokenStream::new();
        let mut bars = 0;
        while !input.is_empty() && (bars == 1 || !input.peek(Token![,])) {
            let token: TokenTree = input.parse()?;
            bars +=
                usize::from(matches!(&token, TokenTree::Punct(punct) if punct.as_char() == '|'));
            tokens.extend([token]);
        }
        Ok(Node { place, value: Value::Code(tokens) })
    }

    fn item(&mut self, input: ParseStream<'_>) -> Result<Node> {
        if !input.peek(token::Brace) {
            return self.chain(input);
        }
        let inside;
        let braces = braced!(inside in input);
        let fields = separated(&inside, |input| self.field(input, Self::range))?;
        Ok(Node { place: self.place(braces.span.join()), value: Value::Table(fields) })
    }

    /// Words with `+` between them.
    fn chain(&mut self, input: ParseStream<'_>) -> Result<Node> {
        let mut node = self.word(input)?;
        while input.parse::<Option<Token![+]>>()?.is_some() {
            if let (Value::Text(text), Value::Text(next)) =
                (&mut node.value, self.word(input)?.value)
            {
                text.extend(["+", &next]);
            }
        }
        Ok(node)
    }

    /// A word, or two with `..` or `..=` between them.
    fn range(&mut self, input: ParseStream<'_>) -> Result<Node> {
        let mut node = self.word(input)?;
        if let Value::Text(text) = &mut node.value
            && input.peek(Token![..])
        {
            let inclusive = input.parse::<Option<Token![..=]>>()?.is_some();
            if !inclusive {
                input.parse::<Token![..]>()?;
            }
            text.push_str(if inclusive { "..=" } else { ".." });
            if let Value::Text(end) = self.word(input)?.value {
                text.push_str(&end);
            }
        }
        Ok(node)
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

fn starts_closure(cursor: Cursor<'_>) -> bool {
    let cursor = cursor.ident().filter(|(word, _)| word == "move").map_or(cursor, |(_, rest)| rest);
    cursor.punct().is_some_and(|(punct, _)| punct.as_char() == '|')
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
