//! The transforms or the SpMV kernels of a set, and the choice among them.

mod code;
mod cubin;
mod older_ptx;

pub use self::code::Code;
pub(crate) use self::code::code_accessors;
pub use self::cubin::{Aligned, Cubin};
pub use self::older_ptx::OlderPtx;
use crate::gemm::select::{Basis, GpuKey};
use crate::hardware::Device;

/// The kernels of one kind in a set, with what tuning says of them.
#[derive(Debug)]
#[allow(missing_docs)]
pub struct Shelf<K: 'static> {
    pub kernels: &'static [&'static K],
    /// Those after this many are there for `hints` alone.
    pub declared: usize,
    pub hints: &'static [Hint],
}

impl<K> Shelf<K> {
    /// With no kernels.
    pub const EMPTY: Self = Self::plain(&[]);

    /// With no hints.
    pub const fn plain(kernels: &'static [&'static K]) -> Self {
        Self { kernels, declared: kernels.len(), hints: &[] }
    }
}

impl<K> Clone for Shelf<K> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<K> Copy for Shelf<K> {}

/// A kernel that won on a GPU for a class of problems. Selection still checks it against the call.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct Hint {
    pub gpu: GpuKey,
    pub class: u64,
    /// Its place on the shelf.
    pub kernel: usize,
    pub basis: Basis,
}

impl Hint {
    pub(crate) const fn is_for(&self, device: &Device, class: u64) -> bool {
        self.class == class && self.gpu.is(GpuKey::of(&device.hardware))
    }
}

/// A kernel for a transform or an SpMV.
#[derive(Debug)]
#[allow(missing_docs)]
pub struct Picked<K: 'static> {
    pub kernel: &'static K,
    pub estimate: crate::Estimate,
    pub basis: Basis,
}

impl<K> Clone for Picked<K> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<K> Copy for Picked<K> {}

/// The first hint for `class` that can run, or else the best declared kernel, or else the nearest
/// mismatch. It is a macro since a `const fn` cannot take closures.
macro_rules! pick_from {
    (
        $shelf:ident: $kind:ty, $device:expr, $class:expr, $farthest:expr,
        |$kernel:ident| $estimate:expr,
        |$own:ident, $best:ident| $is_better:expr $(,)?
    ) => {
        'picked: {
            let mut hints = $shelf.hints;
            while let [hint, others @ ..] = hints {
                let $kernel = $shelf.kernels[hint.kernel];
                if hint.is_for($device, $class)
                    && let Ok(estimate) = $estimate
                {
                    break 'picked Ok(Picked { kernel: $kernel, estimate, basis: hint.basis });
                }
                hints = others;
            }
            let mut outcome: Result<Picked<$kind>, Mismatch> = Err($farthest);
            let mut rest = $shelf.kernels.split_at($shelf.declared).0;
            while let &[$kernel, ref others @ ..] = rest {
                match ($estimate, outcome) {
                    (Ok(estimate), earlier) => {
                        let $own = Picked { kernel: $kernel, estimate, basis: Basis::Modelled };
                        outcome = match earlier {
                            Ok($best) if !$is_better => earlier,
                            _ => Ok($own),
                        };
                    }
                    (Err(own), Err(nearest)) if own.is_nearer_than(nearest) => outcome = Err(own),
                    (Err(_), _) => {}
                }
                rest = others;
            }
            outcome
        }
    };
}

pub(crate) use pick_from;
