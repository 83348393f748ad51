//! Dense matrix products. Each module uses only those before it:
//!
//! - `problem`: what is asked for;
//! - `call`: whether a call's operands suit it;
//! - `config`: all that decides a kernel;
//! - `partition`: how a kernel's blocks share a problem;
//! - `args` and `kernel`: a kernel's parameters, and its row in the table;
//! - `cost`: how long a kernel takes on a problem;
//! - `select`: which kernel of a table runs it.

mod args;
pub(crate) mod call;
pub(crate) mod config;
pub(crate) mod cost;
mod kernel;
pub(crate) mod partition;
pub(crate) mod problem;
pub(crate) mod select;

pub use self::args::{GemmArgs, LAST_ROWS_MAP, MAPPED_OPERANDS, MatrixArgs, TENSOR_MAP_BYTES};
pub(crate) use self::config::{
    Form, GemmConfig, Loader, Multiplier, Pipeline, Schedule, Tile, TileOrder,
};
pub(crate) use self::cost::{Model, reserved_workspace_bytes, search_below, split_search};
pub use self::kernel::Kernel;
pub(crate) use self::partition::{
    Divisors, MOST_PIECES_IN_FLIGHT, SUMS_IN_FLIGHT, Tiling, slots_in, workspace_bytes,
};
pub(crate) use self::problem::{
    BEST_ALIGNMENT, Epilogue, Gemm, Outline, Problem, Shape, Signature, WGMMA_RATE, Workload,
    tensor_rate, within,
};
pub(crate) use self::select::{NearestMiss, Ranking};
