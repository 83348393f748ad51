//! What a generated epilogue sees: part of one row, with the operands that belong to it.

use std::slice;

use tilebake_dispatch::{DType, Epilogue};

use crate::element::Number;

/// One of the epilogue's parameters.
#[derive(Clone, Copy)]
pub(crate) enum Extra {
    Absent,
    Scalar(f64),
    /// The first of the row's, and how many there are.
    Values(*const u8, DType, usize),
}

/// Its methods check their types, so an epilogue is safe code.
pub struct Row<'a> {
    pub(crate) index: usize,
    pub(crate) first_column: usize,
    pub(crate) len: usize,
    /// Of each product, `len` of the output's sum type.
    pub(crate) sums: [*const u8; 2],
    pub(crate) extras: &'a [Extra; Epilogue::MAX_PARAMETERS],
    /// `len` of `dtype`: the output itself, or apart from it.
    pub(crate) c: *const u8,
    /// `len` of `dtype`, which nothing else refers to.
    pub(crate) output: *mut u8,
    pub(crate) dtype: DType,
}

impl<'a> Row<'a> {
    #[inline(always)]
    pub fn index(&self) -> i32 {
        self.index as i32
    }

    #[inline(always)]
    pub fn first_column(&self) -> i32 {
        self.first_column as i32
    }

    #[inline(always)]
    pub fn sums<T: Number>(&self, product: usize) -> &'a [T] {
        assert!(T::DTYPE == self.dtype.sum_type());
        // SAFETY: as the field says.
        unsafe { slice::from_raw_parts(self.sums[product].cast(), self.len) }
    }

    #[inline(always)]
    fn buffer<T: Number>(&self, index: usize) -> &'a [T] {
        match self.extras[index] {
            // SAFETY: the call has checked that its operand holds them.
            Extra::Values(first, dtype, len) if dtype == T::DTYPE => unsafe {
                slice::from_raw_parts(first.cast(), len)
            },
            Extra::Values(..) | Extra::Scalar(_) | Extra::Absent => &[],
        }
    }

    #[inline(always)]
    pub fn values<T: Number>(&self, index: usize) -> &'a [T] {
        &self.buffer(index)[..self.len]
    }

    #[inline(always)]
    pub fn value<T: Number>(&self, index: usize) -> T {
        self.buffer(index)[0]
    }

    #[inline(always)]
    pub fn scalar<T: FromScalar>(&self, index: usize) -> T {
        let Extra::Scalar(value) = self.extras[index] else { unreachable!("the call has checked") };
        T::from_scalar(value)
    }

    /// Writes each element from its column and from C's element, which may be the one that it replaces.
    #[inline(always)]
    pub fn update<T: Number>(self, element: impl Fn(usize, T) -> T) {
        let (c, is_in_place) = (self.c, self.c == self.output);
        let d = self.output::<T>();
        if is_in_place {
            for (j, d) in d.iter_mut().enumerate() {
                *d = element(j, *d);
            }
        } else {
            // SAFETY: as the field says, and `output` has checked the type.
            let c = unsafe { slice::from_raw_parts(c.cast::<T>(), d.len()) };
            for (j, (d, &c)) in d.iter_mut().zip(c).enumerate() {
                *d = element(j, c);
            }
        }
    }

    #[inline(always)]
    pub fn output<T: Number>(self) -> &'a mut [T] {
        assert!(T::DTYPE == self.dtype);
        // SAFETY: as the field says.
        unsafe { slice::from_raw_parts_mut(self.output.cast(), self.len) }
    }
}

pub trait FromScalar {
    fn from_scalar(value: f64) -> Self;
}

macro_rules! from_scalar {
    ($($type:ty)*) => {$(
        impl FromScalar for $type {
            #[inline(always)]
            fn from_scalar(value: f64) -> Self {
                value as Self
            }
        }
    )*};
}

from_scalar!(f32 f64 i32);
