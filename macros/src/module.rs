//! The module that the attribute stands on.

use proc_macro2::TokenStream;
use quote::quote;
use syn::parse::ParseStream;
use syn::{Attribute, Error, Ident, Meta, Path, Result, Token, Visibility, braced, token};
use tilebake_build::internal::operation_names;

use crate::arguments::Declaration;

/// An inline module. What the user wrote inside it is kept as it is.
pub(crate) struct Module {
    attributes: Vec<Attribute>,
    visibility: Visibility,
    name: Ident,
    contents: TokenStream,
    /// The attributes that [`Self::take_declarations`] has taken, by the names that they were given.
    taken: Vec<Path>,
}

impl Module {
    pub(crate) fn with_items(self, items: TokenStream) -> TokenStream {
        let Self { attributes, visibility, name, contents, taken } = self;
        quote! {
            // Their names must still resolve, and their imports still count as used.
            #(const _: () = { use #taken as _; };)*
            #(#attributes)* #visibility mod #name { #contents #items }
        }
    }

    /// Takes off the module's other attributes that declare kernels. The first one expands before
    /// them, and bakes one set for all.
    pub(crate) fn take_declarations(&mut self) -> Vec<Declaration> {
        let mut declarations = Vec::new();
        self.attributes.retain(|attribute| {
            let Meta::List(list) = &attribute.meta else { return true };
            let Some(last) = list.path.segments.last() else { return true };
            let is_named = |operation: &&str| last.ident == format!("{operation}_kernels");
            let Some(operation) = operation_names().find(is_named) else { return true };
            declarations.push((operation, list.tokens.clone(), last.ident.span()));
            self.taken.push(list.path.clone());
            false
        });
        declarations
    }

    pub(crate) fn parse(operation: &str, input: ParseStream<'_>) -> Result<Self> {
        let attributes = Attribute::parse_outer(input)?;
        let visibility = input.parse()?;
        if !(input.peek(Token![mod]) && input.peek3(token::Brace)) {
            let message =
                format!("`{operation}_kernels` fills a module; put it on `mod kernels {{}}`");
            return Err(Error::new(input.span(), message));
        }
        input.parse::<Token![mod]>()?;
        let name = input.parse()?;
        let inside;
        braced!(inside in input);
        Ok(Self { attributes, visibility, name, contents: inside.parse()?, taken: Vec::new() })
    }
}
