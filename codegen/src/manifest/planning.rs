//! From a declaration to its kernels.

use tilebake_dispatch::internal::{GemmConfig, Schedule, Shape, Signature, Workload};
use tilebake_dispatch::{Arch, Form};

use super::MAX_KERNELS;
use super::entry::Entry;
use super::node::{Diagnostic, Place};
use crate::ops::gemm::{self, Misfit, Plan};
use crate::set::KernelSet;
use crate::table::Product;

/// What one list of kernels is for. A general one has no shape.
#[derive(Clone, Copy)]
struct Purpose {
    signature: Signature,
    shape: Option<Shape>,
    place: Place,
}

impl Entry<'_> {
    pub(super) fn plan_into(&self, set: &mut KernelSet) -> Result<(), Diagnostic> {
        let shapes = (1..)
            .zip(&self.shapes)
            .map(|(number, &(shape, place))| (Some(number), Some(shape), place));
        let shapes: Vec<_> =
            shapes.chain(self.general.then_some((None, None, self.place))).collect();
        let lists = self.archs.len() * self.signatures.len() * shapes.len();
        self.check_count(set.plans.len() + lists * self.tiles.as_ref().map_or(1, Vec::len))?;

        for &arch in &self.archs {
            for &signature in &self.signatures {
                for &(shape_number, shape, place) in &shapes {
                    for (arch, schedule) in
                        self.schedules(arch, Purpose { signature, shape, place })?
                    {
                        let config =
                            GemmConfig { arch, signature, schedule, order: self.order, shape };
                        let plan = Plan { entry: self.name.clone(), shape_number, config };
                        // `sm90` and `sm90a` may both be listed.
                        if !set.plans.contains(&plan) {
                            set.plans.push(plan);
                        }
                    }
                    self.check_count(set.plans.len())?;
                }
            }
        }
        for signature in self.signatures.iter().filter(|_| self.cpu) {
            if !set.cpu.contains(signature) {
                set.cpu.push(*signature);
            }
            self.check_count(set.cpu.len())?;
        }
        for &signature in self.signatures.iter().filter(|_| !self.archs.is_empty()) {
            let batch_invariant = self.batch_invariant;
            let declared = |&(shape, _)| Workload { signature, shape, batch_invariant };
            set.shapes.extend(self.shapes.iter().map(declared));
        }
        let shape = self.shapes.first().map(|&(shape, _)| shape);
        set.products.extend((shape.is_some() || self.fusion.is_needed()).then(|| Product {
            name: self.name.to_ascii_uppercase(),
            signature: self.signatures[0],
            shape,
            batch_invariant: self.batch_invariant,
            column_major: self.fusion.column_major,
        }));
        Ok(())
    }

    fn check_count(&self, kernels: usize) -> Result<(), Diagnostic> {
        let message = format!(
            "this takes the set past {MAX_KERNELS} kernels, one or more for each arch, type, layout, \
             shape and tile; list fewer, or split the set"
        );
        if kernels > MAX_KERNELS { Err(Diagnostic::new(self.place, message)) } else { Ok(()) }
    }

    /// Whoever writes `sm90` means an H100 at full speed, and like any other arch, the GPUs after it.
    /// The first takes sm90a's kernels, which run nowhere else, so the second takes kernels of its own.
    fn schedules(&self, arch: Arch, purpose: Purpose) -> Result<Vec<(Arch, Schedule)>, Diagnostic> {
        let targets: &[_] = if arch == Arch::Sm90 { &[Arch::Sm90a, Arch::Sm90] } else { &[arch] };
        let label = |target, schedule: Schedule| {
            let runs_anywhere = arch == Arch::Sm90 && schedule.form.facts().only_on.is_none();
            (if runs_anywhere { arch } else { target }, schedule)
        };

        let mut schedules = Vec::new();
        let Some(tiles) = &self.tiles else {
            for &target in targets {
                schedules.extend(
                    self.choose(target, purpose)
                        .into_iter()
                        .map(|schedule| label(target, schedule)),
                );
            }
            return if schedules.is_empty() {
                Err(self.nothing_fits(arch, purpose))
            } else {
                Ok(schedules)
            };
        };
        // A tile that the user wrote must fit one of the targets.
        for &(tile, place) in tiles {
            let fits = targets.iter().map(|&target| {
                (target, gemm::fit(target, purpose.signature, tile, &self.overrides))
            });
            let (fitting, misfits): (Vec<_>, Vec<_>) =
                fits.partition(|(_, outcome)| outcome.is_ok());
            if fitting.is_empty()
                && let Some((_, Err(misfit))) = misfits.into_iter().next()
            {
                return Err(self.blame(misfit, place));
            }
            schedules.extend(
                fitting
                    .into_iter()
                    .filter_map(|(target, outcome)| Some(label(target, outcome.ok()?))),
            );
        }
        match self.fields.get("form") {
            Some(node) if self.batch_invariant && self.overrides.form == Some(Form::Skinny) => {
                Err(node.error("the skinny form is never batch-invariant; use another form"))
            }
            _ => Ok(schedules),
        }
    }

    /// The generator's own choices. Those that do not fit are left out.
    fn choose(&self, arch: Arch, Purpose { signature, shape, .. }: Purpose) -> Vec<Schedule> {
        match shape {
            Some(shape) => gemm::cover(
                (arch, signature, self.order),
                shape,
                &self.overrides,
                self.batch_invariant,
            ),
            None => gemm::general(arch, signature, &self.overrides),
        }
    }

    fn nothing_fits(&self, arch: Arch, purpose: Purpose) -> Diagnostic {
        let keys = ["form", "cluster", "stages", "batch_invariant"];
        let given: Vec<_> = keys.into_iter().filter(|key| self.fields.get(key).is_some()).collect();
        let Signature { dtype, layout, .. } = purpose.signature;
        let message = format!(
            "the generator has no {dtype} {layout} tile for {arch} with this `{}`; leave it out, or give `tiles`",
            given.join("` and `")
        );
        Diagnostic::new(
            given.first().map_or(purpose.place, |key| self.place_of(key, purpose.place)),
            message,
        )
    }

    /// Points at the key that is at fault, or at the tile if that key was not written.
    fn blame(&self, misfit: Misfit, tile: Place) -> Diagnostic {
        let (key, message) = match misfit {
            Misfit::Tile(message) => return Diagnostic::new(tile, message),
            Misfit::Warps(message) => ("warps", message),
            Misfit::Form(message) => ("form", message),
            Misfit::Cluster(message) => ("cluster", message),
            Misfit::Stages(message) => ("stages", message),
        };
        Diagnostic::new(self.place_of(key, tile), message)
    }
}
