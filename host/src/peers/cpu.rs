//! The libraries that the CPU's kernels are timed against. They take f32 and f64.

use std::ffi::c_int;

use tilebake::Gemm;
use tilebake::cpu::Element;

use super::openblas::{self, OpenBlas, ROW_MAJOR, transposition};

pub trait Float: Element + From<f32> + Into<f64> {
    fn routines(blas: &OpenBlas) -> (openblas::Gemm<Self>, openblas::Gemv<Self>);
}

impl Float for f32 {
    fn routines(blas: &OpenBlas) -> (openblas::Gemm<Self>, openblas::Gemv<Self>) {
        blas.single
    }
}

impl Float for f64 {
    fn routines(blas: &OpenBlas) -> (openblas::Gemm<Self>, openblas::Gemv<Self>) {
        blas.double
    }
}

#[derive(Clone, Copy)]
pub enum Peer {
    OpenBlas(&'static OpenBlas),
    /// For one row. OpenBLAS's GEMM may pack B even then, so its users call this.
    OpenBlasGemv(&'static OpenBlas),
    #[cfg(feature = "gemm")]
    GemmCrate,
}

impl Peer {
    /// Those that are present and can compute `gemm`.
    pub fn all(gemm: &Gemm) -> Vec<Self> {
        let blas = OpenBlas::get().ok();
        let peers = [
            blas.map(Self::OpenBlas),
            blas.filter(|_| gemm.m() == 1).map(Self::OpenBlasGemv),
            #[cfg(feature = "gemm")]
            Some(Self::GemmCrate),
        ];
        peers.into_iter().flatten().collect()
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::OpenBlas(_) => "OpenBLAS gemm",
            Self::OpenBlasGemv(_) => "OpenBLAS gemv",
            #[cfg(feature = "gemm")]
            Self::GemmCrate => "gemm crate",
        }
    }

    pub fn is_openblas(self) -> bool {
        matches!(self, Self::OpenBlas(_) | Self::OpenBlasGemv(_))
    }

    /// D = A B for each product of a valid, dense batch in which no size is 0.
    #[cfg_attr(not(feature = "gemm"), allow(unused_variables))]
    pub fn multiply<T: Float>(self, gemm: &Gemm, threads: usize, [a, b]: [&[T]; 2], d: &mut [T]) {
        let [m, n, k] = [gemm.m(), gemm.n(), gemm.k()];
        let factors = a.chunks_exact(m * k).zip(b.chunks_exact(n * k));
        let products = factors.zip(d.chunks_exact_mut(m * n));
        let [turns_a, turns_b] = [gemm.layout().transposes_a(), gemm.layout().transposes_b()];
        let [op_a, op_b, op_b_t] = [turns_a, turns_b, !turns_b].map(transposition);
        let [m, n, k] = [m, n, k].map(|size| size as c_int);
        let lda = if turns_a { m } else { k };
        let [b_rows, ldb] = if turns_b { [n, k] } else { [k, n] };
        let [zero, one] = [0.0, 1.0].map(T::from);
        for ((a, b), d) in products {
            let (a, b, d) = (a.as_ptr(), b.as_ptr(), d.as_mut_ptr());
            // SAFETY: each chunk is one whole matrix, and a valid product's sizes fit an int.
            unsafe {
                match self {
                    Self::OpenBlas(blas) => {
                        let (gemm, _) = T::routines(blas);
                        gemm(ROW_MAJOR, op_a, op_b, m, n, k, one, a, lda, b, ldb, zero, d, n);
                    }
                    Self::OpenBlasGemv(blas) => {
                        let (_, gemv) = T::routines(blas);
                        gemv(ROW_MAJOR, op_b_t, b_rows, ldb, one, b, ldb, a, 1, zero, d, 1);
                    }
                    #[cfg(feature = "gemm")]
                    Self::GemmCrate => {
                        use gemm::Parallelism::{None, Rayon};
                        // From one column to the next, and from one row to the next.
                        let steps = |turns, pitch| if turns { [pitch, 1] } else { [1, pitch] };
                        let [a_column, a_row] = steps(turns_a, lda as isize);
                        let [b_column, b_row] = steps(turns_b, ldb as isize);
                        let [m, n, k] = [m, n, k].map(|size| size as usize);
                        let threads = if threads > 1 { Rayon(threads) } else { None };
                        gemm::gemm(
                            m, n, k, d, 1, n as isize, false, a, a_column, a_row, b, b_column,
                            b_row, zero, one, false, false, false, threads,
                        );
                    }
                }
            }
        }
    }
}
