//! A product in the library's terms.

use std::ffi::c_int;

use anyhow::{Result, ensure};
use tilebake::{DType, Gemm, Math, Operand, Scaling};
use tilebake_host::reference::number::working_type;

use super::WORKSPACE_BYTES;
use super::ffi::{self, Api};
use crate::peers::library::{Calls, Handle, Owned, Status, data_type};

impl Api {
    /// A row-major matrix is its own transpose in column-major order, which is cuBLASLt's.
    pub fn layout(&self, gemm: &Gemm, operand: Operand) -> Result<Owned> {
        let storage = gemm.storage(operand);
        let dtype = data_type(storage.format.dtype())?;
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
    pub fn description(&self, gemm: &Gemm) -> Result<Owned> {
        ensure!(gemm.scaling() == Scaling::None, "we have no binding for scales");
        let scale = working_type(gemm.output());
        let compute = if scale == DType::I32 {
            ffi::COMPUTE_32I
        } else if scale == DType::F64 {
            ffi::COMPUTE_64F
        } else if gemm.math() == Math::Tf32 {
            ffi::COMPUTE_32F_FAST_TF32
        } else {
            ffi::COMPUTE_32F
        };
        let scale = data_type(scale)?;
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

    pub fn preference(&self, gemm: &Gemm) -> Result<Owned> {
        // SAFETY: `out` points to a live handle.
        let create = |out| unsafe { (self.preference_create)(out) };
        let preference =
            self.own("cublasLtMatmulPreferenceCreate", create, self.preference_destroy)?;
        // We sum in 32 bits or more, so it may not add up a split K in 16 bits either.
        let reductions = if gemm.output().bytes() >= 4 {
            ffi::REDUCE_IN_ANY_TYPE
        } else {
            ffi::REDUCE_IN_COMPUTE_TYPE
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
