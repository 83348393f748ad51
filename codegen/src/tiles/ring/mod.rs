//! Rings of stages in shared memory, whose types keep their readers and writers apart.

pub(crate) mod cp_async;
pub(crate) mod left;
pub(crate) mod stage;
pub(crate) mod tma;
pub(crate) mod turns;
pub(crate) mod wgmma;
