//! What the build script of `candle-kernels` calls, without nvcc.
//!
//! All of candle's Rust is then compiled as it is. Of its GPU kernels only the strided copy exists, so
//! a test that reaches any other gets an error from the driver.

use std::fs;
use std::path::Path;

pub use std::io::Result;

/// The modules of PTX that `candle-kernels` expects, apart from `UNARY`.
const EMPTY_MODULES: &str = "AFFINE BINARY CAST CONV FILL INDEXING QUANTIZED REDUCE SORT TERNARY";

/// Ignores every setting.
#[derive(Default)]
pub struct KernelBuilder;

#[allow(missing_docs)]
impl KernelBuilder {
    pub fn new() -> Self {
        Self
    }

    pub fn source_dir(self, _: &str) -> Self {
        self
    }

    pub fn source_files(self, _: Vec<&str>) -> Self {
        self
    }

    pub fn exclude(self, _: &[&str]) -> Self {
        self
    }

    pub fn arg(self, _: &str) -> Self {
        self
    }

    pub fn build_ptx(self) -> Result<Modules> {
        Ok(Modules)
    }

    /// Writes an empty archive. `cuda-libraries` has the names of its functions.
    pub fn build_lib(self, path: impl AsRef<Path>) -> Result<()> {
        fs::write(path, "!<arch>\n")
    }
}

/// candle's modules of PTX.
pub struct Modules;

impl Modules {
    /// Writes a Rust constant for each.
    pub fn write(&self, path: &Path) -> Result<()> {
        let copies = [("bf16", 2), ("f16", 2), ("f32", 4), ("f64", 8)].map(|(dtype, bytes)| {
            include_str!("copy.ptx")
                .replace("DTYPE", dtype)
                .replace("BYTES", &bytes.to_string())
                .replace("BITS", &(8 * bytes).to_string())
        });
        let module = |name: &str, kernels: &str| {
            let ptx = format!(".version 7.0\n.target sm_75\n.address_size 64\n{kernels}");
            format!("pub const {name}: &str = {ptx:?};\n")
        };
        let empty: String = EMPTY_MODULES.split(' ').map(|name| module(name, "")).collect();
        fs::write(path, empty + &module("UNARY", &copies.concat()))
    }
}

/// A GPU's compute capability.
pub struct Capability(usize);

impl Capability {
    /// As in 80 for sm80.
    pub fn base(&self) -> usize {
        self.0
    }
}

/// That of an A100.
pub fn detect_compute_cap() -> Result<Capability> {
    Ok(Capability(80))
}
