//! Where one of NVIDIA's libraries may be.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, anyhow};
use libloading::Library;

pub struct Search<'a> {
    /// As NVIDIA writes it.
    pub name: &'a str,
    /// The variable that names the very file to load, and turns the search off.
    pub setting: &'a str,
    /// Its file's name, without what the platform adds.
    pub stem: &'a str,
    /// The versions in its file's name, the most wanted first.
    pub majors: &'a [u8],
    /// The wheel that has it for CUDA 12, after `nvidia-`.
    pub wheel: &'a str,
}

impl Search<'_> {
    /// What `start` makes of the first copy that it accepts: from a toolkit, the loader's path or a
    /// wheel.
    pub fn open<T>(&self, mut start: impl FnMut(Library) -> Result<T>) -> Result<T> {
        let &Self { name, setting, stem, majors, wheel } = self;
        if let Some(library) = named_by(setting) {
            return start(library?);
        }
        let named = ["CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"].into_iter().filter_map(env::var_os);
        let usual = ["/usr/local/cuda", "/usr/local/cuda-13", "/usr/local/cuda-12", "/opt/cuda"];
        // With no folder before its name, the loader searches its own path.
        let folders =
            [toolkits(named), vec![PathBuf::new()], toolkits(usual), wheel_folders(wheel)].concat();
        let mut failure = anyhow!(
            "no {name} for this driver was found; install a CUDA toolkit or NVIDIA's {wheel} wheel, or set {setting}"
        );
        for major in majors {
            let file = if cfg!(windows) {
                format!("{stem}64_{major}.dll")
            } else {
                format!("lib{stem}.so.{major}")
            };
            for library in folders.iter().filter_map(|folder| load(&folder.join(&file)).ok()) {
                match start(library) {
                    Ok(started) => return Ok(started),
                    Err(error) => failure = error,
                }
            }
        }
        Err(failure)
    }
}

/// The library whose path is in a variable, if that is set.
pub fn named_by(setting: &str) -> Option<Result<Library>> {
    let path = env::var_os(setting)?;
    let failure = || format!("cannot load {setting}, `{}`", path.display());
    Some(load(path.as_ref()).with_context(failure))
}

pub fn load(path: &Path) -> Result<Library> {
    // SAFETY: loading runs the library's initialisers, and those of the peers ask nothing of us.
    Ok(unsafe { Library::new(path.as_os_str()) }?)
}

fn toolkits(roots: impl IntoIterator<Item: AsRef<Path>>) -> Vec<PathBuf> {
    let folders = |root: &Path| ["lib64", "lib", "bin"].map(|folder| root.join(folder));
    roots.into_iter().flat_map(|root| folders(root.as_ref())).collect()
}

/// CUDA 13's wheels unpack into `nvidia/cu13`, and each of CUDA 12's into a folder of its own.
fn wheel_folders(wheel: &str) -> Vec<PathBuf> {
    let output =
        Command::new("python3").args(["-c", "import sys; print(*sys.path, sep='\\n')"]).output();
    let listing = output
        .map(|output| String::from_utf8_lossy(&output.stdout).into_owned())
        .unwrap_or_default();
    let roots = listing.lines().map(Path::new).filter(|root| root.is_absolute());
    roots
        .flat_map(|root| ["cu13", wheel].map(|folder| root.join("nvidia").join(folder).join("lib")))
        .collect()
}
