//! A device with its kernels, and seeded tensors and views on it.

use candle_core::quantized::{GgmlDType, QStorage, QTensor};
use candle_core::{DType, Device, Result, Tensor};
use fastrand::Rng;
use tilebake_candle::Kernels;

#[cfg(feature = "cuda")]
#[tilebake::gemm_kernels(manifest = "tests/layers/gpu.toml")]
mod gpu {}

pub struct Bed {
    pub device: Device,
    pub kernels: Kernels,
    pub rng: Rng,
}

impl Bed {
    pub fn cpu() -> Self {
        Self { device: Device::Cpu, kernels: Kernels::general(), rng: Rng::with_seed(1) }
    }

    #[cfg(feature = "cuda")]
    pub fn cuda() -> Result<Self> {
        let kernels = Kernels::general().with_cuda(&gpu::SET);
        Ok(Self { device: Device::new_cuda(0)?, kernels, rng: Rng::with_seed(2) })
    }

    /// A GPU has only the kernels of `gpu.toml`, and the emulator is slow.
    pub fn either<T>(&self, on_cpu: T, on_gpu: T) -> T {
        if self.device.is_cpu() { on_cpu } else { on_gpu }
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }

    /// Contiguous numbers from -1 to 1.
    pub fn tensor(&mut self, dims: &[usize], dtype: DType) -> Result<Tensor> {
        self.view(dims, dtype, Ok)
    }

    /// A view of a tensor of `stored`. The view has numbers from -1 to 1, and all else is NaN.
    pub fn view(
        &mut self,
        stored: &[usize],
        dtype: DType,
        view: impl Fn(Tensor) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let mut values = vec![f64::NAN; stored.iter().product()];
        let outline = view(Tensor::zeros(stored, DType::U8, &Device::Cpu)?)?;
        for offset in outline.strided_index().take(outline.elem_count()) {
            values[offset] = 2.0 * self.rng.f64() - 1.0;
        }
        view(
            Tensor::from_vec(values, stored, &Device::Cpu)?
                .to_dtype(dtype)?
                .to_device(&self.device)?,
        )
    }

    /// A view of these dimensions, any of which may be out of order, narrowed or broadcast.
    pub fn any_view(&mut self, dims: &[usize], dtype: DType) -> Result<Tensor> {
        let view = AnyView::new(&mut self.rng, dims);
        self.view(&view.stored, dtype, |tensor| view.of(tensor))
    }

    /// Quantised weights, with the values that candle reads from them.
    pub fn quantised(
        &mut self,
        [n, k]: [usize; 2],
        format: GgmlDType,
    ) -> Result<(QTensor, Tensor)> {
        let floats = self.tensor(&[n, k], DType::F32)?.to_device(&Device::Cpu)?;
        let on_cpu = QTensor::quantize(&floats, format)?;
        let storage = QStorage::from_data(on_cpu.data()?, &self.device, format)?;
        Ok((QTensor::new(storage, (n, k))?, on_cpu.dequantize(&Device::Cpu)?))
    }
}

/// The steps from a stored tensor to a view.
pub struct AnyView {
    pub stored: Vec<usize>,
    /// The stored dimension behind each of the view's.
    order: Vec<usize>,
    /// The start and length that each is narrowed to.
    kept: Vec<[usize; 2]>,
    dims: Vec<usize>,
}

impl AnyView {
    pub fn new(rng: &mut Rng, dims: &[usize]) -> Self {
        let mut order: Vec<_> = (0..dims.len()).collect();
        // Most views keep their last dimension contiguous, as those of a model do.
        let shuffled = [0, dims.len() - 1, dims.len() - 1, dims.len()][rng.usize(..4)];
        rng.shuffle(&mut order[..shuffled]);
        let (mut stored, mut kept) = (vec![0; dims.len()], Vec::new());
        for (&dim, &place) in dims.iter().zip(&order) {
            let len = if rng.u8(..8) == 0 { 1 } else { dim };
            let [before, after] = [(); 2].map(|()| [0, 0, 0, 1][rng.usize(..4)]);
            stored[place] = before + len + after;
            kept.push([before, len]);
        }
        Self { stored, order, kept, dims: dims.to_vec() }
    }

    pub fn of(&self, stored: Tensor) -> Result<Tensor> {
        let mut view = stored.permute(self.order.clone())?;
        for (dim, &[start, len]) in self.kept.iter().enumerate() {
            view = view.narrow(dim, start, len)?;
        }
        view.broadcast_as(self.dims.clone())
    }
}

/// Checks that there is an error, and that it says this.
#[track_caller]
pub fn assert_refused<T>(outcome: Result<T>, words: &str) {
    let message = outcome.err().expect("it must be refused").to_string();
    // A backtrace may follow.
    let message = message.lines().next().unwrap_or_default();
    assert!(message.contains(words), "`{words}` is not in: {message}");
}
