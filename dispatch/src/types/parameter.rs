//! The buffers and scalars that a closure takes.

use super::dtype::DType;

/// The most that one closure can take.
pub(crate) const MAX_PARAMETERS: usize = 8;

/// How many values a [`Parameter`] has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Role {
    /// A buffer with one value for each row: m, for a product.
    PerRow,
    /// A buffer with one value for each column: n, for a product.
    PerColumn,
    /// A buffer of m x n.
    Matrix,
    /// One number, given by the host at each call.
    Scalar,
    /// A buffer with one value for each item of a transform.
    PerItem,
    /// A buffer of any length, which a transform reads by index.
    Table,
}

/// Which of a [`Role`]'s values an element of the result reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extent {
    /// The only one.
    One,
    /// That of its row.
    Rows,
    /// That of its column.
    Columns,
    /// Its own.
    Elements,
    /// Any, by an index.
    Indexed,
}

impl Role {
    #[doc(hidden)]
    pub const fn extent(self) -> Extent {
        match self {
            Self::Scalar => Extent::One,
            Self::PerRow => Extent::Rows,
            Self::PerColumn => Extent::Columns,
            Self::Matrix | Self::PerItem => Extent::Elements,
            Self::Table => Extent::Indexed,
        }
    }
}

/// A buffer or a scalar that an [`Epilogue`](crate::Epilogue) or a [`Transform`](crate::Transform) takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Parameter {
    pub(crate) index: u8,
    name: &'static str,
    role: Role,
    dtype: Option<DType>,
}

impl Parameter {
    #[doc(hidden)]
    pub const fn new(index: u8, name: &'static str, role: Role, dtype: Option<DType>) -> Self {
        Self { index, name, role, dtype }
    }

    getters! {
        /// Its name in the closure.
        fn name -> &'static str = name;
        /// How many values it has.
        fn role -> Role = role;
        #[doc(hidden)]
        fn declared_dtype -> Option<DType> = dtype;
    }

    /// The type of its values in a product with this output.
    pub const fn dtype(&self, output: DType) -> DType {
        match self.dtype {
            Some(dtype) => dtype,
            None if matches!(self.role, Role::Scalar) || output.bytes() == 1 => {
                output.working_type()
            }
            None => output,
        }
    }
}
