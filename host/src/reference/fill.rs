//! The values that a case gives its operands.

use std::f64::consts::TAU;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use tilebake::{DType, Gemm, Math, Operand};

use super::number;

/// Drawing a value is slower than copying one. A prime, so that no two nearby rows are alike.
const POOL: usize = 1_048_573;
/// Up to this many values are drawn afresh, and more are taken from a whole pool that is kept.
const FEW: usize = 1 << 15;
/// A sum of k products of `Integers` strays by about 4 sqrt(k). Up to here that is an eighth of
/// the 2^13 that fast accumulation holds exactly.
const FAST_INTEGER_TERMS: usize = 1 << 16;

/// What the inputs hold. Integer products are compared exactly, whatever it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fill {
    /// Every sum is k, and every scale 1. Compared exactly.
    Ones,
    /// -1, 0 or 1, with scales of -1 or 1. Sums of a few hundred are exact even in bf16.
    Signs,
    /// Small integers, with powers of two for scales. Their sums are exact, so one misplaced
    /// element fails.
    Integers,
    /// Uniform in (-1, 1), or over all of i8. Compared under a derived bound.
    Random,
    /// Standard normal, which draws the power that real data does. Compared as `Random` is.
    /// tf32 inputs are whole tf32 values, so it suits a peer that rounds them too.
    Normal,
}

impl Fill {
    pub fn is_exact(self) -> bool {
        !matches!(self, Self::Random | Self::Normal)
    }

    /// The bytes of an operand's `count` elements. They may be more, or too few and to be repeated.
    pub fn pool(self, gemm: &Gemm, operand: Operand, count: usize) -> Pool {
        let too_deep = gemm.math() == Math::FastAccumulation && gemm.k() > FAST_INTEGER_TERMS;
        let is_factor = matches!(operand, Operand::A | Operand::B | Operand::SecondB);
        let source = Source {
            fill: if self == Self::Integers && too_deep { Self::Signs } else { self },
            dtype: gemm.format(operand).dtype(),
            seed: operand.index() as u64,
            is_tf32: self == Self::Normal && is_factor && gemm.math() == Math::Tf32,
        };
        if count <= FEW { source.draw(count) } else { source.whole() }
    }

    /// An epilogue's scalar, which differs from its neighbours and is never 0.
    pub fn scalar(self, operand: Operand, dtype: DType) -> f64 {
        let whole = [2.0, -3.0, 1.0, -1.0, 3.0][operand.index() % 5];
        match self {
            Self::Ones => 1.0,
            _ if self.is_exact() || number::is_integer(dtype) => whole,
            Self::Signs | Self::Integers | Self::Random | Self::Normal => 0.3 * whole,
        }
    }

    /// One scale of the `matrix`th product. With `Integers` it differs from those at any distance
    /// along a row, a column or the batch that is no multiple of 5.
    pub fn scale(self, operand: Operand, [matrix, row, column]: [usize; 3]) -> f64 {
        let place = row + 2 * column + 3 * matrix + operand.index();
        match self {
            Self::Ones => 1.0,
            Self::Signs => [-1.0, 1.0, 1.0, -1.0, 1.0][place % 5],
            Self::Integers => [0.5, 2.0, 0.25, 1.0, 0.125][place % 5],
            Self::Random | Self::Normal => {
                0.25 + fastrand::Rng::with_seed(place as u64).fork().f64()
            }
        }
    }
}

type Pool = Arc<[u8]>;

/// All that a pool's values depend on.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Source {
    fill: Fill,
    dtype: DType,
    seed: u64,
    is_tf32: bool,
}

impl Source {
    fn whole(self) -> Pool {
        static KEPT: Mutex<Vec<(Source, Arc<OnceLock<Pool>>)>> = Mutex::new(Vec::new());
        let mut kept = KEPT.lock().unwrap_or_else(PoisonError::into_inner);
        let place = kept.iter().position(|(own, _)| *own == self).unwrap_or_else(|| {
            kept.push((self, Arc::default()));
            kept.len() - 1
        });
        let slot = Arc::clone(&kept[place].1);
        drop(kept);
        Arc::clone(slot.get_or_init(|| self.draw(POOL)))
    }

    fn draw(self, count: usize) -> Pool {
        let range = if number::is_integer(self.dtype) { 128.0 } else { 1.0 };
        let deviation = if self.dtype == DType::I8 { 32.0 } else { 1.0 };
        // Neighbouring seeds give correlated streams, so each is hashed first.
        let mut rng = fastrand::Rng::with_seed(self.seed).fork();
        let mut next = || match self.fill {
            Fill::Ones => 1.0,
            Fill::Integers => f64::from(rng.i8(-3..=3)),
            Fill::Signs => f64::from(rng.i8(-1..=1)),
            Fill::Random => range * (2.0 * rng.f64() - 1.0),
            // The Box-Muller transform.
            Fill::Normal => {
                deviation * (-2.0 * (1.0 - rng.f64()).ln()).sqrt() * (TAU * rng.f64()).cos()
            }
        };
        let cut = |value| if self.is_tf32 { number::tf32(value) } else { value };
        number::to_bytes(self.dtype, (0..count).map(|_| cut(next()))).into()
    }
}
