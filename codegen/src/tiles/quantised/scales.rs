//! From a record's scales to what a row's codes are multiplied by.

use tilebake_dispatch::DType;
use tilebake_dispatch::internal::{Record, WeightCode, WeightScales};

use super::codes::{self, Wanted};
use crate::ptx::{Builder, Number, Pair, U32, twice};

/// The weights along k that share all their scales.
pub(super) fn span(record: &Record) -> u32 {
    match record.encoding.scales {
        WeightScales::TwoLevel { .. } | WeightScales::E4m3 => 16,
        WeightScales::Half { .. }
        | WeightScales::HalfAndOffset
        | WeightScales::TwoLevelAndOffset
        | WeightScales::PowerOfTwo => 32,
        WeightScales::Float(_) => record.depth / (record.scales.words / 2),
        WeightScales::None => record.depth,
    }
}

/// Those of one row, over one [`span`].
pub(super) struct Scales<'k> {
    pub(super) wanted: Wanted<'k>,
    factor: Option<Pair<'k>>,
    addend: Addend<Pair<'k>>,
}

#[derive(Clone, Copy)]
enum Addend<T> {
    None,
    Offset(T),
    /// What rounding took from the factor.
    Remainder(T),
}

impl<'k> Scales<'k> {
    /// Of a lane's upper and its lower row, at `depth` in the record. `words` are its plane of scales.
    pub(super) fn of_rows(
        k: &'k Builder,
        record: &Record,
        dtype: DType,
        words: &[U32<'k>],
        depth: u32,
    ) -> [Self; 2] {
        let reader = Reader { k, dtype, code: record.encoding.code };
        let (block, half) = ((depth / 32) as usize, depth / 16 % 2);
        let mut zeros = [k.constant(0); 2];
        let mut shift = 0;
        let (factor, addend) =
            match record.encoding.scales {
                WeightScales::Half { zero } => {
                    zeros = [k.constant(twice(zero.into())); 2];
                    reader.half_factor(words[block])
                }
                WeightScales::HalfAndOffset => {
                    (Some(reader.half(words[block])), Addend::Offset(reader.half(words[2 + block])))
                }
                WeightScales::TwoLevel { zero } => {
                    zeros = [k.constant(twice(zero.into())); 2];
                    (Some(reader.product(words[4], words[block], half, true)), Addend::None)
                }
                WeightScales::TwoLevelAndOffset => {
                    let factor = reader.product(words[4], words[block], 0, false);
                    let offset = reader.product(words[5] ^ twice(0x8000), words[block], 1, false);
                    (Some(factor), Addend::Offset(offset))
                }
                WeightScales::PowerOfTwo => {
                    (Some(reader.power_of_two(words[0], block as u32)), Addend::None)
                }
                WeightScales::E4m3 => {
                    (Some(codes::e4m3_scale(k, dtype, words[block], half)), Addend::None)
                }
                WeightScales::Float(_) => {
                    let [low, high] = words.as_chunks().0[(depth / span(record)) as usize];
                    let mut scales =
                        [0x5410, 0x7632].map(|bytes| low.permute_bytes(high, k.constant(bytes)));
                    if let WeightCode::Unsigned(_) = reader.code {
                        zeros = [0x4040, 0x4242]
                            .map(|bytes| low.permute_bytes(k.constant(0), k.constant(bytes)));
                        scales = scales.map(|scale| scale & !0xff);
                    } else if dtype == DType::F16 {
                        // A scale for codes this large may be subnormal in f16 where their weights are not.
                        shift = if reader.code == WeightCode::I8 { 7 } else { 8 };
                    }
                    let scales = scales.map(|scale| k.join(DType::F32, &[scale]));
                    reader.factor(scales.map(|scale| {
                        if shift == 0 { scale } else { scale * f64::from(1 << shift) }
                    }))
                }
                WeightScales::None => (None, Addend::None),
            };
        let factors = factor.map(Pair::spread);
        let addends = match addend {
            Addend::None => [Addend::None; 2],
            Addend::Offset(both) => both.spread().map(Addend::Offset),
            Addend::Remainder(both) => both.spread().map(Addend::Remainder),
        };
        [0, 1].map(|row| Self {
            wanted: Wanted { dtype, zero: zeros[row], shift },
            factor: factors.map(|factors| factors[row]),
            addend: addends[row],
        })
    }

    pub(super) fn apply(&self, codes: Pair<'k>) -> Pair<'k> {
        match (self.factor, self.addend) {
            (None, _) => codes,
            (Some(factor), Addend::None) => codes * factor,
            (Some(factor), Addend::Offset(offset)) => codes.mul_add(factor, offset),
            (Some(factor), Addend::Remainder(rest)) => codes.mul_add(factor, codes * rest),
        }
    }
}

/// Brings both rows' scales to the type that is multiplied, as the halves of a pair.
#[derive(Clone, Copy)]
struct Reader<'k> {
    k: &'k Builder,
    dtype: DType,
    code: WeightCode,
}

type Factor<'k> = (Option<Pair<'k>>, Addend<Pair<'k>>);

impl<'k> Reader<'k> {
    fn round(self, scales: [Number<'k>; 2]) -> Pair<'k> {
        Pair { dtype: self.dtype, bits: self.k.pack(self.dtype, &scales) }
    }

    fn half(self, bits: U32<'k>) -> Pair<'k> {
        let halves = Pair { dtype: DType::F16, bits };
        if self.dtype == DType::F16 { halves } else { self.round(halves.widen()) }
    }

    /// Each half of `halves` times byte number `byte` of that half of `bytes`, rounded once.
    fn product(self, halves: U32<'k>, bytes: U32<'k>, byte: u32, is_signed: bool) -> Pair<'k> {
        /// An f32 in which the second byte counts in units.
        const BASE: f32 = 32768.0;
        let Self { k, dtype, .. } = self;
        let halves = Pair { dtype: DType::F16, bits: halves };
        // Flipping a sign bit adds 128.
        let bias = if is_signed { 0x80 } else { 0 };
        if dtype == DType::F16 {
            let base = k.pair_of_powers(dtype, 10).bits | twice(bias);
            let [sum, base] = [(bytes >> (8 * byte)).masked_into(twice(0xff), base), base]
                .map(|bits| Pair { dtype, bits });
            return halves * (sum - base);
        }
        let biased = bytes ^ (bias * 0x0101_0101);
        let halves = halves.widen();
        self.round([0, 1].map(|row| {
            let sum = biased.permute_bytes(
                k.constant(BASE.to_bits()),
                k.constant(0x7404 | (2 * row + byte) << 4),
            );
            let half = halves[row as usize];
            // Both products are exact.
            k.join(DType::F32, &[sum]).mul_add(half, half * -(f64::from(BASE) + f64::from(bias)))
        }))
    }

    /// Codes of 8 bits are about as fine as a bf16 itself, so for them a scale is not simply rounded.
    fn factor(self, scales: [Number<'k>; 2]) -> Factor<'k> {
        let rounded = self.round(scales);
        if self.dtype == DType::F16 || self.code != WeightCode::I8 {
            return (Some(rounded), Addend::None);
        }
        let kept = rounded.widen();
        (Some(rounded), Addend::Remainder(self.round([0, 1].map(|row| scales[row] - kept[row]))))
    }

    fn half_factor(self, bits: U32<'k>) -> Factor<'k> {
        let halves = Pair { dtype: DType::F16, bits };
        if self.dtype == DType::F16 {
            (Some(halves), Addend::None)
        } else {
            self.factor(halves.widen())
        }
    }

    /// From byte number `byte` of each half, which is the exponent of a bf16. An exponent of 0 makes
    /// 0 of what would be subnormal even in f32.
    fn power_of_two(self, word: U32<'k>, byte: u32) -> Pair<'k> {
        let powers = Pair { dtype: DType::Bf16, bits: word.moved(8 * byte, 7) & twice(0x7f80) };
        if self.dtype == DType::Bf16 { powers } else { self.round(powers.widen()) }
    }
}
