//! The types of elements.

use std::marker::PhantomData;

use half::{bf16, f16};
use tilebake_dispatch::internal::{Contents, DType};

use crate::{Error, Workspace};

/// A type that the slices of a call can hold: `f32`, `f64`, `bf16` and `f16`, and for a transform
/// or an epilogue's operands also integers.
///
/// No other type can be one, since a call trusts it to have the size of its `DType`:
///
/// ```compile_fail,E0277
/// use tilebake::cpu::{__private::Number, Element};
///
/// #[derive(Clone, Copy)]
/// struct Byte(u8);
///
/// impl Element for Byte {}
/// impl Number for Byte {
///     const DTYPE: tilebake::DType = tilebake::DType::F64;
///     type Wide = Self;
///     fn widen(self) -> Self { self }
///     fn narrow(wide: Self) -> Self { wide }
/// }
/// ```
pub trait Element: Number {}

/// No path outside this crate leads to it.
pub trait Sealed {}

/// How generated code converts an [`Element`].
pub trait Number: Sealed + Copy + Send + Sync + 'static {
    const DTYPE: DType;
    /// The type that it is computed in.
    type Wide: Copy;

    fn widen(self) -> Self::Wide;
    fn narrow(wide: Self::Wide) -> Self;
}

macro_rules! elements {
    ($($type:ty: $dtype:ident as $wide:ty, |$x:ident| $widen:expr, $narrow:expr;)*) => {$(
        impl Sealed for $type {}
        impl Element for $type {}

        impl Number for $type {
            const DTYPE: DType = DType::$dtype;
            type Wide = $wide;

            #[inline(always)]
            fn widen(self) -> $wide {
                let $x = self;
                $widen
            }

            #[inline(always)]
            fn narrow($x: $wide) -> Self {
                $narrow
            }
        }
    )*};
}

elements! {
    f32: F32 as f32, |x| x, x;
    f64: F64 as f64, |x| x, x;
    bf16: Bf16 as f32, |x| f32::from_bits(u32::from(x.to_bits()) << 16), bf16::from_f32(x);
    f16: F16 as f32, |x| x.to_f32(), f16::from_f32(x);
    i32: I32 as i32, |x| x, x;
    i64: I64 as i64, |x| x, x;
    i8: I8 as i32, |x| x.into(), x as i8;
    u8: U8 as i32, |x| x.into(), x as u8;
    u32: U32 as i64, |x| x.into(), x.clamp(0, u32::MAX.into()) as u32;
}

/// A slice without its type.
#[derive(Clone, Copy)]
pub struct Slice<'a> {
    pub(crate) start: *const u8,
    pub(crate) len: usize,
    pub(crate) dtype: DType,
    borrow: PhantomData<&'a [u8]>,
}

// SAFETY: it stands for a shared slice of numbers.
unsafe impl Send for Slice<'_> {}
// SAFETY: as above.
unsafe impl Sync for Slice<'_> {}

impl<'a> Slice<'a> {
    pub(crate) fn new<T: Element>(slice: &'a [T]) -> Self {
        let start = slice.as_ptr().cast();
        Self { start, len: slice.len(), dtype: T::DTYPE, borrow: PhantomData }
    }

    /// One whose `start` may be written through.
    pub(crate) fn writable<T: Element>(slice: &'a mut [T]) -> Self {
        let start = slice.as_mut_ptr().cast_const().cast();
        Self { start, len: slice.len(), dtype: T::DTYPE, borrow: PhantomData }
    }

    /// The caller vouches that there is such a slice.
    pub(crate) unsafe fn from_raw(start: *const u8, len: usize, dtype: DType) -> Self {
        Self { start, len, dtype, borrow: PhantomData }
    }

    /// So many of a workspace's elements, which may be written through `start`.
    pub(crate) fn of_scratch<T: Element>(
        scratch: &'a mut Workspace,
        len: usize,
    ) -> Result<Self, Error> {
        let start = scratch.0.reserve(len.saturating_mul(size_of::<T>()))?;
        Ok(Self { start, len, dtype: T::DTYPE, borrow: PhantomData })
    }

    /// It must have this type.
    pub(crate) unsafe fn typed<T>(self) -> &'a [T] {
        // SAFETY: it was made from such a slice.
        unsafe { std::slice::from_raw_parts(self.start.cast(), self.len) }
    }

    pub(crate) fn contents(self) -> Contents {
        Contents::Elements { dtype: self.dtype, len: self.len }
    }
}

/// Evaluates `$body` with `$T` as the float type that `$dtype` names. Any other type is a panic.
macro_rules! with_float {
    ($dtype:expr, $T:ident => $body:expr) => {
        with_float!($dtype, $T => $body, F16: half::f16, Bf16: half::bf16, F32: f32, F64: f64)
    };
    ($dtype:expr, $T:ident => $body:expr, $($float:ident: $type:ty),*) => {
        match $dtype.expect_float() {
            $(tilebake_dispatch::internal::Float::$float => {
                type $T = $type;
                $body
            })*
        }
    };
}
pub(crate) use with_float;
