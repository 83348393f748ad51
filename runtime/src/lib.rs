//! GPU matrix kernels that are baked into your binary at compile time. The build needs no CUDA
//! toolkit, and the machine that runs it needs only the NVIDIA driver.
//!
//! ```
//! use tilebake::{DType, Gemm, Layout, bf16};
//!
//! #[tilebake::gemm_kernels(arch = "sm80", dtype = "bf16", layouts = "nt", tiles = [64x64x32])]
//! mod kernels {}
//!
//! fn main() -> Result<(), Box<dyn std::error::Error>> {
//! #   tilebake_emulator::install(tilebake_emulator::Model::A100)?;
//!     let ctx = tilebake::context(0)?;
//!     let stream = ctx.default_stream();
//!     let gpu = kernels::SET.load(&ctx)?;
//!     let mut scratch = gpu.workspace(&stream)?;
//!
//!     let x = stream.clone_htod(&vec![bf16::ONE; 8 * 256])?;
//!     let w = stream.clone_htod(&vec![bf16::ONE; 128 * 256])?;
//!     let mut y = stream.alloc_zeros::<bf16>(8 * 128)?;
//!
//!     let linear = gpu.plan(Gemm::new(8, 128, 256, DType::Bf16, Layout::NT))?;
//!     linear.run(&stream, &mut scratch, &x, &w, &mut y)?;
//!     assert_eq!(stream.clone_dtoh(&y)?, [bf16::from_f32(256.0); 8 * 128]);
//!     Ok(())
//! }
//! ```
//!
//! A [`KernelSet`] is the static table. Loading it on a context gives a [`Gpu`], which turns a
//! [`Gemm`] into a [`Plan`] to run any number of times. A [`Choice`] is a selection made in a
//! constant: it keeps only its own kernel in the binary. [`Candidates`] shows what else could run a
//! product, and an [`OnlineTuner`] lets live calls decide between them.
//!
//! The same set can hold fused attention, elementwise transforms and sparse products: see
//! [`AttentionPlan`], [`TransformPlan`] and [`SpmvPlan`].
//! With the `cpu` feature, `arch = "cpu"` bakes products for the `cpu` module.
//!
//! A whole model is best written on a [`target::Target`], which is either of the two and records graphs.

#![warn(clippy::wildcard_enum_match_arm)]

#[cfg(feature = "cuda")]
mod cuda;
mod features;
pub mod target;

#[cfg(feature = "cuda")]
pub use cuda::*;
pub use half::{bf16, f16};
#[cfg(feature = "cpu")]
#[doc(inline)]
pub use tilebake_cpu as cpu;
pub use tilebake_dispatch::{
    Arch, ArgumentError, Attention, AttentionAlgorithm, AttentionKernel, Basis, Bound,
    CacheStrides, Capability, CudaVersion, DType, Device, Epilogue, Estimate, Form, Gemm, Group,
    InPlace, InvalidAttention, InvalidBatch, InvalidGemm, InvalidTransform, Kernel, Layout,
    LookupKernel, Math, Mismatch, Operand, Parameter, Pattern, PtxVersion, Role, Routing,
    RoutingKernel, Scaling, SelectError, Split, Spmv, SpmvAlgorithm, SpmvKernel, Tile, TileOrder,
    Transform, TransformAlgorithm, TransformKernel, Weights,
};
#[cfg(feature = "macros")]
pub use tilebake_macros::{
    attention_kernels, gemm_kernels, lookup_kernels, routing_kernels, spmv_kernels,
    transform_kernels,
};
pub use tilebake_weights::{
    Csr, CsrIndex, CsrValue, Floats, GlobalScale, Gptq, GptqVersion, InvalidCsr, InvalidWeights,
    Quantised,
};

/// For generated code and the command line. Not a stable interface.
#[doc(hidden)]
pub mod __private {
    pub use core::option::Option::{None, Some};

    pub use tilebake_dispatch::internal::{
        Aligned, AttentionOperand, Blocking, Code, Cubin, EpilogueSpec, Expression, GemmConfig,
        GpuKey, IndexEntry, KernelTable, Lookup, Method, OutputSpec, Partition, Placement, Policy,
        Router, Routing, RoutingKernel, RoutingStep, Schedule, Shape, Signature, TunedEntry,
        Variant, Workload,
    };
    pub use tilebake_dispatch::{
        __generated, Arch, Attention, AttentionAlgorithm, AttentionKernel, Basis, Capability,
        CudaVersion, DType, Epilogue, Form, Group, Kernel, Layout, LookupKernel, Math, Parameter,
        PtxVersion, Role, Scaling, Split, Spmv, SpmvAlgorithm, SpmvKernel, Tile, TileOrder,
        Transform, TransformAlgorithm, TransformKernel, Weights,
    };

    #[cfg(feature = "cuda")]
    pub use crate::cuda::hooks::*;
}

/// Fills a module with the kernels that `tilebake_build::bake` baked in `build.rs`.
///
/// The module gains `SET`, the functions that select from it, and a constant for each entry, apart from
/// a plain GEMM that has neither a `name` nor `shapes`.
///
/// If the script bakes several manifests, give the file name of one: `include_kernels!("decode.toml")`.
#[macro_export]
macro_rules! include_kernels {
    () => {
        use $crate::__root as __tilebake;
        ::core::include!(::core::concat!($crate::__out_dir!(), "/tilebake.rs"));
    };
    ($manifest:literal) => {
        use $crate::__root as __tilebake;
        ::core::include!(::core::concat!($crate::__out_dir!(), "/tilebake/", $manifest, ".rs"));
    };
}

// Rust 1.94 cannot import `$crate` itself.
#[doc(hidden)]
pub use crate as __root;

#[doc(hidden)]
#[macro_export]
macro_rules! __out_dir {
    () => {
        ::core::env!(
            "OUT_DIR",
            "add a build.rs that calls `tilebake_build::bake(\"kernels.toml\")`"
        )
    };
}
