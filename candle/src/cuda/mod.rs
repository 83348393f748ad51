//! The layers on candle's CUDA tensors, in candle's own buffers and on its stream.

mod attention;
mod memory;
mod product;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use candle_core::cuda::DeviceId;
use candle_core::{CudaDevice, Error, Result, Tensor};
use tilebake::{Attention, Gpu, KernelSet, Quantised, Workspace};

use self::attention::Attend;
use self::product::GpuLayer;
use crate::target::{AttentionOp, Layer, Target};

/// A set, on each device that has used it.
#[derive(Debug)]
pub(crate) struct Gpus {
    set: KernelSet,
    loaded: Mutex<HashMap<DeviceId, Arc<Loaded>>>,
}

impl Gpus {
    pub(crate) fn new(set: KernelSet) -> Self {
        Self { set, loaded: Mutex::default() }
    }

    pub(crate) fn on(&self, device: &CudaDevice) -> Result<Arc<Loaded>> {
        let mut all = self.loaded.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(loaded) = all.get(&device.id()) {
            return Ok(loaded.clone());
        }
        let stream = device.cuda_stream();
        let gpu = self.set.load(stream.context()).map_err(Error::wrap)?;
        let scratch = Mutex::new(gpu.workspace(&stream).map_err(Error::wrap)?);
        let loaded = Arc::new(Loaded { device: device.clone(), gpu, scratch });
        all.insert(device.id(), loaded.clone());
        Ok(loaded)
    }
}

/// A set on one of candle's devices. Such a device has one stream, so one workspace serves its layers.
#[derive(Debug)]
pub(crate) struct Loaded {
    device: CudaDevice,
    gpu: Gpu,
    scratch: Mutex<Workspace>,
}

impl Target for Loaded {
    fn widens_weights(&self) -> bool {
        false
    }

    /// 16 bytes of f16 or bf16.
    fn attention_alignment(&self) -> usize {
        8
    }

    fn dense(self: Arc<Self>, weight: &Tensor, bias: Option<Tensor>) -> Result<Arc<dyn Layer>> {
        Ok(Arc::new(GpuLayer::dense(self, weight, bias)?))
    }

    fn quantised(self: Arc<Self>, weights: &Quantised<'_>) -> Result<Arc<dyn Layer>> {
        Ok(Arc::new(GpuLayer::quantised(self, weights)?))
    }

    unsafe fn plan_attention(self: Arc<Self>, attention: Attention) -> Result<AttentionOp> {
        let plan = self.gpu.plan_attention(attention).map_err(Error::wrap)?;
        Ok(Box::new(Attend { plan, on: self }))
    }
}
