//! Users' crates, built by Cargo: what is rebuilt, what is linked, and a machine with no driver.

#[cfg(unix)]
mod cubins;
mod linking;
mod rebuilds;
mod surroundings;
mod tutorial;

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

const MANIFEST: &str =
    "arch = 'sm80'\n[[gemm]]\nlayouts = 'nt'\ntiles = ['128x128x32', '16x32x64']\n";

const ATTRIBUTE: &str = "#[tilebake::gemm_kernels(manifest = \"kernels.toml\")] mod kernels {}";
const INCLUDE: &str = "mod kernels { tilebake::include_kernels!(); }";
const BAKE: &str = "fn main() { tilebake_build::bake(\"kernels.toml\") }";
const PRINT_PTX: &str =
    "fn main() { kernels::SET.kernels().iter().for_each(|k| print!(\"{}\", k.ptx())) }";

/// A workspace with one member, which is always built from the workspace's root.
struct Project {
    root: PathBuf,
    name: &'static str,
    /// For Cargo, and so for the build script.
    variables: Vec<(&'static str, OsString)>,
}

impl Project {
    fn new(name: &'static str, main: &str, script: Option<&str>) -> Self {
        let checkout = env!("CARGO_MANIFEST_DIR");
        let root = Path::new(env!("CARGO_TARGET_TMPDIR")).join("projects").join(name);
        let _ = fs::remove_dir_all(&root);
        fs::create_dir_all(root.join("member/src")).unwrap();
        fs::copy(Path::new(checkout).join("Cargo.lock"), root.join("Cargo.lock")).unwrap();
        let workspace = "[workspace]\nmembers = ['member']\nresolver = '3'\n\
                         [profile.dev]\npanic = 'abort'\ndebug = false\n";
        fs::write(root.join("Cargo.toml"), workspace).unwrap();
        // Paths start at the member, so this one must never be read.
        fs::write(root.join("kernels.toml"), "not a manifest").unwrap();

        let project = Self { root, name, variables: Vec::new() };
        let package = format!(
            "[package]\nname = '{name}'\nedition = '2021'\n\
             [dependencies]\ntilebake.path = '{checkout}/runtime'\n\
             [build-dependencies]\ntilebake-build.path = '{checkout}/codegen'\n"
        );
        project.write("Cargo.toml", &package);
        project.write("kernels.toml", MANIFEST);
        project.write("src/main.rs", main);
        script.inspect(|script| project.write("build.rs", script));
        project
    }

    fn write(&self, file: &str, text: &str) {
        fs::write(self.root.join("member").join(file), text).unwrap();
    }

    fn target(&self) -> PathBuf {
        self.root.with_file_name("target")
    }

    /// Whether the build succeeded, and what Cargo said.
    fn build(&self) -> (bool, String) {
        let Output { status, stderr, .. } = self.cargo("build");
        (status.success(), String::from_utf8(stderr).unwrap())
    }

    fn cargo(&self, command: &str) -> Output {
        Command::new(env!("CARGO"))
            .args([command, "--offline", "--color=never"])
            .env("CARGO_TARGET_DIR", self.target())
            .env_remove("CARGO_TERM_QUIET")
            .envs(self.variables.iter().cloned())
            .current_dir(&self.root)
            .output()
            .unwrap()
    }

    fn rebuilds(&self) -> bool {
        let (ok, log) = self.build();
        assert!(ok, "{log}");
        log.contains(&format!("Compiling {}", self.name))
    }

    fn binary(&self) -> PathBuf {
        self.target().join("debug").join(self.name).with_extension(std::env::consts::EXE_EXTENSION)
    }

    fn run(&self) -> String {
        let output = Command::new(self.binary()).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    }
}
