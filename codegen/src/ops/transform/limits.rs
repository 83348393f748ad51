//! Whether a policy can be built.

use tilebake_dispatch::internal::{
    Arch, Loads, Policy, Transform, TransformAlgorithm, TransformOverrides,
};

use super::{closure, kernel};
use crate::ptx::WARP_SIZE;

/// Each is a copy of the expression in the code.
const MOST_UNROLLED_ITEMS: u32 = 64;
/// For addresses, scalars and the expression's own values.
const OTHER_REGISTERS: u32 = 40;

/// What is wrong, and the keys that could be at fault, the likeliest first.
pub(super) struct Misfit {
    pub(super) keys: &'static [&'static str],
    pub(super) message: String,
}

/// Makes the choices that `overrides` leaves open, and checks them all. Each count is in its
/// key's range.
pub(super) fn fit(
    arch: Arch,
    transform: Transform,
    overrides: &TransformOverrides,
) -> Result<Policy, Misfit> {
    let refuse = |keys, message| Err(Misfit { keys, message });
    let footprint = transform.footprint();
    let policy @ Policy { algorithm, threads, vector, unroll, items, .. } =
        Policy::derive(arch, footprint, overrides);
    let oldest = algorithm.oldest_arch();
    let widest = footprint.widest_vector();

    if algorithm.is_for_rows() != transform.has_rows() {
        let message = match transform.has_rows() {
            true => format!(
                "the {algorithm} algorithm knows nothing of rows, and this closure speaks of them; use warp or block"
            ),
            false => format!(
                "the {algorithm} algorithm is for a closure that speaks of rows; use vector"
            ),
        };
        return refuse(&["algorithm"], message);
    } else if algorithm.is_for_rows()
        && overrides.items.or(overrides.bytes_in_flight).or(overrides.prefetch_stride).is_some()
    {
        let message = "a row's length decides what a thread loads; only `threads`, `vector` and `unroll` can be set";
        return refuse(&["items", "bytes_in_flight", "prefetch_stride"], message.to_owned());
    } else if !arch.is_at_least(oldest) {
        let others = TransformAlgorithm::ALL
            .iter()
            .filter(|other| arch.is_at_least(other.oldest_arch()) && !other.is_for_rows());
        let others: Vec<_> = others.map(|other| other.name()).collect();
        let message = format!(
            "the {algorithm} algorithm needs {oldest} or later; {arch} has {}",
            others.join(", ")
        );
        return refuse(&["algorithm"], message);
    } else if matches!(algorithm.loads(), Loads::Staged { .. }) && footprint.inputs == 0 {
        let message = format!(
            "the {algorithm} algorithm copies inputs, and this transform has none; use vector"
        );
        return refuse(&["algorithm"], message);
    } else if !threads.is_multiple_of(WARP_SIZE) {
        let message = format!("`threads` is {threads}, and must be a multiple of {WARP_SIZE}");
        return refuse(&["threads"], message);
    } else if algorithm == TransformAlgorithm::Prefetch && vector > 1 {
        let message =
            "the prefetch algorithm loads one item at a time; leave `vector` out".to_owned();
        return refuse(&["vector"], message);
    } else if !vector.is_power_of_two() || vector > widest {
        let bytes = footprint.widest;
        let message = format!(
            "`vector` is {vector}; with items of {bytes} bytes it can be a power of two up to {widest}"
        );
        return refuse(&["vector"], message);
    } else if !items.is_multiple_of(vector * unroll) {
        let message = format!(
            "`items` is {items}, and must be a multiple of `vector` times `unroll`, which is {vector} x {unroll}"
        );
        return refuse(&["items"], message);
    } else if vector * unroll > MOST_UNROLLED_ITEMS {
        let message = format!(
            "`unroll` is {unroll}; with vectors of {vector} items it can be up to {}",
            MOST_UNROLLED_ITEMS / vector
        );
        return refuse(&["unroll"], message);
    }

    let loaded: u32 =
        closure::inputs(transform).map(|dtype| (vector * dtype.bytes() as u32).div_ceil(4)).sum();
    let needed = unroll * loaded + OTHER_REGISTERS;
    let allowed = (65536 / threads / 8 * 8).min(255);
    if needed > allowed {
        let message = format!(
            "{unroll} vectors of each input take about {needed} registers, and {threads} threads can have {allowed} each; \
             lower `unroll`, `vector` or `threads`"
        );
        return refuse(&["unroll", "threads", "vector"], message);
    }
    let needed = kernel::shared_bytes(transform, policy);
    let allowed = arch.shared_bytes_per_block();
    if needed > allowed {
        let message = format!(
            "{threads} threads with {items} items each need {} KiB of shared memory; {arch} allows {} KiB",
            needed.div_ceil(1024),
            allowed / 1024
        );
        return refuse(&["items", "bytes_in_flight", "threads"], message);
    }
    Ok(policy)
}
