//! The element types, as the little-endian bytes that buffers hold.

use tilebake::{DType, F8E4M3, F8E5M2, bf16, f16};

/// The bits of the nearest value of the type, by way of its working type. Integers and fp8
/// saturate.
pub fn encode(dtype: DType, value: f64) -> u64 {
    match dtype {
        DType::F16 => f16::from_f32(value as f32).to_bits().into(),
        DType::Bf16 => bf16::from_f32(value as f32).to_bits().into(),
        DType::F32 => (value as f32).to_bits().into(),
        DType::F64 => value.to_bits(),
        DType::E4m3 => F8E4M3::from_f32(value as f32).to_bits().into(),
        DType::E5m2 => F8E5M2::from_f32(value as f32).to_bits().into(),
        DType::I8 => ((value as f32).round_ties_even() as i8).cast_unsigned().into(),
        DType::I32 => (value.round_ties_even() as i32).cast_unsigned().into(),
        DType::I64 => (value.round_ties_even() as i64).cast_unsigned(),
        DType::U8 => ((value as f32).round_ties_even() as u8).into(),
        DType::U32 => (value.round_ties_even() as u32).into(),
        other => unreachable!("{other} is missing from the reference"),
    }
}

pub fn decode(dtype: DType, bits: u64) -> f64 {
    match dtype {
        DType::F16 => f16::from_bits(bits as u16).to_f64(),
        DType::Bf16 => f32::from_bits((bits as u32) << 16).into(),
        DType::F32 => f32::from_bits(bits as u32).into(),
        DType::F64 => f64::from_bits(bits),
        DType::E4m3 => F8E4M3::from_bits(bits as u8).to_f64(),
        DType::E5m2 => F8E5M2::from_bits(bits as u8).to_f64(),
        DType::I8 => (bits as i8).into(),
        DType::I32 => (bits as i32).into(),
        DType::I64 => bits.cast_signed() as f64,
        DType::U8 | DType::U32 => bits as f64,
        other => unreachable!("{other} is missing from the reference"),
    }
}

/// The elements that start at these places.
pub fn decode_all(
    dtype: DType,
    bytes: &[u8],
    places: impl ExactSizeIterator<Item = usize>,
) -> Vec<f64> {
    let at = |dtype: DType, place: usize| decode(dtype, bits(&bytes[place..][..dtype.bytes()]));
    // A loop of its own for each common type keeps the choice of type out of it.
    match dtype {
        _ if dtype.bytes() == 1 && places.len() > 256 => {
            let table: [f64; 256] = std::array::from_fn(|bits| decode(dtype, bits as u64));
            places.map(|place| table[usize::from(bytes[place])]).collect()
        }
        DType::F16 => places.map(|place| at(DType::F16, place)).collect(),
        DType::Bf16 => places.map(|place| at(DType::Bf16, place)).collect(),
        DType::F32 => places.map(|place| at(DType::F32, place)).collect(),
        DType::F64
        | DType::E4m3
        | DType::E5m2
        | DType::I8
        | DType::I32
        | DType::I64
        | DType::U8
        | DType::U32 => places.map(|place| at(dtype, place)).collect(),
        other => unreachable!("{other} is missing from the reference"),
    }
}

/// The value that the type would hold.
pub fn round(dtype: DType, value: f64) -> f64 {
    decode(dtype, encode(dtype, value))
}

/// The type in which alpha, beta and an epilogue act, before D is rounded to `output`.
pub fn working_type(output: DType) -> DType {
    if output == DType::U32 {
        DType::I64
    } else if matches!(output, DType::F64 | DType::I32 | DType::I64) {
        output
    } else {
        DType::F32
    }
}

/// The bytes of these values, one after another.
pub(crate) fn to_bytes(dtype: DType, values: impl Iterator<Item = f64>) -> Vec<u8> {
    let (mut bytes, size) = (Vec::new(), dtype.bytes());
    for value in values {
        // A copy of a fixed length needs no call.
        bytes.extend_from_slice(&encode(dtype, value).to_le_bytes());
        bytes.truncate(bytes.len() + size - size_of::<u64>());
    }
    bytes
}

/// The values of the elements that these bytes hold.
pub(crate) fn from_bytes(dtype: DType, bytes: &[u8]) -> impl Iterator<Item = f64> {
    bytes.chunks(dtype.bytes()).map(move |element| decode(dtype, bits(element)))
}

/// [`to_bytes`] for the command.
pub fn bytes_of(dtype: DType, values: &[f64]) -> Vec<u8> {
    to_bytes(dtype, values.iter().copied())
}

/// [`from_bytes`] for the command.
pub fn values_of(dtype: DType, bytes: &[u8]) -> Vec<f64> {
    from_bytes(dtype, bytes).collect()
}

/// The bits of the element that these bytes make up.
#[inline]
pub fn bits(bytes: &[u8]) -> u64 {
    match *bytes {
        [a] => a.into(),
        [a, b] => u16::from_le_bytes([a, b]).into(),
        [a, b, c, d] => u32::from_le_bytes([a, b, c, d]).into(),
        _ => u64::from_le_bytes(bytes.try_into().expect("an element has 1, 2, 4 or 8 bytes")),
    }
}

/// Without the lowest 13 bits of its significand.
pub fn tf32(value: f64) -> f64 {
    f32::from_bits((value as f32).to_bits() & !0x1fff).into()
}

pub fn is_integer(dtype: DType) -> bool {
    matches!(dtype, DType::I8 | DType::I32 | DType::I64 | DType::U8 | DType::U32)
}

/// Each byte of what must not be read. That is NaN in every float. An integer gets a large odd
/// value, which no factor but 0 can hide, even modulo 2^32.
pub fn poison(dtype: DType) -> u8 {
    if is_integer(dtype) { 0x55 } else { 0xff }
}

/// Whether an element of D looks unwritten, or for a float, made of poison. An i8 has too few
/// values to tell.
#[inline]
pub fn is_poison(output: DType, bits: u64) -> bool {
    match output {
        DType::I8 | DType::U8 => false,
        DType::I32 | DType::U32 => bits as u32 == u32::from_le_bytes([poison(output); 4]),
        DType::F16 => f16::from_bits(bits as u16).is_nan(),
        DType::I64 => bits == u64::from_le_bytes([poison(output); 8]),
        DType::Bf16 | DType::F32 | DType::F64 | DType::E4m3 | DType::E5m2 => {
            decode(output, bits).is_nan()
        }
        other => unreachable!("{other} is missing from the reference"),
    }
}

/// The most that rounding to an output can move a value of this magnitude.
pub fn rounding_error(output: DType, magnitude: f64) -> f64 {
    let digits = match output {
        DType::I8 | DType::I32 | DType::I64 | DType::U8 | DType::U32 => return 0.5,
        DType::F16 => f16::MANTISSA_DIGITS,
        DType::Bf16 => bf16::MANTISSA_DIGITS,
        DType::E4m3 => 4,
        DType::E5m2 => 3,
        DType::F64 => f64::MANTISSA_DIGITS,
        DType::F32 => f32::MANTISSA_DIGITS,
        other => unreachable!("{other} is missing from the reference"),
    };
    magnitude / (1u64 << digits) as f64 + decode(output, 1)
}

/// The sum of products as if in twice the precision of f64: what each product and each addition
/// rounds away is found exactly, and summed on the side.
pub fn compensated_sum(a: &[f64], b: &[f64]) -> f64 {
    let (mut total, mut lost) = (0.0, 0.0);
    for (&a, &b) in a.iter().zip(b) {
        let (product, before) = (a * b, total);
        total += product;
        let added = total - before;
        lost += a.mul_add(b, -product) + ((before - (total - added)) + (product - added));
    }
    if total.is_finite() { total + lost } else { total }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_type_holds_small_integers_and_its_poison_shows() {
        for &dtype in DType::ALL {
            let bytes = to_bytes(dtype, [3.0, 0.0, 2.0].into_iter());
            let values = bytes.chunks(dtype.bytes()).map(|element| decode(dtype, bits(element)));
            assert_eq!(values.collect::<Vec<_>>(), [3.0, 0.0, 2.0], "{dtype}");

            let poisoned = decode(dtype, bits(&vec![poison(dtype); dtype.bytes()]));
            assert!(poisoned.is_nan() || (poisoned > 64.0 && poison(dtype) % 2 == 1), "{dtype}");
        }
    }
}
