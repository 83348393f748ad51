//! candle's strides, put as tilebake's pitches and batches.

mod heads;
mod rows;

pub(crate) use heads::{cache, queries};
pub(crate) use rows::product_over;
