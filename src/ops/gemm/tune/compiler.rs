//! Makes the contenders' kernels, on all cores and each only once.
//!
//! A ptxas of the driver's own release stands in for the driver's compiler. It runs in processes of
//! its own and never touches the context, so it can work while the GPU is timing other kernels.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::thread;

use anyhow::Result;
use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};
use tilebake::__private::Code;
use tilebake::{Device, Gemm, Kernel};
use tilebake_build::internal::{Ptxas, leak_kernel};
use tilebake_dispatch::internal::GemmConfig;

use crate::harness::verify::assemble;

type Slot = Arc<OnceLock<&'static Kernel>>;

pub struct Compiler {
    device: Device,
    ptxas: Option<Ptxas>,
    /// Apart from the global pool, on which a comparison would have to wait for ptxas.
    pool: ThreadPool,
    /// By the kernel's id.
    made: Mutex<HashMap<u64, Slot>>,
}

impl Compiler {
    /// That of this process, which has only one device and keeps its kernels for good.
    pub fn shared(device: Device, is_emulated: bool) -> Result<&'static Self> {
        static SHARED: OnceLock<Compiler> = OnceLock::new();
        if let Some(compiler) = SHARED.get() {
            return Ok(compiler);
        }
        let compiler = Self::new(device, is_emulated)?;
        Ok(SHARED.get_or_init(|| compiler))
    }

    /// The emulator runs only PTX, so for it nothing is assembled.
    fn new(device: Device, is_emulated: bool) -> Result<Self> {
        // One core feeds the GPU.
        let threads = thread::available_parallelism().map_or(1, |cores| (cores.get() - 1).max(1));
        let ptxas = (!is_emulated).then(Ptxas::find).and_then(Result::ok);
        Ok(Self {
            device,
            ptxas: ptxas.filter(|ptxas| device.driver() == Some(ptxas.release())),
            pool: ThreadPoolBuilder::new().num_threads(threads).build()?,
            made: Mutex::default(),
        })
    }

    pub fn kernel(&self, config: GemmConfig) -> &'static Kernel {
        self.slot(config).get_or_init(|| {
            let kernel = leak_kernel::<Gemm>(config);
            // The PTX stays, so the driver has the last word on what ptxas refuses.
            let cubin = |ptxas| assemble(ptxas, kernel, self.device).ok();
            self.ptxas.as_ref().and_then(cubin).map_or(kernel, |cubin| {
                let code = Code { cubins: vec![cubin].leak(), ..kernel.code() };
                // SAFETY: the cubin was assembled from the kernel's own PTX.
                Box::leak(Box::new(unsafe { kernel.with_code(code) }))
            })
        })
    }

    /// Calls `work` on each item, side by side.
    pub fn each<T: Sync>(&self, items: &[T], work: impl Fn(&T) + Sync) {
        self.pool.install(|| items.par_iter().with_max_len(1).for_each(&work));
    }

    fn slot(&self, config: GemmConfig) -> Slot {
        let mut made = self.made.lock().unwrap_or_else(PoisonError::into_inner);
        Arc::clone(made.entry(config.id()).or_default())
    }
}

#[cfg(test)]
mod tests {
    use std::ptr;

    use super::*;
    use crate::stock;

    #[test]
    fn a_config_is_made_once_however_many_threads_ask() {
        let (compiler, made) = (Compiler::new(Device::H100, true).unwrap(), Mutex::new(Vec::new()));
        let [a, b] = [0, 1].map(|index| *stock::SET.kernels()[index].config());
        compiler.each(&[a, b, a, a, b], |&config| {
            let kernel = compiler.kernel(config);
            assert_eq!(*kernel.config(), config);
            made.lock().unwrap().push(kernel);
        });
        let made = made.into_inner().unwrap();
        assert_eq!(made.iter().filter(|&&own| ptr::eq(own, compiler.kernel(a))).count(), 3);
    }
}
