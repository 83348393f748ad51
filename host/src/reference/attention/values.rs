//! The heads of Q, K and V.

use fastrand::Rng;
use tilebake::{Attention, DType};

use crate::reference::number::{round, to_bytes};

/// The places at which a head can start among the drawn values.
const STARTS: usize = 8191;

/// What Q, K and V hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fill {
    /// Logits that deviate by about 1.5.
    Random,
    /// By about 25, so that a row's maximum leaps, and most weights vanish.
    Steep,
    /// Q is 0, so the log-sum-exp counts a row's keys. V is near the greatest f16, so that no sum of
    /// two fits one.
    Flat,
}

/// A run of drawn values, in which each head starts at a place of its own.
pub(super) struct Heads {
    seed: u64,
    head_dim: usize,
    dtype: DType,
    values: Vec<f64>,
    bytes: Vec<u8>,
}

impl Heads {
    /// Those of Q, K and V.
    pub(super) fn draw(attention: &Attention, fill: Fill) -> [Self; 3] {
        // A product of two numbers from -1 to 1 deviates by a third.
        let unit = 3.0 / (f64::from(attention.scale()) * (attention.head_dim() as f64).sqrt());
        let (q, v) = match fill {
            Fill::Random => (1.5 * unit, [-1.0, 1.0]),
            Fill::Steep => (25.0 * unit, [-1.0, 1.0]),
            Fill::Flat => (0.0, [40_000.0, 60_000.0]),
        };
        [(1, [-q, q]), (2, [-1.0, 1.0]), (3, v)].map(|(seed, [least, most])| {
            let (dtype, head_dim) = (attention.dtype(), attention.head_dim());
            let mut rng = Rng::with_seed(seed).fork();
            let draw = |_| round(dtype, least + (most - least) * rng.f64());
            let values: Vec<_> = (0..STARTS + head_dim).map(draw).collect();
            Self { seed, head_dim, dtype, bytes: to_bytes(dtype, values.iter().copied()), values }
        })
    }

    fn start(&self, [sequence, position, head]: [usize; 3]) -> usize {
        let place =
            (sequence as u64) << 44 | (position as u64) << 12 | (head as u64) << 2 | self.seed;
        Rng::with_seed(place).fork().usize(..STARTS)
    }

    /// The head at a sequence, a query or a key of that, and a head's number.
    pub(super) fn values(&self, place: [usize; 3]) -> &[f64] {
        &self.values[self.start(place)..][..self.head_dim]
    }

    /// Puts that head into a buffer, from element `at` on.
    pub(super) fn write(&self, place: [usize; 3], buffer: &mut [u8], at: usize) {
        let size = self.dtype.bytes();
        let head = &self.bytes[self.start(place) * size..][..self.head_dim * size];
        buffer[at * size..][..head.len()].copy_from_slice(head);
    }
}
