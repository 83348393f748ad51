//! The warp-wide matrix instructions (PTX ISA, "Matrix multiply-accumulate operation using mma").

use std::array;

use tilebake_dispatch::DType;

use super::{Builder, Shared, U32, Var, Vector};

impl<'k> Shared<'k> {
    /// Loads `N` matrices of 8x8 16-bit elements. Lane `8 * i + r` addresses row `r` of matrix `i`.
    ///
    /// Lane `l` receives elements `2 * (l % 4)` and the next of row `l / 4`, or if `transpose` is
    /// set, of that column.
    #[track_caller]
    pub(crate) fn load_matrices<const N: usize>(self, transpose: bool) -> [U32<'k>; N] {
        let k = self.builder();
        let matrices = array::from_fn(|_| k.register());
        let (trans, registers) = (if transpose { ".trans" } else { "" }, Vector(&matrices));
        k.require(6, 5);
        k.emit(format_args!(
            "ldmatrix.sync.aligned.m8n8.x{N}{trans}.shared.b16 {registers},{self}"
        ));
        matrices
    }

    /// The reverse of [`Self::load_matrices`], without a transpose.
    #[track_caller]
    pub(crate) fn store_matrices(self, matrices: &[U32<'k>]) {
        let (k, count, registers) = (self.builder(), matrices.len(), Vector(matrices));
        k.require(7, 8);
        k.emit(format_args!("stmatrix.sync.aligned.m8n8.x{count}.shared.b16 {self},{registers}"));
    }
}

impl Builder {
    /// Adds the product of a 16x16 and a 16x8 matrix of 16-bit floats to `sums`.
    #[track_caller]
    pub(crate) fn mma_16x8x16(
        &self,
        dtype: DType,
        sums: [Var<'_, f32>; 4],
        a: &[U32<'_>; 4],
        b: &[U32<'_>; 2],
    ) {
        let sums = sums.map(|sum| sum.0);
        let (sums, a, b) = (Vector(&sums), Vector(a), Vector(b));
        self.require(7, 0);
        self.emit(format_args!(
            "mma.sync.aligned.m16n8k16.row.col.f32.{dtype}.{dtype}.f32 {sums},{a},{b},{sums}"
        ));
    }
}
