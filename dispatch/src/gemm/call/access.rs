//! What a kernel does with each operand.

use crate::{Gemm, Operand, Role, Scaling};

#[doc(hidden)]
impl Gemm {
    /// Whether a kernel touches the operand at all.
    pub const fn uses(&self, operand: Operand) -> bool {
        match operand {
            Operand::A | Operand::B | Operand::SecondB => self.multiplies(),
            Operand::ScaleA | Operand::ScaleB | Operand::SecondScaleB => {
                self.multiplies() && !matches!(self.scaling(), Scaling::None)
            }
            Operand::C => self.reads_c(),
            Operand::D | Operand::RowIndices | Operand::Groups | Operand::Extra(_) => true,
        }
    }

    /// Whether it can be D itself: the thread that reads an element is the one that then writes it.
    pub const fn may_be_d(&self, operand: Operand) -> bool {
        match operand {
            Operand::C | Operand::D => true,
            Operand::Extra(extra) => {
                matches!(extra.role(), Role::Matrix)
                    && self.indexed_rows().is_none()
                    && self.groups().is_none()
            }
            Operand::A | Operand::B | Operand::SecondB | Operand::RowIndices => false,
            Operand::ScaleA | Operand::ScaleB | Operand::SecondScaleB | Operand::Groups => false,
        }
    }
}
