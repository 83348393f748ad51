//! The types and state spaces of PTX.

use std::fmt;

use crate::numeric::Format;

macro_rules! types {
    ($($variant:ident $name:literal $bits:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) enum Type { $($variant),* }

        impl Type {
            pub fn from_name(name: &str) -> Option<Self> {
                match name { $($name => Some(Self::$variant),)* _ => None }
            }

            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name),* }
            }

            pub fn bits(self) -> u32 {
                match self { $(Self::$variant => $bits),* }
            }
        }
    };
}

types! {
    Pred "pred" 1,
    B8 "b8" 8, B16 "b16" 16, B32 "b32" 32, B64 "b64" 64,
    U8 "u8" 8, U16 "u16" 16, U32 "u32" 32, U64 "u64" 64,
    S8 "s8" 8, S16 "s16" 16, S32 "s32" 32, S64 "s64" 64,
    U16x2 "u16x2" 32, S16x2 "s16x2" 32,
    F16 "f16" 16, F16x2 "f16x2" 32, Bf16 "bf16" 16, Bf16x2 "bf16x2" 32,
    Tf32 "tf32" 32, F32 "f32" 32, F64 "f64" 64,
    E4m3x2 "e4m3x2" 16, E5m2x2 "e5m2x2" 16,
}

impl Type {
    pub fn bytes(self) -> usize {
        self.bits() as usize / 8
    }

    pub fn is_untyped(self) -> bool {
        matches!(self, Self::B8 | Self::B16 | Self::B32 | Self::B64)
    }

    pub fn is_signed(self) -> bool {
        matches!(self, Self::S8 | Self::S16 | Self::S32 | Self::S64 | Self::S16x2)
    }

    pub fn is_float(self) -> bool {
        self.format().is_some()
    }

    /// Whether a register or a variable can be declared with this type.
    pub fn is_fundamental(self) -> bool {
        use Type::*;
        !matches!(self, U16x2 | S16x2 | Bf16 | Bf16x2 | Tf32 | E4m3x2 | E5m2x2)
    }

    /// How many values one operand of this type packs.
    pub fn count(self) -> u32 {
        use Type::*;
        if matches!(self, U16x2 | S16x2 | F16x2 | Bf16x2 | E4m3x2 | E5m2x2) { 2 } else { 1 }
    }

    /// The format of each value of a floating-point type.
    pub fn format(self) -> Option<Format> {
        match self {
            Self::F16 | Self::F16x2 => Some(Format::F16),
            Self::Bf16 | Self::Bf16x2 => Some(Format::BF16),
            Self::Tf32 => Some(Format::TF32),
            Self::F32 => Some(Format::F32),
            Self::F64 => Some(Format::F64),
            Self::E4m3x2 => Some(Format::E4M3),
            Self::E5m2x2 => Some(Format::E5M2),
            _ => None,
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, ".{}", self.name())
    }
}

/// Where an address points.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Space {
    Generic,
    Global,
    Const,
    /// The block's own shared memory.
    Shared,
    /// The shared memory of any block of the cluster. A shared address is one of these too.
    Cluster,
    Local,
    Param,
}

impl Space {
    pub const WINDOW_BYTES: u64 = 1 << 32;

    /// Where this space begins among generic addresses. Global and constant addresses are generic
    /// as they stand.
    pub fn window(self) -> u64 {
        match self {
            Self::Generic | Self::Global | Self::Const => 0,
            Self::Shared | Self::Cluster => 0x0001_1000_0000_0000,
            Self::Local => 0x0001_2000_0000_0000,
            Self::Param => 0x0001_3000_0000_0000,
        }
    }

    /// The space that a generic address points into.
    pub fn of(generic: u64) -> Self {
        [Self::Cluster, Self::Local, Self::Param]
            .into_iter()
            .find(|space| generic.wrapping_sub(space.window()) < Self::WINDOW_BYTES)
            .unwrap_or(Self::Global)
    }
}

impl fmt::Display for Space {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Generic => "generic",
            Self::Global => "global",
            Self::Const => "constant",
            Self::Shared => "shared",
            Self::Cluster => "cluster-shared",
            Self::Local => "local",
            Self::Param => "parameter",
        })
    }
}
