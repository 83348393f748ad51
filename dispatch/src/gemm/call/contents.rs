//! Whether one buffer holds all of its operand, and whether a table of rows is safe.

use super::{CallError, GroupTable};
use crate::types::Format;
use crate::{DType, Gemm, Operand, Weights};

/// What a buffer holds.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub enum Contents {
    /// The operand in its own format, as `len` elements.
    Elements { dtype: DType, len: usize },
    /// So many values of another type, which the target converts as it reads them.
    Converted { len: usize },
    /// Weights in a layout of the target's, which checks their shape itself.
    Packed { dtype: DType },
    /// Quantised weights in a layout of the target's.
    Quantised(Packing),
    /// The offsets or the routing of a grouped product.
    Groups(GroupTable),
    /// A table of `len` indices that [`check_row_indices`] took for `rows`.
    RowIndices { len: usize, rows: usize },
}

/// Some memory of a target that owns it, and what it holds.
#[derive(Clone, Copy, Debug)]
pub struct Place {
    /// On the CPU, that of the first element, or of the `Packed` or the `Groups`.
    pub address: u64,
    #[allow(missing_docs)]
    pub contents: Contents,
}

impl Place {
    /// Their type and number. Weights and tables have none that a call could take.
    pub const fn elements(self) -> (DType, usize) {
        if let Contents::Elements { dtype, len } = self.contents {
            (dtype, len)
        } else {
            (DType::U8, 0)
        }
    }
}

/// What a matrix of quantised weights was packed from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Packing {
    pub weights: Weights,
    /// n and k.
    pub sides: [usize; 2],
    /// How many such matrices follow one another.
    pub matrices: usize,
    /// A hash of the order that its columns were sorted into, if they were.
    pub order: Option<u64>,
    /// Whether the target's kernels for f16 activations would make some weight infinite.
    pub exceeds_f16: bool,
}

impl Contents {
    /// Whether it can be this operand, so that a kernel stays inside it.
    pub fn check(self, gemm: &Gemm, operand: Operand) -> Result<(), CallError> {
        let format = gemm.format(operand);
        let values = gemm.storage(operand).span();
        let planned = if let Format::Quantised(weights) = format { Some(weights) } else { None };
        let given = if let Self::Quantised(packing) = self { Some(packing.weights) } else { None };
        if given != planned {
            return Err(CallError::WrongWeights { operand, expected: planned, found: given });
        }
        match self {
            Self::Groups(table) => table.check(gemm),
            Self::Quantised(Packing { matrices: found, .. })
                if found != gemm.groups().unwrap_or(1) =>
            {
                Err(CallError::WrongGroups { expected: gemm.groups().unwrap_or(1), found })
            }
            Self::Quantised(Packing { exceeds_f16: true, .. }) if gemm.dtype() == DType::F16 => {
                Err(CallError::WeightsTooLarge { operand })
            }
            Self::Quantised(Packing { sides: found, .. }) => {
                let expected = [gemm.n(), gemm.k()];
                if found == expected {
                    Ok(())
                } else {
                    Err(CallError::WrongSides { operand, expected, found })
                }
            }
            Self::Elements { dtype, len } => check_elements(operand, format, values, dtype, len),
            Self::Converted { len } => check_len(operand, values, len),
            Self::Packed { dtype } => check_type(operand, format.dtype(), dtype),
            Self::RowIndices { len, rows: table } => {
                check_len(operand, values, len)?;
                let rows = gemm.indexed_rows().unwrap_or(0);
                if table > rows { Err(CallError::RowsPastOutput { table, rows }) } else { Ok(()) }
            }
        }
    }
}

/// Whether `len` elements of `dtype` hold so many values in this format. It serves any operation.
pub fn check_elements(
    operand: Operand,
    format: Format,
    values: u64,
    dtype: DType,
    len: usize,
) -> Result<(), CallError> {
    check_type(operand, format.dtype(), dtype)?;
    check_len(operand, format.elements(values), len)
}

fn check_type(operand: Operand, expected: DType, found: DType) -> Result<(), CallError> {
    if found == expected { Ok(()) } else { Err(CallError::WrongType { operand, expected, found }) }
}

fn check_len(operand: Operand, needed: u64, found: usize) -> Result<(), CallError> {
    let is_short = (found as u64) < needed;
    if is_short { Err(CallError::ShortBuffer { operand, needed, found }) } else { Ok(()) }
}

/// The index that sends a row nowhere. It is -1 as an i32.
pub const SKIPPED_ROW: u32 = u32::MAX;

/// Checks that `indices` are distinct and below `rows`, but for those that skip.
///
/// `scratch` is an empty vector. The usual table counts upwards, and leaves it so.
pub fn check_row_indices(
    indices: &[u32],
    rows: usize,
    scratch: &mut (impl Extend<(u32, usize)> + AsMut<[(u32, usize)]>),
) -> Result<(), CallError> {
    let is_outside = |&index: &u32| index != SKIPPED_ROW && index as usize >= rows;
    if let Some(position) = indices.iter().position(is_outside) {
        return Err(CallError::RowOutOfRange { position, index: indices[position], rows });
    } else if indices.is_sorted_by(|a, b| a < b) {
        return Ok(());
    }
    scratch.extend(indices.iter().copied().zip(0..).filter(|&(index, _)| index != SKIPPED_ROW));
    let sorted = scratch.as_mut();
    sorted.sort_unstable();
    match sorted.array_windows().find(|[(a, _), (b, _)]| a == b) {
        Some(&[(index, first), (_, second)]) => {
            Err(CallError::RepeatedRow { index, positions: [first, second] })
        }
        None => Ok(()),
    }
}
