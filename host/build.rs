//! Bakes the stock set's kernels for the CPU.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::{env, fs};

fn main() -> Result<(), Box<dyn Error>> {
    // `cargo package` turns the link into a copy. A checkout may be on a system that has no links.
    let is_packaged = Path::new("Cargo.toml.orig").exists();
    let manifest = if is_packaged { "kernels.toml" } else { "../kernels.toml" };
    println!("cargo::rerun-if-changed={manifest}");
    match tilebake_build::internal::read_untuned(manifest.as_ref(), "kernels.toml") {
        Ok(set) => {
            let source = set.cpu_rust().ok_or("kernels.toml has no kernels for the CPU")?;
            fs::write(PathBuf::from(env::var("OUT_DIR")?).join("cpu.rs"), source)?;
        }
        Err(error) => error.to_string().lines().for_each(|line| println!("cargo::error={line}")),
    }
    Ok(())
}
