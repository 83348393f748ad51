//! Elementwise transforms: the problem, the policy that shapes their kernels, and selection.

mod advice;
mod algorithm;
mod args;
mod call;
mod expression;
mod invalid;
mod kernel;
mod policy;
mod rows;
mod spacing;

pub(crate) use self::advice::Outline;
pub use self::algorithm::{Loads, TransformAlgorithm};
pub use self::args::{RowArgs, TransformArgs};
pub use self::call::{ArgumentError, Elements, Given, InPlace, OUTPUTS, named};
pub use self::expression::{Expression, OutputSpec, Placement};
pub use self::invalid::InvalidTransform;
pub use self::kernel::TransformKernel;
pub use self::policy::{Footprint, Policy, TransformOverrides};
pub use self::rows::{PARTIAL_BYTES, RowLaunch};
use self::spacing::Spacing;
use crate::message::{Message, display_as_described};
use crate::types::{DType, MAX_PARAMETERS, Parameter, Role};

/// The most reductions of one transform on the CPU. Their results live on the stack.
pub const MAX_CPU_REDUCTIONS: usize = 16;

/// An expression that is applied to each item of some buffers, at a length.
///
/// Each `[[transform]]` entry gives its module a constant of this type: `kernels::AXPY.with_len(n)`.
/// Unless the entry has a `len`, its length is unset: it reads as 0, and planning is an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Transform {
    expression: &'static Expression,
    dtype: DType,
    rows: usize,
    columns: usize,
    has_len: bool,
    algorithm: Option<TransformAlgorithm>,
    spacing: Spacing,
}

impl Transform {
    /// The most inputs and scalars that one can take.
    pub const MAX_PARAMETERS: usize = MAX_PARAMETERS;
    /// The most items in a row, for one that [`Self::has_rows`].
    pub const MAX_COLUMNS: usize = i32::MAX as usize;
    /// The most outputs that one can have.
    pub const MAX_OUTPUTS: usize = 4;

    /// Stands in for one whose declaration has a mistake.
    #[doc(hidden)]
    pub const PLACEHOLDER: Self = Self {
        expression: &Expression::CONSTANT,
        dtype: DType::F32,
        rows: 1,
        columns: 0,
        has_len: false,
        algorithm: None,
        spacing: Spacing::DENSE,
    };

    /// # Safety
    ///
    /// It must take the buffers that every kernel for an expression of this id takes.
    #[doc(hidden)]
    #[allow(unsafe_code, reason = "a plan trusts what it is given here")]
    pub const unsafe fn from_expression(expression: &'static Expression, dtype: DType) -> Self {
        Self { expression, dtype, ..Self::PLACEHOLDER }
    }

    getters! {
        #[doc(hidden)]
        fn expression -> &'static Expression = expression;
        #[doc(hidden)]
        fn has_len -> bool = has_len;
        /// The name of its entry.
        fn name -> &'static str = expression.name;
        /// The closure.
        fn source -> &'static str = expression.source;
        /// The number of rows.
        fn rows -> usize = rows;
        /// The items of each row.
        fn columns -> usize = columns;
        /// Whether the closure tells one row from another, by a parameter or a reduction.
        fn has_rows -> bool = expression.has_rows;
        /// The type of each buffer whose type the closure leaves out.
        fn dtype -> DType = dtype;
        /// The inputs and scalars that a call must give, in the closure's order.
        fn parameters -> &'static [Parameter] = expression.parameters;
    }

    /// On this many items of each buffer, as one row.
    pub const fn with_len(self, len: usize) -> Self {
        self.with_shape(1, len)
    }

    /// On this many rows, which lie one after another with no gaps unless they are given a pitch.
    pub const fn with_shape(self, rows: usize, columns: usize) -> Self {
        Self { rows, columns, has_len: true, ..self }
    }

    #[doc(hidden)]
    pub const fn without_len(self) -> Self {
        Self { has_len: false, spacing: Spacing::DENSE, ..self.with_len(0) }
    }

    /// With another of its entry's types, for each buffer whose type the closure leaves out.
    pub const fn with_dtype(self, dtype: DType) -> Self {
        Self { dtype, ..self }
    }

    /// On a kernel of this algorithm and no other.
    pub const fn with_algorithm(self, algorithm: TransformAlgorithm) -> Self {
        Self { algorithm: Some(algorithm), ..self }
    }

    /// The number of items.
    #[allow(clippy::len_without_is_empty, reason = "it is no collection")]
    pub const fn len(&self) -> usize {
        self.rows.saturating_mul(self.columns)
    }

    /// The type of one of [`Self::parameters`].
    pub const fn parameter_dtype(&self, parameter: &Parameter) -> DType {
        match (parameter.declared_dtype(), parameter.role(), self.output_dtype(0)) {
            (Some(dtype), ..) => dtype,
            (None, Role::Scalar, Some(first)) => first.working_type(),
            _ => self.dtype,
        }
    }

    /// How many outputs it has.
    pub const fn outputs(&self) -> usize {
        self.expression.outputs.len()
    }

    /// The type of an output, if it has that many.
    pub const fn output_dtype(&self, output: usize) -> Option<DType> {
        if output >= self.outputs() {
            return None;
        }
        match self.expression.outputs[output].dtype {
            None => Some(self.dtype),
            declared => declared,
        }
    }

    /// The bytes of the outputs and inputs that have a value for each item.
    #[doc(hidden)]
    pub const fn traffic_bytes(&self) -> u64 {
        let Footprint { loaded, stored, .. } = self.footprint();
        (self.len() as u64).saturating_mul((loaded + stored) as u64)
    }

    /// The lengths that one timing stands for: those between two powers of four, or all that are
    /// far past any L2. Rows must also be alike to a power of two.
    #[doc(hidden)]
    pub const fn class(&self) -> u64 {
        match self.len() {
            0 => 0,
            len => {
                let width = if self.has_rows() { self.columns.ilog2() } else { 0 };
                (width << 8 | if len >= 1 << 26 { 13 } else { len.ilog(4) }) as u64
            }
        }
    }

    const fn describe(&self, out: &mut Message) {
        self.outline().describe(out);
    }
}

display_as_described!(Transform);
