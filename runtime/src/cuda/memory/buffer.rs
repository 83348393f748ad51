//! The buffers that a plan takes.

use cudarc::driver::sys::CUdeviceptr;
use cudarc::driver::{
    CudaContext, CudaSlice, CudaStream, CudaView, CudaViewMut, DevicePtr, DevicePtrMut, DeviceRepr,
    DeviceSlice, ValidAsZeroBits,
};

use self::sealed::{Buffer, BufferMut};
use crate::DType;
use crate::cuda::memory::order::Use;

/// Anyone can implement cudarc's pointer traits with safe code, and report any address and length.
/// So only cudarc's own buffers are taken.
pub(crate) mod sealed {
    use tilebake_dispatch::internal::Contents;

    use super::{CUdeviceptr, CudaContext, CudaStream, DType, Use};

    pub trait Sealed {}

    /// Device memory of any type.
    pub trait Buffer {
        fn dtype(&self) -> DType;
        fn elements(&self) -> usize;
        fn contents(&self) -> Contents {
            Contents::Elements { dtype: self.dtype(), len: self.elements() }
        }
        /// The stream that allocated it, and that will free it.
        fn home(&self) -> &CudaStream;
        fn context(&self) -> &CudaContext {
            self.home().context()
        }
        /// Makes the stream wait for its earlier writes. Dropping the guard records this use.
        fn read_on<'a>(&'a self, stream: &'a CudaStream) -> (CUdeviceptr, Use<'a>);
    }

    /// The same, to write.
    pub trait BufferMut: Buffer {
        /// Makes the stream wait for all its earlier uses. Dropping the guard records this one.
        fn write_on<'a>(&'a mut self, stream: &'a CudaStream) -> (CUdeviceptr, Use<'a>);
    }

    /// The buffers behind a factor.
    pub trait Parts {
        fn values(&self) -> &dyn Buffer;
        fn scales(&self) -> Option<&dyn Buffer>;
    }
}

/// A type that buffers can hold. Generic code needs no other bound to allocate, copy and share them.
pub trait Element:
    sealed::Sealed + Copy + DeviceRepr + ValidAsZeroBits + Send + Sync + 'static
{
    /// Its name in a [`Gemm`](crate::Gemm).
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

elements!(half::f16 => F16, half::bf16 => Bf16, f32 => F32, f64 => F64, i8 => I8, i32 => I32);
elements!(i64 => I64, u8 => U8, u32 => U32, float8::F8E4M3 => E4m3, float8::F8E5M2 => E5m2);

/// Device memory to read: a `CudaSlice`, `CudaView` or `CudaViewMut`.
pub trait Input<T>: DevicePtr<T> + Buffer {}

/// Device memory to write: a `CudaSlice` or `CudaViewMut`.
pub trait Output<T>: DevicePtrMut<T> + BufferMut {}

macro_rules! outputs {
    ($($buffer:ty),*) => {$(
        impl<T: Element> Output<T> for $buffer {}

        impl<T: Element> BufferMut for $buffer {
            fn write_on<'a>(&'a mut self, stream: &'a CudaStream) -> (CUdeviceptr, Use<'a>) {
                Use::write(self, stream)
            }
        }
    )*};
}

outputs!(CudaSlice<T>, CudaViewMut<'_, T>);

/// A or B: an [`Input`], or for a product with a [`Scaling`](crate::Scaling), a [`Scaled`] one.
/// Only B can be [`Packed`](crate::Packed) weights.
pub trait Factor<T>: AnyFactor {}

/// A [`Factor`] of whichever type.
pub trait AnyFactor: sealed::Parts {}

impl<F: sealed::Parts> AnyFactor for F {}

/// An 8-bit matrix and its scales, as in `plan.run(.., &Scaled(&x, &x_scales), ..)`.
#[derive(Debug)]
pub struct Scaled<'a, V, S>(pub &'a V, pub &'a S);

impl<T, V: Input<T>, S: Input<f32>> Factor<T> for Scaled<'_, V, S> {}

impl<V: Buffer, S: Input<f32>> sealed::Parts for Scaled<'_, V, S> {
    fn values(&self) -> &dyn Buffer {
        self.0
    }

    fn scales(&self) -> Option<&dyn Buffer> {
        Some(self.1)
    }
}

macro_rules! inputs {
    ($($buffer:ty),*) => {$(
        impl<T: Element> Input<T> for $buffer {}

        impl<T: Element> Buffer for $buffer {
            fn dtype(&self) -> DType {
                T::DTYPE
            }

            fn elements(&self) -> usize {
                DeviceSlice::len(self)
            }

            fn home(&self) -> &CudaStream {
                DeviceSlice::stream(self)
            }

            fn read_on<'a>(&'a self, stream: &'a CudaStream) -> (CUdeviceptr, Use<'a>) {
                Use::read(self, stream)
            }
        }

        impl<T: Element> Factor<T> for $buffer {}

        impl<T: Element> sealed::Parts for $buffer {
            fn values(&self) -> &dyn Buffer {
                self
            }

            fn scales(&self) -> Option<&dyn Buffer> {
                None
            }
        }
    )*};
}

inputs!(CudaSlice<T>, CudaView<'_, T>, CudaViewMut<'_, T>);
