//! Attention on the CPU.

use candle_core::backend::BackendStorage;
use candle_core::{CpuStorage, CustomOp3, Layout, Result, Shape};
use tilebake::cpu::{AttentionInputs, AttentionPlan};

use super::memory::{elements, fill};
use crate::attention::output_shape;
use crate::dtype::with_float;

pub(super) struct Attend(pub(super) AttentionPlan);

impl CustomOp3 for Attend {
    fn name(&self) -> &'static str {
        "tilebake's attention"
    }

    fn cpu_fwd(
        &self,
        q: &CpuStorage,
        q_view: &Layout,
        k: &CpuStorage,
        k_view: &Layout,
        v: &CpuStorage,
        v_view: &Layout,
    ) -> Result<(CpuStorage, Shape)> {
        let shape = output_shape(self.0.attention());
        let output = with_float!(q.dtype(), T => {
            let (q, k, v) = (elements(q, q_view)?, elements(k, k_view)?, elements(v, v_view)?);
            let inputs = AttentionInputs::new::<T>(q, k, v);
            fill::<T>(shape.elem_count(), |scratch, output| self.0.run(scratch, inputs, output))
        })?;
        Ok((output, shape))
    }
}
