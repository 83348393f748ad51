//! `tilebake verify`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;

use crate::harness::verify::{AnyKernel, Tally, Verifier};
use crate::kernels::Kernels;
use crate::ops::{self, gemm};
use crate::shapes;
use crate::target::{DeviceName, Target};

/// Runs the stock kernels, or a manifest's, against a reference on the host
#[derive(Args)]
pub(super) struct Verify {
    /// Bake this manifest with its tuning, and check its kernels [default: the stock set]
    #[arg(long, value_name = "FILE")]
    manifest: Option<PathBuf>,
    /// Check the pick for each row of this list, instead of each kernel on the test battery
    #[arg(long, value_name = "CSV")]
    shapes: Option<PathBuf>,
    /// Run the battery only on kernels whose names contain this
    #[arg(long, value_name = "TEXT", conflicts_with = "shapes")]
    kernel: Option<String>,
}

impl Verify {
    pub(super) fn run(self, device: Option<DeviceName>, out: &mut impl Write) -> Result<()> {
        let kernels = Kernels::open(self.manifest.as_deref())?;
        let shapes =
            self.shapes.as_deref().map(|path| shapes::read_with(path, kernels.epilogues()));
        let shapes = shapes.transpose()?;
        if let Some(DeviceName::Cpu) = device {
            let others =
                Vec::from_iter(ops::ALL.iter().flat_map(|own| own.cpu_batteries(&kernels)));
            return gemm::cpu::verify(
                &kernels,
                &others,
                shapes.as_deref(),
                self.kernel.as_deref(),
                out,
            );
        }
        let target = Target::open(device)?;
        writeln!(out, "Verifying on {target}")?;
        for remark in kernels.left_out() {
            writeln!(out, "{remark}")?;
        }
        let gpu = kernels.set().load(&target.context)?;
        let mut verifier = Verifier { target, gpu, tally: Tally::new(out) };
        let outcome = match &shapes {
            Some(shapes) => {
                let mut shapes = verifier.tally.out.counting(shapes);
                shapes.try_for_each(|shape| gemm::verify_shape(&mut verifier, &kernels, shape))
            }
            None => self.named(&kernels).and_then(|named| verifier.batteries(named)),
        };
        verifier.tally.finish(outcome)
    }

    fn named(&self, kernels: &Kernels) -> Result<Vec<&'static dyn AnyKernel>> {
        let filter = self.kernel.as_deref().unwrap_or_default();
        let mut named = ops::kernels(kernels.set());
        ensure!(!named.is_empty(), "{kernels} has no kernels for a GPU; use --device cpu");
        named.retain(|kernel| kernel.facts().name.contains(filter));
        ensure!(!named.is_empty(), kernels.none_named(filter));
        Ok(named)
    }
}
