//! The tensor maps that a kernel takes.

use tilebake_dispatch::Operand;
use tilebake_dispatch::internal::{
    GemmConfig, LAST_ROWS_MAP, MAPPED_OPERANDS, MatrixArgs, Signature,
};

use super::memory::Memory;
use super::{Block, Boxes, store};
use crate::ops::gemm::operands::Operands;

pub(super) fn operands(signature: Signature) -> &'static [Operand] {
    &MAPPED_OPERANDS[..3 + signature.products() as usize]
}

pub(super) fn boxes(config: &GemmConfig) -> Boxes {
    let Memory { parts, .. } = Memory::new(config.signature, &config.schedule);
    std::array::from_fn(|place| {
        let operand = MAPPED_OPERANDS[place];
        if operand == Operand::D {
            return store::copy_box(config.signature, &config.schedule);
        }
        let part = parts.iter().find(|part| part.operand == operand && !part.is_packed())?;
        (place != LAST_ROWS_MAP || config.trims_a()).then(|| part.copy_box())
    })
}

/// Fetches the maps that the host has made, ahead of their first use.
pub(super) fn prefetch(Block { k, config, memory, .. }: Block<'_>) {
    let gemm = Operands::first(k, config);
    let a = memory.parts[0];
    for (place, &operand) in operands(config.signature).iter().enumerate() {
        let exists = match place {
            LAST_ROWS_MAP if !config.trims_a() => continue,
            LAST_ROWS_MAP => !gemm.m().len.is_multiple_of(a.copy_box()[0]),
            _ => k.constant(true),
        };
        k.tensor_map(place).prefetch_if(exists & gemm.has(operand, MatrixArgs::MAPPED));
    }
}
