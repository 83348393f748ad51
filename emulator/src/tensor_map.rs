//! Tensor maps: what one says, and how it is packed into 128 opaque bytes.

use crate::ptx::Type;

pub(crate) const MAX_RANK: usize = 5;
pub(crate) const MAP_BYTES: usize = 128;
pub(crate) const MAP_ALIGN: usize = 64;

/// The types that the emulator implements, by their `CUtensorMapDataType`.
pub(crate) const ELEMENT_TYPES: [Type; 10] = {
    use Type::*;
    [U8, U16, U32, S32, U64, S64, F16, F32, F64, Bf16]
};

/// A map as 16 words: the address, the formats, two for each axis, and a checksum in the last.
pub(crate) type Encoded = [u64; MAP_BYTES / 8];

pub(crate) struct TensorMap {
    pub address: u64,
    /// An index into [`ELEMENT_TYPES`].
    pub data_type: u8,
    /// The bytes within which 16-byte chunks change places. 16 means no swizzle.
    pub swizzle_bytes: u8,
    /// The innermost axis first.
    pub axes: Vec<Axis>,
}

#[derive(Clone, Copy)]
pub(crate) struct Axis {
    pub len: u64,
    pub stride_bytes: u64,
    /// How many elements a box takes along this axis.
    pub box_len: u16,
    /// How far apart those elements are.
    pub step: u8,
}

impl TensorMap {
    pub fn element(&self) -> Type {
        ELEMENT_TYPES[usize::from(self.data_type)]
    }

    pub fn encode(&self) -> Encoded {
        let mut words = Encoded::default();
        let rank = self.axes.len() as u8;
        words[0] = self.address;
        words[1] = u32::from_le_bytes([self.data_type, self.swizzle_bytes, rank, 0]).into();
        for (axis, pair) in self.axes.iter().zip(words[2..].as_chunks_mut().0) {
            let shape = axis.len | u64::from(axis.box_len) << 40 | u64::from(axis.step) << 56;
            *pair = [shape, axis.stride_bytes];
        }
        words[15] = checksum(&words);
        words
    }

    /// `None` unless `words` came from [`Self::encode`].
    pub fn decode(words: &Encoded) -> Option<Self> {
        let [data_type, swizzle_bytes, rank, ..] = words[1].to_le_bytes();
        let axes =
            words[2..].as_chunks().0.iter().take(rank.into()).map(|&[shape, stride_bytes]| {
                let (box_len, step) = ((shape >> 40) as u16, (shape >> 56) as u8);
                Axis { len: shape % (1 << 40), stride_bytes, box_len, step }
            });
        (words[15] == checksum(words)).then(|| Self {
            address: words[0],
            data_type,
            swizzle_bytes,
            axes: axes.collect(),
        })
    }
}

fn checksum(words: &Encoded) -> u64 {
    let mix =
        |sum: u64, word: &u64| (sum ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29);
    words[..15].iter().fold(u64::from_le_bytes(*b"tilebake"), mix)
}
