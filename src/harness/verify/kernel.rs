//! A kernel of any operation, and the cases that it gives.

use anyhow::{Context, Result};
use tilebake::__private::Cubin;
use tilebake::{Arch, Device, Gpu, Mismatch};

use super::Trial;
use crate::target::{Scale, Target};

pub trait AnyKernel: Sync {
    fn facts(&self) -> KernelFacts;

    fn runs_on(&self, device: Device) -> Result<(), Mismatch>;

    /// Whether it has cases for a trial.
    fn takes(&self, trial: Trial, scale: Scale) -> bool;

    /// The cases of a trial that it takes. Those for [`Trial::Cubin`] are the battery's.
    fn checks(&'static self, trial: Trial, target: &Target, scale: Scale) -> Vec<Check>;

    /// A copy with only this machine code, which this process keeps for good.
    ///
    /// # Safety
    ///
    /// The cubins were assembled from the kernel's own PTX.
    unsafe fn with_only(&self, cubins: &'static [Cubin]) -> &'static dyn AnyKernel;
}

pub struct KernelFacts {
    pub name: &'static str,
    pub ptx: &'static str,
    pub arch: Arch,
    /// Whether it was baked for a shape.
    pub is_specialised: bool,
    /// Its operation and its main loop, which is where a kernel hangs.
    pub form: String,
    /// Kernels of one class differ in sizes and layout, and not in the instructions that they rely on.
    pub class: String,
}

/// How much of a launch a check has run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Coverage {
    Whole,
    SampledBlocks,
}

type Run = dyn Fn(&Target, &Gpu) -> Result<Coverage>;

/// One case on one kernel.
pub struct Check {
    /// The only case of a trial needs none.
    pub label: Option<String>,
    pub run: Box<Run>,
}

impl Check {
    pub fn new(label: String, run: impl Fn(&Target, &Gpu) -> Result<Coverage> + 'static) -> Self {
        Self { label: Some(label), run: Box::new(run) }
    }

    /// A trial that is one case.
    pub fn only(run: impl Fn(&Target, &Gpu) -> Result<()> + 'static) -> Vec<Self> {
        let run = move |target: &Target, gpu: &Gpu| run(target, gpu).map(|()| Coverage::Whole);
        vec![Self { label: None, run: Box::new(run) }]
    }

    /// Runs each, up to the first that fails.
    pub fn run_all(checks: Vec<Self>, target: &Target, gpu: &Gpu) -> Result<()> {
        checks.into_iter().try_for_each(|Self { label, run }| match label {
            Some(label) => run(target, gpu).map(drop).context(label),
            None => run(target, gpu).map(drop),
        })
    }
}
