//! Which operands a product has.

use super::{Gemm, Signature};
use crate::types::{Operand, Parameter};

/// A product's operands, in order of [`Operand::index`].
#[derive(Clone)]
pub(super) struct OperandSet {
    /// A bit for each index that is still to come.
    indices: u32,
    parameters: &'static [Parameter],
}

impl OperandSet {
    #[inline(never)]
    pub(super) const fn of(signature: &Signature) -> Self {
        const fn bit(operand: Operand, is_there: bool) -> u32 {
            (is_there as u32) << operand.index()
        }
        let (parameters, has_second) = (signature.epilogue.parameters(), signature.products() > 1);
        let indices = ((1 << Operand::PLAIN.len()) - 1)
            | bit(Operand::SecondB, has_second)
            | bit(Operand::SecondScaleB, has_second)
            | bit(Operand::RowIndices, signature.indexed_rows)
            | ((1 << parameters.len()) - 1) << Operand::FIRST_EXTRA
            | bit(Operand::Groups, signature.groups.is_some());
        Self { indices, parameters }
    }

    /// [`Iterator::next`], for a `const fn`.
    #[inline(never)]
    pub(super) const fn pop(&mut self) -> Option<Operand> {
        let index = self.indices.trailing_zeros() as usize;
        self.indices &= self.indices.wrapping_sub(1);
        Some(match index {
            0..6 => Operand::PLAIN[index],
            6 => Operand::SecondB,
            7 => Operand::SecondScaleB,
            8 => Operand::RowIndices,
            Operand::FIRST_EXTRA..Operand::GROUPS => {
                Operand::Extra(&self.parameters[index - Operand::FIRST_EXTRA])
            }
            Operand::GROUPS => Operand::Groups,
            _ => return None,
        })
    }
}

impl Iterator for OperandSet {
    type Item = Operand;

    #[inline]
    fn next(&mut self) -> Option<Operand> {
        self.pop()
    }
}

impl Gemm {
    /// Every operand that it has, those that hold nothing included.
    #[doc(hidden)]
    pub fn operands(&self) -> impl Iterator<Item = Operand> + Clone + use<> {
        OperandSet::of(&self.outline.signature)
    }
}
