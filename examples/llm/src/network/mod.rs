//! A Llama network, written once for the GPU and the CPU.

mod checkpoint;
pub mod config;
mod model;
mod weights;

/// What build.rs has declared and baked.
#[allow(missing_docs, dead_code)]
pub mod kernels {
    tilebake::include_kernels!();
}

pub use checkpoint::Checkpoint;
pub use model::Model;
