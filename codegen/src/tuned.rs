//! Adding tuning results to a set.

use std::path::Path;

use tilebake_dispatch::Math;
use tilebake_dispatch::internal::{Clock, GENERATOR, GemmConfig, Shape, Signature, TunedEntry};

use crate::manifest::{MAX_KERNELS, Record, Tuning};
use crate::ops::gemm::Plan;
use crate::streaming::Task;
use crate::{Error, KernelSet};

impl KernelSet {
    /// Bakes the results in the file at `path`. Messages call it `shown_as`.
    pub fn tune_from(&mut self, path: &Path, shown_as: &str) -> Result<(), Error> {
        self.tune(&Tuning::read(path, shown_as)?, shown_as);
        self.tuning_path = Some(path.to_owned());
        Ok(())
    }

    /// Bakes the entries for products that the set declares. The others may be another set's.
    pub fn tune(&mut self, tuning: &Tuning, shown_as: &str) {
        // For each entry that is baked: its line, and whether it is simulated, and stale.
        let mut baked = Vec::new();
        let mut warnings = Vec::new();
        let mut note = |outcome: Result<(), String>, line, clock, generator: &str| {
            match outcome {
            Ok(()) => baked.push((line, clock == Clock::Simulated, generator != GENERATOR)),
            Err(why) => warnings
                .push(format!("{shown_as}:{line}: this entry is left out, so correct it, or remove it and tune again: {why}")),
        }
        };
        for record in tuning.records() {
            if self.rivals(&record).next().is_some() {
                let Record { gpu, workload, split, clock, .. } = record;
                let hint =
                    |kernel| TunedEntry { gpu, workload, kernel, split, basis: clock.basis() };
                let outcome =
                    self.place_winner(&record).map(|kernel| self.tuned.push(hint(kernel)));
                note(outcome, record.kernel.line, clock, &record.generator);
            }
        }
        self.tuned.sort_by_key(TunedEntry::order);
        for record in tuning.tasks() {
            let rack = if matches!(record.workload, Task::Spmv(..)) {
                &mut self.spmvs
            } else {
                &mut self.transforms
            };
            if rack.rivals(record.workload, record.gpu.capability).next().is_some() {
                note(rack.add_hint(record), record.kernel.line, record.clock, &record.generator);
            }
        }

        let mut warn = |lines: Vec<usize>, what: &str| {
            let count = lines.len();
            warnings.extend(lines.iter().min().map(|first| {
                format!(
                    "{shown_as}:{first}: {count} of the baked entries, from this one on, {what}"
                )
            }));
        };
        warn(
            baked
                .iter()
                .filter_map(|&(line, is_simulated, _)| is_simulated.then_some(line))
                .collect(),
            "had a simulated clock and say nothing about speed; tune on a GPU",
        );
        warn(
            baked.iter().filter_map(|&(line, _, is_stale)| is_stale.then_some(line)).collect(),
            &format!("won under another generator than {GENERATOR}; tune again"),
        );
        self.warnings.extend(warnings);
    }

    /// The declared kernels that run some of an entry's products on its GPU.
    fn rivals(&self, Record { gpu, workload, .. }: &Record) -> impl Iterator<Item = &GemmConfig> {
        self.declared().iter().map(|plan| &plan.config).filter(move |config| {
            let (own, asked) = (config.signature, workload.signature);
            (own == asked || own == Signature { math: Math::Full, ..asked })
                && config.arch.runs_on(gpu.capability)
                && config.shape.is_none_or(|shape| overlap(shape, workload.shape))
        })
    }

    /// The winner's place in the set, which gains it if need be.
    fn place_winner(&mut self, record: &Record) -> Result<usize, String> {
        let mut config = record.kernel.config()?;
        let (arch, capability) = (config.arch, record.gpu.capability);
        if !arch.runs_on(capability) {
            return Err(format!("a GPU of capability {capability} does not run {arch}"));
        } else if config.shape.is_some_and(|shape| !overlap(shape, record.workload.shape)) {
            return Err("its kernel is for other shapes than its problem".to_owned());
        } else if let Some(place) = self.plans.iter().position(|plan| plan.config == config) {
            return Ok(place);
        }
        // Only those are known to have the types of the output and the epilogue.
        let Some(&rival) = self.rivals(record).find(|rival| arch.is_at_least(rival.arch)) else {
            return Err(format!("{arch} is older than any arch that the product is declared for"));
        };
        // It is the same expression, but has the name that it was declared by.
        config.signature.epilogue = rival.signature.epilogue;
        if self.plans.len() >= MAX_KERNELS {
            return Err(format!("the set has reached its limit of {MAX_KERNELS} kernels"));
        }
        self.plans.push(Plan::tuned(config));
        self.tuned_plans += 1;
        Ok(self.plans.len() - 1)
    }
}

fn overlap(a: Shape, b: Shape) -> bool {
    let ranges = [(a.m, b.m), (a.n, b.n), (a.k, b.k), (a.batch, b.batch)];
    ranges.iter().all(|(a, b)| a[0] <= b[1] && b[0] <= a[1])
}
