//! The check of a call's operands against its product, which the GPU and the CPU share.
//!
//! A target collects what it is given in [`Bindings`], over its own kind of buffer, and says what each
//! buffer holds as [`Contents`]. It gets back [`Operands`] that are all that the product takes.

mod bindings;
mod contents;
mod error;
mod groups;

pub use self::bindings::{Binding, Bindings, Operands};
pub use self::contents::{
    Contents, Packing, Place, SKIPPED_ROW, check_elements, check_row_indices,
};
pub use self::error::CallError;
pub use self::groups::{GroupTable, RoutedRows};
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
