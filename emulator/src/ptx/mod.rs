//! PTX as text: its tokens, its syntax, its types and its targets.

mod expression;
mod lexer;
mod parser;
pub(crate) mod syntax;
mod target;
mod types;

pub(crate) use parser::parse;
pub(crate) use target::{Target, Version};
pub(crate) use types::{Space, Type};

/// Why a module does not load.
#[derive(Debug, thiserror::Error)]
#[error("line {line}: {message}")]
pub(crate) struct LoadError {
    pub line: u32,
    pub message: String,
    pub cause: Cause,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cause {
    /// The module is wrong, too new for the GPU, or uses what the emulator does not implement.
    Invalid,
    NewerThanDriver,
    /// The module is for one architecture or family, and the GPU is of another.
    OtherArchitecture,
}

impl LoadError {
    pub fn new(line: u32, message: impl Into<String>) -> Self {
        Self { line, message: message.into(), cause: Cause::Invalid }
    }
}

pub(crate) type Result<T> = std::result::Result<T, LoadError>;
