//! The build-script front end.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::{env, fs};

use super::cubin::{Assembled, Ptxas};
use super::set::{read, reroot};
use crate::Error;

/// The file names of the manifests that this script has baked.
static BAKED: Mutex<Vec<OsString>> = Mutex::new(Vec::new());

const AMBIGUOUS: &str = "::core::compile_error!(\"build.rs bakes several manifests; name one, as \
                         in `include_kernels!(\\\"kernels.toml\\\")`\");\n";

/// Bakes the kernels that a manifest declares, for `tilebake::include_kernels!()` to include.
///
/// Call it from `build.rs`. The path starts at the crate's `Cargo.toml`. Cargo runs the script again
/// when the manifest or its tuning results change, and a mistake in either fails the build with its line and column.
///
/// With `cubins` in the manifest, it also runs ptxas: the one that `TILEBAKE_PTXAS` names, or else the
/// first on `PATH` or in a CUDA toolkit's usual places.
///
/// A script can bake several manifests with different file names. The crate then chooses between
/// them with `include_kernels!("decode.toml")`.
pub fn bake(manifest: impl AsRef<Path>) {
    bake_as(manifest.as_ref(), true);
}

/// As [`bake`], but it bakes PTX alone, whatever the manifest's `cubins` and `keep_ptx` say.
///
/// It is for builds that have no ptxas, and for tests on the emulator, which runs no cubin.
pub fn bake_ptx(manifest: impl AsRef<Path>) {
    bake_as(manifest.as_ref(), false);
}

fn bake_as(manifest: &Path, assembles: bool) {
    watch(manifest);
    if let Err(error) = try_bake(manifest, assembles) {
        for line in error.to_string().lines() {
            println!("cargo::error={line}");
        }
    }
}

fn try_bake(manifest: &Path, assembles: bool) -> Result<(), Error> {
    let crate_dir = cargo_dir("CARGO_MANIFEST_DIR")?;
    let out_dir = cargo_dir("OUT_DIR")?;
    let set = read(&crate_dir.join(manifest), &manifest.display().to_string())?;
    set.tuning_path().into_iter().for_each(watch);
    for warning in set.warnings() {
        println!("cargo::warning={warning}");
    }

    let name = manifest.file_name().unwrap_or_default();
    let mut baked = BAKED.lock().unwrap_or_else(PoisonError::into_inner);
    if baked.iter().any(|earlier| earlier == name) {
        let name = name.display();
        return Err(Error(format!("two manifests are named `{name}`; rename one of them")));
    }
    baked.push(name.to_owned());

    let assemble = |request| {
        Ptxas::variables().for_each(|variable| println!("cargo::rerun-if-env-changed={variable}"));
        let ptxas = Ptxas::find()?;
        println!("cargo::rerun-if-changed={}", ptxas.path().display());
        let kernels = set.kernels().into_iter().zip(set.ptx(false).map(|(_, ptx)| ptx));
        let folder = format!("tilebake/{}.cubins", name.display());
        Assembled::new(kernels, request, &ptxas, &out_dir, folder)
    };
    let cubins = set.cubins.as_ref().filter(|_| assembles).map(assemble).transpose()?;
    // `include_kernels!` gives the runtime this name, whatever the crate calls it.
    let source = reroot(&set.to_rust_with(cubins.as_ref()), "__tilebake");

    write(&out_dir.join("tilebake").join(name).with_added_extension("rs"), &source)?;
    write(&out_dir.join("tilebake.rs"), if baked.len() == 1 { &source } else { AMBIGUOUS })
}

/// A file in `OUT_DIR` is the script's own work. It is newer than the start of each run, so Cargo would
/// never find the script up to date.
fn watch(path: &Path) {
    let out_dir = env::var_os("OUT_DIR").and_then(|folder| fs::canonicalize(folder).ok());
    if !out_dir.zip(path.canonicalize().ok()).is_some_and(|(out, path)| path.starts_with(out)) {
        println!("cargo::rerun-if-changed={}", path.display());
    }
}

fn cargo_dir(variable: &str) -> Result<PathBuf, Error> {
    let missing = || Error(format!("`bake` belongs in build.rs, where Cargo sets {variable}"));
    env::var_os(variable).map(PathBuf::from).ok_or_else(missing)
}

fn write(path: &Path, source: &str) -> Result<(), Error> {
    path.parent()
        .map_or(Ok(()), fs::create_dir_all)
        .and_then(|()| fs::write(path, source))
        .map_err(|cause| Error(format!("cannot write `{}`: {cause}", path.display())))
}
