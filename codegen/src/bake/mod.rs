//! From a parsed manifest to a set of kernels, with its tuning, its cubins and its Rust source.

pub(crate) mod cubin;
pub(crate) mod operations;
pub(crate) mod record;
pub(crate) mod script;
pub(crate) mod set;
pub(crate) mod table;
pub(crate) mod tuning;
