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
            Self::Scales { operand, scaling } if *scaling == Scaling::None => write!(
                f,
                "{operand} comes with scales, but the plan has none; plan it `with_scaling`"
            ),
            Self::Scales { operand, scaling } => write!(
                f,
                "the plan has {scaling} scales, but {operand} comes with none; pass it `Scaled`"
            ),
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
        Operand::Extra(_) if is_scalar(operand) => "with_scalar",
        Operand::Extra(_) => "with",
    }
}

fn is_scalar(operand: Operand) -> bool {
    matches!(operand, Operand::Extra(parameter) if parameter.role() == Role::Scalar)
}
