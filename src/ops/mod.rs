//! The operations. Each gives the harness its cases, its fixture and its peers.

pub mod attention;
pub mod gemm;
mod lookup;
mod routing;
pub mod spmv;
pub mod transform;

use anyhow::{Context, Result};
use tilebake::KernelSet;

use crate::harness::Operation;
use crate::harness::verify::AnyKernel;

/// Every operation that a manifest can declare, but for lookups, which are only verified.
pub const ALL: [&dyn Operation; 5] = [
    &gemm::GemmOperation,
    &spmv::SpmvOperation,
    &transform::TransformOperation,
    &attention::AttentionOperation,
    &routing::RoutingOperation,
];

pub fn named(name: &str) -> Result<&'static dyn Operation> {
    let found = ALL.into_iter().find(|operation| operation.name().eq_ignore_ascii_case(name));
    let [others @ .., last] = ALL.map(Operation::name);
    found.with_context(|| format!("write {} or {last}", others.join(", ")))
}

/// Every kernel of a set.
pub fn kernels(set: KernelSet) -> Vec<&'static dyn AnyKernel> {
    let lookups = set.lookup_kernels().iter().map(|&kernel| kernel as _);
    ALL.into_iter().flat_map(|operation| operation.kernels(set)).chain(lookups).collect()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::measurements::Row;

    #[test]
    fn they_are_those_of_the_generator() {
        let mut generated = BTreeSet::from_iter(tilebake_build::internal::operation_names());
        assert!(generated.remove("lookup"));
        assert_eq!(BTreeSet::from(ALL.map(Operation::name)), generated);
    }

    #[test]
    fn each_column_of_their_results_is_one_of_a_row() {
        let row = serde_json::json!(Row::default());
        for column in ALL.into_iter().flat_map(|operation| operation.results_file().columns()) {
            assert!(row.get(column).is_some(), "{column}");
        }
    }
}
