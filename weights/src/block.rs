//! The form in which every file's weights are read.

use tilebake_dispatch::internal::{Encoding, WeightCode, WeightScales};

/// The weights in a [`Block`].
pub const BLOCK: usize = 32;

/// Neighbours in one row. [`WeightScales`] says which fields a format has, and what they mean.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Block {
    /// The bits of each weight.
    pub codes: [u8; BLOCK],
    /// `d`, exactly.
    pub scale: f32,
    /// `m`, exactly.
    pub offset: f32,
    /// The scales of one byte: `a` and `b`, or `s` for each half, or `e` and then 0.
    pub bytes: [u8; 2],
    /// `z`, where it differs from group to group.
    pub zero_point: u8,
}

/// The value of a 4-bit float.
pub fn e2m1(code: u8) -> f32 {
    let magnitude = [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0][usize::from(code & 7)];
    if code & 8 == 0 { magnitude } else { -magnitude }
}

/// The value of an 8-bit float that is not NaN.
pub fn e4m3(code: u8) -> f32 {
    // In an f32's places it is a number with that exponent's bias, subnormal or not.
    let bits = u32::from(code & 0x80) << 24 | u32::from(code & 0x7f) << 20;
    f32::from_bits(bits) * power_of_two(127 + 120)
}

/// `2^(exponent - 127)`, up to 254.
pub fn power_of_two(exponent: u8) -> f32 {
    f32::from_bits((u32::from(exponent) << 23).max(1 << 22))
}

impl Block {
    /// The weights, before any scale of their row.
    pub fn values(&self, encoding: Encoding) -> [f32; BLOCK] {
        let Self { scale, offset, bytes, .. } = *self;
        std::array::from_fn(|place| {
            let bits = self.codes[place];
            let code = match encoding.code {
                WeightCode::Unsigned(_) => f32::from(bits),
                WeightCode::I8 => f32::from(bits.cast_signed()),
                WeightCode::E2m1 => e2m1(bits),
                WeightCode::E4m3 => e4m3(bits),
            };
            match encoding.scales {
                WeightScales::Half { zero } => scale * (code - f32::from(zero)),
                WeightScales::HalfAndOffset => scale * code + offset,
                WeightScales::TwoLevel { zero } => {
                    scale * f32::from(bytes[place / 16].cast_signed()) * (code - f32::from(zero))
                }
                WeightScales::TwoLevelAndOffset => {
                    scale * f32::from(bytes[0]) * code - offset * f32::from(bytes[1])
                }
                WeightScales::PowerOfTwo => power_of_two(bytes[0]) * code,
                WeightScales::E4m3 => e4m3(bytes[place / 16]) * code,
                WeightScales::Float(_) => scale * (code - f32::from(self.zero_point)),
                WeightScales::None => code,
            }
        })
    }

    /// Whether a GPU can widen it to f16, with no weight and no factor of one becoming infinite.
    pub(crate) fn fits_f16(&self, encoding: Encoding) -> bool {
        /// Less than f16's greatest value by more than the roundings on the way.
        const LIMIT: f32 = 65000.0;
        /// No code is above 448, so with such factors no weight comes near the limit.
        const SMALL: f32 = 128.0;
        let Self { scale, offset, bytes, .. } = *self;
        let factors = match encoding.scales {
            WeightScales::Half { .. } | WeightScales::HalfAndOffset => [scale, offset],
            WeightScales::TwoLevel { .. } => {
                bytes.map(|byte| scale * f32::from(byte.cast_signed()))
            }
            WeightScales::TwoLevelAndOffset => {
                [scale * f32::from(bytes[0]), offset * f32::from(bytes[1])]
            }
            WeightScales::PowerOfTwo => [power_of_two(bytes[0]); 2],
            WeightScales::E4m3 => bytes.map(e4m3),
            // A kernel moves up to 8 bits from a byte's value to its scale.
            WeightScales::Float(_) => match encoding.code {
                WeightCode::I8 => [scale * 128.0; 2],
                WeightCode::E4m3 => [scale * 256.0; 2],
                WeightCode::Unsigned(_) | WeightCode::E2m1 => [scale; 2],
            },
            WeightScales::None => [1.0; 2],
        };
        let within = |limit: f32, values: &[f32]| values.iter().all(|value| value.abs() <= limit);
        within(SMALL, &factors)
            || (within(LIMIT, &factors) && within(LIMIT, &self.values(encoding)))
    }

    /// Whether a scale or a code stands for NaN or infinity.
    pub(crate) fn is_finite(&self, encoding: Encoding) -> bool {
        let is_nan = |&code: &u8| code & 0x7f == 0x7f;
        self.scale.is_finite()
            && self.offset.is_finite()
            && !(encoding.code == WeightCode::E4m3 && self.codes.iter().any(is_nan))
            && !(encoding.scales == WeightScales::E4m3 && self.bytes.iter().any(is_nan))
            && !(encoding.scales == WeightScales::PowerOfTwo && self.bytes[0] == u8::MAX)
    }
}
