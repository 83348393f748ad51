//! Finding and running NVIDIA's assembler.

use std::env::{self, consts::EXE_SUFFIX};
use std::path::{self, Path, PathBuf};
use std::process::Command;

use tilebake_dispatch::{Arch, CudaVersion};

use crate::Error;

const SETTING: &str = "TILEBAKE_PTXAS";
const TOOLKIT_VARIABLES: [&str; 3] = ["CUDA_HOME", "CUDA_PATH", "CUDA_ROOT"];
const TOOLKIT_FOLDERS: [&str; 3] = ["/usr/local/cuda", "/opt/cuda", "/usr/lib/cuda"];

/// An assembler that has been seen to run.
#[derive(Debug)]
pub struct Ptxas {
    path: PathBuf,
    /// Such as `13.0.88`.
    version: String,
    release: CudaVersion,
}

impl Ptxas {
    /// Those that decide which one is found, but for `PATH`: an editor and a shell seldom agree on
    /// that, and would each undo the other's build.
    pub(crate) fn variables() -> impl Iterator<Item = &'static str> {
        [SETTING].into_iter().chain(TOOLKIT_VARIABLES)
    }

    /// The one that the setting names, or else the first on `PATH` or in a toolkit's usual places.
    pub fn find() -> Result<Self, Error> {
        let given = |variable| env::var_os(variable).filter(|value| !value.is_empty());
        if let Some(path) = given(SETTING) {
            return Self::at(Path::new(&path))
                .map_err(|cause| Error(format!("{SETTING} is `{}`, {cause}", path.display())));
        }
        let toolkits = TOOLKIT_VARIABLES.into_iter().filter_map(given).map(PathBuf::from);
        let toolkits = toolkits.chain(TOOLKIT_FOLDERS.map(PathBuf::from));
        let found = env::split_paths(&given("PATH").unwrap_or_default())
            .chain(toolkits.map(|toolkit| toolkit.join("bin")))
            .map(|folder| folder.join(format!("ptxas{EXE_SUFFIX}")))
            .find(|path| path.is_file());
        let Some(path) = found else {
            return Err(Error(format!(
                "`cubins` needs ptxas, which is not on PATH, nor under {} or {}; install the CUDA \
                 toolkit or pip's `nvidia-cuda-nvcc-cu12`, and set {SETTING} to its ptxas",
                TOOLKIT_VARIABLES.join(", "),
                TOOLKIT_FOLDERS.join(", ")
            )));
        };
        Self::at(&path).map_err(|cause| Error(format!("found `{}`, {cause}", path.display())))
    }

    fn at(path: &Path) -> Result<Self, String> {
        let cannot_run = |cause| format!("which cannot be run: {cause}");
        // It runs in the folder of its files, so that no path of this machine ends up in a cubin.
        let path = path::absolute(path).map_err(cannot_run)?;
        let said = Command::new(&path).arg("--version").output().map_err(cannot_run)?.stdout;
        let (version, release) = parse_version(&String::from_utf8_lossy(&said))
            .ok_or("which does not answer `--version` as ptxas does")?;
        Ok(Self { path, version, release })
    }

    /// Where it is.
    pub fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn version(&self) -> &str {
        &self.version
    }

    /// The CUDA release that it comes from.
    pub fn release(&self) -> CudaVersion {
        self.release
    }

    /// Assembles the file `ptx` into `cubin`. Both are in `folder`.
    pub fn run(&self, folder: &Path, ptx: &str, target: Arch, cubin: &str) -> Result<(), Error> {
        let failed = |cause: &str| {
            let (version, path) = (&self.version, self.path.display());
            Error(format!(
                "ptxas {version} (`{path}`) cannot assemble `{ptx}` for {target}: {cause}"
            ))
        };
        let output = Command::new(&self.path)
            .args(["-arch", &target.name().replace("sm", "sm_"), "-o", cubin, ptx])
            .current_dir(folder)
            .output()
            .map_err(|cause| failed(&cause.to_string()))?;
        if output.status.success() {
            return Ok(());
        }
        let said = String::from_utf8_lossy(&output.stderr);
        Err(failed(format!("{}\n{said}", output.status).trim_end()))
    }
}

/// From "Cuda compilation tools, release 13.0, V13.0.88".
fn parse_version(said: &str) -> Option<(String, CudaVersion)> {
    let line = said.lines().find(|line| line.contains("release "))?;
    let version = line.rsplit_once(", V").filter(|_| said.starts_with("ptxas"))?.1.trim();
    let mut numbers = version.split('.').map(str::parse);
    let release = CudaVersion::new(numbers.next()?.ok()?, numbers.next()?.ok()?);
    Some((version.to_owned(), release))
}
