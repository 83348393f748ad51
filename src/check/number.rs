//! The element types, as the little-endian bytes that buffers hold.

use tilebake::{DType, F8E4M3, F8E5M2, bf16, f16};

/// The bits of the nearest value of the type. Integers saturate.
pub fn encode(dtype: DType, value: f32) -> u32 {
    match dtype {
        DType::F16 => f16::from_f32(value).to_bits().into(),
        DType::Bf16 => bf16::from_f32(value).to_bits().into(),
        DType::F32 => value.to_bits(),
        DType::E4m3 => F8E4M3::from_f32(value).to_bits().into(),
        DType::E5m2 => F8E5M2::from_f32(value).to_bits().into(),
        DType::I8 => (value.round() as i8).cast_unsigned().into(),
        DType::I32 => (value.round() as i32).cast_unsigned(),
        other => unreachable!("{other} is missing from the reference"),
    }
}

#[inline]
pub fn decode(dtype: DType, bits: u32) -> f64 {
    match dtype {
        DType::F16 => f16::from_bits(bits as u16).to_f64(),
        DType::Bf16 => f32::from_bits(bits << 16).into(),
        DType::F32 => f32::from_bits(bits).into(),
        DType::E4m3 => F8E4M3::from_bits(bits as u8).to_f64(),
        DType::E5m2 => F8E5M2::from_bits(bits as u8).to_f64(),
        DType::I8 => (bits as i8).into(),
        DType::I32 => bits.cast_signed().into(),
        other => unreachable!("{other} is missing from the reference"),
    }
}

/// The bytes of these values, one after another.
pub fn to_bytes(dtype: DType, values: impl Iterator<Item = f32>) -> Vec<u8> {
    let mut bytes = Vec::new();
    for value in values {
        bytes.extend_from_slice(&encode(dtype, value).to_le_bytes()[..dtype.bytes()]);
    }
    bytes
}

/// The bits of the element that these bytes make up.
#[inline]
pub fn bits(bytes: &[u8]) -> u32 {
    match *bytes {
        [a] => a.into(),
        [a, b] => u16::from_le_bytes([a, b]).into(),
        [a, b, c, d] => u32::from_le_bytes([a, b, c, d]),
        _ => unreachable!("an element has 1, 2 or 4 bytes"),
    }
}

/// Without the lowest 13 bits of its significand.
pub fn tf32(value: f32) -> f32 {
    f32::from_bits(value.to_bits() & !0x1fff)
}

pub fn is_integer(dtype: DType) -> bool {
    matches!(dtype, DType::I8 | DType::I32)
}

/// Each byte of what must not be read. That is NaN in every float. An integer gets a large odd
/// value, which no factor but 0 can hide, even modulo 2^32.
pub fn poison(dtype: DType) -> u8 {
    if is_integer(dtype) { 0x55 } else { 0xff }
}

/// Whether an element of D was left unwritten, or for a float, is made of poison.
#[inline]
pub fn is_poison(output: DType, bits: u32) -> bool {
    match output {
        DType::I32 => bits == u32::from_le_bytes([poison(output); 4]),
        DType::F16 => f16::from_bits(bits as u16).is_nan(),
        _ => decode(output, bits).is_nan(),
    }
}

/// The most that rounding to a float output can move a value of this magnitude.
pub fn rounding_error(output: DType, magnitude: f64) -> f64 {
    let digits = match output {
        DType::F16 => f16::MANTISSA_DIGITS,
        DType::Bf16 => bf16::MANTISSA_DIGITS,
        _ => f32::MANTISSA_DIGITS,
    };
    magnitude / f64::from(1u32 << digits) + decode(output, 1)
}

/// Calls `function::<T, U>(arguments)` with the types of a product's inputs and output.
macro_rules! with_types {
    ($gemm:expr, $function:ident($($argument:expr),*)) => {{
        use tilebake::{DType, F8E4M3, F8E5M2, bf16, f16};
        let function = match ($gemm.dtype(), $gemm.output()) {
            (DType::F16, DType::F16) => $function::<f16, f16>,
            (DType::F16, DType::F32) => $function::<f16, f32>,
            (DType::Bf16, DType::Bf16) => $function::<bf16, bf16>,
            (DType::Bf16, DType::F32) => $function::<bf16, f32>,
            (DType::F32, DType::F32) => $function::<f32, f32>,
            (DType::E4m3, DType::Bf16) => $function::<F8E4M3, bf16>,
            (DType::E4m3, DType::F16) => $function::<F8E4M3, f16>,
            (DType::E4m3, DType::F32) => $function::<F8E4M3, f32>,
            (DType::E5m2, DType::Bf16) => $function::<F8E5M2, bf16>,
            (DType::E5m2, DType::F16) => $function::<F8E5M2, f16>,
            (DType::E5m2, DType::F32) => $function::<F8E5M2, f32>,
            (DType::I8, DType::I32) => $function::<i8, i32>,
            (dtype, output) => unreachable!("{dtype}->{output} is missing from the reference"),
        };
        function($($argument),*)
    }};
}

pub(super) use with_types;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_type_holds_small_integers_and_its_poison_shows() {
        for &dtype in DType::ALL {
            let bytes = to_bytes(dtype, [-3.0, 0.0, 2.0].into_iter());
            let values = bytes.chunks(dtype.bytes()).map(|element| decode(dtype, bits(element)));
            assert_eq!(values.collect::<Vec<_>>(), [-3.0, 0.0, 2.0], "{dtype}");

            let poisoned = decode(dtype, bits(&vec![poison(dtype); dtype.bytes()]));
            assert!(poisoned.is_nan() || (poisoned > 64.0 && poisoned % 2.0 == 1.0), "{dtype}");
        }
    }
}
