//! A baked attention kernel.

use crate::table::{Code, baked_kernel};

/// A baked kernel of an [`Attention`](super::Attention).
pub struct AttentionKernel {
    code: Code,
}

baked_kernel!(AttentionKernel, Workload = u64);
