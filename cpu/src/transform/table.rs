//! The table that the generator fills.

use tilebake_dispatch::Transform;

use super::Span;
use super::reduce::Partial;
use crate::Isa;

/// A loop over a span. The processor must have the instructions.
pub(super) type Loop = unsafe fn(Isa, &Span);

/// One level of a closure's reductions.
#[derive(Clone, Copy, Debug)]
pub struct Pass {
    pub run: Loop,
    /// For each reduction, what joins its results for a span and for the next.
    pub joins: &'static [fn(Partial, Partial) -> Partial],
}

/// One declared closure, for one type.
#[derive(Clone, Copy, Debug)]
pub struct TransformEntry {
    /// It has no length.
    pub transform: Transform,
    pub passes: &'static [Pass],
    /// Writes the outputs that have a value for each item.
    pub items: Option<Loop>,
    /// Writes those that have one for each row.
    pub row: Option<fn(&Span)>,
}

#[doc(hidden)]
#[macro_export]
macro_rules! __transforms {
    ($({
        transform: $transform:expr,
        passes: [$([$($reducer:ty),*] $pass:tt)*] items: [$($items:tt)?] row: [$($row:tt)?]
    })*) => {
        &const { [$(TransformEntry {
            transform: __generated!($transform),
            passes: &[$(Pass {
                run: $crate::__transforms!(@loop false $pass),
                joins: &[$(<$reducer as Reducer>::join),*],
            }),*],
            items: $crate::__transforms!(@optional $($crate::__transforms!(@loop true $items))?),
            row: $crate::__transforms!(@optional $($crate::__transforms!(@row $row))?),
        }),*] }
    };
    (@optional) => { None };
    (@optional $value:expr) => { Some($value) };
    // Clippy would take a body for the crate's own code, and an `allow` is an error under a `forbid`.
    (@loop $writes:literal (|$unit:ident, $span:ident| $body:block)) => {{
        struct Body;
        impl Kernel<Span> for Body {
            #[cfg(not(clippy))]
            #[inline(always)]
            fn run($unit: impl Unit, $span: &Span) {
                const WRITES: bool = $writes;
                _ = WRITES;
                $body
            }
            #[cfg(clippy)]
            fn run(_: impl Unit, _: &Span) {
                built_by_clippy()
            }
        }
        launch::<Body, Span>
    }};
    (@row (|$span:ident| $body:block)) => {{
        #[cfg(not(clippy))]
        fn row($span: &Span) $body
        #[cfg(clippy)]
        fn row(_: &Span) {
            built_by_clippy()
        }
        row
    }};
}
