//! How many of the stock kernels each GPU has confirmed, and which have failed.

use std::collections::BTreeMap;
use std::fmt::{self, Formatter};

use super::markdown::{header, row, text};
use super::{Evidence, Report, Results};
use crate::harness::verify::AnyKernel;
use crate::{ops, stock};

/// The kernels of each state on one GPU.
#[derive(Default)]
struct Tally<'a> {
    confirmed: usize,
    changed: usize,
    never_run: usize,
    /// Each kernel, with the checks that it failed.
    failed: Vec<(&'a str, Vec<&'a str>)>,
    /// For each check, the confirmed kernels that have yet to run it.
    pending: BTreeMap<&'static str, usize>,
}

impl<'a> Tally<'a> {
    fn new(results: &'a Results, kernels: &[&'a dyn AnyKernel]) -> Self {
        let mut tally = Self::default();
        for &kernel in kernels {
            match results.evidence(kernel) {
                Evidence::NeverRun => tally.never_run += 1,
                Evidence::Changed => tally.changed += 1,
                Evidence::Failed(checks) => tally.failed.push((kernel.facts().name, checks)),
                Evidence::Confirmed(missing) => {
                    tally.confirmed += 1;
                    for check in missing {
                        *tally.pending.entry(check).or_default() += 1;
                    }
                }
            }
        }
        tally
    }

    fn cells(&self, device: &str) -> Vec<String> {
        let counts = [self.confirmed, self.failed.len(), self.changed, self.never_run];
        let pending = self.pending.iter().map(|(check, count)| format!("{check}: {count}"));
        let mut cells = vec![device.to_owned()];
        cells.extend(counts.map(|count| count.to_string()));
        cells.push(Vec::from_iter(pending).join(", "));
        cells
    }
}

impl Report {
    pub(super) fn hardware(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "\n## Kernels on hardware\n")?;
        let kernels = ops::kernels(stock::SET);
        writeln!(
            f,
            "Of the {} GPU kernels in the stock set, a kernel is confirmed if it has passed its test suite and failed no check.\n",
            kernels.len()
        )?;
        let tally = |results| Tally::new(results, &kernels);
        let tallies = Vec::from_iter(self.devices.iter().map(|own| (&own.name, tally(own))));
        let pending = "Checks that confirmed kernels have yet to run";
        header(f, &["Device", "Confirmed", "Failed", "Changed since", "Never run", pending])?;
        for (device, tally) in &tallies {
            row(f, &tally.cells(device))?;
        }
        for (device, tally) in tallies.iter().filter(|(_, tally)| !tally.failed.is_empty()) {
            writeln!(f)?;
            for (kernel, checks) in &tally.failed {
                let failure = format!("{kernel} FAILED {} on {device}.", checks.join(", "));
                writeln!(f, "- {}", text(&failure))?;
            }
        }
        Ok(())
    }
}
