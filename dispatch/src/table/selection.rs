//! A kernel for a problem, and what the choice of it rests on.

use crate::estimate::{Estimate, Split};

named_enum! {
    /// What the choice of a kernel rests on.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
    #[non_exhaustive]
    pub enum Basis {
        /// The cost model's ranking.
        Modelled = "modelled",
        /// Timings on such a GPU: an entry of `tuning.toml`, or those of live calls.
        Timed = "timed",
        /// A rehearsal of that with a simulated clock, which says nothing about speed.
        Simulated = "simulated",
        /// The caller named the kernel.
        Forced = "forced",
    }
}

/// A kernel that has been checked against a problem and a device.
#[derive(Debug)]
#[allow(missing_docs)]
pub struct Selection<K: 'static> {
    pub kernel: &'static K,
    pub estimate: Estimate,
    /// The split to ask of the kernel, to come to this estimate again.
    pub split: Split,
    pub basis: Basis,
}

impl<K> Selection<K> {
    /// The caller's own choice of kernel, which `moved_to` has yet to check.
    pub const fn unchecked(kernel: &'static K) -> Self {
        Self { kernel, estimate: Estimate::NOTHING, split: Split::Auto, basis: Basis::Forced }
    }
}

impl<K> Clone for Selection<K> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<K> Copy for Selection<K> {}

/// Selects by trying every kernel: the first tuned entry for `class` that can run, or else the best
/// declared kernel, or else the nearest mismatch. It is a macro since a `const fn` cannot take closures.
macro_rules! select_from {
    (
        $table:ident: $kind:ty, $device:expr, $class:expr,
        |$nearest:ident = $farthest:path| $failure:expr,
        |$kernel:ident| $estimate:expr,
        |$own:ident, $best:ident| $is_better:expr $(,)?
    ) => {
        'selected: {
            use $crate::table::{Basis, Selection};
            const_for!(entry, $table.tuned, {
                let $kernel = $table.kernels[entry.kernel];
                if entry.workload == $class
                    && entry.is_for(&$device.hardware)
                    && let Ok(estimate) = $estimate
                {
                    let (split, basis) = (entry.split, entry.basis);
                    break 'selected Ok(Selection { kernel: $kernel, estimate, split, basis });
                }
            });
            let mut outcome: Result<Selection<$kind>, $crate::Mismatch> = Err($farthest);
            const_for!(&$kernel, $table.declared_kernels(), {
                match ($estimate, outcome) {
                    (Ok(estimate), earlier) => {
                        let (split, basis) = ($crate::Split::Auto, Basis::Modelled);
                        let $own = Selection { kernel: $kernel, estimate, split, basis };
                        outcome = match earlier {
                            Ok($best) if !$is_better => earlier,
                            _ => Ok($own),
                        };
                    }
                    (Err(own), Err(nearest)) if own.is_nearer_than(nearest) => outcome = Err(own),
                    (Err(_), _) => {}
                }
            });
            match outcome {
                Ok(selection) => Ok(selection),
                Err($nearest) => Err($crate::SelectError::new($device, $failure)),
            }
        }
    };
}

pub(crate) use select_from;
