//! How quantised weights lie on the CPU, on which the packer and every kernel agree.
//!
//! The rows of the weights go in panels of 16, which are the lanes of a kernel's sums:
//!
//! ```text
//! panel    record 0 | record 1 | ... | the last record, which may have fewer blocks
//! record   header | block 0 | block 1 | ...
//! header   the record's fields | those of block 0 | of block 1 | ... | padding to a whole line
//! block    the codes of 32 columns, in 4 to 8 lines of 64 bytes
//! ```
//!
//! A field has one number for each of the 16 rows, and a line has four bytes for each. A step is four
//! neighbouring codes of each row, which [`Panel::pieces`] gathers into those four bytes. That is the
//! operand of an integer dot product on any instruction set, so all of them read the same layout.
//!
//! Every format comes down to `scale (code - zero) + offset`, with unsigned codes.

use crate::types::{Group, WeightCode, WeightScales, Weights};

/// The rows of weights in a panel.
pub const PANEL_ROWS: usize = 16;
/// Four bytes for each row.
pub const LINE_BYTES: usize = 4 * PANEL_ROWS;
/// The steps in a block.
pub const BLOCK_STEPS: usize = 8;
/// A scale that spans more blocks is repeated, so that a product can resume every 256 columns.
pub const MOST_RECORD_BLOCKS: usize = 8;

/// For each e2m1 code, twice its value plus 12: the unsigned integer that kernels multiply.
pub const E2M1_AS_UNSIGNED: [u8; 16] = [12, 13, 14, 15, 16, 18, 20, 24, 12, 11, 10, 9, 8, 6, 4, 0];

/// How a field stores a number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum FieldType {
    F16,
    F32,
    I8,
    /// The exponent of an MXFP4 scale. It stands for half of that scale, since codes are doubled.
    HalvedE8m0,
    /// An NVFP4 scale. It stands for half of itself, likewise.
    HalvedE4m3,
    /// An f32 whose four lowest bits are taken as zeros. They hold a [`Self::ZeroPoint`].
    ShortF32,
    /// Those four bits, negated.
    ZeroPoint,
}

impl FieldType {
    #[allow(missing_docs)]
    pub const fn bytes(self) -> usize {
        match self {
            Self::I8 | Self::HalvedE8m0 | Self::HalvedE4m3 => 1,
            Self::F16 => 2,
            Self::F32 | Self::ShortF32 | Self::ZeroPoint => 4,
        }
    }
}

/// A number for each row of a panel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Field {
    pub stored: FieldType,
    /// Whether each block has its own, and not the record one for all.
    pub is_per_block: bool,
    /// Among the fields of the record, or of the block.
    pub offset: usize,
}

/// A scale or an offset: one field, or the product of two.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Factors(pub Field, pub Option<Field>);

/// Some bits of a step's codes: those of a line, shifted down by `shift`, under `mask`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Piece {
    pub line: usize,
    pub shift: u32,
    pub mask: u8,
}

/// The shape of a format's panels.
#[derive(Clone, Copy, Debug)]
pub struct Panel {
    /// Signed bytes are stored plus 128.
    pub code: WeightCode,
    /// A format has this or an `offset`, never both.
    pub zero: u8,
    /// That of a block, or of its first half.
    pub scale: Factors,
    /// That of a block's second half, if it has its own.
    pub second_scale: Option<Factors>,
    #[allow(missing_docs)]
    pub offset: Option<Factors>,
    /// In a whole record.
    pub blocks: usize,
    /// The bytes of the record's fields, and of one block's.
    pub field_bytes: [usize; 2],
}

impl Panel {
    #[allow(missing_docs)]
    pub const fn of(weights: Weights) -> Self {
        use FieldType::{F16, F32, HalvedE4m3, HalvedE8m0, I8, ShortF32, ZeroPoint};
        const fn field(stored: FieldType, is_per_block: bool, nth: usize) -> Field {
            Field { stored, is_per_block, offset: nth * stored.bytes() * PANEL_ROWS }
        }
        const fn own(stored: FieldType, nth: usize) -> Factors {
            Factors(field(stored, true, nth), None)
        }
        const fn two_level([outer, inner]: [FieldType; 2], nth: [usize; 2]) -> Factors {
            Factors(field(inner, true, nth[1]), Some(field(outer, false, nth[0])))
        }

        let encoding = weights.encoding();
        let zero = match (encoding.code, encoding.scales) {
            (WeightCode::I8, _) => 128,
            (WeightCode::E2m1, _) => E2M1_AS_UNSIGNED[0],
            (_, WeightScales::Half { zero } | WeightScales::TwoLevel { zero }) => zero,
            (WeightCode::Unsigned(_) | WeightCode::E4m3, _) => 0,
        };
        let plain = Self {
            code: encoding.code,
            zero,
            scale: Factors(field(F32, false, 0), None),
            second_scale: None,
            offset: None,
            blocks: MOST_RECORD_BLOCKS,
            field_bytes: [64, 0],
        };
        match encoding.scales {
            WeightScales::Half { .. } => {
                Self { scale: own(F16, 0), blocks: 2, field_bytes: [0, 32], ..plain }
            }
            WeightScales::HalfAndOffset => {
                let offset = Some(own(F16, 1));
                Self { scale: own(F16, 0), offset, blocks: 1, field_bytes: [0, 64], ..plain }
            }
            WeightScales::TwoLevel { .. } => Self {
                scale: two_level([F16, I8], [0, 0]),
                second_scale: Some(two_level([F16, I8], [0, 1])),
                field_bytes: [32, 32],
                ..plain
            },
            WeightScales::TwoLevelAndOffset => Self {
                scale: two_level([F16, I8], [0, 0]),
                offset: Some(two_level([F16, I8], [1, 1])),
                field_bytes: [64, 32],
                ..plain
            },
            WeightScales::PowerOfTwo => {
                Self { scale: own(HalvedE8m0, 0), blocks: 4, field_bytes: [0, 16], ..plain }
            }
            WeightScales::E4m3 => Self {
                scale: two_level([F32, HalvedE4m3], [0, 0]),
                second_scale: Some(two_level([F32, HalvedE4m3], [0, 1])),
                field_bytes: [64, 32],
                ..plain
            },
            WeightScales::Float(group) if matches!(encoding.code, WeightCode::Unsigned(_)) => {
                let scale = field(ShortF32, false, 0);
                let offset = Some(Factors(field(ZeroPoint, false, 0), Some(scale)));
                Self { scale: Factors(scale, None), offset, blocks: blocks_of(group), ..plain }
            }
            WeightScales::Float(group) => Self { blocks: blocks_of(group), ..plain },
            WeightScales::None => plain,
        }
    }

    /// The scale of each part of a block: of all of it, or of its halves.
    pub fn scales(&self) -> impl Iterator<Item = Factors> + use<> {
        [self.scale].into_iter().chain(self.second_scale)
    }

    /// The steps that share a scale.
    pub const fn part_steps(&self) -> usize {
        if self.second_scale.is_some() { BLOCK_STEPS / 2 } else { BLOCK_STEPS }
    }

    /// Whole lines.
    pub const fn header_bytes(&self) -> usize {
        (self.field_bytes[0] + self.blocks * self.field_bytes[1]).next_multiple_of(LINE_BYTES)
    }

    /// Those of a block's codes.
    pub const fn block_bytes(&self) -> usize {
        self.code.bits() as usize * LINE_BYTES
    }

    /// Those of a panel's first so many blocks, with their headers.
    pub const fn bytes(&self, blocks: usize) -> usize {
        blocks.div_ceil(self.blocks) * self.header_bytes() + blocks * self.block_bytes()
    }

    /// Where in a panel the lines of a block start.
    pub const fn lines_at(&self, block: usize) -> usize {
        self.bytes(block + 1) - self.block_bytes()
    }

    /// Where in a panel a row's number is, for one block.
    pub const fn field_at(&self, field: Field, block: usize, row: usize) -> usize {
        let nth = block % self.blocks;
        let start =
            if field.is_per_block { self.field_bytes[0] + nth * self.field_bytes[1] } else { 0 };
        self.bytes(block - nth) + start + field.offset + row * field.stored.bytes()
    }

    /// The bits that make up a step's codes. As many codes as can are whole at the bottom of a line,
    /// where one mask gets them, and the others share the bits above those.
    pub fn pieces(&self, step: usize) -> impl Iterator<Item = Piece> + use<> {
        let piece = |line, shift, mask| Some(Piece { line, shift, mask });
        let pieces = match (self.code.bits(), step) {
            (4, _) => [piece(step / 2, step as u32 % 2 * 4, 0x0f), None, None],
            (5, 0..5) => [piece(step, 0, 0x1f), None, None],
            (5, 5 | 6) => [piece(step - 5, 3, 0x1c), piece(step - 2, 6, 0x03), None],
            (5, _) => [piece(2, 3, 0x1c), piece(3, 4, 0x02), piece(4, 5, 0x01)],
            (6, 3 | 7) => [0, 1, 2]
                .map(|nth| piece(step / 4 * 3 + nth, 2 + 2 * nth as u32, 0x30 >> (2 * nth))),
            (6, _) => [piece(step - step / 4, 0, 0x3f), None, None],
            _ => [piece(step, 0, 0xff), None, None],
        };
        pieces.into_iter().flatten()
    }
}

const fn blocks_of(group: Group) -> usize {
    match group.size() {
        Some(size @ ..256) => size as usize / 32,
        Some(_) | None => MOST_RECORD_BLOCKS,
    }
}
