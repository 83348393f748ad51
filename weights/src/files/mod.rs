//! A reader for each kind of checkpoint. All of them are little-endian, at any alignment.

mod floats;
mod gguf;
mod int4;

pub use floats::GlobalScale;
use half::{bf16, f16};
pub use int4::{Gptq, GptqVersion};
use tilebake_dispatch::DType;

use crate::InvalidWeights;

/// A tensor of scales, as its bytes.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub enum Floats<'a> {
    F16(&'a [u8]),
    Bf16(&'a [u8]),
    F32(&'a [u8]),
}

impl<'a> Floats<'a> {
    fn parts(self) -> (DType, &'a [u8]) {
        match self {
            Self::F16(bytes) => (DType::F16, bytes),
            Self::Bf16(bytes) => (DType::Bf16, bytes),
            Self::F32(bytes) => (DType::F32, bytes),
        }
    }

    fn check(
        self,
        tensor: &'static str,
        [rows, columns]: [usize; 2],
    ) -> Result<(), InvalidWeights> {
        let (dtype, bytes) = self.parts();
        check_length(tensor, bytes, [rows, columns, dtype.bytes()])
    }

    fn get(self, index: usize) -> f32 {
        match self {
            Self::F16(bytes) => f16::from_le_bytes(bytes.as_chunks().0[index]).to_f32(),
            Self::Bf16(bytes) => bf16::from_le_bytes(bytes.as_chunks().0[index]).to_f32(),
            Self::F32(bytes) => f32::from_le_bytes(bytes.as_chunks().0[index]),
        }
    }
}

/// `sides` are two counts and the bytes of each item.
fn check_length(
    tensor: &'static str,
    bytes: &[u8],
    sides: [usize; 3],
) -> Result<(), InvalidWeights> {
    let expected =
        sides.into_iter().fold(1, |product: u64, side| product.saturating_mul(side as u64));
    if bytes.len() as u64 == expected {
        Ok(())
    } else {
        Err(InvalidWeights::Length { tensor, expected, found: bytes.len() })
    }
}

/// Nibble number `index`, where each byte has its low one first.
fn nibble(bytes: &[u8], index: usize) -> u8 {
    bytes[index / 2] >> (index % 2 * 4) & 15
}
