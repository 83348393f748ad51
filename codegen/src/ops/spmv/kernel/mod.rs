//! Sparse matrix-vector products: y = alpha A x + beta y.
//!
//! Every sum is made in an order that depends on the matrix alone, so y has the same bits on each run.

mod balanced;
mod cut;
mod rows;
mod step;

use std::mem::offset_of;

use tilebake_dispatch::internal::{DType, Method, Spmv, SpmvArgs};

use super::SpmvConfig;
use crate::ptx::{Builder, Cache, Comparison, Global, Loaded, Module, Number, Pred, U32};

pub(super) fn generate(name: &str, SpmvConfig { arch, spmv, method }: SpmvConfig) -> Module {
    Builder::plain_kernel::<SpmvArgs>(name, arch, Method::THREADS, |k| {
        let operands = Operands::new(k, spmv);
        match method.lanes {
            Some(lanes) => rows::kernel(k, &operands, lanes, method.loads()),
            None => balanced::kernel(k, &operands),
        }
    })
}

pub(super) fn shared_bytes(spmv: Spmv, method: Method) -> u32 {
    if method.lanes.is_some() { 0 } else { balanced::shared_bytes(spmv.compute()) }
}

/// What all the kernels take.
struct Operands<'k> {
    storage: DType,
    compute: DType,
    /// These two are read once, so they are loaded to be evicted first, which keeps x in the caches.
    values: Global<'k>,
    columns: Global<'k>,
    /// Of rows or of tasks.
    index: Global<'k>,
    count: U32<'k>,
    x: Global<'k>,
    y: Global<'k>,
    alpha: Number<'k>,
    /// Whether alpha is 0. Every sum then counts as 0, since A and x may hold NaN.
    is_scaled_away: Pred<'k>,
    beta: Number<'k>,
}

impl<'k> Operands<'k> {
    fn new(k: &'k Builder, spmv: Spmv) -> Self {
        let address = |offset| Global::new(k.argument(offset));
        let compute = spmv.compute();
        let alpha = k.number_argument(compute, offset_of!(SpmvArgs, alpha));
        Self {
            storage: spmv.storage(),
            compute,
            values: address(offset_of!(SpmvArgs, values)),
            columns: address(offset_of!(SpmvArgs, columns)),
            index: address(offset_of!(SpmvArgs, index)),
            count: k.argument(offset_of!(SpmvArgs, count)),
            x: address(offset_of!(SpmvArgs, x)),
            y: address(offset_of!(SpmvArgs, y)),
            alpha,
            is_scaled_away: alpha.eq(0.0),
            beta: k.number_argument(compute, offset_of!(SpmvArgs, beta)),
        }
    }

    /// Values of A in the type of the sums.
    fn widen(&self, values: Loaded<'k>) -> Vec<Number<'k>> {
        values.widen().into_iter().map(|value| value.cast(self.compute)).collect()
    }

    /// An element of x, or 0 where `mask` does not hold.
    fn x(&self, column: U32<'k>, mask: Pred<'k>) -> Number<'k> {
        self.x
            .item(column, self.compute.bytes())
            .load_run(self.compute, 1, Cache::ReadOnly, mask)
            .widen()[0]
    }

    /// Finishes a row. With a beta of 0, y is not read, since it may hold NaN.
    fn update_y(&self, row: U32<'k>, sum: Number<'k>, mask: Pred<'k>) {
        let y = self.y.item(row, self.compute.bytes());
        let is_read = mask & self.beta.compare(Comparison::NotEqual, 0.0);
        let old = y.load_run(self.compute, 1, Cache::Default, is_read).widen()[0];
        y.store_run(self.compute, mask, &[old.mul_add(self.beta, sum * self.alpha)]);
    }
}
