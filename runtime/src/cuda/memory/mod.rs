//! Device memory as the operations see it: buffers, the order of their uses, and scratch.

pub(super) mod buffer;
pub(super) mod order;
pub(super) mod region;
pub(super) mod span;
pub(super) mod tensor_map;
pub(super) mod workspace;
