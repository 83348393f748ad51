//! One declaration: a table of a manifest, or the arguments of an attribute.

use tilebake_dispatch::{Arch, DType, Math};

use super::{Diagnostic, Fields, MAX_KERNELS, Node, Result, Schema, values};

/// The keys that an entry's `cpu` table can have, if its operation has them.
const CPU_KEYS: [&str; 3] = ["dtype", "output", "math"];

/// An entry whose keys are all its operation's, with the two that every operation has read.
pub struct Entry<'a> {
    pub(crate) operation: &'static str,
    pub(crate) fields: Fields<'a>,
    pub(crate) name: String,
    pub(crate) gpus: Vec<Arch>,
    pub(crate) cpu: bool,
    /// What its `cpu` table has.
    cpu_fields: Option<Fields<'a>>,
    /// Whether it stands for another entry's `cpu` table, and so may have that entry's keys for GPUs.
    is_variant: bool,
}

impl<'a> Entry<'a> {
    /// `defaults` are the manifest's, for an entry that has no `arch` of its own.
    pub(super) fn parse(
        Schema { name: operation, keys }: Schema,
        fields: Fields<'a>,
        defaults: Option<&Targets>,
    ) -> Result<Self> {
        let name = fields.parse("name", values::name)?.unwrap_or_else(|| operation.to_owned());
        let Some(Targets { gpus, cpu }) =
            fields.parse("arch", Targets::parse)?.or_else(|| defaults.cloned())
        else {
            let message = "`arch` is missing; add `arch = \"sm80\"` for A100 and later GPUs";
            return Err(fields.error("arch", message));
        };
        let keys = Vec::from_iter(CPU_KEYS.into_iter().filter(|key| keys.contains(key)));
        let cpu_fields = fields.get("cpu").map(|node| match cpu {
            true => Fields::of(node, &keys),
            false => Err(node.error("`cpu` is for an entry that has \"cpu\" in its `arch`")),
        });
        let cpu_fields = cpu_fields.transpose()?;
        Ok(Self { operation, fields, name, gpus, cpu, cpu_fields, is_variant: false })
    }

    /// The same entry for the CPU alone, with the values of its `cpu` table, if it has one.
    pub(crate) fn cpu_variant(&self) -> Option<Self> {
        Some(Self {
            fields: self.fields.replaced_by(self.cpu_fields?),
            name: self.name.clone(),
            gpus: Vec::new(),
            cpu_fields: None,
            is_variant: true,
            ..*self
        })
    }

    /// For an operation that has no kernels for the CPU.
    pub(crate) fn require_a_gpu(&self) -> Result<()> {
        let message =
            format!("the CPU has no {} kernels; give this entry a GPU's `arch`", self.operation);
        if self.gpus.is_empty() { Err(self.fields.error("arch", message)) } else { Ok(()) }
    }

    /// Refuses these keys in an entry that is for the CPU alone. `reason` says what it does instead.
    pub(crate) fn require_a_gpu_for(&self, keys: &[&str], reason: &str) -> Result<()> {
        let is_cpu_alone = self.gpus.is_empty() && !self.is_variant;
        match keys.iter().find(|key| is_cpu_alone && self.fields.get(key).is_some()) {
            Some(key) => Err(self.fields.error(key, format!("`{key}` is for GPUs; {reason}"))),
            None => Ok(()),
        }
    }

    /// Refuses to take the operation to `count` kernels, if that is too many. `rule` says how they multiply.
    pub(crate) fn check_count(&self, count: usize, rule: &str) -> Result<()> {
        if count <= MAX_KERNELS {
            return Ok(());
        }
        let message =
            format!("this takes the set past {MAX_KERNELS} {rule}; list fewer, or split the set");
        Err(Diagnostic::new(self.fields.place, message))
    }
}

#[derive(Clone)]
pub(super) struct Targets {
    pub(super) gpus: Vec<Arch>,
    pub(super) cpu: bool,
}

impl Targets {
    pub(super) fn parse(node: &Node) -> Result<Self> {
        let listed = node.set_of("arch", |item| match item.text("") {
            Ok(text) if text.eq_ignore_ascii_case("cpu") && cfg!(feature = "cpu") => Ok(None),
            Ok(text) if text.eq_ignore_ascii_case("cpu") => Err(item.error(
                "kernels for the CPU need the `cpu` feature of tilebake, and for build.rs also that \
                 of tilebake-build",
            )),
            _ => values::arch(item).map(Some),
        })?;
        Ok(Self { cpu: listed.contains(&None), gpus: listed.into_iter().flatten().collect() })
    }
}

/// The message for a type that one of `archs` does not have.
pub(crate) fn lacking(dtype: DType, math: Math, archs: &[Arch]) -> Option<String> {
    let has = |arch: &&Arch| arch.is_at_least(Arch::oldest_with(dtype, math));
    let arch = archs.iter().find(|arch| !has(arch))?;
    let others: Vec<_> = Arch::ALL.iter().filter(has).map(|arch| arch.name()).collect();
    Some(format!(
        "{arch} has no {}; give it an entry whose `arch` is among {}",
        dtype.name_under(math),
        others.join(", ")
    ))
}
