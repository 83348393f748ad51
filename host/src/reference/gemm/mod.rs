//! A GEMM's operands on the host, and what its output should be.

mod case;
mod compare;
mod element;
mod expectation;
mod footprint;
mod groups;
mod host;
mod operands;
mod stacked;

pub use self::case::{Case, Elements, Launch};
pub use self::compare::{Reference, Sample, THOROUGH, Verdict};
pub use self::groups::{Division, HostGroups, Table, is_sorted};
pub use self::host::{
    HostMatrix, Placement, in_whole_blocks, is_quantised, operand_bytes, products, span_bytes,
    traffic_bytes,
};
pub use self::operands::HostOperands;
pub use self::stacked::stacked;
