//! What selection and launch know of the expression that a kernel applies to its sums.

use core::fmt;
use core::hash::{Hash, Hasher};

use crate::types::{DType, Operand};

/// An [`Epilogue`]'s fields, as the generator writes them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct EpilogueSpec {
    /// A hash of `source` and `column_major`.
    pub id: u64,
    pub name: &'static str,
    pub source: &'static str,
    pub products: u32,
    pub parameters: &'static [Parameter],
    /// What it was declared for, if it tells rows from columns.
    pub column_major: Option<bool>,
}

/// An expression that is applied to each sum before D is rounded.
///
/// The constant of the entry that declares it has it: `kernels::MLP.epilogue()`. Entries with the
/// same expression have equal epilogues.
#[derive(Clone, Copy)]
pub struct Epilogue(&'static EpilogueSpec);

impl Epilogue {
    /// D is alpha A B + beta C, and nothing more.
    pub const NONE: Self = Self(&EpilogueSpec {
        id: 0,
        name: "none",
        source: "|acc| acc",
        products: 1,
        parameters: &[],
        column_major: None,
    });

    /// The most buffers and scalars that one can take.
    pub const MAX_PARAMETERS: usize = 8;

    /// # Safety
    ///
    /// It must take the operands that every kernel for an epilogue of this id takes.
    #[doc(hidden)]
    #[allow(unsafe_code, reason = "a plan trusts what it is given here")]
    pub const unsafe fn from_spec(spec: &'static EpilogueSpec) -> Self {
        Self(spec)
    }

    #[doc(hidden)]
    pub const fn spec(self) -> &'static EpilogueSpec {
        self.0
    }

    /// A chain such as `"bias+gelu"`, or for a closure the name of its entry.
    pub const fn name(self) -> &'static str {
        self.0.name
    }

    /// The closure, which for a chain is what the chain stands for.
    pub const fn source(self) -> &'static str {
        self.0.source
    }

    /// How many products it combines: 2 if A multiplies a second B.
    pub const fn products(self) -> u32 {
        self.0.products
    }

    /// The buffers and scalars that a call must give, in the closure's order.
    pub const fn parameters(self) -> &'static [Parameter] {
        self.0.parameters
    }

    /// The parameter with this name, to set a pitch or strides for.
    pub const fn operand(self, name: &str) -> Option<Operand> {
        let mut rest = self.parameters();
        while let [parameter, others @ ..] = rest {
            if same_bytes(parameter.name.as_bytes(), name.as_bytes()) {
                return Some(Operand::Extra(parameter));
            }
            rest = others;
        }
        None
    }

    /// Whether it is [`Self::NONE`].
    pub const fn is_none(self) -> bool {
        self.is(Self::NONE)
    }

    pub(crate) const fn is(self, other: Self) -> bool {
        self.0.id == other.0.id
    }
}

const fn same_bytes(mut a: &[u8], mut b: &[u8]) -> bool {
    while let ([x, a_rest @ ..], [y, b_rest @ ..]) = (a, b)
        && *x == *y
    {
        (a, b) = (a_rest, b_rest);
    }
    a.is_empty() && b.is_empty()
}

impl PartialEq for Epilogue {
    fn eq(&self, other: &Self) -> bool {
        self.is(*other)
    }
}

impl Eq for Epilogue {}

impl Hash for Epilogue {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.id.hash(state);
    }
}

impl fmt::Debug for Epilogue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Epilogue").field(&self.source()).finish()
    }
}

impl fmt::Display for Epilogue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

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

/// A buffer or a scalar that an [`Epilogue`] or a [`Transform`](crate::Transform) takes.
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

    /// Its name in the closure.
    pub const fn name(&self) -> &'static str {
        self.name
    }

    /// How many values it has.
    pub const fn role(&self) -> Role {
        self.role
    }

    /// The type of its values in a product with this output.
    pub const fn dtype(&self, output: DType) -> DType {
        match (self.dtype, self.role, output) {
            (Some(dtype), ..) => dtype,
            (_, Role::Scalar, _) | (_, _, DType::I8 | DType::E4m3 | DType::E5m2) => {
                output.working_type()
            }
            _ => output,
        }
    }

    #[doc(hidden)]
    pub const fn declared_dtype(&self) -> Option<DType> {
        self.dtype
    }
}
