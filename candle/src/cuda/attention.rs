//! Attention on a GPU.

use std::sync::Arc;

use candle_core::backend::BackendStorage;
use candle_core::{CpuStorage, CudaStorage, CustomOp3, Layout, Result, Shape, bail};
use tilebake::{AttentionInputs, AttentionPlan};

use super::Loaded;
use super::memory::elements;
use crate::attention::output_shape;
use crate::dtype::with_float;

pub(super) struct Attend {
    pub(super) plan: AttentionPlan,
    pub(super) on: Arc<Loaded>,
}

impl CustomOp3 for Attend {
    fn name(&self) -> &'static str {
        "tilebake's attention"
    }

    fn cpu_fwd(
        &self,
        _: &CpuStorage,
        _: &Layout,
        _: &CpuStorage,
        _: &Layout,
        _: &CpuStorage,
        _: &Layout,
    ) -> Result<(CpuStorage, Shape)> {
        bail!("the attention was planned for a GPU")
    }

    fn cuda_fwd(
        &self,
        q: &CudaStorage,
        q_view: &Layout,
        k: &CudaStorage,
        k_view: &Layout,
        v: &CudaStorage,
        v_view: &Layout,
    ) -> Result<(CudaStorage, Shape)> {
        let shape = output_shape(self.plan.attention());
        let output = with_float!(q.dtype(), T => {
            let (q, k, v) = (elements(q, q_view)?, elements(k, k_view)?, elements(v, v_view)?);
            let inputs = AttentionInputs::new::<T>(&q, &k, &v);
            self.on.fill::<T>(shape.elem_count(), |stream, scratch, output| {
                self.plan.run(stream, scratch, inputs, output)
            })
        })?;
        Ok((output, shape))
    }
}
