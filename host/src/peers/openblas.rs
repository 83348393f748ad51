//! OpenBLAS, loaded at run time.

use std::ffi::{CStr, c_char, c_int};
use std::sync::OnceLock;

use anyhow::{Context, Result, ensure};
use libloading::Library;

use super::find::{load, named_by};

/// The path of the library, where the system's loader would not find the right one.
const VARIABLE: &str = "TILEBAKE_OPENBLAS";
const NAMES: [&str; 4] =
    ["libopenblas.so.0", "libopenblas.so", "libopenblas.dylib", "libopenblas.dll"];

pub const ROW_MAJOR: c_int = 101;

pub fn transposition(transposes: bool) -> c_int {
    111 + c_int::from(transposes)
}

/// Order, transpositions, m, n, k, alpha, A, lda, B, ldb, beta, C, ldc.
pub type Gemm<T> = unsafe extern "C" fn(
    c_int,
    c_int,
    c_int,
    c_int,
    c_int,
    c_int,
    T,
    *const T,
    c_int,
    *const T,
    c_int,
    T,
    *mut T,
    c_int,
);
/// Order, transposition, rows, columns, alpha, A, lda, x, incx, beta, y, incy.
pub type Gemv<T> = unsafe extern "C" fn(
    c_int,
    c_int,
    c_int,
    c_int,
    T,
    *const T,
    c_int,
    *const T,
    c_int,
    T,
    *mut T,
    c_int,
);

pub struct OpenBlas {
    /// Its version and the kernels that it chose, in its own words.
    pub description: String,
    pub single: (Gemm<f32>, Gemv<f32>),
    pub double: (Gemm<f64>, Gemv<f64>),
    set_threads: extern "C" fn(c_int),
    _library: Library,
}

impl OpenBlas {
    /// The library, which stays for good since it has threads, or why there is none.
    pub fn get() -> Result<&'static Self, &'static str> {
        static LOADED: OnceLock<Result<OpenBlas, String>> = OnceLock::new();
        let loaded = LOADED.get_or_init(|| Self::load().map_err(|error| format!("{error:#}")));
        loaded.as_ref().map_err(String::as_str)
    }

    fn load() -> Result<Self> {
        let library = named_by(VARIABLE).unwrap_or_else(|| {
            let found = NAMES.into_iter().find_map(|name| load(name.as_ref()).ok());
            found.with_context(|| format!("OpenBLAS was not found; set {VARIABLE} to its library"))
        })?;
        // SAFETY: the library is trusted to be OpenBLAS, and these are its signatures.
        unsafe {
            let config = library.get::<extern "C" fn() -> *const c_char>("openblas_get_config");
            let config = CStr::from_ptr(config.context("that library is not OpenBLAS")?());
            let description = config.to_string_lossy().into_owned();
            ensure!(
                !description.contains("USE64BITINT"),
                "that OpenBLAS has 64-bit integers; use the usual build"
            );
            Ok(Self {
                description,
                single: (*library.get("cblas_sgemm")?, *library.get("cblas_sgemv")?),
                double: (*library.get("cblas_dgemm")?, *library.get("cblas_dgemv")?),
                set_threads: *library.get("openblas_set_num_threads")?,
                _library: library,
            })
        }
    }

    pub fn set_threads(&self, threads: usize) {
        (self.set_threads)(threads as c_int);
    }
}
