//! The libraries that our GPU kernels are timed against. They are loaded at run time.

mod cub;
pub mod cublaslt;
pub mod cusparse;
mod library;
pub mod swiglu;
mod torch;

use std::cell::OnceCell;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use cudarc::driver::CudaStream;

use self::cub::Cub;
use self::cublaslt::CublasLt;
use self::cusparse::Cusparse;
use self::torch::Torch;

/// The GPU's, on one stream. Each is looked for once, when it is first needed.
pub struct Peers {
    stream: Arc<CudaStream>,
    cublaslt: OnceCell<Result<CublasLt>>,
    cusparse: OnceCell<Result<Cusparse>>,
    cub: OnceCell<Result<Cub>>,
    torch: OnceCell<Result<Torch>>,
}

impl Peers {
    pub fn new(stream: &Arc<CudaStream>) -> Self {
        Self {
            stream: Arc::clone(stream),
            cublaslt: OnceCell::new(),
            cusparse: OnceCell::new(),
            cub: OnceCell::new(),
            torch: OnceCell::new(),
        }
    }

    pub fn cublaslt(&self) -> Result<&CublasLt> {
        loaded(&self.cublaslt, || CublasLt::load(&self.stream))
    }

    pub fn cusparse(&self) -> Result<&Cusparse> {
        loaded(&self.cusparse, || Cusparse::load(&self.stream))
    }

    pub fn cub(&self) -> Result<&Cub> {
        loaded(&self.cub, Cub::load)
    }

    pub fn torch(&self) -> Result<&Torch> {
        loaded(&self.torch, || Torch::find(self.stream.context().ordinal()))
    }
}

fn loaded<T>(cell: &OnceCell<Result<T>>, load: impl FnOnce() -> Result<T>) -> Result<&T> {
    cell.get_or_init(load).as_ref().map_err(|reason| anyhow!("{reason:#}"))
}
