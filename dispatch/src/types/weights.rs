//! The formats of quantised weights, and the few ways in which they encode a value.

use core::fmt;

use crate::message::Message;

/// A format of quantised weights. Its blocks run along k.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Weights {
    /// GGUF: 8 bits, with a scale for each 32.
    Q8_0,
    /// GGUF: 4 bits, with a scale for each 32.
    Q4_0,
    /// GGUF: 4 bits, with a scale and an offset for each 32.
    Q4_1,
    /// GGUF: 5 bits, with a scale for each 32.
    Q5_0,
    /// GGUF: 5 bits, with a scale and an offset for each 32.
    Q5_1,
    /// GGUF: 4 bits, in blocks of 256.
    Q4K,
    /// GGUF: 5 bits, in blocks of 256.
    Q5K,
    /// GGUF: 6 bits, in blocks of 256.
    Q6K,
    /// 4-bit floats, with a power of two for each 32.
    Mxfp4,
    /// 4-bit floats, with an e4m3 scale for each 16 and an f32 for the matrix.
    Nvfp4,
    /// 4-bit integers with a scale and a zero point for each group: GPTQ, AWQ and compressed-tensors.
    Int4(Group),
    /// 8-bit integers with a scale for each group.
    I8(Group),
    /// 8-bit floats with a scale for each group.
    E4m3(Group),
}

/// The weights that share a scale: so many neighbours along k, or all of a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
#[non_exhaustive]
pub enum Group {
    Of32,
    Of64,
    Of128,
    Of256,
    Of512,
    Of1024,
    Row,
}

impl Group {
    /// Every group.
    pub const ALL: &[Self] =
        &[Self::Of32, Self::Of64, Self::Of128, Self::Of256, Self::Of512, Self::Of1024, Self::Row];

    /// The name in a manifest: its size, or `"row"`.
    #[inline(never)]
    pub const fn name(self) -> &'static str {
        ["32", "64", "128", "256", "512", "1024", "row"][self as usize]
    }

    /// The weights in it, unless it is a whole row.
    pub const fn size(self) -> Option<u32> {
        if matches!(self, Self::Row) { None } else { Some(32 << self as u32) }
    }

    /// The group for a checkpoint's `group_size`, in which -1 stands for a whole row.
    pub fn from_size(size: i64) -> Option<Self> {
        Self::ALL.iter().copied().find(|group| group.size().map_or(-1, i64::from) == size)
    }
}

/// What the bits of one weight stand for, before its scales.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum WeightCode {
    /// An integer of this many bits: 4, 5 or 6.
    Unsigned(u32),
    I8,
    E2m1,
    E4m3,
}

/// How the scales of 32 weights turn a code's value `c` into a weight.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum WeightScales {
    /// `d (c - zero)`, with an f16 `d`.
    Half { zero: u8 },
    /// `d c + m`, both f16.
    HalfAndOffset,
    /// `d s (c - zero)`, with an f16 `d` for each 256 and an i8 `s` for each 16.
    TwoLevel { zero: u8 },
    /// `d a c - m b`, with f16s `d` and `m` for each 256, and small integers `a` and `b`.
    TwoLevelAndOffset,
    /// `2^(e - 127) c`, with a byte `e`.
    PowerOfTwo,
    /// `s c`, with an e4m3 `s` for each 16.
    E4m3,
    /// `d (c - z)`, with an f32 `d` for each group. Only unsigned codes have a zero point `z`.
    Float(Group),
    /// `c` itself.
    None,
}

/// All that a kernel may know of a format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Encoding {
    pub code: WeightCode,
    pub scales: WeightScales,
    /// Whether each row has an f32 besides, which a kernel applies to the row's sums.
    pub has_row_scale: bool,
}

impl WeightCode {
    #[allow(missing_docs)]
    pub const fn bits(self) -> u32 {
        match self {
            Self::Unsigned(bits) => bits,
            Self::E2m1 => 4,
            Self::I8 | Self::E4m3 => 8,
        }
    }
}

impl Weights {
    /// Every format, each with its usual group.
    pub const ALL: &[Self] = &[
        Self::Q8_0,
        Self::Q4_0,
        Self::Q4_1,
        Self::Q5_0,
        Self::Q5_1,
        Self::Q4K,
        Self::Q5K,
        Self::Q6K,
        Self::Mxfp4,
        Self::Nvfp4,
        Self::Int4(Group::Of128),
        Self::I8(Group::Row),
        Self::E4m3(Group::Row),
    ];

    /// The name in a manifest, such as `"q4_k"`.
    #[inline(never)]
    pub const fn name(self) -> &'static str {
        match self {
            Self::Q8_0 => "q8_0",
            Self::Q4_0 => "q4_0",
            Self::Q4_1 => "q4_1",
            Self::Q5_0 => "q5_0",
            Self::Q5_1 => "q5_1",
            Self::Q4K => "q4_k",
            Self::Q5K => "q5_k",
            Self::Q6K => "q6_k",
            Self::Mxfp4 => "mxfp4",
            Self::Nvfp4 => "nvfp4",
            Self::Int4(_) => "int4",
            Self::I8(_) => "i8",
            Self::E4m3(_) => "e4m3",
        }
    }

    /// The format with this name in any letter case, with its usual group.
    #[inline]
    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|weights| weights.name().eq_ignore_ascii_case(name))
    }

    /// Its group, if it is one of the formats that leave that open.
    pub const fn group(self) -> Option<Group> {
        if let Self::Int4(group) | Self::I8(group) | Self::E4m3(group) = self {
            Some(group)
        } else {
            None
        }
    }

    /// The same format with another group, if it leaves that open.
    pub const fn with_group(mut self, group: Group) -> Option<Self> {
        let (Self::Int4(own) | Self::I8(own) | Self::E4m3(own)) = &mut self else { return None };
        *own = group;
        Some(self)
    }

    /// The number that k must be a multiple of.
    pub const fn block(self) -> u32 {
        match self {
            Self::Q8_0 | Self::Q4_0 | Self::Q4_1 | Self::Q5_0 | Self::Q5_1 | Self::Mxfp4 => 32,
            Self::Q4K | Self::Q5K | Self::Q6K => 256,
            // GGUF's blocks have 64, but other files have none.
            Self::Nvfp4 => 32,
            Self::Int4(group) | Self::I8(group) | Self::E4m3(group) => {
                if let Some(size) = group.size() { size } else { 32 }
            }
        }
    }

    #[doc(hidden)]
    pub const fn encoding(self) -> Encoding {
        use {WeightCode as Code, WeightScales as Scales};
        let (code, scales) = match self {
            Self::Q8_0 => (Code::I8, Scales::Half { zero: 0 }),
            Self::Q4_0 => (Code::Unsigned(4), Scales::Half { zero: 8 }),
            Self::Q4_1 => (Code::Unsigned(4), Scales::HalfAndOffset),
            Self::Q5_0 => (Code::Unsigned(5), Scales::Half { zero: 16 }),
            Self::Q5_1 => (Code::Unsigned(5), Scales::HalfAndOffset),
            Self::Q4K => (Code::Unsigned(4), Scales::TwoLevelAndOffset),
            Self::Q5K => (Code::Unsigned(5), Scales::TwoLevelAndOffset),
            Self::Q6K => (Code::Unsigned(6), Scales::TwoLevel { zero: 32 }),
            Self::Mxfp4 => (Code::E2m1, Scales::PowerOfTwo),
            Self::Nvfp4 => (Code::E2m1, Scales::E4m3),
            Self::Int4(group) => (Code::Unsigned(4), Scales::Float(group)),
            Self::I8(Group::Row) => (Code::I8, Scales::None),
            Self::I8(group) => (Code::I8, Scales::Float(group)),
            Self::E4m3(Group::Row) => (Code::E4m3, Scales::None),
            Self::E4m3(group) => (Code::E4m3, Scales::Float(group)),
        };
        Encoding { code, scales, has_row_scale: matches!(scales, Scales::E4m3 | Scales::None) }
    }

    /// A number that no other format has, and that is not 0, since a `const fn` has no `==`.
    #[doc(hidden)]
    #[inline(never)]
    pub const fn key(self) -> u8 {
        match self {
            Self::Q8_0 => 1,
            Self::Q4_0 => 2,
            Self::Q4_1 => 3,
            Self::Q5_0 => 4,
            Self::Q5_1 => 5,
            Self::Q4K => 6,
            Self::Q5K => 7,
            Self::Q6K => 8,
            Self::Mxfp4 => 9,
            Self::Nvfp4 => 10,
            Self::Int4(group) => 16 + group as u8,
            Self::I8(group) => 32 + group as u8,
            Self::E4m3(group) => 48 + group as u8,
        }
    }

    pub(crate) const fn describe(self, out: &mut Message) -> &mut Message {
        match self.group() {
            Some(group) => out.text(self.name()).text("/").text(group.name()),
            None => out.text(self.name()),
        }
    }
}

/// Such as `q4_k`, `int4/128` or `i8/row`.
impl fmt::Display for Weights {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.describe(&mut Message::new()).as_str())
    }
}
