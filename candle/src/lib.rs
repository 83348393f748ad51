//! [candle](https://docs.rs/candle-core)'s linear layers, quantised layers and attention, on
//! tilebake's kernels. They are for inference.
//!
//! ```
//! use candle_core::{DType, Device, Module, Tensor};
//! use tilebake_candle::Linear;
//!
//! let weight = Tensor::ones((8, 64), DType::BF16, &Device::Cpu)?;
//! let x = Tensor::ones((2, 5, 64), DType::BF16, &Device::Cpu)?;
//! let y = Linear::new(weight, None)?.forward(&x)?;
//! assert_eq!(y.to_dtype(DType::F32)?.to_vec3::<f32>()?, [[[64.0; 8]; 5]; 2]);
//! # Ok::<(), candle_core::Error>(())
//! ```
//!
//! [`Linear`] replaces `candle_nn::Linear`, and [`QMatMul`] replaces candle's type of that name.
//! [`Attention`] replaces the two products and the softmax between them. On the CPU they work with no
//! setup. [`Kernels`] gives them a set that the program has baked, which CUDA tensors need.

mod attention;
mod cpu;
#[cfg(feature = "cuda")]
mod cuda;
mod dtype;
mod kernels;
mod linear;
mod product;
mod quantised;
mod target;
mod views;

pub use attention::{Attention, Mask};
pub use kernels::Kernels;
pub use linear::{Linear, linear, linear_b, linear_no_bias};
pub use quantised::QMatMul;
pub use tilebake::Math;
pub use tilebake::cpu::Pool;

/// Makes the programs of the manual's page doctests. One of them needs a GPU.
#[cfg(all(doctest, feature = "cuda"))]
#[doc = include_str!("../../docs/frameworks.md")]
struct Page;
