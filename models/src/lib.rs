//! Declares the kernels that a language model needs, from its `config.json` or its GGUF file.
//!
//! ```no_run
//! // The `main` of build.rs:
//! tilebake_models::Declaration::new("config.json").with_arch(["sm90"]).bake();
//! ```
//!
//! The crate then takes the kernels in with `mod kernels { tilebake::include_kernels!(); }`.

#![forbid(unsafe_code)]
#![warn(clippy::wildcard_enum_match_arm)]

mod architecture;
mod config;
mod entries;
mod gguf;
mod model;
mod quantisation;

use std::path::{Path, PathBuf};
use std::{env, fmt, fs};

use anyhow::{Context, bail, ensure};
use tilebake_build::internal::KernelSet;
use tilebake_dispatch::Weights;

use self::entries::{Manifest, Settings};
use self::model::Model;

/// A model's file, and what its kernels are to serve.
#[derive(Clone, Debug)]
pub struct Declaration {
    path: PathBuf,
    settings: Settings,
}

impl Declaration {
    /// For a file that ends in `.gguf`, a `config.json`, or a folder that has a `config.json`.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        let path: PathBuf = path.into();
        let path = if path.is_dir() { path.join("config.json") } else { path };
        Self { path, settings: Settings::default() }
    }

    /// Sets the manifest's `arch`. The default is sm80 and sm90.
    #[must_use]
    pub fn with_arch(mut self, arch: impl IntoIterator<Item: Into<String>>) -> Self {
        self.settings.arch = arch.into_iter().map(Into::into).collect();
        self
    }

    /// Sets the type of the activations. The default is f16 for a model that is stored so, and else bf16.
    #[must_use]
    pub fn with_dtype(mut self, dtype: impl Into<String>) -> Self {
        self.settings.dtype = Some(dtype.into());
        self
    }

    /// Sets the most tokens of one step, in all its sequences together. The default is 8192.
    #[must_use]
    pub fn with_max_tokens(mut self, tokens: u32) -> Self {
        self.settings.tokens = tokens;
        self
    }

    /// Declares attention for a paged cache, with so many keys to a page. The default is a contiguous one.
    #[must_use]
    pub fn with_page_size(mut self, keys: u32) -> Self {
        self.settings.page_size = Some(keys);
        self
    }

    /// Also declares these GGUF formats, such as `"q4_k"`, for every matrix whose rows their blocks divide.
    /// One program can then read the model from several files.
    #[must_use]
    pub fn with_weights(mut self, formats: impl IntoIterator<Item: Into<String>>) -> Self {
        self.settings.weights = formats.into_iter().map(Into::into).collect();
        self
    }

    /// The manifest, which has been checked.
    ///
    /// # Errors
    ///
    /// If the file cannot be read, if its architecture or quantisation is not a known one, or if an
    /// `arch` has no kernel for some part of the model.
    pub fn to_toml(&self) -> Result<String, Error> {
        let context = || format!("cannot declare kernels for `{}`", self.path.display());
        self.checked_manifest().with_context(context).map_err(Error)
    }

    /// Bakes that manifest, as `tilebake_build::bake` does a file. Call it from `build.rs`.
    ///
    /// Cargo runs the script again when the model's file changes, and a mistake fails the build.
    pub fn bake(&self) {
        println!("cargo::rerun-if-changed={}", self.path.display());
        match self.write_for_cargo() {
            Ok(manifest) => tilebake_build::bake(manifest),
            Err(error) => {
                format!("{error:#}").lines().for_each(|line| println!("cargo::error={line}"))
            }
        }
    }

    fn checked_manifest(&self) -> anyhow::Result<String> {
        ensure!(self.settings.tokens > 0, "a step must have at least 1 token");
        let model = read(&self.path)?;
        let format = |name: &String| {
            gguf::format(name).with_context(|| {
                let known = Vec::from_iter(gguf::formats().map(Weights::name)).join(", ");
                format!("{name:.40?} is not among the GGUF formats, which are {known}")
            })
        };
        let formats =
            self.settings.weights.iter().map(format).collect::<anyhow::Result<Vec<_>>>()?;
        let manifest = Manifest::new(&model, &self.settings, &formats);
        check(&manifest)?;
        Ok(manifest.to_toml())
    }

    fn write_for_cargo(&self) -> anyhow::Result<PathBuf> {
        let folder = env::var_os("OUT_DIR").context("`bake` belongs in build.rs")?;
        let path = Path::new(&folder).join("model.toml");
        fs::write(&path, self.to_toml()?)
            .with_context(|| format!("cannot write `{}`", path.display()))?;
        Ok(path)
    }
}

fn read(path: &Path) -> anyhow::Result<Model> {
    let file = fs::File::open(path)?;
    match path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gguf")) {
        true => gguf::read(file),
        false => config::read(file),
    }
}

/// The user has not seen the text, so a mistake is placed by its entry and not by its line.
fn check(manifest: &Manifest) -> anyhow::Result<()> {
    for (name, entry) in &manifest.entries {
        if let Err(error) = KernelSet::from_toml(&format!("{}{entry}", manifest.header), "") {
            let error = error.to_string();
            bail!(
                "in its entry `{name}`: {}",
                error.split_once(": ").map_or(&*error, |(_, cause)| cause)
            );
        }
    }
    Ok(())
}

/// A model for which no kernels can be declared. The text names the file and the cause.
#[derive(Debug)]
pub struct Error(anyhow::Error);

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#}", self.0)
    }
}

impl std::error::Error for Error {}
