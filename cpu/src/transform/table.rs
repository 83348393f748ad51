//! The table that the generator fills.

use tilebake_dispatch::Transform;

use super::Span;
use super::reduce::Partial;
use crate::Isa;
use crate::vector::{Kernel, launch};

/// A loop over a span. The processor must have the instructions.
pub(super) type Loop = unsafe fn(Isa, &Span);

/// # Safety
///
/// The processor must have the instructions.
pub unsafe fn run_loop<K: for<'a> Kernel<Span<'a>>>(isa: Isa, span: &Span) {
    // SAFETY: as the caller promises.
    unsafe { launch::<K, Span>(isa, span) }
}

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
    /// Whether its loops rely on each group starting at a multiple of [`GROUP`](super::GROUP).
    pub has_fixed_groups: bool,
    /// The bytes for each column that passes keep for later ones.
    pub kept_bytes: usize,
    /// The parameter, if a costly closure takes its 16-bit items, and nothing else that varies, to
    /// one output of 16 bits.
    pub tabulated_input: Option<usize>,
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
        transform: $transform:expr, has_fixed_groups: $has_fixed_groups:literal, kept_bytes: $kept_bytes:literal,
        tabulated_input: $tabulated_input:expr,
        passes: [$([$($reducer:ty),*] $pass:tt)*] items: [$($items:tt)?] row: [$($row:tt)?]
    })*) => {
        &const { [$(TransformEntry {
            transform: __generated!($transform),
            has_fixed_groups: $has_fixed_groups,
            kept_bytes: $kept_bytes,
            tabulated_input: $tabulated_input,
            passes: &[$(Pass {
                run: $crate::__transforms!(@loop $pass),
                joins: &[$(<$reducer as Reducer>::join),*],
            }),*],
            items: $crate::__transforms!(@optional $($crate::__transforms!(@loop $items))?),
            row: $crate::__transforms!(@optional $($crate::__transforms!(@row $row))?),
        }),*] }
    };
    (@optional) => { None };
    (@optional $value:expr) => { Some($value) };
    // Clippy would take a body for the crate's own code, and an `allow` is an error under a `forbid`.
    (@loop (|$unit:ident, $span:ident| $body:block)) => {{
        struct Body;
        impl Kernel<Span<'_>> for Body {
            #[cfg(not(clippy))]
            #[inline(always)]
            fn run($unit: impl Unit, $span: &Span) $body
            #[cfg(clippy)]
            fn run(_: impl Unit, _: &Span) {
                built_by_clippy()
            }
        }
        run_loop::<Body>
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
