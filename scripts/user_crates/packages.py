"""Builds and runs a new crate against tilebake's packages, and against its git URL."""

from __future__ import annotations

import argparse
import os
import tempfile
from pathlib import Path

from .crate import BAKE, CHECKOUT, INCLUDE, MULTIPLY, TARGET, Crate, run

PARTS = ["build", "cli", "cpu", "dispatch", "emulator", "host", "macros", "models", "weights"]
PACKAGES = ["tilebake", *(f"tilebake-{part}" for part in PARTS)]

FILES = {
    "build.rs": BAKE,
    "kernels.toml": "arch = 'sm80'\n[[gemm]]\nname = 'script'\nlayouts = 'nt'\ntiles = '32x32x32'\n",
    "src/main.rs": f"""{INCLUDE}
#[tilebake::gemm_kernels(name = "attribute", arch = "sm80", layouts = "nt", tiles = [32x32x32])]
mod kernels {{}}
fn main() -> Result<(), Box<dyn std::error::Error>> {{
    multiply(&baked::SET)?;
    multiply(&kernels::SET)
}}{MULTIPLY}""",
}

# The profile of tests/projects, so that the two share their builds of other crates.
SHARED = "[profile.dev]\npanic = 'abort'\ndebug = false\n"


# What a toolkit that is newer than cudarc says of itself. cudarc does not ask where a version is pinned.
NEWER_NVCC = "#!/bin/sh\nprintf '\\n\\n\\nCuda compilation tools, release 99.9, V99.9.1\\n'\n"


def unpack(scratch: Path) -> dict[str, Path]:
    """The folder of each package, as a registry would hand it out."""
    selection = [word for name in PACKAGES for word in ("--package", name)]
    options = ["--no-verify", "--allow-dirty", "--exclude-lockfile", "--target-dir", str(scratch)]
    run(["cargo", "--quiet", "package", *options, *selection], CHECKOUT)
    folders = {}
    for archive in (scratch / "package").glob("*.crate"):
        run(["tar", "xmf", archive], scratch)
        folders[archive.stem.rpartition("-")[0]] = scratch / archive.stem
    return folders


def dependencies(source: str, pinned: str | None) -> str:
    pin = f"cudarc = {{ version = '0.19', features = ['{pinned}', 'dynamic-loading'] }}\n" if pinned else ""
    return f"[dependencies]\ntilebake.{source}\n{pin}[build-dependencies]\ntilebake-build.{source}\n{SHARED}"


def with_newer_nvcc(scratch: Path) -> dict[str, str]:
    nvcc = scratch / "toolkit" / "nvcc"
    nvcc.parent.mkdir(exist_ok=True)
    nvcc.write_text(NEWER_NVCC)
    nvcc.chmod(0o755)
    return {"PATH": f"{nvcc.parent}{os.pathsep}{os.environ['PATH']}"}


def install(folders: dict[str, Path], scratch: Path) -> None:
    libraries = {name: folder for name, folder in folders.items() if name != "tilebake-cli"}
    patches = [f"--config=patch.crates-io.{name}.path='{folder}'" for name, folder in libraries.items()]
    for number, source in enumerate(
        [["--path", str(folders["tilebake-cli"]), *patches], ["--git", CHECKOUT.as_uri(), "--locked", "tilebake-cli"]]
    ):
        root = scratch / f"installed-{number}"
        run(["cargo", "--quiet", "install", "--root", root, "--target-dir", scratch / "target", *source], scratch)
        run([root / "bin" / "tilebake"], scratch)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--driver", type=Path, help="a folder with the emulator's libcuda.so; else a GPU is needed")
    parser.add_argument("--all", action="store_true", help="also pin CUDA 11.4 and 13.0, and `cargo install` the CLI")
    options = parser.parse_args()
    driver = {"LD_LIBRARY_PATH": str(options.driver.resolve())} if options.driver else {}

    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        folders = unpack(scratch)
        patches = "".join(f"{name}.path = '{folders[name]}'\n" for name in PACKAGES if name != "tilebake-cli")
        crates = {"packaged": dependencies("version = '*'", None) + f"[patch.crates-io]\n{patches}"}
        for pinned in ["cuda-12040", *(["cuda-11040", "cuda-13000"] if options.all else [])]:
            crates[f"git-with-{pinned}"] = dependencies(f"git = '{CHECKOUT.as_uri()}'", pinned)
        for title, tables in crates.items():
            print(f"{title}:", flush=True)
            crate = Crate(scratch / title, TARGET / "tmp" / "projects" / "target").write(tables, FILES)
            crate.cargo("build", variables={} if title == "packaged" else with_newer_nvcc(scratch))
            run([crate.binary("debug")], scratch, driver)
        if options.all:
            install(folders, scratch)
