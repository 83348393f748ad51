//! One declaration: a table of a manifest, or the arguments of an attribute.

use tilebake_dispatch::Arch;

use super::node::{Diagnostic, Fields};
use super::targets::Targets;
use super::{MAX_KERNELS, values};

/// An entry whose keys are all its operation's, with the two that every operation has read.
pub struct Entry<'a> {
    pub(crate) operation: &'static str,
    pub(crate) fields: Fields<'a>,
    pub(crate) name: String,
    pub(crate) gpus: Vec<Arch>,
    pub(crate) cpu: bool,
}

impl<'a> Entry<'a> {
    /// `defaults` are the manifest's, for an entry that has no `arch` of its own.
    pub(super) fn parse(
        operation: &'static str,
        fields: Fields<'a>,
        defaults: Option<&Targets>,
    ) -> Result<Self, Diagnostic> {
        let name = fields.parse("name", values::name)?.unwrap_or_else(|| operation.to_owned());
        let Some(Targets { gpus, cpu }) =
            fields.parse("arch", Targets::parse)?.or_else(|| defaults.cloned())
        else {
            let message = "`arch` is missing; add `arch = \"sm80\"` for A100 and later GPUs";
            return Err(fields.error("arch", message));
        };
        Ok(Self { operation, fields, name, gpus, cpu })
    }

    /// For an operation that has no kernels for the CPU.
    pub(crate) fn require_a_gpu(&self) -> Result<(), Diagnostic> {
        let message =
            format!("the CPU has no {} kernels; give this entry a GPU's `arch`", self.operation);
        if self.gpus.is_empty() { Err(self.fields.error("arch", message)) } else { Ok(()) }
    }

    /// Refuses to take the operation to `count` kernels, if that is too many. `rule` says how they multiply.
    pub(crate) fn check_count(&self, count: usize, rule: &str) -> Result<(), Diagnostic> {
        if count <= MAX_KERNELS {
            return Ok(());
        }
        let message =
            format!("this takes the set past {MAX_KERNELS} {rule}; list fewer, or split the set");
        Err(Diagnostic::new(self.fields.place, message))
    }
}
