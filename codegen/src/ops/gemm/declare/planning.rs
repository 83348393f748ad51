//! From a declaration to its kernels.

use tilebake_dispatch::internal::{GemmConfig, Schedule, Shape, Signature, Workload};
use tilebake_dispatch::{Arch, Form, Gemm};

use super::{GemmEntry, settings, weights};
use crate::manifest::{Diagnostic, Entry, Place, Result};
use crate::operation::source::constant;
use crate::operation::{Declared, Plan};
use crate::ops::gemm::forms::{Misfit, fit};
use crate::ops::gemm::{candidates, cover, source};

/// What one list of kernels is for. A general one has no shape.
#[derive(Clone, Copy)]
struct Purpose {
    signature: Signature,
    shape: Option<Shape>,
    place: Place,
}

impl GemmEntry<'_> {
    pub(crate) fn plan_into(&self, declared: &mut Declared<Gemm>) -> Result<()> {
        let Entry { name, gpus, cpu, fields, .. } = self.entry;
        let shapes = (1..)
            .zip(&self.shapes)
            .map(|(number, &(shape, place))| (Some(number), Some(shape), place));
        let shapes: Vec<_> =
            shapes.chain(self.general.then_some((None, None, fields.place))).collect();
        let lists = gpus.len() * self.signatures.len() * shapes.len();
        self.check_count(declared.plans.len() + lists * self.tiles.as_ref().map_or(1, Vec::len))?;

        for &arch in gpus {
            for &signature in &self.signatures {
                for &(shape_number, shape, place) in &shapes {
                    let shape = shape.map(|shape| weights::narrow(signature, shape));
                    for (arch, schedule) in
                        self.schedules(arch, Purpose { signature, shape, place })?
                    {
                        let config =
                            GemmConfig { arch, signature, schedule, order: self.order, shape };
                        declared.add(Plan { entry: name.clone(), shape_number, config });
                    }
                    self.check_count(declared.plans.len())?;
                }
            }
        }
        for signature in self.signatures.iter().filter(|_| *cpu) {
            if !declared.cpu.contains(signature) {
                declared.cpu.push(*signature);
            }
            self.check_count(declared.cpu.len())?;
        }
        for &signature in self.signatures.iter().filter(|_| !gpus.is_empty()) {
            let batch_invariant = self.batch_invariant;
            let workload = |&(shape, _)| Workload {
                signature,
                shape: weights::narrow(signature, shape),
                batch_invariant,
            };
            declared.workloads.extend(self.shapes.iter().map(workload));
        }
        let is_named = self.entry.fields.get("name").is_some();
        if is_named || !self.shapes.is_empty() || self.fusion.is_needed() {
            declared.constants.push(self.constant());
        }
        Ok(())
    }

    /// Its first type and layout, and the sizes that its first shape fixes, as Rust.
    fn constant(&self) -> String {
        let sizes = self.shapes.first().map_or([None, None, None, Some(1)], |(shape, _)| {
            let Shape { m, n, k, batch } = *shape;
            [m, n, k, batch].map(|[least, most]| (least == most).then_some(least))
        });
        let body = format!(
            "let signature = {signature};
    let gemm = signature.product([0; 3]).row_major().with_only({sizes:?}){mirror};
    gemm.with_batch_invariance({batch_invariant})",
            signature = source::signature(self.signatures[0]),
            mirror = if self.fusion.column_major { ".mirrored()" } else { "" },
            batch_invariant = self.batch_invariant,
        );
        let doc = "A declared product. The sizes that its first shape does not fix must be given.";
        constant(&self.entry.name, "Gemm", doc, &body)
    }

    fn check_count(&self, kernels: usize) -> Result<()> {
        let rule = "kernels, one or more for each arch, type, layout, shape and tile";
        self.entry.check_count(kernels, rule)
    }

    /// Whoever writes `sm90` means an H100 at full speed, and like any other arch, the GPUs after it.
    /// The first takes sm90a's kernels, which run nowhere else, so the second takes kernels of its own.
    fn schedules(&self, arch: Arch, purpose: Purpose) -> Result<Vec<(Arch, Schedule)>> {
        let targets: &[_] = if arch == Arch::Sm90 { &[Arch::Sm90a, Arch::Sm90] } else { &[arch] };
        let label = |target, schedule: Schedule| {
            let runs_anywhere = arch == Arch::Sm90 && schedule.form.facts().only_on.is_none();
            (if runs_anywhere { arch } else { target }, schedule)
        };

        let Some(tiles) = &self.tiles else {
            let chosen = |&target| {
                self.choose(target, purpose).into_iter().map(move |own| label(target, own))
            };
            let schedules: Vec<_> = targets.iter().flat_map(chosen).collect();
            return if schedules.is_empty() {
                Err(self.nothing_fits(arch, purpose))
            } else {
                Ok(schedules)
            };
        };
        // A tile that the user wrote must fit one of the targets.
        let mut schedules = Vec::new();
        for &(tile, place) in tiles {
            let fit = |target| fit(target, purpose.signature, tile, &self.overrides);
            let before = schedules.len();
            schedules.extend(targets.iter().filter_map(|&own| Some(label(own, fit(own).ok()?))));
            if schedules.len() == before {
                fit(targets[0]).map_err(|misfit| self.blame(misfit, place))?;
            }
        }
        if self.batch_invariant && self.overrides.form == Some(Form::Skinny) {
            let message = "the skinny form is never batch-invariant; use another form";
            return Err(self.entry.fields.error("form", message));
        }
        Ok(schedules)
    }

    /// The generator's own choices. Those that do not fit are left out.
    fn choose(&self, arch: Arch, Purpose { signature, shape, .. }: Purpose) -> Vec<Schedule> {
        let Self { order, ref overrides, batch_invariant, .. } = *self;
        match shape {
            Some(shape) => {
                cover::cover((arch, signature, order), shape, overrides, batch_invariant)
            }
            None => candidates::general(arch, signature, overrides),
        }
    }

    fn nothing_fits(&self, arch: Arch, purpose: Purpose) -> Diagnostic {
        let keys = ["form", "cluster", "stages", "batch_invariant"];
        let given: Vec<_> =
            keys.into_iter().filter(|key| self.entry.fields.get(key).is_some()).collect();
        let Signature { dtype, layout, .. } = purpose.signature;
        let message = format!(
            "the generator has no {dtype} {layout} tile for {arch} with this `{}`; leave it out, or give `tiles`",
            given.join("` and `")
        );
        Diagnostic::new(self.place_of(given.first().copied(), purpose.place), message)
    }

    /// Points at the key that is at fault, or at the tile if that key was not written.
    fn blame(&self, misfit: Misfit, tile: Place) -> Diagnostic {
        let (key, message) = settings::blame(misfit);
        Diagnostic::new(self.place_of(key, tile), message)
    }

    fn place_of(&self, key: Option<&str>, otherwise: Place) -> Place {
        key.and_then(|key| self.entry.fields.get(key)).map_or(otherwise, |node| node.place)
    }
}
