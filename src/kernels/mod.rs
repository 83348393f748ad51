//! The kernels that a command works on: the stock set, or a manifest that is baked now.
//!
//! The stock set stands for all that tilebake can do, so what it lacks is baked on the spot. A
//! manifest stands for a user's program, so what it lacks is refused as that program would.

mod spot;

use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use tilebake::__private::{Tables, split_of};
use tilebake::{Choice, Device, Gemm, KernelSet, Mismatch, SelectError, Spmv, Transform};
use tilebake_build::internal as build;
use tilebake_dispatch::internal::{Signature, Workload};

pub use self::spot::arch_for;
use crate::harness::cpu::NOT_IN_STOCK;
use crate::shapes::{Epilogues, Shape};
use crate::stock;

/// How a line of results says that its kernel is not in the stock set.
pub const ON_THE_SPOT: &str = "baked on the spot";

pub struct Kernels {
    set: KernelSet,
    epilogues: Epilogues,
    /// The stock set has none.
    manifest: Option<Manifest>,
}

struct Manifest {
    path: PathBuf,
    plans: build::KernelSet,
}

/// The set that a product is selected from.
pub struct Source {
    pub set: KernelSet,
    pub is_on_the_spot: bool,
}

/// What runs a product.
#[derive(Clone, Copy)]
pub struct Pick {
    pub choice: Choice,
    pub is_on_the_spot: bool,
}

impl Pick {
    /// The product, with any split that was tuned for it. Forcing the kernel on this repeats the pick.
    pub fn forced(&self) -> Gemm {
        self.choice.gemm().with_split(split_of(&self.choice))
    }
}

impl Kernels {
    pub fn stock() -> Self {
        Self { set: stock::SET, epilogues: Epilogues::stock(), manifest: None }
    }

    /// Those of a manifest and its tuning, which this process keeps for good, or else the stock set.
    pub fn open(manifest: Option<&Path>) -> Result<Self> {
        let Some(path) = manifest else { return Ok(Self::stock()) };
        let plans = build::read(path, &path.display().to_string())?;
        plans.warnings().iter().for_each(|warning| eprintln!("warning: {warning}"));
        Ok(Self {
            set: leak(&plans),
            epilogues: Epilogues::of(&plans),
            manifest: Some(Manifest { path: path.to_owned(), plans }),
        })
    }

    /// Without any that were baked on the spot.
    pub fn set(&self) -> KernelSet {
        self.set
    }

    pub fn epilogues(&self) -> &Epilogues {
        &self.epilogues
    }

    /// Its own set, unless that is the stock set and another can be baked that has what it lacks.
    ///
    /// # Errors
    ///
    /// If the product is of a kind that the generator refuses.
    pub fn source(&self, device: Device, gemm: Gemm) -> Result<Source> {
        let is_lacking = self.set.select(device, gemm).is_err_and(|error| !is_hopeless(&error));
        let baked =
            if is_lacking && self.manifest.is_none() { spot::bake(device, gemm)? } else { None };
        Ok(Source { set: baked.unwrap_or(self.set), is_on_the_spot: baked.is_some() })
    }

    /// The kernel for a product, or why there is none for this device.
    ///
    /// # Errors
    ///
    /// If no kernel could run the product, whatever was baked.
    pub fn pick(&self, device: Device, gemm: Gemm) -> Result<Result<Pick, String>> {
        let Source { set, is_on_the_spot } = self.source(device, gemm)?;
        match set.select(device, gemm) {
            Ok(choice) => Ok(Ok(Pick { choice, is_on_the_spot })),
            Err(error) if is_hopeless(&error) => Err(error.into()),
            Err(error) => Ok(Err(error.to_string())),
        }
    }

    /// The manifest as it was checked, unless this is the stock set.
    pub fn plans(&self) -> Option<&build::KernelSet> {
        self.manifest.as_ref().map(|manifest| &manifest.plans)
    }

    /// A manifest's `shapes`, at the sizes that `tune` times. A row's suite is its entry.
    pub fn declared_shapes(&self) -> Vec<Shape> {
        let Some(Manifest { plans, .. }) = &self.manifest else { return Vec::new() };
        let gemms = plans.declared::<Gemm>();
        let row = |workload: Workload| {
            let gemm = workload.largest();
            let entry = gemms.entry_of(workload).unwrap_or_default();
            Shape::new(entry.to_owned(), format!("{entry}: {gemm}"), gemm)
        };
        gemms.workloads().into_iter().map(row).collect()
    }

    /// The message for a `--kernel` that matches nothing.
    pub fn none_named(&self, text: &str) -> String {
        match self.manifest {
            Some(_) => format!("no kernel of {self} has `{text}` in its name"),
            None => format!("no stock kernel has `{text}` in its name"),
        }
    }

    /// A sentence for each part of a manifest that a run on a GPU says nothing about.
    pub fn left_out(&self) -> Vec<&'static str> {
        let Some(Manifest { plans, .. }) = &self.manifest else { return Vec::new() };
        let remarks = [
            plans
                .needs_a_script()
                .map(|_| "Only build.rs assembles `cubins`, so this runs the PTX."),
            plans.has_cpu().then_some("The kernels for the CPU need --device cpu."),
        ];
        remarks.into_iter().flatten().collect()
    }

    /// What a manifest declares of an operation for the CPU. Nothing, for the stock set.
    pub fn cpu_configs<O: build::Operation>(&self) -> Option<&[O::CpuConfig]> {
        Some(self.manifest.as_ref()?.plans.declared::<O>().cpu_configs())
    }

    pub fn cpu_signatures(&self) -> Vec<Signature> {
        match &self.manifest {
            Some(Manifest { plans, .. }) => plans.declared::<Gemm>().cpu_configs().to_vec(),
            None => tilebake::cpu::__private::signatures(&stock::CPU_SET).collect(),
        }
    }

    /// Why the stock set's kernel for the CPU cannot stand for a manifest's, if it cannot.
    ///
    /// Those kernels are Rust, which cannot be baked now, but equal signatures get equal code.
    pub fn lacks_on_cpu(&self, gemm: Gemm) -> Option<String> {
        let kind = |gemm: Gemm| {
            let layout = gemm.row_major().layout();
            let tables = [gemm.indexed_rows(), gemm.groups()].map(|own| own.is_some());
            let weights = gemm.weights().map(|weights| (weights, gemm.math()));
            (gemm.dtype(), weights, gemm.output(), layout, gemm.epilogue(), tables)
        };
        let suits = |own: Signature| kind(own.product([1; 3])) == kind(gemm);
        self.manifest.as_ref()?;
        if !self.cpu_signatures().into_iter().any(suits) {
            return Some(format!("{self} declares no kernel for {gemm} on the CPU"));
        }
        (!tilebake::cpu::__private::signatures(&stock::CPU_SET).any(suits))
            .then(|| NOT_IN_STOCK.to_owned())
    }
}

impl fmt::Display for Kernels {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.manifest {
            Some(Manifest { path, .. }) => write!(f, "`{}`", path.display()),
            None => f.write_str("the stock set"),
        }
    }
}

/// Whether the product itself is at fault.
fn is_hopeless(error: &SelectError) -> bool {
    matches!(error.mismatch(), Mismatch::Invalid(_) | Mismatch::Grid)
}

/// The kernels of a manifest's text, which this process keeps for good.
pub fn bake(manifest: &str) -> Result<KernelSet> {
    Ok(leak(&build::KernelSet::from_toml(manifest, "")?))
}

/// Generates every kernel for a GPU, as if it had been baked into this process.
fn leak(plans: &build::KernelSet) -> KernelSet {
    Tables {
        gemms: plans.leak::<Gemm>(),
        transforms: plans.leak::<Transform>(),
        routings: plans.leak::<tilebake::Routing>(),
        lookups: plans.leak::<tilebake::__private::Lookup>(),
        spmvs: plans.leak::<Spmv>(),
        attentions: plans.leak::<tilebake::Attention>(),
    }
    .into_set()
}
