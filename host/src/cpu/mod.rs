//! What `--device cpu` runs and times.

pub mod attention;
mod buffer;
pub mod experts;
pub mod gemm;
mod limits;
pub mod spmv;
pub mod transform;
mod turns;

pub use self::buffer::HostBuffer;
pub use self::limits::Limits;
pub use self::turns::{Contender, beside_a_copy, cold_bytes, take_turns};
