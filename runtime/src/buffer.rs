//! The buffers that a plan takes, and the checks that keep a kernel inside them.

use cudarc::driver::sys::CUdeviceptr;
use cudarc::driver::{
    CudaContext, CudaSlice, CudaView, CudaViewMut, DevicePtr, DevicePtrMut, DeviceSlice,
};
use tilebake_dispatch::internal::Storage;

use crate::{DType, Error, Gemm, Operand};

/// Anyone can implement cudarc's pointer traits with safe code, and report any address and length.
/// So only cudarc's own buffers are taken.
mod sealed {
    pub trait Sealed {}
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

elements!(half::f16 => F16, half::bf16 => Bf16, f32 => F32);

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
}

impl Pointers {
    /// For D = alpha A B + beta D.
    pub const fn new(a: CUdeviceptr, b: CUdeviceptr, d: CUdeviceptr) -> Self {
        Self { a, b, c: None, d }
    }

    /// Reads C from an address of its own, with C's pitch.
    pub const fn with_c(self, c: CUdeviceptr) -> Self {
        Self { c: Some(c), ..self }
    }
}

/// An operand at its address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Region {
    pub(crate) address: CUdeviceptr,
    pub(crate) storage: Storage,
}

impl Region {
    fn bytes(self, elements: u64) -> u128 {
        u128::from(elements) * self.storage.dtype.bytes() as u128
    }

    fn end(self) -> u128 {
        u128::from(self.address) + self.bytes(self.storage.span())
    }

    pub(crate) fn pitch(self) -> u32 {
        // Selection has checked it against `Gemm::MAX_EXTENT`.
        self.storage.effective_pitch() as u32
    }

    /// Refuses the addresses that can be seen to be wrong without knowing the allocation.
    pub(crate) fn check_address(self, operand: Operand) -> Result<(), Error> {
        let aligned = self.address.is_multiple_of(self.storage.dtype.bytes() as u64);
        if self.address == 0 || !aligned || self.end() > u128::from(u64::MAX) {
            return Err(Error::BadPointer { operand, address: self.address });
        }
        Ok(())
    }

    /// Whether two regions, neither of them empty, may share a byte.
    ///
    /// The answer is exact if their pitches are equal, as for blocks side by side in one matrix.
    pub(crate) fn overlaps(self, other: Self) -> bool {
        let (first, second) =
            if self.address <= other.address { (self, other) } else { (other, self) };
        if first.end() <= u128::from(second.address) {
            return false;
        }
        let [pitch, other_pitch] = [first, second].map(|at| at.bytes(at.storage.pitch as u64));
        if pitch != other_pitch || pitch == 0 {
            return true;
        }
        let [width, other_width] = [first, second].map(|at| at.bytes(at.storage.columns as u64));
        let start = u128::from(second.address - first.address) % pitch;
        start < width || start + other_width > pitch
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    fn region() -> impl Strategy<Value = Region> {
        (1..40u64, 1..5usize, 1..5usize, 0..3usize).prop_map(|(start, rows, columns, pitch)| {
            let pitch = [0, 6, 8][pitch];
            Region {
                address: 2 * start,
                storage: Storage { rows, columns, pitch, dtype: DType::F16 },
            }
        })
    }

    fn elements(Region { address, storage }: Region) -> HashSet<u64> {
        (0..storage.rows * storage.columns)
            .map(|i| {
                address + 2 * (i / storage.columns * storage.pitch + i % storage.columns) as u64
            })
            .collect()
    }

    proptest! {
        #![proptest_config(Config {
            cases: 4000,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..Config::default()
        })]

        #[test]
        fn an_overlap_is_never_missed_and_exact_for_equal_pitches(x in region(), y in region()) {
            let shared = !elements(x).is_disjoint(&elements(y));
            if shared || x.storage.pitch == y.storage.pitch {
                prop_assert_eq!(x.overlaps(y), shared);
            }
        }
    }
}
