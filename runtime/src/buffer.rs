//! The buffers that a plan takes, and the checks that keep a kernel inside them.

use cudarc::driver::sys::CUdeviceptr;
use cudarc::driver::{
    CudaContext, CudaSlice, CudaView, CudaViewMut, DevicePtr, DevicePtrMut, DeviceSlice,
};

use crate::{DType, Error, Gemm, Operand};

/// Anyone can implement cudarc's pointer traits with safe code, and report any address and length.
/// So only cudarc's own buffers are taken.
mod sealed {
    pub trait Sealed {}

    /// The buffers behind a factor.
    pub trait Parts<T> {
        fn values(&self) -> &impl super::Input<T>;
        fn scales(&self) -> Option<&impl super::Input<f32>>;
    }
}

/// A type that matrices can hold.
pub trait Element: sealed::Sealed + Copy {
    /// Its name in a [`Gemm`].
    const DTYPE: DType;
}

macro_rules! elements {
    ($($type:ty => $dtype:ident),*) => {$(
        impl sealed::Sealed for $type {}
        impl Element for $type {
            const DTYPE: DType = DType::$dtype;
        }
    )*};
}

elements!(half::f16 => F16, half::bf16 => Bf16, f32 => F32, i8 => I8, i32 => I32);
elements!(float8::F8E4M3 => E4m3, float8::F8E5M2 => E5m2);

/// Device memory to read: a `CudaSlice`, `CudaView` or `CudaViewMut`.
pub trait Input<T>: DevicePtr<T> + sealed::Sealed {}

/// Device memory to write: a `CudaSlice` or `CudaViewMut`.
pub trait Output<T>: DevicePtrMut<T> + sealed::Sealed {}

impl<T> sealed::Sealed for CudaSlice<T> {}
impl<T> sealed::Sealed for CudaView<'_, T> {}
impl<T> sealed::Sealed for CudaViewMut<'_, T> {}
impl<T> Input<T> for CudaSlice<T> {}
impl<T> Input<T> for CudaView<'_, T> {}
impl<T> Input<T> for CudaViewMut<'_, T> {}
impl<T> Output<T> for CudaSlice<T> {}
impl<T> Output<T> for CudaViewMut<'_, T> {}

/// A or B: an [`Input`], or for a product with a [`Scaling`](crate::Scaling), a [`Scaled`] one.
pub trait Factor<T>: sealed::Parts<T> {}

impl<T, F: sealed::Parts<T>> Factor<T> for F {}

/// An fp8 matrix and its scales, as in `plan.run(.., &Scaled(&x, &x_scales), ..)`.
#[derive(Debug)]
pub struct Scaled<'a, V, S>(pub &'a V, pub &'a S);

impl<T, V: Input<T>, S: Input<f32>> sealed::Parts<T> for Scaled<'_, V, S> {
    fn values(&self) -> &impl Input<T> {
        self.0
    }

    fn scales(&self) -> Option<&impl Input<f32>> {
        Some(self.1)
    }
}

macro_rules! unscaled {
    ($($buffer:ty),*) => {$(
        impl<T> sealed::Parts<T> for $buffer {
            fn values(&self) -> &impl Input<T> {
                self
            }

            fn scales(&self) -> Option<&impl Input<f32>> {
                None::<&CudaSlice<f32>>
            }
        }
    )*};
}

unscaled!(CudaSlice<T>, CudaView<'_, T>, CudaViewMut<'_, T>);

/// Checks that a buffer has the type, length and context that `operand` needs.
pub(crate) fn check<T: Element>(
    gemm: &Gemm,
    context: &CudaContext,
    operand: Operand,
    buffer: &impl DeviceSlice<T>,
) -> Result<(), Error> {
    let storage = gemm.storage(operand);
    if T::DTYPE != storage.dtype {
        Err(Error::WrongType { operand, expected: storage.dtype, found: T::DTYPE })
    } else if (buffer.len() as u64) < storage.span() {
        Err(Error::ShortBuffer { operand, needed: storage.span(), found: buffer.len() })
    } else if **buffer.stream().context() != *context {
        Err(Error::ForeignBuffer { operand })
    } else {
        Ok(())
    }
}

/// The device addresses of a product's operands, for [`Plan::run_raw`](crate::Plan::run_raw).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Pointers {
    pub(crate) a: CUdeviceptr,
    pub(crate) b: CUdeviceptr,
    pub(crate) c: Option<CUdeviceptr>,
    pub(crate) d: CUdeviceptr,
    pub(crate) scales: [Option<CUdeviceptr>; 2],
}

impl Pointers {
    /// For D = alpha A B + beta D.
    pub const fn new(a: CUdeviceptr, b: CUdeviceptr, d: CUdeviceptr) -> Self {
        Self { a, b, c: None, d, scales: [None; 2] }
    }

    /// Reads C from an address of its own, with C's pitch and strides.
    pub const fn with_c(self, c: CUdeviceptr) -> Self {
        Self { c: Some(c), ..self }
    }

    /// Gives the scales of A and of B.
    pub const fn with_scales(self, a: CUdeviceptr, b: CUdeviceptr) -> Self {
        Self { scales: [Some(a), Some(b)], ..self }
    }
}
