//! The matrices of a product.

use super::parameter::{MAX_PARAMETERS, Parameter, Role};
use crate::message::{Message, display_as_described};

named_enum! {
    /// How A and B are stored: `T` marks one stored transposed. For a column-major product, the letters
    /// are BLAS's `transa` and `transb`.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
    pub enum Layout {
        /// A is m x k and B is k x n.
        NN = "nn",
        /// A is m x k and B is n x k: a Linear layer.
        NT = "nt",
        /// A is k x m and B is k x n.
        TN = "tn",
        /// A is k x m and B is n x k.
        TT = "tt",
    }
}

impl Layout {
    /// The layout with this name, in any letter case.
    #[inline]
    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|layout| layout.name().eq_ignore_ascii_case(name))
    }

    /// Whether A is stored as k x m.
    #[doc(hidden)]
    pub const fn transposes_a(self) -> bool {
        matches!(self, Self::TN | Self::TT)
    }

    /// Whether B is stored as n x k.
    #[doc(hidden)]
    pub const fn transposes_b(self) -> bool {
        matches!(self, Self::NT | Self::TT)
    }

    /// The layout of the transposed product, in which B comes first.
    #[doc(hidden)]
    pub const fn mirrored(self) -> Self {
        match self {
            Self::NT => Self::TN,
            Self::TN => Self::NT,
            Self::NN | Self::TT => self,
        }
    }
}

/// One of the things that a product reads or writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Operand {
    /// The left factor.
    A,
    /// The right factor.
    B,
    /// The addend.
    C,
    /// The output.
    D,
    /// The scales of A, as its [`Scaling`](crate::Scaling) lays them out.
    ScaleA,
    /// The scales of B.
    ScaleB,
    /// The right factor of an epilogue's second product.
    SecondB,
    /// Its scales.
    SecondScaleB,
    /// The row of D that each row of the product goes to.
    RowIndices,
    /// The offsets or the routing of a grouped product.
    Groups,
    /// A parameter of the epilogue, from [`Epilogue::operand`](crate::Epilogue::operand). In an
    /// error, it can also be a buffer of a transform or an SpMV.
    Extra(&'static Parameter),
}

#[doc(hidden)]
impl Operand {
    /// Those that a product can have without an epilogue.
    pub const PLAIN: [Self; 6] = [Self::A, Self::B, Self::C, Self::D, Self::ScaleA, Self::ScaleB];
    pub(crate) const FIRST_EXTRA: usize = 9;
    pub(crate) const GROUPS: usize = Self::FIRST_EXTRA + MAX_PARAMETERS;
    /// Every [`Self::index`] is below this.
    pub const COUNT: usize = Self::GROUPS + 1;

    pub const fn index(self) -> usize {
        match self {
            Self::A => 0,
            Self::B => 1,
            Self::C => 2,
            Self::D => 3,
            Self::ScaleA => 4,
            Self::ScaleB => 5,
            Self::SecondB => 6,
            Self::SecondScaleB => 7,
            Self::RowIndices => 8,
            Self::Groups => Self::GROUPS,
            Self::Extra(parameter) => Self::FIRST_EXTRA + parameter.index as usize,
        }
    }

    /// Whether a grouped product has one for each group.
    #[doc(hidden)]
    pub const fn is_per_group(self) -> bool {
        match self {
            Self::B | Self::SecondB | Self::ScaleB | Self::SecondScaleB => true,
            Self::Extra(parameter) => matches!(parameter.role(), Role::PerColumn),
            Self::A | Self::C | Self::D | Self::ScaleA | Self::RowIndices | Self::Groups => false,
        }
    }

    /// The part that it plays in the transposed product.
    pub const fn mirrored(self) -> Self {
        match self {
            Self::A => Self::B,
            Self::B => Self::A,
            Self::ScaleA => Self::ScaleB,
            Self::ScaleB => Self::ScaleA,
            Self::C
            | Self::D
            | Self::SecondB
            | Self::SecondScaleB
            | Self::RowIndices
            | Self::Groups
            | Self::Extra(_) => self,
        }
    }

    pub(crate) const fn describe(self, out: &mut Message) -> &mut Message {
        let name = match self {
            Self::A => "A",
            Self::B => "B",
            Self::C => "C",
            Self::D => "D",
            Self::ScaleA => "A's scale matrix",
            Self::ScaleB => "B's scale matrix",
            Self::SecondB => "the second B",
            Self::SecondScaleB => "the second B's scale matrix",
            Self::RowIndices => "the table of rows",
            Self::Groups => "the table of groups",
            Self::Extra(parameter) => return out.text("`").text(parameter.name()).text("`"),
        };
        out.text(name)
    }
}

display_as_described!(Operand);
