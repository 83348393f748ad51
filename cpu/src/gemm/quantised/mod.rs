//! The micro-kernels for quantised weights, and the schedules that suit them.

pub(crate) mod blocking;
mod portable;

use tilebake_dispatch::Weights;
use tilebake_dispatch::internal::{DecodeArgs, PANEL_ROWS, Panel, StageArgs, Staging};

use crate::isa::{Instructions, Isa};

/// One micro-kernel. Its arguments must be valid for so many rows and panels.
#[derive(Clone, Copy, Debug)]
pub struct DecodeTile {
    pub rows: usize,
    pub panels: usize,
    pub run: unsafe fn(&DecodeArgs),
}

impl DecodeTile {
    pub(crate) fn width(&self) -> usize {
        self.panels * PANEL_ROWS
    }
}

/// The micro-kernels of one instruction set that read one format.
#[derive(Clone, Copy, Debug)]
pub struct Decoder {
    pub isa: Isa,
    /// Whether it uses VNNI, or AArch64's dot product extension.
    pub has_dot_products: bool,
    pub weights: Weights,
    pub staging: Staging,
    /// What it writes is for these tiles alone.
    pub stage: unsafe fn(&StageArgs),
    /// From the fewest rows to the most. The first is the widest.
    pub tiles: &'static [DecodeTile],
}

impl Decoder {
    /// The first of those that were baked, best first, that the choice and this processor allow.
    pub(crate) fn best(
        baked: &[Self],
        Instructions { isa, allows_dot_products }: Instructions,
        weights: Weights,
        staging: Staging,
    ) -> Self {
        let suits = |own: &&Self| {
            (own.weights, own.staging) == (weights, staging)
                && (own.isa == isa || (own.isa, isa) == (Isa::Avx2, Isa::Avx512))
                && (allows_dot_products || !own.has_dot_products)
                && own.isa.has_bytes(own.has_dot_products)
        };
        baked.iter().find(suits).copied().unwrap_or_else(|| portable::decoder(weights, staging))
    }

    pub(crate) fn panel(&self) -> Panel {
        Panel::of(self.weights)
    }

    /// The lowest that has so many rows, or else the tallest.
    pub(crate) fn tile(&self, rows: usize) -> &'static DecodeTile {
        let lower = self.tiles.iter().take_while(|tile| tile.rows < rows).count();
        &self.tiles[lower.min(self.tiles.len() - 1)]
    }
}
