//! Fused attention: the problem and the checks of a call, which both targets share, and the GPU's
//! kernels and their selection.

mod args;
mod batch;
mod blocking;
mod call;
mod cost;
mod kernel;
mod problem;
mod validate;
mod variant;
mod work;

pub use self::args::{AttentionArgs, Fault};
pub use self::batch::InvalidBatch;
pub use self::blocking::{AttentionAlgorithm, Blocking};
pub use self::call::AttentionOperand;
pub use self::kernel::AttentionKernel;
pub use self::problem::{Attention, CacheStrides};
pub use self::validate::InvalidAttention;
pub use self::variant::Variant;
