//! Why a checkpoint's weights are refused.

use std::fmt;

use tilebake_dispatch::{DType, Weights};

use crate::GptqVersion;

/// Bytes that are not the quantised weights that they were said to be.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message names its fields")]
pub enum InvalidWeights {
    /// A tensor has another length than the format and the sizes give it.
    Length { tensor: &'static str, expected: u64, found: usize },
    /// The format's blocks or groups do not divide k.
    Depth { weights: Weights, k: usize, block: usize },
    /// The file packs eight rows into a word, and n is no multiple of 8.
    Rows(usize),
    /// GGUF has no such type.
    NotInGguf(Weights),
    /// Scales have a type that the format does not take.
    ScaleType { weights: Weights, dtype: DType },
    /// `g_idx` puts a column into a group that does not exist.
    GroupIndex { column: usize, group: i32, groups: usize },
    /// `g_idx` gives a group more or fewer columns than the others.
    GroupSize { group: usize, columns: usize, expected: usize },
    /// The zero points are those of a symmetric checkpoint in the other version.
    GptqVersion { likely: GptqVersion },
    /// A weight or one of its scales is NaN or infinite.
    NotFinite { row: usize, column: usize },
    /// Matrices that differ in format, k or `g_idx` were to be stacked.
    Stack { part: usize, differs_in: &'static str },
    /// q8_0 cannot hold every value of this format.
    NotQ8_0(Weights),
    /// Weights were to be packed for no groups at all.
    NoGroups,
    /// A row does not exist.
    NoSuchRow { row: usize, rows: usize },
}

impl fmt::Display for InvalidWeights {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Length { tensor, expected, found } => write!(
                f,
                "`{tensor}` has {found} bytes, and these sizes need {expected}; check n, k and the format"
            ),
            Self::Depth { weights, k, block } => {
                write!(
                    f,
                    "{weights} weights come in blocks of {block}, which do not divide k = {k}"
                )
            }
            Self::Rows(n) => {
                write!(f, "this format packs 8 rows into a word, and 8 does not divide n = {n}")
            }
            Self::NotInGguf(weights) => write!(f, "GGUF has no type for {weights} weights"),
            Self::ScaleType { weights, dtype } => {
                write!(f, "{weights} weights cannot have scales of type {dtype}")
            }
            Self::GroupIndex { column, group, groups } => {
                write!(f, "`g_idx[{column}]` is {group}, and there are {groups} groups")
            }
            Self::GroupSize { group, columns, expected } => {
                write!(f, "`g_idx` puts {columns} columns in group {group}; each has {expected}")
            }
            Self::GptqVersion { likely } => write!(
                f,
                "every zero point is one off the middle, so the checkpoint is in the other version of \
                 GPTQ's format; use `GptqVersion::{likely:?}`"
            ),
            Self::NotFinite { row, column } => {
                write!(f, "the weights of row {row} from column {column} on are NaN or infinite")
            }
            Self::Stack { part, differs_in } => {
                write!(
                    f,
                    "matrix {part} cannot be stacked on the first: they differ in {differs_in}"
                )
            }
            Self::NotQ8_0(weights) => {
                write!(f, "{weights} weights cannot become q8_0 without loss; q4_0 and q5_0 can")
            }
            Self::NoGroups => f.write_str("a grouped product needs at least one matrix of weights"),
            Self::NoSuchRow { row, rows } => write!(f, "there is no row {row} among {rows}"),
        }
    }
}

impl std::error::Error for InvalidWeights {}
