//! The tables that the generator fills.

use tilebake_dispatch::internal::{DType, DotArgs, Gemm, MoveArgs, Signature, TileArgs};

use super::Row;
use crate::Isa;

/// The micro-kernels of one instruction set that read one type. Each needs its arguments' matrices
/// to be valid, and aligned to their elements.
#[derive(Clone, Copy, Debug)]
pub struct Routines {
    pub isa: Isa,
    pub dtype: DType,
    /// The sums in a vector.
    pub lanes: usize,
    /// By vectors and then by lines, both counted from 1. A narrower tile has no fewer lines.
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
}

impl GemmTable {
    pub const EMPTY: Self = Self { entries: &[], vector: &[], portable: &[] };

    /// The code for a product, if it was declared.
    pub(crate) fn find(&self, isa: Isa, gemm: &Gemm) -> Option<Kernels> {
        let wanted = (gemm.dtype(), gemm.output(), gemm.row_major().layout(), gemm.epilogue());
        let entry = self.entries.iter().find(|entry| {
            let Signature { dtype, output, layout, epilogue, indexed_rows, .. } = entry.signature;
            (dtype, output, layout, epilogue) == wanted
                && indexed_rows == gemm.indexed_rows().is_some()
        })?;
        let routines = if isa == Isa::Portable { self.portable } else { self.vector };
        Some(Kernels { isa, routines, entry })
    }
}

/// The code for one product, on instructions that this processor has.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Kernels {
    isa: Isa,
    routines: &'static [Routines],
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
