//! From a pair of codes to their exact values, with no conversion instruction: those run at a quarter
//! of the rate, and the older GPUs have none for these types.

use tilebake_dispatch::DType;
use tilebake_dispatch::internal::{WeightCode, high_bits};

use crate::ptx::{Builder, Pair, U32, exponent_bias, fraction_bits, twice};

/// What a pair's values are to be: `(code - zero) / 2^shift`.
#[derive(Clone, Copy)]
pub(super) struct Wanted<'k> {
    pub(super) dtype: DType,
    /// In both halves. Only unsigned codes have one.
    pub(super) zero: U32<'k>,
    pub(super) shift: i32,
}

/// Pair number `pair` of a plane that has `bits` of each code: its word, and its lowest bit there.
fn field<'k>(plane: &[U32<'k>], pair: u32, bits: u32) -> (U32<'k>, u32) {
    (plane[(pair * bits / 16) as usize], pair * bits % 16)
}

pub(super) fn widen<'k>(
    k: &'k Builder,
    code: WeightCode,
    planes @ [low, _]: [&[U32<'k>]; 2],
    pair: u32,
    wanted: Wanted<'k>,
) -> Pair<'k> {
    match code {
        WeightCode::Unsigned(bits) => unsigned(k, bits, planes, pair, wanted),
        WeightCode::I8 => signed(k, field(low, pair, 8), wanted),
        WeightCode::E2m1 => float(k, [2, 1], field(low, pair, 4), wanted),
        WeightCode::E4m3 => float(k, [4, 3], field(low, pair, 8), wanted),
    }
}

/// The power of two in whose fraction bit `place` counts as one unit. Setting a code into its
/// fraction adds the two, and a subtraction then leaves the code.
fn base<'k>(k: &'k Builder, place: u32, Wanted { dtype, shift, .. }: Wanted<'k>) -> U32<'k> {
    k.pair_of_powers(dtype, (fraction_bits(dtype) - place).cast_signed() - shift).bits
}

fn unsigned<'k>(
    k: &'k Builder,
    bits: u32,
    [low, high]: [&[U32<'k>]; 2],
    pair: u32,
    wanted: Wanted<'k>,
) -> Pair<'k> {
    let (word, first) = field(low, pair, 4);
    // An f16's fraction has room for a code above its lowest nibble, so one shift serves two pairs.
    let place = if wanted.dtype == DType::F16 && bits == 4 { first % 8 } else { 0 };
    let base = base(k, place, wanted);
    let sum = match bits - 4 {
        0 => word.moved(first, place).masked_into(twice(0xf << place), base),
        extra => {
            // Four codes are put together at once, one in each byte.
            let (index, lowest) = high_bits(pair, extra);
            let nibbles = (word >> (first % 8)) & 0x0f0f_0f0f;
            let mask = ((1 << extra) - 1) * 0x1010_1010;
            let codes = high[index].moved(lowest % 8, 4).masked_into(mask, nibbles);
            codes.permute_bytes(base, k.constant(0x5250 + first / 8 * 0x0101))
        }
    };
    let [sum, zero] =
        [sum, (wanted.zero << place) | base].map(|bits| Pair { dtype: wanted.dtype, bits });
    sum - zero
}

fn signed<'k>(k: &'k Builder, (word, first): (U32<'k>, u32), wanted: Wanted<'k>) -> Pair<'k> {
    let (bytes, base) = (word >> first, base(k, 0, wanted));
    let [sum, bias] = if wanted.dtype == DType::F16 {
        // Flipping the sign bit adds 128.
        let biased = base | twice(0x80);
        [bytes.masked_into(twice(0xff), biased), biased]
    } else {
        // A bf16's fraction has only 7 bits. The sign bit lands in the exponent, and so doubles the base.
        [0x7f, 0x80].map(|mask| bytes.masked_into(twice(mask), base))
    }
    .map(|bits| Pair { dtype: wanted.dtype, bits });
    sum - bias
}

/// With its sign, exponent and fraction in a wider float's places, a small float keeps its value,
/// subnormal or not, but for the difference of the two biases.
fn float<'k>(
    k: &'k Builder,
    [exponent, fraction]: [u32; 2],
    (word, first): (U32<'k>, u32),
    Wanted { dtype, shift, .. }: Wanted<'k>,
) -> Pair<'k> {
    let (magnitude, place) = (exponent + fraction, fraction_bits(dtype) - fraction);
    let sign = word.moved(first + magnitude, 15) & twice(0x8000);
    let bits = word.moved(first, place).masked_into(twice(((1 << magnitude) - 1) << place), sign);
    match exponent_bias(dtype) - ((1 << (exponent - 1)) - 1) - shift {
        0 => Pair { dtype, bits },
        missing => Pair { dtype, bits } * k.pair_of_powers(dtype, missing),
    }
}

/// Byte number `byte` of each half of a word, as an e4m3.
pub(super) fn e4m3_scale<'k>(k: &'k Builder, dtype: DType, word: U32<'k>, byte: u32) -> Pair<'k> {
    float(k, [4, 3], (word, 8 * byte), Wanted { dtype, zero: k.constant(0), shift: 0 })
}
