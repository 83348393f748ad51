//! The peer. cudarc's own wrapper asks the heuristic on every call, which would not be fair to it.

mod ffi;
mod find;

use std::ffi::{CStr, c_int};
use std::ptr;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use cudarc::driver::{CudaSlice, CudaStream, DevicePtr};
use tilebake::{DType, Gemm, Math, Operand, Scaling};

pub use self::ffi::Algorithm;
use self::ffi::{Api, Handle, HeuristicResult, Status};
use super::operands::Addresses;

/// Twice what NVIDIA recommends for Hopper and Blackwell.
const WORKSPACE_BYTES: usize = 64 << 20;
/// How many algorithms the heuristic is asked for.
const CANDIDATES: usize = 32;

/// One of the library's objects, destroyed on drop.
struct Owned {
    handle: Handle,
    destroy: unsafe extern "C" fn(Handle) -> Status,
}

impl Drop for Owned {
    fn drop(&mut self) {
        // SAFETY: the handle is live and of the kind that `destroy` takes. Every `Owned` borrows
        // from, or is dropped before, the `Api` that keeps the function loaded.
        unsafe { (self.destroy)(self.handle) };
    }
}

impl Api {
    fn check(&self, status: Status, call: &str) -> Result<()> {
        if status == ffi::SUCCESS {
            return Ok(());
        }
        // SAFETY: it takes any status, and returns a static C string or null.
        let name = unsafe { (self.status_name)(status).as_ref().map(|name| CStr::from_ptr(name)) };
        bail!(
            "{call} returned {}",
            name.map_or(status.to_string(), |name| name.to_string_lossy().into_owned())
        )
    }

    fn own(
        &self,
        call: &str,
        create: impl FnOnce(*mut Handle) -> Status,
        destroy: unsafe extern "C" fn(Handle) -> Status,
    ) -> Result<Owned> {
        let mut handle = ptr::null_mut();
        self.check(create(&raw mut handle), call)?;
        Ok(Owned { handle, destroy })
    }

    /// A row-major matrix is its own transpose in column-major order, which is cuBLASLt's.
    fn layout(&self, gemm: &Gemm, operand: Operand) -> Result<Owned> {
        let storage = gemm.storage(operand);
        let dtype = match storage.dtype {
            DType::F16 => ffi::R_16F,
            DType::Bf16 => ffi::R_16BF,
            DType::F32 => ffi::R_32F,
            DType::E4m3 => ffi::R_8F_E4M3,
            DType::E5m2 => ffi::R_8F_E5M2,
            DType::I8 => ffi::R_8I,
            DType::I32 => ffi::R_32I,
            other => bail!("we have no binding for {other}"),
        };
        let (rows, columns, leading) =
            (storage.columns as u64, storage.rows as u64, storage.pitch as i64);
        // SAFETY: `out` points to a live handle, and the rest are plain values.
        let create = |out| unsafe { (self.layout_create)(out, dtype, rows, columns, leading) };
        let layout = self.own("cublasLtMatrixLayoutCreate", create, self.layout_destroy)?;
        let ([outer, inner], [_, stride]) = (storage.batches, storage.strides);
        ensure!(outer == 1, "cuBLASLt has only one batch dimension");
        if inner > 1 {
            self.set(self.layout_set, &layout, ffi::LAYOUT_BATCH_COUNT, i32::try_from(inner)?)?;
            self.set(self.layout_set, &layout, ffi::LAYOUT_BATCH_STRIDE, i64::try_from(stride)?)?;
        }
        Ok(layout)
    }

    /// So D's transpose is computed, as that of B times that of A: our B is the library's A.
    fn description(&self, gemm: &Gemm) -> Result<Owned> {
        ensure!(gemm.scaling() == Scaling::None, "we have no binding for scales");
        let (compute, scale) = match (gemm.output(), gemm.math()) {
            (DType::I32, _) => (ffi::COMPUTE_32I, ffi::R_32I),
            (_, Math::Tf32) => (ffi::COMPUTE_32F_FAST_TF32, ffi::R_32F),
            _ => (ffi::COMPUTE_32F, ffi::R_32F),
        };
        // SAFETY: `out` points to a live handle, and the rest are plain values.
        let create = |out| unsafe { (self.desc_create)(out, compute, scale) };
        let description = self.own("cublasLtMatmulDescCreate", create, self.desc_destroy)?;
        let layout = gemm.layout();
        self.set(self.desc_set, &description, ffi::DESC_TRANSA, i32::from(layout.transposes_b()))?;
        self.set(self.desc_set, &description, ffi::DESC_TRANSB, i32::from(layout.transposes_a()))?;
        if gemm.dtype().is_fp8() {
            let fast = i8::from(gemm.math() == Math::FastAccumulation);
            self.set(self.desc_set, &description, ffi::DESC_FAST_ACCUM, fast)?;
        }
        Ok(description)
    }

    fn preference(&self, gemm: &Gemm) -> Result<Owned> {
        // SAFETY: `out` points to a live handle.
        let create = |out| unsafe { (self.preference_create)(out) };
        let preference =
            self.own("cublasLtMatmulPreferenceCreate", create, self.preference_destroy)?;
        // We sum in 32 bits throughout, so it may not add up a split K in 16 bits either.
        let reductions = match gemm.output() {
            DType::F32 | DType::I32 => ffi::REDUCE_IN_ANY_TYPE,
            _ => ffi::REDUCE_IN_COMPUTE_TYPE,
        };
        self.set(self.preference_set, &preference, ffi::PREF_REDUCTION_SCHEME_MASK, reductions)?;
        self.set(
            self.preference_set,
            &preference,
            ffi::PREF_MAX_WORKSPACE_BYTES,
            WORKSPACE_BYTES as u64,
        )?;
        Ok(preference)
    }

    fn set<V>(
        &self,
        setter: unsafe extern "C" fn(Handle, c_int, *const std::ffi::c_void, usize) -> Status,
        object: &Owned,
        attribute: c_int,
        value: V,
    ) -> Result<()> {
        // SAFETY: callers pair a setter with its kind of object, and the size is that of the value.
        let status =
            unsafe { setter(object.handle, attribute, (&raw const value).cast(), size_of::<V>()) };
        self.check(status, &format!("setting attribute {attribute}"))
    }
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
        let library = find::open(tilebake::describe(stream.context())?.driver())?;
        let api = Api::new(library).context("the library is not cuBLASLt")?;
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
        let usable =
            results.iter().take(count as usize).filter(|result| result.state == ffi::SUCCESS);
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
        let bits = |scalar: f64| match self.gemm.output() {
            DType::I32 => (scalar as i32).cast_unsigned(),
            _ => (scalar as f32).to_bits(),
        };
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
