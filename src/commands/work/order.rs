//! Which kernels a run takes first, since its budget may end before it does.

use std::cmp::Reverse;
use std::collections::HashMap;

use crate::harness::verify::AnyKernel;

/// One of each class, then a second of each, and so on. In each round the kernels for the newest
/// architecture lead, and general ones come before those with a shape.
pub fn most_telling_first(mut kernels: Vec<&'static dyn AnyKernel>) -> Vec<&'static dyn AnyKernel> {
    kernels.sort_by_cached_key(|kernel| {
        let facts = kernel.facts();
        (Reverse(facts.arch), facts.is_specialised)
    });
    let mut taken = HashMap::new();
    let mut rounds = Vec::new();
    for kernel in kernels {
        let facts = kernel.facts();
        let count = taken.entry((facts.class, facts.is_specialised)).or_insert(0);
        *count += 1;
        rounds.push((*count, kernel));
    }
    rounds.sort_by_key(|&(round, _)| round);
    rounds.into_iter().map(|(_, kernel)| kernel).collect()
}
