//! The least time that a product could take on this GPU, from ceilings measured in the same run.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;

use anyhow::Result;
use tilebake::{DType, Gemm, Layout, Math, Operand};

use crate::harness::bench::contest::{peer_alone, run};
use crate::harness::bench::copy::DeviceCopy;
use crate::harness::bench::{Bench, Rotation};
use crate::harness::timing::race;
use crate::ops::gemm::Scale;
use crate::reference::gemm::host::{products, span_bytes};

/// The ceilings for one kind of arithmetic.
#[derive(Clone, Copy, Debug)]
pub struct Roofline {
    pub flops_per_us: f64,
    pub bytes_per_us: f64,
}

impl Roofline {
    pub fn floor_us(self, gemm: &Gemm) -> f64 {
        (flops(gemm) / self.flops_per_us).max(bytes(gemm) / self.bytes_per_us)
    }
}

pub fn flops(gemm: &Gemm) -> f64 {
    let products = products(gemm) as f64 * f64::from(gemm.epilogue().products());
    2.0 * gemm.m() as f64 * gemm.n() as f64 * gemm.k() as f64 * products
}

/// Each input read once, and the output written once.
pub fn bytes(gemm: &Gemm) -> f64 {
    let moved = gemm.operands().filter(|&operand| operand != Operand::C);
    moved.map(|operand| span_bytes(gemm, operand) as f64).sum()
}

/// Each is measured when a product first needs it.
#[derive(Default)]
pub struct Ceilings {
    bytes_per_us: Cell<Option<f64>>,
    flops_per_us: RefCell<HashMap<(DType, Math), f64>>,
}

impl Ceilings {
    pub fn of(&self, bench: &Bench, gemm: &Gemm) -> Result<Roofline> {
        let bytes_per_us = self.bytes_per_us.get().map_or_else(|| copy_rate(bench), Ok)?;
        self.bytes_per_us.set(Some(bytes_per_us));

        // Types of one width share a rate, and cuBLASLt does not multiply e5m2 by e5m2.
        let dtype = match gemm.dtype() {
            DType::F16 => DType::Bf16,
            DType::E5m2 => DType::E4m3,
            other => other,
        };
        let kind = (dtype, gemm.math());
        let known = self.flops_per_us.borrow().get(&kind).copied();
        let flops_per_us = known.map_or_else(|| multiply_rate(bench, kind), Ok)?;
        self.flops_per_us.borrow_mut().insert(kind, flops_per_us);
        Ok(Roofline { flops_per_us, bytes_per_us })
    }
}

/// A large copy, counting both its reads and writes.
fn copy_rate(bench: &Bench) -> Result<f64> {
    let bytes = if bench.scale == Scale::Full { 1 << 30 } else { 8192 };
    let copy = DeviceCopy::new(&bench.stream, bytes, Rotation { copies: 1, launches: 1 })?;
    let timings = race(1, bench.rounds, |_| bench.stopwatch.time_work(|| copy.enqueue()))?;
    Ok(copy.traffic_bytes() / timings[0].microseconds)
}

/// The peer on a large product.
fn multiply_rate(bench: &Bench, (dtype, math): (DType, Math)) -> Result<f64> {
    let side = match (bench.scale, dtype, math) {
        (Scale::Rehearsal, ..) => 32,
        // These are so much slower that a smaller one takes as long.
        (_, DType::F64, _) => 2048,
        (_, DType::F32, Math::Full) => 4096,
        _ => 8192,
    };
    let gemm = Gemm::new(side, side, side, dtype, Layout::NT).with_math(math);
    // Our kernel only stands in, so that a fault in it cannot spoil the rows of the others.
    let timing = match peer_alone(bench, gemm)? {
        Some(timing) => timing,
        None => run(bench, &bench.stock_plan(gemm)?, Rotation::PAIR)?.best(),
    };
    Ok(flops(&gemm) / timing.microseconds)
}
