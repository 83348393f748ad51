//! What can be wrong with a call's operands, on any target.

use core::{fmt, mem};

use crate::{Operand, Role, Scaling};

/// The one list of [`CallError`]'s variants. Each target's `Error` has them as its own, so that a
/// program matches `Error::ShortBuffer` on either.
///
/// Given the input of an `error_enum!`, it appends them, and adds `From<CallError>`.
#[doc(hidden)]
#[macro_export]
macro_rules! __call_errors {
    (@list [CallError] $($(#[$doc:meta])* $variant:ident $fields:tt)*) => {
        /// Why a call's operands do not suit its product.
        #[derive(Clone, Copy, Debug)]
        pub enum CallError { $($(#[$doc])* $variant $fields),* }
    };
    (
        @list [$(#[$attribute:meta])* pub enum $name:ident { $($own:tt)* }]
        $($(#[$doc:meta])* $variant:ident { $($(#[$field_doc:meta])* $field:ident: $type:ty,)* })*
    ) => {
        $crate::error_enum! {
            $(#[$attribute])*
            pub enum $name {
                $($own)*
                $($(#[$doc])* #[non_exhaustive] $variant { $($(#[$field_doc])* $field: $type,)* }
                    => ("{}", $crate::internal::CallError::$variant { $($field: *$field),* }),)*
            }
        }

        #[doc(hidden)]
        impl From<$crate::internal::CallError> for $name {
            fn from(error: $crate::internal::CallError) -> Self {
                use $crate::internal::CallError;
                match error {
                    $(CallError::$variant { $($field),* } => Self::$variant { $($field),* }),*
                }
            }
        }

        impl $name {
            /// The same, if it is among those that all targets have.
            #[doc(hidden)]
            pub fn to_call_error(&self) -> Option<$crate::internal::CallError> {
                $(if let Self::$variant { $($field),* } = *self {
                    return Some($crate::internal::CallError::$variant { $($field),* });
                })*
                None
            }
        }
    };
    ($($request:tt)*) => {
        $crate::__call_errors! {
            @list [$($request)*]
            /// A buffer's elements are not of the type that was planned.
            WrongType {
                /// Which buffer.
                operand: $crate::Operand,
                /// The plan's type.
                expected: $crate::DType,
                /// The buffer's type.
                found: $crate::DType,
            }
            /// A buffer ends before its operand does.
            ShortBuffer {
                /// Which buffer.
                operand: $crate::Operand,
                /// The elements that its shape, pitch and strides span.
                needed: u64,
                /// The elements that it has.
                found: usize,
            }
            /// Weights are in another format than was planned.
            WrongWeights {
                /// Which operand.
                operand: $crate::Operand,
                /// The plan's format, if it is quantised.
                expected: Option<$crate::Weights>,
                /// The operand's.
                found: Option<$crate::Weights>,
            }
            /// Quantised weights have another n or k than was planned.
            WrongSides {
                /// Which B.
                operand: $crate::Operand,
                /// The plan's n and k.
                expected: [usize; 2],
                /// Those of the weights.
                found: [usize; 2],
            }
            /// A GPU would widen quantised weights to f16, and they or their scales lie beyond its range.
            WeightsTooLarge {
                /// Which B.
                operand: $crate::Operand,
            }
            /// A table of groups, or packed weights, have another number of groups than was planned.
            WrongGroups {
                /// The plan's.
                expected: usize,
                /// Theirs.
                found: usize,
            }
            /// A table of groups has no routing for the rows of the plan.
            WrongRouting {
                /// The plan's rows.
                m: usize,
                /// What the plan gathers them with, if it does.
                top_k: Option<usize>,
                /// The table's tokens and `top_k`, if it has a routing.
                found: Option<[usize; 2]>,
            }
            /// The two Bs of a product were quantised with different orders of their columns.
            ColumnOrders {}
            /// A factor comes without the scales that were planned, or with scales that were not.
            Scales {
                /// A or a B.
                operand: $crate::Operand,
                /// What was planned.
                scaling: $crate::Scaling,
            }
            /// The product takes an operand that the call does not give.
            MissingOperand {
                /// Which one.
                operand: $crate::Operand,
            }
            /// The call gives a second B or a table of rows, and the product takes none.
            NeedlessOperand {
                /// Which one.
                operand: $crate::Operand,
            }
            /// The call gives a name that the epilogue does not have.
            UnknownOperand {
                /// That name.
                name: &'static str,
                /// The plan's epilogue.
                epilogue: $crate::Epilogue,
            }
            /// A buffer is given for a scalar or the reverse, or an i32 scalar is given another number.
            WrongRole {
                /// The epilogue's parameter.
                operand: $crate::Operand,
            }
            /// An index in a table of rows is too large.
            RowOutOfRange {
                /// Where it stands in the table.
                position: usize,
                /// The index.
                index: u32,
                /// The number that it must be below.
                rows: usize,
            }
            /// An index stands twice in a table of rows.
            RepeatedRow {
                /// The index.
                index: u32,
                /// Where it stands.
                positions: [usize; 2],
            }
            /// A table of rows was made for a larger D than the plan's.
            RowsPastOutput {
                /// The rows that the table was made for.
                table: usize,
                /// The rows of D.
                rows: usize,
            }
            /// An argument of a transform or an SpMV is of the wrong kind, or overlaps an output.
            Argument {
                /// Its name in the closure, or `output 0` and so on. An SpMV has `x` and `y`.
                name: &'static str,
                /// What is wrong with it.
                cause: $crate::ArgumentError,
            }
            /// A call has more or fewer arguments or outputs than its transform.
            ArgumentCount {
                /// The plan's transform.
                transform: $crate::Transform,
                /// The arguments that were given.
                arguments: usize,
                /// The outputs that were given.
                outputs: usize,
            }
        }
    };
}

crate::__call_errors!(CallError);

impl fmt::Display for CallError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::WrongType { operand, expected, found } => {
                write!(f, "{operand} holds {found}, but the plan is for {expected}")
            }
            Self::ShortBuffer { operand, needed, found } => {
                write!(f, "{operand} has {found} elements, but its shape and strides need {needed}")
            }
            Self::WrongWeights { operand, expected, found } => {
                match found {
                    Some(weights) => write!(f, "{operand} holds {weights} weights")?,
                    None => write!(f, "{operand} holds plain elements")?,
                }
                match expected {
                    Some(weights) => write!(f, ", but the plan is for packed {weights} weights"),
                    None => write!(f, ", which the plan does not take there; see `with_weights`"),
                }
            }
            Self::WrongSides { operand, expected: [n, k], found: [rows, columns] } => {
                write!(
                    f,
                    "{operand} has {rows} rows of {columns} weights, but the plan is for {n} of {k}"
                )
            }
            Self::WeightsTooLarge { operand } => write!(
                f,
                "{operand} has a weight or a scale that is too large for f16; use bf16 activations"
            ),
            Self::WrongGroups { expected, found } => {
                write!(
                    f,
                    "the plan is for {expected} groups, but its table or its weights have {found}"
                )
            }
            Self::WrongRouting { found: None, .. } => f.write_str(
                "the plan gathers or scatters its rows, but the table of groups has no routing",
            ),
            Self::WrongRouting { m, top_k, found: Some([tokens, own]) } => {
                write!(
                    f,
                    "the routing is for {tokens} tokens of {own} slots, but the plan for {m} slots"
                )?;
                top_k.map_or(Ok(()), |top_k| write!(f, ", {top_k} to a token"))
            }
            Self::ColumnOrders {} => f.write_str(
                "the two Bs differ in their `g_idx`; multiply by each in a product of its own",
            ),
            Self::Scales { operand, scaling } if *scaling == Scaling::None => write!(
                f,
                "{operand} comes with scales, but the plan has none; plan it `with_scaling`"
            ),
            Self::Scales { operand, scaling } => write!(
                f,
                "the plan has {scaling} scales, but {operand} comes with none; pass it `Scaled`"
            ),
            Self::MissingOperand { operand: Operand::Extra(own) } if own.is_built_in() => {
                let name = own.name();
                write!(f, "the plan takes `{name}`, which is missing; give it by `with_{name}`")
            }
            Self::MissingOperand { operand } => {
                let method = method_for(*operand);
                write!(f, "the plan takes {operand}, which is missing; give it by `{method}`")
            }
            Self::NeedlessOperand { operand } => {
                write!(f, "{operand} is given, but the plan takes none")
            }
            Self::UnknownOperand { name, epilogue } => {
                write!(f, "the plan's epilogue, {epilogue}, has no `{name}`")?;
                let mut lead = "; it takes";
                epilogue.parameters().iter().try_for_each(|parameter| {
                    write!(f, "{} `{}`", mem::replace(&mut lead, ","), parameter.name())
                })
            }
            Self::WrongRole { operand } if is_scalar(*operand) => write!(
                f,
                "{operand} is a scalar; give it by `with_scalar`, and for i32 as a whole number in range"
            ),
            Self::WrongRole { operand } => write!(f, "{operand} is a buffer; give it by `with`"),
            Self::RowOutOfRange { position, index, rows } => write!(
                f,
                "entry {position} of the table is row {index}, but there are only {rows} rows"
            ),
            Self::RepeatedRow { index, positions: [first, second] } => write!(
                f,
                "entries {first} and {second} of the table are both row {index}; each row can be written once"
            ),
            Self::RowsPastOutput { table, rows } => write!(
                f,
                "the table was made for {table} rows, but the plan's D has {rows}; set them by `with_indexed_rows`"
            ),
            Self::Argument { name, cause } => write!(f, "`{name}` {cause}"),
            Self::ArgumentCount { transform, arguments, outputs } => {
                write!(f, "`{}` takes the arguments (", transform.name())?;
                let mut separator = "";
                for parameter in transform.parameters() {
                    write!(f, "{}{}", mem::replace(&mut separator, ", "), parameter.name())?;
                }
                let own = transform.outputs();
                write!(f, ") and {own} to write; the call gives {arguments} and {outputs}")
            }
        }
    }
}

/// The method of `Inputs` that gives an operand.
fn method_for(operand: Operand) -> &'static str {
    match operand {
        Operand::A | Operand::B | Operand::D | Operand::ScaleA | Operand::ScaleB => "new",
        Operand::C => "with_c",
        Operand::SecondB | Operand::SecondScaleB => "with_second",
        Operand::RowIndices => "with_rows",
        Operand::Groups => "with_groups",
        Operand::Extra(_) if is_scalar(operand) => "with_scalar",
        Operand::Extra(_) => "with",
    }
}

fn is_scalar(operand: Operand) -> bool {
    matches!(operand, Operand::Extra(parameter) if parameter.role() == Role::Scalar)
}
