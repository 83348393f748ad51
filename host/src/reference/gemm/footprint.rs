//! The host's memory that the check of a product takes.

use anyhow::Result;
use tilebake::{Gemm, Operand};

use super::host::{ensure_checkable, products, span_bytes};
use super::{Case, THOROUGH};
use crate::memory::ensure_room;
use crate::reference::footprint::COPIES;

/// What the reference keeps for a row, a column or a product, apart from the values.
const LINE_BYTES: f64 = 128.0;

pub fn ensure_room_for_product(case: &Case) -> Result<()> {
    let gemm = &case.gemm;
    let (mut all, mut largest) = (0.0, 0.0);
    for operand in gemm.operands().filter(|&operand| operand != Operand::C || case.separate_c) {
        if operand != Operand::RowIndices {
            ensure_checkable(gemm, operand)?;
        }
        let bytes = span_bytes(gemm, operand) as f64;
        (all, largest) = (all + bytes, bytes.max(largest));
    }
    // The table of rows is drawn from all of them, and is sorted to find any that repeat.
    let table = 16.0 * gemm.indexed_rows().unwrap_or(0) as f64;
    // A buffer comes back from the device whole.
    ensure_room(COPIES * all + largest + table + reference_bytes(gemm), "checking it")
}

/// The reference widens to f64 all the rows of A that it samples, and a few columns on each thread.
fn reference_bytes(gemm: &Gemm) -> f64 {
    let [m, n, k, count] = [gemm.m(), gemm.n(), gemm.k(), products(gemm)].map(|size| size as f64);
    if m * n == 0.0 {
        return count * LINE_BYTES;
    }
    let threads = rayon::current_num_threads() as f64;
    let elements = (THOROUGH as f64 / count / k.max(16.0)).max(4.0);
    let rows = m.min(elements.sqrt().max(elements / n));
    let columns = n.min(elements / rows).max(n.min(2.0));
    let columns = (columns * count).min(4.0 * threads) * f64::from(gemm.epilogue().products());
    (rows * count.min(threads) + columns) * (8.0 * k + LINE_BYTES) + count * LINE_BYTES
}
