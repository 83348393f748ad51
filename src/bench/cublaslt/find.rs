//! Where cuBLASLt may be.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail};
use libloading::Library;
use tilebake::CudaVersion;

/// Names the very file to load, and turns the search off.
const SETTING: &str = "TILEBAKE_CUBLASLT";

/// Loads the newest cuBLASLt that `driver` can run: from a toolkit, the loader's path or a wheel.
pub fn open(driver: Option<CudaVersion>) -> Result<Library> {
    if let Some(path) = env::var_os(SETTING) {
        return load(path.as_ref())
            .with_context(|| format!("cannot load {SETTING}, `{}`", path.display()));
    }
    let named = ["CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"].into_iter().filter_map(env::var_os);
    let usual = ["/usr/local/cuda", "/usr/local/cuda-13", "/usr/local/cuda-12", "/opt/cuda"];
    // With no folder before its name, the loader searches its own path.
    let folders =
        [toolkits(named), vec![PathBuf::new()], toolkits(usual), wheel_folders()].concat();
    for major in [13, 12] {
        if driver.is_some_and(|driver| driver < CudaVersion::new(major, 0)) {
            continue;
        }
        let file = if cfg!(windows) {
            format!("cublasLt64_{major}.dll")
        } else {
            format!("libcublasLt.so.{major}")
        };
        if let Some(library) = folders.iter().find_map(|folder| load(&folder.join(&file)).ok()) {
            return Ok(library);
        }
    }
    bail!(
        "no cuBLASLt for this driver was found; install a CUDA toolkit or NVIDIA's cuBLAS wheel, or set {SETTING}"
    )
}

fn load(path: &Path) -> Result<Library> {
    // SAFETY: loading runs the library's initialisers, and cuBLASLt's ask nothing of us.
    Ok(unsafe { Library::new(path.as_os_str()) }?)
}

fn toolkits(roots: impl IntoIterator<Item: AsRef<Path>>) -> Vec<PathBuf> {
    roots
        .into_iter()
        .flat_map(|root| ["lib64", "lib", "bin"].map(|folder| root.as_ref().join(folder)))
        .collect()
}

/// CUDA 13's wheel unpacks into `nvidia/cu13`, and CUDA 12's into `nvidia/cublas`.
fn wheel_folders() -> Vec<PathBuf> {
    let output =
        Command::new("python3").args(["-c", "import sys; print(*sys.path, sep='\\n')"]).output();
    let listing = output
        .map(|output| String::from_utf8_lossy(&output.stdout).into_owned())
        .unwrap_or_default();
    let roots = listing.lines().map(Path::new).filter(|root| root.is_absolute());
    roots
        .flat_map(|root| ["nvidia/cu13/lib", "nvidia/cublas/lib"].map(|folder| root.join(folder)))
        .collect()
}
