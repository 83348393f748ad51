//! The tables that the generator fills.

use tilebake_dispatch::internal::{
    DType, DotArgs, Gemm, Math, MoveArgs, Signature, Staging, TileArgs,
};

use super::{Decoder, Row};
use crate::isa::{Instructions, Isa};

/// The micro-kernels of one instruction set that read one type. Each needs its arguments' matrices
/// to be valid, and aligned to their elements.
#[derive(Clone, Copy, Debug)]
pub struct Routines {
    pub isa: Isa,
    pub dtype: DType,
    /// The sums in a vector.
    pub lanes: usize,
    /// By vectors and then by lines, both counted from 1. A narrower tile has no fewer lines. A
    /// set whose weights are all quantised has neither tiles nor dots.
    pub tiles: &'static [&'static [unsafe fn(&TileArgs)]],
    /// By rows of A, counted from 1.
    pub dots: &'static [unsafe fn(&DotArgs)],
    pub copy: unsafe fn(&MoveArgs),
    pub transpose: unsafe fn(&MoveArgs),
}

impl Routines {
    /// The vectors of the widest tile among those with the most sums and the most lines.
    pub(crate) fn usual_vectors(&self) -> usize {
        let most_lines = self.tiles[0].len();
        self.tiles.iter().take_while(|tiles| tiles.len() == most_lines).count()
    }
}

/// One declared kind of product.
#[derive(Clone, Copy, Debug)]
pub struct Entry {
    pub signature: Signature,
    /// Applies the epilogue and rounds.
    pub finish: fn(Row<'_>, Isa),
}

/// All that was baked for the products of one set.
#[derive(Clone, Copy, Debug)]
pub struct GemmTable {
    pub entries: &'static [Entry],
    pub vector: &'static [Routines],
    pub portable: &'static [Routines],
    pub decoders: &'static [Decoder],
}

impl GemmTable {
    pub const EMPTY: Self = Self { entries: &[], vector: &[], portable: &[], decoders: &[] };

    /// The code for a product, if it was declared.
    pub(crate) fn find(&self, instructions: Instructions, gemm: &Gemm) -> Option<Kernels> {
        let isa = instructions.isa;
        let wanted = (gemm.dtype(), gemm.output(), gemm.row_major().layout(), gemm.epilogue());
        let with_math = |math| {
            self.entries.iter().find(|Entry { signature: own, .. }| {
                (own.dtype, own.output, own.layout, own.epilogue) == wanted
                    && own.indexed_rows == gemm.indexed_rows().is_some()
                    && own.groups.is_some() == gemm.groups().is_some()
                    && own.weights == gemm.weights()
                    // Any other math is for GPUs, and the CPU gives up nothing for it.
                    && (own.weights.is_none() || own.math == math)
            })
        };
        let exact = || with_math(Math::Full).filter(|_| !gemm.is_math_required());
        let entry = with_math(gemm.math()).or_else(exact)?;
        let routines = if isa == Isa::Portable { self.portable } else { self.vector };
        let decoder = gemm.weights().map(|weights| {
            let staging = Staging::of(weights.encoding().code, entry.signature.math);
            Decoder::best(self.decoders, instructions, weights, staging)
        });
        Some(Kernels { isa, routines, decoder, entry })
    }
}

/// The code for one product, on instructions that this processor has.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Kernels {
    isa: Isa,
    routines: &'static [Routines],
    pub(crate) decoder: Option<Decoder>,
    entry: &'static Entry,
}

impl Kernels {
    /// For a type that the product can read.
    pub(crate) fn reading(&self, dtype: DType) -> &'static Routines {
        let found = self.routines.iter().find(|own| (own.isa, own.dtype) == (self.isa, dtype));
        found.expect("the generator bakes routines for every type that an entry reads")
    }

    pub(crate) fn finish(&self, row: Row<'_>) {
        (self.entry.finish)(row, self.isa);
    }
}
