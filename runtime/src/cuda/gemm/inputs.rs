//! The two ways to give a call its operands: as buffers, and as raw addresses.

use std::fmt;

use cudarc::driver::CudaStream;
use cudarc::driver::sys::CUdeviceptr;
use tilebake_dispatch::internal::{Binding, Bindings};

use crate::cuda::memory::Buffer;
use crate::{AnyFactor, Element, Factor, Groups, Input, Operand, Packed, RawGroups, RowIndices};

/// All that a call reads, for [`Plan::run_with`](crate::Plan::run_with). It is checked at the call.
///
/// ```
/// use tilebake::Inputs;
///
/// #[tilebake::gemm_kernels(
///     arch = "sm80",
///     dtype = "f32",
///     layouts = "nt",
///     tiles = [32x32x8],
///     epilogue = |acc, bias: PerColumn, s: Scalar| relu(acc + bias) * s,
/// )]
/// mod kernels {}
///
/// fn main() -> Result<(), Box<dyn std::error::Error>> {
/// #   tilebake_emulator::install(tilebake_emulator::Model::A100)?;
///     let ctx = tilebake::context(0)?;
///     let stream = ctx.default_stream();
///     let plan = kernels::SET.load(&ctx)?.plan(kernels::GEMM.with_m(1).with_n(2).with_k(1))?;
///
///     let x = stream.clone_htod(&[3.0f32])?;
///     let w = stream.clone_htod(&[1.0f32, -1.0])?;
///     let bias = stream.clone_htod(&[1.0f32, 1.0])?;
///     let mut y = stream.alloc_zeros::<f32>(2)?;
///
///     let inputs = Inputs::new(&x, &w).with("bias", &bias).with_scalar("s", 0.5);
///     plan.run_with(&stream, &mut plan.workspace(&stream)?, inputs, &mut y)?;
///     assert_eq!(stream.clone_dtoh(&y)?, [2.0, 0.0]);
///     Ok(())
/// }
/// ```
#[derive(Clone, Copy)]
#[must_use]
pub struct Inputs<'a>(pub(super) Bindings<&'a dyn Buffer>);

impl<'a> Inputs<'a> {
    /// For D = alpha A B + beta D.
    pub fn new<T: Element>(a: &'a impl Factor<T>, b: &'a impl Factor<T>) -> Self {
        Self(Bindings::EMPTY)
            .with_factor([Operand::A, Operand::ScaleA], a)
            .with_factor([Operand::B, Operand::ScaleB], b)
    }

    /// Reads C from a buffer of its own, with C's pitch and strides.
    pub fn with_c<T: Element>(self, c: &'a impl Input<T>) -> Self {
        Self(self.0.with(Operand::C, c))
    }

    /// Gives the B of an epilogue's second product.
    pub fn with_second(self, b: &'a impl AnyFactor) -> Self {
        self.with_factor([Operand::SecondB, Operand::SecondScaleB], b)
    }

    /// Gives the epilogue's `PerRow`, `PerColumn` or `Matrix` of this name.
    pub fn with<T: Element>(self, name: &'static str, buffer: &'a impl Input<T>) -> Self {
        Self(self.0.with_named(name, Binding::Buffer(buffer)))
    }

    /// Gives the epilogue's `Scalar` of this name. It is rounded to the scalar's type.
    pub fn with_scalar(self, name: &'static str, value: impl Into<f64>) -> Self {
        Self(self.0.with_named(name, Binding::Scalar(value.into())))
    }

    /// Gives the table for a product with indexed rows.
    pub fn with_rows(self, rows: &'a RowIndices) -> Self {
        Self(self.0.with(Operand::RowIndices, rows))
    }

    /// The same from a buffer of m indices that nothing has checked, such as one that a kernel wrote.
    ///
    /// A row whose index is negative or past the rows of D is skipped. If an index stands twice, each
    /// element of that row comes from either, and not from the same one on every run.
    pub fn with_device_rows(self, table: &'a impl Input<i32>) -> Self {
        Self(self.0.with(Operand::RowIndices, table))
    }

    /// Gives the offsets or the routing of a grouped product.
    pub fn with_groups(self, groups: &'a Groups) -> Self {
        Self(self.0.with_groups(groups, groups.table))
    }

    fn with_factor(mut self, [values, scales]: [Operand; 2], factor: &'a impl AnyFactor) -> Self {
        self.0 = self.0.with(values, factor.values());
        if let Some(buffer) = factor.scales() {
            self.0 = self.0.with(scales, buffer);
        }
        self
    }
}

impl fmt::Debug for Inputs<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Inputs").finish_non_exhaustive()
    }
}

/// The device addresses of a product's operands, for [`Plan::run_raw`](crate::Plan::run_raw).
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Pointers(pub(crate) Bindings<CUdeviceptr>);

impl Pointers {
    /// For D = alpha A B + beta D.
    pub const fn new(a: CUdeviceptr, b: CUdeviceptr, d: CUdeviceptr) -> Self {
        Self(Bindings::EMPTY.with(Operand::A, a).with(Operand::B, b).with(Operand::D, d))
    }

    /// The same with quantised weights. `stream` first waits for their upload, so call this before a
    /// capture begins.
    pub fn packed(stream: &CudaStream, a: CUdeviceptr, b: &Packed, d: CUdeviceptr) -> Self {
        Self(Self::new(a, b.address(stream), d).0.with_sorted_weights(b.is_sorted()))
    }

    /// Reads C from an address of its own, with C's pitch and strides.
    pub const fn with_c(self, c: CUdeviceptr) -> Self {
        Self(self.0.with(Operand::C, c))
    }

    /// Gives the scales of A and of B.
    pub const fn with_scales(self, a: CUdeviceptr, b: CUdeviceptr) -> Self {
        Self(self.0.with(Operand::ScaleA, a).with(Operand::ScaleB, b))
    }

    /// Gives the B of an epilogue's second product.
    pub const fn with_second(self, b: CUdeviceptr) -> Self {
        Self(self.0.with(Operand::SecondB, b))
    }

    /// Gives the scales of the second B.
    pub const fn with_second_scales(self, scales: CUdeviceptr) -> Self {
        Self(self.0.with(Operand::SecondScaleB, scales))
    }

    /// Gives the epilogue's `PerRow`, `PerColumn` or `Matrix` of this name.
    pub fn with(self, name: &'static str, address: CUdeviceptr) -> Self {
        Self(self.0.with_named(name, Binding::Buffer(address)))
    }

    /// Gives the epilogue's `Scalar` of this name. It is rounded to the scalar's type.
    pub fn with_scalar(self, name: &'static str, value: impl Into<f64>) -> Self {
        Self(self.0.with_named(name, Binding::Scalar(value.into())))
    }

    /// Gives the offsets or the routing of a grouped product.
    pub const fn with_groups(self, groups: RawGroups) -> Self {
        Self(self.0.with_groups(groups.address, groups.table))
    }

    /// Gives the table for a product with indexed rows: m of `u32`. One outside D skips its row.
    pub const fn with_rows(self, table: CUdeviceptr) -> Self {
        Self(self.0.with(Operand::RowIndices, table))
    }
}
