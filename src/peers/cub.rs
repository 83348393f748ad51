//! The peer for transforms: CUB, which is all templates, through `benchmarks/cub_transform.cu`.

use std::env;
use std::ffi::{CString, c_char, c_int};

use anyhow::{Context, Result, ensure};
use cudarc::driver::CudaStream;
use cudarc::driver::sys::CUstream;
use libloading::library_filename;

use super::library::{self, Calls, Status, functions};

const SETTING: &str = "TILEBAKE_CUB";

functions! {
    version = tilebakeCubVersion() -> c_int;
    status_name = tilebakeCubErrorName(Status) -> *const c_char;
    // The benchmark's name, the inputs, the output, the length and the scalar.
    transform = tilebakeCubTransform(*const c_char, *const u64, u64, i64, f64, CUstream) -> Status;
}

pub struct Cub(Api);

impl Cub {
    /// From the file that the setting names, or else from beside this program.
    pub fn load() -> Result<Self> {
        let library = library::named_by(SETTING).unwrap_or_else(|| {
            let path = env::current_exe()?.with_file_name(library_filename("tilebake_cub"));
            ensure!(
                path.exists(),
                "there is no `{}`; build it from benchmarks/cub_transform.cu, or set {SETTING}",
                path.display()
            );
            library::load(&path).with_context(|| format!("cannot load `{}`", path.display()))
        })?;
        Api::new(library).map(Self).context("the library was not built from cub_transform.cu")
    }

    /// Such as `CUB 3.0.1`.
    pub fn name(&self) -> String {
        // SAFETY: it takes nothing and returns a number.
        let version = unsafe { (self.0.version)() };
        format!("CUB {}.{}.{}", version / 100_000, version / 100 % 1000, version % 100)
    }

    /// # Safety
    ///
    /// The addresses are those of the named benchmark's buffers, each of `len` items, and stay
    /// allocated until the work has run.
    pub unsafe fn launch(
        &self,
        stream: &CudaStream,
        name: &str,
        (inputs, output): (&[u64], u64),
        len: usize,
        scalar: f64,
    ) -> Result<()> {
        let name = CString::new(name)?;
        let len = i64::try_from(len)?;
        let Api { transform, .. } = self.0;
        // SAFETY: the name and the list are read before it returns, and the caller vouches for the rest.
        let status = unsafe {
            transform(name.as_ptr(), inputs.as_ptr(), output, len, scalar, stream.cu_stream())
        };
        self.0.check(status, "DeviceTransform")
    }
}
