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
        let (m, n, k, layout) = (gemm.m(), gemm.n(), gemm.k(), gemm.layout());
        let (turns_a, turns_b) = (layout.transposes_a(), layout.transposes_b());
        let (lda, ldb) = (if turns_a { m } else { k }, if turns_b { k } else { n });
        let (one, zero, int) = (T::from(1.0), T::from(0.0), |size: usize| size as c_int);
        let factors = a.chunks_exact(m * k).zip(b.chunks_exact(n * k));
        for ((a, b), d) in factors.zip(d.chunks_exact_mut(m * n)) {
            let (a, b, d) = (a.as_ptr(), b.as_ptr(), d.as_mut_ptr());
            // SAFETY: each chunk is one whole matrix, and a valid product's sizes fit an int.
            unsafe {
                match self {
                    Self::OpenBlas(blas) => T::routines(blas).0(
                        ROW_MAJOR,
                        transposition(turns_a),
                        transposition(turns_b),
                        int(m),
                        int(n),
                        int(k),
                        one,
                        a,
                        int(lda),
                        b,
                        int(ldb),
                        zero,
                        d,
                        int(n),
                    ),
                    Self::OpenBlasGemv(blas) => T::routines(blas).1(
                        ROW_MAJOR,
                        transposition(!turns_b),
                        int(n * k / ldb),
                        int(ldb),
                        one,
                        b,
                        int(ldb),
                        a,
                        1,
                        zero,
                        d,
                        1,
                    ),
                    #[cfg(feature = "gemm")]
                    Self::GemmCrate => {
                        use gemm::Parallelism;
                        // From one column to the next, and from one row to the next.
                        let steps = |turns, pitch| {
                            if turns { (pitch as isize, 1) } else { (1, pitch as isize) }
                        };
                        let (a_steps, b_steps) = (steps(turns_a, lda), steps(turns_b, ldb));
                        let parallelism = if threads > 1 {
                            Parallelism::Rayon(threads)
                        } else {
                            Parallelism::None
                        };
                        gemm::gemm(
                            m,
                            n,
                            k,
                            d,
                            1,
                            n as isize,
                            false,
                            a,
                            a_steps.0,
                            a_steps.1,
                            b,
                            b_steps.0,
                            b_steps.1,
                            zero,
                            one,
                            false,
                            false,
                            false,
                            parallelism,
                        );
                    }
                }
            }
        }
    }
}
