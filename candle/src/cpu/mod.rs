//! The layers on candle's CPU tensors.

mod attention;
mod memory;
mod product;
mod threads;

use std::sync::Arc;

use candle_core::{Result, Tensor};
use tilebake::cpu::Cpu;
use tilebake::{Attention, Quantised};

use self::attention::Attend;
use self::product::PackedLayer;
pub(crate) use self::threads::CandleThreads;
use crate::target::{AttentionOp, Layer, Target};

impl Target for Cpu {
    fn widens_weights(&self) -> bool {
        true
    }

    fn attention_alignment(&self) -> usize {
        1
    }

    fn dense(self: Arc<Self>, weight: &Tensor, bias: Option<Tensor>) -> Result<Arc<dyn Layer>> {
        Ok(Arc::new(PackedLayer::dense(self, weight, bias)?))
    }

    fn quantised(self: Arc<Self>, weights: &Quantised<'_>) -> Result<Arc<dyn Layer>> {
        Ok(Arc::new(PackedLayer::quantised(self, weights)?))
    }

    unsafe fn plan_attention(self: Arc<Self>, attention: Attention) -> Result<AttentionOp> {
        // The CPU's kernels depend on the type alone, so one entry serves all heads and masks.
        // SAFETY: the caller has held the attention to the limits that the generator sets.
        let plan = unsafe { tilebake::cpu::__private::plan_any_attention(&self, attention) };
        Ok(Box::new(Attend(plan.map_err(candle_core::Error::wrap)?)))
    }
}
