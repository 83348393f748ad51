//! Every format as one formula: a weight is `d a (code - zero) - m b`, times its row's scale.

use tilebake::{DType, Group, Weights};

use crate::reference::number;

const E2M1: [f64; 8] = [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Code {
    /// Of this many bits.
    Unsigned(u32),
    I8,
    E2m1,
    E4m3,
}

/// What `d` and `m` are stored as.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Outer {
    /// `d` is 1, and the row has an f32.
    RowScale,
    PowerOfTwo,
    Float(DType),
}

/// What `a` and `b` are stored as.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Inner {
    /// Both are 1.
    None,
    SixBits,
    I8,
    E4m3,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Zero {
    Fixed(u8),
    /// Each block has its own.
    Point,
    /// It is 0, and there is an `m`.
    Offset,
}

#[derive(Clone, Copy)]
pub struct Format {
    pub code: Code,
    pub outer: Outer,
    pub inner: Inner,
    pub zero: Zero,
    /// The weights that share `d`, `m` and a zero point.
    pub block: usize,
    /// Those that share `a` and `b`.
    pub part: usize,
}

impl Code {
    pub fn value(self, bits: u8) -> f64 {
        match self {
            Self::Unsigned(_) => bits.into(),
            Self::I8 => bits.cast_signed().into(),
            Self::E2m1 => E2M1[usize::from(bits & 7)] * if bits & 8 == 0 { 1.0 } else { -1.0 },
            Self::E4m3 => number::decode(DType::E4m3, bits.into()),
        }
    }

    /// How many there are.
    pub fn count(self) -> u32 {
        match self {
            Self::Unsigned(bits) => 1 << bits,
            Self::E2m1 => 16,
            Self::I8 | Self::E4m3 => 256,
        }
    }

    /// A power of two about as large as the largest, less its zero point.
    pub fn reach(self) -> f32 {
        match self {
            Self::Unsigned(_) | Self::I8 | Self::E2m1 => self.count() as f32 / 2.0,
            Self::E4m3 => 256.0,
        }
    }
}

impl Format {
    pub fn new(weights: Weights, k: usize) -> Self {
        const HALF: Outer = Outer::Float(DType::F16);
        let small = |code, zero| (code, HALF, Inner::None, zero, [32, 32]);
        let two_level =
            |bits| (Code::Unsigned(bits), HALF, Inner::SixBits, Zero::Offset, [256, 32]);
        let size = |group: Group| [group.size().map_or(k.max(1), |size| size as usize); 2];
        let bytes = |code, group| {
            let outer =
                if group == Group::Row { Outer::RowScale } else { Outer::Float(DType::F32) };
            (code, outer, Inner::None, Zero::Fixed(0), size(group))
        };
        let (code, outer, inner, zero, [block, part]) = match weights {
            Weights::Q8_0 => small(Code::I8, Zero::Fixed(0)),
            Weights::Q4_0 => small(Code::Unsigned(4), Zero::Fixed(8)),
            Weights::Q4_1 => small(Code::Unsigned(4), Zero::Offset),
            Weights::Q5_0 => small(Code::Unsigned(5), Zero::Fixed(16)),
            Weights::Q5_1 => small(Code::Unsigned(5), Zero::Offset),
            Weights::Q4K => two_level(4),
            Weights::Q5K => two_level(5),
            Weights::Q6K => (Code::Unsigned(6), HALF, Inner::I8, Zero::Fixed(32), [256, 16]),
            Weights::Mxfp4 => {
                (Code::E2m1, Outer::PowerOfTwo, Inner::None, Zero::Fixed(0), [32, 32])
            }
            Weights::Nvfp4 => (Code::E2m1, Outer::RowScale, Inner::E4m3, Zero::Fixed(0), [16, 16]),
            Weights::Int4(group) => {
                (Code::Unsigned(4), HALF, Inner::None, Zero::Point, size(group))
            }
            Weights::I8(group) => bytes(Code::I8, group),
            Weights::E4m3(group) => bytes(Code::E4m3, group),
            other => unreachable!("{other} is missing from the reference"),
        };
        Self { code, outer, inner, zero, block, part }
    }

    /// What widening a weight to `dtype` can lose, as a share of its two terms. One rounding loses `unit`.
    pub fn lost_share(&self, dtype: DType, unit: f64) -> f64 {
        match self.outer {
            // The products of their codes and scales have at most 8 bits.
            Outer::RowScale | Outer::PowerOfTwo => 0.0,
            Outer::Float(own) if own == dtype && self.inner == Inner::None => unit,
            // Such a scale is the sum of two bf16s, of which the smaller is rounded twice.
            Outer::Float(_) if self.code == Code::I8 && dtype == DType::Bf16 => {
                unit * (1.0 + 3.0 * unit)
            }
            Outer::Float(_) => unit * (2.0 + unit),
        }
    }
}
