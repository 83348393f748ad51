//! What selection and launch know of the expression that a kernel applies to its sums.

use core::fmt;
use core::hash::{Hash, Hasher};

use crate::compare::same_text;
use crate::types::{MAX_PARAMETERS, Operand, Parameter};

/// An [`Epilogue`]'s fields, as the generator writes them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct EpilogueSpec {
    /// A hash of `source` and `column_major`.
    pub id: u64,
    pub name: &'static str,
    pub source: &'static str,
    pub products: u32,
    /// Whether the closure has C as a parameter.
    pub takes_c: bool,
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
        takes_c: false,
        parameters: &[],
        column_major: None,
    });

    /// The most buffers and scalars that one can take.
    pub const MAX_PARAMETERS: usize = MAX_PARAMETERS;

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
    #[doc(hidden)]
    pub const fn products(self) -> u32 {
        self.0.products
    }

    /// The buffers and scalars that a call must give, in the closure's order.
    pub const fn parameters(self) -> &'static [Parameter] {
        self.0.parameters
    }

    /// The parameter with this name, to set a pitch or strides for.
    pub const fn operand(self, name: &str) -> Option<Operand> {
        const_for!(parameter, self.parameters(), {
            if same_text(parameter.name(), name) {
                return Some(Operand::Extra(parameter));
            }
        });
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
