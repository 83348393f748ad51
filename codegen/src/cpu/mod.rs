//! The CPU's instruction sets, in which an operation writes its micro-kernels.
//!
//! The micro-kernels are inline assembly. So they are as fast in a debug build as in any other, their
//! registers never spill, and rustc has nothing to optimise but the closures.

mod assembly;
mod floats;
pub(crate) mod lanes;
mod neon;
mod relocate;
mod x86;

use tilebake_dispatch::DType;

pub(crate) use self::assembly::{
    Accumulators, Argument, CACHE_LINE_BYTES, Isa, Vector, Word, argument,
};
pub(crate) use self::floats::{Binary, Floats};
pub(crate) use self::neon::Neon;
pub(crate) use self::relocate::relocate;
pub(crate) use self::x86::{Avx2, Avx512};

/// A routine on values that are stored as `dtype`, as a string literal.
pub(crate) fn routine<I: Isa>(dtype: DType, write: impl FnOnce(&mut I)) -> String {
    let mut k = I::new(dtype);
    write(&mut k);
    k.leave();
    format!("r\"\n{}\" ", k.listing().text)
}
