//! The peer for GEMM. cudarc's own wrapper asks the heuristic on every call, which would not be fair to it.

mod descriptors;
mod ffi;
mod tiles;

use std::ffi::c_int;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use cudarc::driver::{CudaSlice, CudaStream, DevicePtr};
use tilebake::{CudaVersion, Gemm, Operand};
use tilebake_host::reference::number::{encode, working_type};

pub use self::ffi::Algorithm;
use self::ffi::{Api, HeuristicResult};
use super::library::{Calls, Owned, SUCCESS, Search};

/// Twice what NVIDIA recommends for Hopper and Blackwell.
const WORKSPACE_BYTES: usize = 64 << 20;
/// How many algorithms the heuristic is asked for.
const CANDIDATES: usize = 32;

/// The operands of one launch.
#[derive(Clone, Copy)]
pub struct Addresses {
    pub a: u64,
    pub b: u64,
    pub d: u64,
}

/// The library, with its handle and workspace on one stream.
pub struct CublasLt {
    // Dropped in this order.
    handle: Owned,
    api: Api,
    workspace: CudaSlice<u8>,
    /// Taken once: asking cudarc again would record an event, which breaks a capture.
    workspace_address: u64,
}

impl CublasLt {
    pub fn load(stream: &Arc<CudaStream>) -> Result<Self> {
        let driver = tilebake::describe(stream.context())?.driver();
        let mut majors = vec![13, 12];
        majors.retain(|&major| driver.is_none_or(|own| own >= CudaVersion::new(major, 0)));
        let search = Search {
            name: "cuBLASLt",
            setting: "TILEBAKE_CUBLASLT",
            stem: "cublasLt",
            majors: &majors,
            wheel: "cublas",
        };
        let api =
            search.open(|library| Api::new(library).context("the library is not cuBLASLt"))?;
        let workspace = stream.alloc_zeros(WORKSPACE_BYTES)?;
        let workspace_address = workspace.device_ptr(stream).0;
        // The handle belongs to whichever context is current.
        stream.context().bind_to_thread()?;
        // SAFETY: `out` points to a live handle.
        let handle = api.own("cublasLtCreate", |out| unsafe { (api.create)(out) }, api.destroy)?;
        Ok(Self { handle, api, workspace, workspace_address })
    }

    /// Such as `cuBLASLt 13.0.2`.
    pub fn name(&self) -> String {
        // SAFETY: it takes nothing and returns a number.
        let version = unsafe { (self.api.version)() };
        format!("cuBLASLt {}.{}.{}", version / 10000, version / 100 % 100, version % 100)
    }

    /// Such as `algorithm 66, tile 8x64, split 1`. The tile is m by n, as ours are.
    pub fn describe(&self, algorithm: &Algorithm) -> Result<String> {
        let get = |attribute| {
            let (mut value, mut written) = (0u32, 0);
            // SAFETY: the algorithm is the heuristic's, and both outputs are live and of these sizes.
            let status = unsafe {
                let place = (&raw mut value).cast();
                (self.api.algorithm_get)(algorithm, attribute, place, 4, &raw mut written)
            };
            self.api.check(status, "cublasLtMatmulAlgoConfigGetAttribute").map(|()| value)
        };
        let (id, tile, split) = (get(ffi::ALGO_ID)?, get(ffi::ALGO_TILE)?, get(ffi::ALGO_SPLIT)?);
        let tile = tiles::sides(tile).map_or(format!("#{tile}"), |[n, m]| format!("{m}x{n}"));
        Ok(format!("algorithm {id}, tile {tile}, split {}", split.cast_signed()))
    }

    /// Describes a product once, for any number of launches.
    pub fn prepare(&self, gemm: Gemm) -> Result<Matmul<'_>> {
        let layout = |operand| self.api.layout(&gemm, operand);
        Ok(Matmul {
            library: self,
            gemm,
            description: self.api.description(&gemm)?,
            layouts: [layout(Operand::B)?, layout(Operand::A)?, layout(Operand::D)?],
        })
    }
}

/// One product, as the library describes it.
pub struct Matmul<'a> {
    library: &'a CublasLt,
    gemm: Gemm,
    description: Owned,
    /// Of the library's A, its B, and both C and D.
    layouts: [Owned; 3],
}

impl Matmul<'_> {
    /// What the heuristic offers, in its order of preference. There is at least one.
    pub fn algorithms(&self) -> Result<Vec<Algorithm>> {
        let CublasLt { api, handle, .. } = self.library;
        let preference = api.preference(&self.gemm)?;
        let [first, second, output] = self.layouts.each_ref().map(|layout| layout.handle);
        let (mut results, mut count) = ([HeuristicResult::default(); CANDIDATES], 0);
        // SAFETY: every handle is live, and the array has room for the count that we ask for.
        let status = unsafe {
            (api.heuristic)(
                handle.handle,
                self.description.handle,
                first,
                second,
                output,
                output,
                preference.handle,
                CANDIDATES as c_int,
                results.as_mut_ptr(),
                &raw mut count,
            )
        };
        if status == ffi::NOT_SUPPORTED {
            count = 0;
        } else {
            api.check(status, "cublasLtMatmulAlgoGetHeuristic")?;
        }
        let usable = results.iter().take(count as usize).filter(|result| result.state == SUCCESS);
        let algorithms: Vec<_> = usable.map(|result| result.algorithm).collect();
        ensure!(!algorithms.is_empty(), "cuBLASLt has no algorithm for it");
        Ok(algorithms)
    }

    /// Enqueues the product on the stream that the library was loaded with.
    ///
    /// # Safety
    ///
    /// The addresses are those of the product's operands, on multiples of 256 bytes, and stay
    /// allocated until the work has run.
    pub unsafe fn launch(
        &self,
        algorithm: &Algorithm,
        Addresses { a, b, d }: Addresses,
    ) -> Result<()> {
        let CublasLt { api, handle, workspace, workspace_address } = self.library;
        let [first, second, output] = self.layouts.each_ref().map(|layout| layout.handle);
        // The library reads as many bytes as its scale type has, which are the low ones.
        let bits = |scalar| encode(working_type(self.gemm.output()), scalar);
        let (alpha, beta) = (bits(self.gemm.alpha()), bits(self.gemm.beta()));
        // SAFETY: the caller vouches for the operands. The handles and workspace live as long as
        // `self`, and the scales are read from the host before the call returns.
        let status = unsafe {
            (api.matmul)(
                handle.handle,
                self.description.handle,
                (&raw const alpha).cast(),
                b,
                first,
                a,
                second,
                (&raw const beta).cast(),
                d,
                output,
                d,
                output,
                algorithm,
                *workspace_address,
                workspace.len(),
                workspace.stream().cu_stream(),
            )
        };
        api.check(status, "cublasLtMatmul")
    }
}
