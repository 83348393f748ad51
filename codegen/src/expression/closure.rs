//! A closure's syntax, within limits that keep the parser's recursion shallow.

use proc_macro2::{Delimiter, Ident, Spacing, TokenStream, TokenTree};
use syn::{Expr, ExprClosure, Pat, ReturnType, Type};
use tilebake_dispatch::DType;

use super::nesting::Nesting;
use super::{Mistake, Program, Result, lower, results};

const MAX_TOKENS: usize = 512;
/// Of brackets, and the [`Nesting`] within each.
const MAX_DEPTH: usize = 48;
/// syn takes quadratic time over a number's digits.
const MAX_TOKEN_BYTES: usize = 256;

/// A closure whose types are not known yet.
pub(crate) struct Closure {
    /// Each name, and what follows its colon.
    pub(crate) parameters: Vec<(Ident, Option<Type>)>,
    /// The same text however it was spaced, and whichever front end it came through.
    pub(crate) source: String,
    /// What follows its arrow.
    pub(crate) result: Option<Type>,
    pub(crate) body: Expr,
}

impl Closure {
    pub(crate) fn parse(tokens: TokenStream) -> Result<Self> {
        let mut printer = Printer::default();
        printer.print(tokens.clone(), 0)?;
        let closure: ExprClosure = syn::parse2(tokens)?;
        if let Some(keyword) = closure.asyncness {
            return Err(Mistake::at(keyword, "a kernel cannot be `async`"));
        }
        let result =
            if let ReturnType::Type(_, written) = closure.output { Some(*written) } else { None };
        let mut parameters: Vec<(Ident, _)> = Vec::new();
        for pattern in &closure.inputs {
            let (name, written) = binding(pattern)?;
            if name != "_" && parameters.iter().any(|(earlier, _)| *earlier == name) {
                return Err(Mistake::at(&name, format!("two parameters are named `{name}`")));
            }
            parameters.push((name, written.cloned()));
        }
        Ok(Self { parameters, source: printer.text, result, body: *closure.body })
    }

    /// Checks it for parameters and results of these types, each f32, f64, i32 or i64.
    /// The parameters at the positions in `tables` are indexed.
    pub(crate) fn compile(
        &self,
        parameters: &[DType],
        tables: &[usize],
        results: &[DType],
    ) -> Result<Program> {
        let names = self.parameters.iter().map(|(name, _)| name);
        lower::program(names.zip(parameters.iter().copied()), tables, &self.body, results)
    }

    /// How many values it ends with.
    pub(crate) fn results(&self) -> usize {
        results::count(&self.body)
    }
}

/// A hash that is the same on every machine and in every release.
pub(crate) fn fnv1a(bytes: impl Iterator<Item = u8>) -> u64 {
    bytes.fold(0xcbf2_9ce4_8422_2325, |hash, byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
    })
}

/// The name in a parameter or a `let`, and its type if one is written.
pub(super) fn binding(pattern: &Pat) -> Result<(Ident, Option<&Type>)> {
    match pattern {
        Pat::Type(typed) => Ok((binding(&typed.pat)?.0, Some(&typed.ty))),
        Pat::Wild(wild) => Ok((wild.underscore_token.into(), None)),
        Pat::Ident(plain) if plain.mutability.is_some() => Err(Mistake::at(
            plain.mutability,
            "nothing can change in a kernel's expression; use another `let`",
        )),
        Pat::Ident(plain) if plain.by_ref.is_none() && plain.subpat.is_none() => {
            Ok((plain.ident.clone(), None))
        }
        _ => Err(Mistake::at(pattern, "expected a name")),
    }
}

fn is_one_operator(first: &TokenTree, second: &TokenTree) -> bool {
    let (TokenTree::Punct(first), TokenTree::Punct(second)) = (first, second) else { return false };
    let operators = ["&&", "||", "==", "!=", "<=", ">=", "<<", ">>", "::", "->"];
    first.spacing() == Spacing::Joint && operators.contains(&format!("{first}{second}").as_str())
}

/// Whether what a macro has substituted needs parentheses, to mean the same as text.
fn binds_loosely(tokens: TokenStream) -> bool {
    matches!(
        syn::parse2(tokens),
        Ok(Expr::Binary(_) | Expr::Cast(_) | Expr::Unary(_) | Expr::If(_))
    )
}

#[derive(Default)]
struct Printer {
    text: String,
    tokens: usize,
}

impl Printer {
    fn print(&mut self, tokens: TokenStream, depth: usize) -> Result<()> {
        let (mut previous, mut nesting) = (None, Nesting::default());
        for token in tokens {
            self.tokens += 1;
            nesting.read(&token, previous.as_ref())?;
            let depth = depth + nesting.depth();
            if self.tokens > MAX_TOKENS || depth > MAX_DEPTH {
                let message = format!(
                    "an expression can have {MAX_TOKENS} tokens, nested {MAX_DEPTH} deep; `let` lessens the depth"
                );
                return Err(Mistake::at(token, message));
            }
            if previous
                .replace(token.clone())
                .is_some_and(|previous| !is_one_operator(&previous, &token))
            {
                self.text.push(' ');
            }
            let TokenTree::Group(group) = &token else {
                let text = token.to_string();
                if text.len() > MAX_TOKEN_BYTES {
                    let message = format!("a name or a number can have {MAX_TOKEN_BYTES} bytes");
                    return Err(Mistake::at(token, message));
                }
                self.text += &text;
                continue;
            };
            let start = self.text.len();
            self.print(group.stream(), depth + 1)?;
            let [left, right] = match group.delimiter() {
                Delimiter::Brace => ['{', '}'],
                Delimiter::Bracket => ['[', ']'],
                Delimiter::None if !binds_loosely(group.stream()) => continue,
                Delimiter::Parenthesis | Delimiter::None => ['(', ')'],
            };
            self.text.insert(start, left);
            self.text.push(right);
        }
        Ok(())
    }
}
