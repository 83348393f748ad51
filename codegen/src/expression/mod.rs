//! A small part of Rust, in which users write what a kernel does to each element.
//!
//! ```text
//! tokens -> Closure -> Program -> instructions
//!           (syn)      (typed)    (of one target)
//! ```
//!
//! A [`Program`] knows nothing of matrices or of PTX. Whoever declares a closure says what its
//! parameters mean, and gives their types.

mod closure;
mod function;
mod inference;
#[cfg(feature = "cpu")]
mod kept;
mod lower;
mod names;
mod nesting;
mod passes;
#[cfg(feature = "cpu")]
mod pattern;
mod ptx;
mod results;
#[cfg(feature = "cpu")]
mod rust;
mod variation;

use std::fmt;

use proc_macro2::TokenStream;
use quote::ToTokens;
use tilebake_dispatch::DType;

use crate::ptx::Comparison;
pub(crate) use closure::{Closure, fnv1a};
#[cfg(feature = "cpu")]
pub(crate) use kept::Kept;
pub(crate) use names::{element_type, kind_of};
pub(crate) use passes::{Pass, Reduction};
#[cfg(feature = "cpu")]
pub(crate) use pattern::{Pattern, Window};
pub(crate) use variation::{Gather, Variation};

use self::function::Function;

/// A checked expression, as steps that each use only earlier ones. Nothing in it has an effect, so
/// both sides of an `if` are computed.
#[derive(Clone)]
pub(crate) struct Program {
    steps: Vec<Step>,
    results: Vec<usize>,
}

#[derive(Clone, PartialEq)]
struct Step {
    operation: Operation,
    operands: Vec<usize>,
    /// f32, f64, i32 or i64, or nothing for `bool`.
    dtype: Option<DType>,
}

#[derive(Clone, Copy, PartialEq)]
enum Operation {
    /// The closure's parameter at this position.
    Parameter(usize),
    /// For `bool`, 0 or 1.
    Constant(f64),
    /// An i64 literal, which an f64 may not hold.
    Whole(i64),
    Negate,
    Not,
    Binary(Operator),
    Compare(Comparison),
    /// Of a condition, what it gives if that holds, and what otherwise.
    Select,
    /// To f32, f64, i32 or i64, or through a 16-bit type to f32.
    Cast(DType),
    Call(Function),
    Power(i32),
    /// Of an index, the element of the table that is the parameter at this position.
    Read(usize),
    Reduce(Reduction),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
    And,
    Or,
    Xor,
    ShiftLeft,
    ShiftRight,
}

impl Step {
    /// Its value then comes from outside.
    fn become_parameter(&mut self, position: usize) {
        self.operation = Operation::Parameter(position);
        self.operands.clear();
    }
}

impl Program {
    pub(crate) fn has_i64(&self) -> bool {
        self.steps.iter().any(|step| step.dtype == Some(DType::I64))
    }

    /// The types that it converts to.
    pub(crate) fn casts(&self) -> impl Iterator<Item = DType> {
        self.steps.iter().filter_map(|step| match step.operation {
            Operation::Cast(dtype) => Some(dtype),
            _ => None,
        })
    }
}

pub(crate) type Result<T> = std::result::Result<T, Mistake>;

#[derive(Debug)]
pub(crate) struct Mistake {
    /// On the tokens at fault.
    pub(crate) error: syn::Error,
    /// Their text, for an expression in a string, whose tokens have no places of their own.
    quoted: Option<String>,
}

impl Mistake {
    pub(crate) fn at(tokens: impl ToTokens, message: impl fmt::Display) -> Self {
        Self::on(&tokens.to_token_stream(), &message)
    }

    fn on(tokens: &TokenStream, message: &dyn fmt::Display) -> Self {
        let quoted = tokens.to_string().chars().take(60).collect();
        Self { error: syn::Error::new_spanned(tokens, message), quoted: Some(quoted) }
    }
}

impl From<syn::Error> for Mistake {
    fn from(error: syn::Error) -> Self {
        Self { error, quoted: None }
    }
}

impl fmt::Display for Mistake {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.quoted {
            Some(quoted) => write!(f, "at `{quoted}` in the expression: {}", self.error),
            None => write!(f, "in the expression: {}", self.error),
        }
    }
}
