//! A small model's feed-forward block, in which the layers alternate with candle's own operations.
//! It shows what the choice of threads is worth.

use std::sync::Arc;

use candle_core::{DType, Module, Result, Tensor};
use candle_nn::ops::rms_norm;
use tilebake_candle::{Kernels, Pool};

use crate::race::{heading, race, random};

const HIDDEN: usize = 576;
const INNER: usize = 1536;

struct Rayon;

impl Pool for Rayon {
    fn threads(&self) -> usize {
        rayon::current_num_threads()
    }

    fn run(&self, threads: usize, work: &(dyn Fn() + Sync)) {
        rayon::in_place_scope(|scope| {
            (1..threads).for_each(|_| scope.spawn(|_| work()));
            work();
        });
    }
}

pub fn run() -> Result<()> {
    heading(&["Rows", "candle", "tilebake, on candle's pool", "tilebake, on rayon"]);
    let matrices = || {
        let dims = [[INNER, HIDDEN], [INNER, HIDDEN], [HIDDEN, INNER]];
        dims.into_iter().map(|dims| random(&dims, DType::F32))
    };
    let ours = |kernels: Kernels| -> Result<Vec<_>> {
        matrices().map(|weight| kernels.linear(weight?, None)).collect()
    };
    let theirs: Result<Vec<_>> =
        matrices().map(|weight| Ok(candle_nn::Linear::new(weight?, None))).collect();
    let (theirs, norm) = (theirs?, random(&[HIDDEN], DType::F32)?);
    let on_candles = ours(Kernels::general())?;
    let on_rayon = ours(Kernels::general().with_pool(Arc::new(Rayon)))?;
    for rows in [1, 16, 256] {
        let x = random(&[1, rows, HIDDEN], DType::F32)?;
        race(
            &rows.to_string(),
            1,
            &[&|_| block(&x, &norm, &theirs), &|_| block(&x, &norm, &on_candles), &|_| {
                block(&x, &norm, &on_rayon)
            }],
        )?;
    }
    Ok(())
}

fn block(x: &Tensor, norm: &Tensor, layers: &[impl Module]) -> Result<Tensor> {
    let [gate, up, down] = [0, 1, 2].map(|index| &layers[index]);
    let normed = rms_norm(x, norm, 1e-5)?;
    x + down.forward(&(gate.forward(&normed)?.silu()? * up.forward(&normed)?)?)?
}
