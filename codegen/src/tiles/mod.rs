//! What tiled kernels are made of, whatever they compute: matrices with masked edges, their tiles in
//! shared memory, the rings that those pass through, sums in registers, and the roles of warps.

pub(crate) mod accumulator;
pub(crate) mod divisor;
pub(crate) mod fragments;
pub(crate) mod layout;
pub(crate) mod matrix;
pub(crate) mod occupancy;
pub(crate) mod quantised;
pub(crate) mod ring;
pub(crate) mod roles;
pub(crate) mod shared;
pub(crate) mod thread_map;
