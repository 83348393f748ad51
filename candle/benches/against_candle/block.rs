//! A small model's feed-forward block, in which the layers alternate with candle's own operations.
//! It shows what the choice of threads is worth.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use candle_core::utils::barrier_pool;
use candle_core::{DType, Device, Module, Result, Tensor};
use candle_nn::ops::rms_norm;
use tilebake_candle::{Kernels, Pool};

use crate::race::{heading, race, random};

const HIDDEN: usize = 576;
const INNER: usize = 1536;

/// candle's other pool, which runs its `QMatMul`.
struct Barrier;

impl Pool for Barrier {
    fn threads(&self) -> usize {
        barrier_pool().n_workers() + 1
    }

    fn run(&self, threads: usize, work: &(dyn Fn() + Sync)) {
        barrier_pool().execute_chunked(threads, |_| work());
    }
}

pub fn run() -> Result<()> {
    heading(&["Called from", "Rows", "candle", "tilebake", "tilebake, on the barrier pool"]);
    let theirs = Block::new(|weight| Ok(candle_nn::Linear::new(weight, None)))?;
    let ours = Block::new(|weight| Kernels::general().linear(weight, None))?;
    let on_barrier = Kernels::general().with_pool(Arc::new(Barrier));
    let on_barrier = Block::new(|weight| on_barrier.linear(weight, None))?;
    let race_from = |caller: &str| {
        [1, 16].into_iter().try_for_each(|rows| {
            let x = random(&[1, rows, HIDDEN], DType::F32)?;
            race(
                &format!("{caller} | {rows}"),
                1,
                &[&|_| theirs.forward(&x), &|_| ours.forward(&x), &|_| on_barrier.forward(&x)],
            )
        })
    };
    race_from("`main`")?;
    Device::Cpu.with_context(|| race_from("`with_context`"))?;
    beside_a_busy_thread(|| race_from("`main`, with one core busy"))?;
    beside_a_busy_thread(|| {
        Device::Cpu.with_context(|| race_from("`with_context`, with one core busy"))
    })
}

fn beside_a_busy_thread(run: impl FnOnce() -> Result<()>) -> Result<()> {
    let is_done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Relaxed) {
                std::hint::spin_loop();
            }
        });
        let outcome = run();
        is_done.store(true, Relaxed);
        outcome
    })
}

struct Block<L> {
    norm: Tensor,
    gate: L,
    up: L,
    down: L,
}

impl<L: Module> Block<L> {
    fn new(layer: impl Fn(Tensor) -> Result<L>) -> Result<Self> {
        let layer = |dims: [usize; 2]| layer(random(&dims, DType::F32)?);
        Ok(Self {
            norm: random(&[HIDDEN], DType::F32)?,
            gate: layer([INNER, HIDDEN])?,
            up: layer([INNER, HIDDEN])?,
            down: layer([HIDDEN, INNER])?,
        })
    }

    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let normed = rms_norm(x, &self.norm, 1e-5)?;
        let gated = (self.gate.forward(&normed)?.silu()? * self.up.forward(&normed)?)?;
        x + self.down.forward(&gated)?
    }
}
