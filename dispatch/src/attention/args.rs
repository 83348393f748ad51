//! The parameter of an attention kernel. The generator reads its offsets from this definition.

use super::{AttentionOperand, InvalidBatch};
use crate::gemm::Divisor;

/// It has no padding, so every byte that the driver copies is initialised.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
#[allow(missing_docs)]
pub struct AttentionArgs {
    /// By [`AttentionOperand`], with 0 for one that is left out.
    pub addresses: [u64; AttentionOperand::ALL.len()],
    pub workspace: u64,
    /// The word in which the kernel leaves the greatest [`Fault::word`].
    pub faults: u64,
    pub page_bytes: u64,
    pub head_bytes: u64,
    pub key_bytes: u32,
    /// These three count elements.
    pub q_pitch: u32,
    pub out_pitch: u32,
    pub table_pitch: u32,
    pub sequences: u32,
    pub tokens: u32,
    pub max_keys: u32,
    pub pages: u32,
    pub slots: u32,
    /// Of each sequence, if there are no `query_starts`.
    pub queries: u32,
    pub tiles_per_sequence: Divisor,
    pub parts: Divisor,
    pub scale: f32,
    /// Whether K and V have tensor maps, which are the kernel's second parameter.
    pub is_mapped: u32,
}

const _: () = assert!(size_of::<AttentionArgs>() == 13 * 8 + 12 * 4 + 2 * 12);

/// The kinds of [`InvalidBatch`], as a kernel reports them.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub enum Fault {
    QueryStarts,
    KeyLength,
    Page,
}

impl Fault {
    /// How much less a fault's word is with each sequence. So the first sequence has the greatest.
    pub const PER_SEQUENCE: u32 = 4;

    /// Its word for sequence 0.
    pub const fn word(self) -> u32 {
        u32::MAX - self as u32
    }

    /// What a word stands for. 0 is no fault.
    pub const fn read(word: u32) -> Result<(), InvalidBatch> {
        let sequence = (!word / Self::PER_SEQUENCE) as usize;
        match !word % Self::PER_SEQUENCE {
            0 => Err(InvalidBatch::QueryStarts { sequence }),
            1 => Err(InvalidBatch::KeyLength { sequence }),
            2 => Err(InvalidBatch::Page { sequence }),
            _ => Ok(()),
        }
    }
}
