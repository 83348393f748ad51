//! Conversions of whole arrays, written without branches.

use half::{bf16, f16};

use super::{Unit, lanes};
use crate::element::Number;
use crate::math::clamp;

/// The bit that makes an f32 NaN a quiet one. It keeps it a NaN when the low half is cut off.
pub(super) const QUIET: u32 = 1 << 22;

/// An element that a [`Kernel`](super::Kernel) loads and stores.
pub trait Item: Number<Wide: Default> + Default {
    /// The type that is rounded to it.
    type Written: Copy + Default;

    fn round(value: Self::Written) -> Self;

    #[inline(always)]
    fn widen_all<const N: usize>(_unit: impl Unit, items: [Self; N]) -> [Self::Wide; N] {
        lanes(|lane| items[lane].widen())
    }

    #[inline(always)]
    fn round_all<const N: usize>(_unit: impl Unit, values: [Self::Written; N]) -> [Self; N] {
        lanes(|lane| Self::round(values[lane]))
    }
}

macro_rules! exact {
    ($($type:ty)*) => {$(
        impl Item for $type {
            type Written = Self;

            #[inline(always)]
            fn round(value: Self) -> Self {
                value
            }
        }
    )*};
}

exact!(f32 f64 i32 i64);

impl Item for bf16 {
    type Written = f32;

    #[inline(always)]
    fn round(value: f32) -> Self {
        let bits = value.to_bits();
        let nearest = bits.wrapping_add(0x7fff + (bits >> 16 & 1));
        Self::from_bits((if value.is_nan() { bits | QUIET } else { nearest } >> 16) as u16)
    }

    #[inline(always)]
    fn widen_all<const N: usize>(unit: impl Unit, items: [Self; N]) -> [f32; N] {
        unit.widen_bf16(items)
    }

    #[inline(always)]
    fn round_all<const N: usize>(unit: impl Unit, values: [f32; N]) -> [Self; N] {
        unit.narrow_bf16(values)
    }
}

impl Item for f16 {
    type Written = f32;

    #[inline(always)]
    fn round(value: f32) -> Self {
        Self::from_f32(value)
    }

    #[inline(always)]
    fn widen_all<const N: usize>(unit: impl Unit, items: [Self; N]) -> [f32; N] {
        unit.widen_f16(items)
    }

    #[inline(always)]
    fn round_all<const N: usize>(unit: impl Unit, values: [f32; N]) -> [Self; N] {
        unit.narrow_f16(values)
    }
}

/// The nearest whole number within these limits, in the lowest bits. NaN gives 0.
#[inline(always)]
fn saturate(value: f32, least: f32, most: f32) -> u32 {
    const SHIFT: f32 = (3 << 22) as f32;
    (if value.is_nan() { 0.0 } else { clamp(value, least, most) } + SHIFT).to_bits()
}

macro_rules! bytes {
    ($($type:ty)*) => {$(
        impl Item for $type {
            type Written = f32;

            #[inline(always)]
            fn round(value: f32) -> Self {
                saturate(value, Self::MIN.into(), Self::MAX.into()) as Self
            }
        }
    )*};
}

bytes!(i8 u8);

impl Item for u32 {
    type Written = i64;

    #[inline(always)]
    fn round(value: i64) -> Self {
        Self::narrow(value)
    }
}
