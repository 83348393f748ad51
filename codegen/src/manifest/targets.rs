//! The value of `arch`.

use tilebake_dispatch::{Arch, DType, Math};

use super::node::{Diagnostic, Node};
use super::values;

#[derive(Clone)]
pub(super) struct Targets {
    pub(super) gpus: Vec<Arch>,
    pub(super) cpu: bool,
}

impl Targets {
    pub(super) fn parse(node: &Node) -> Result<Self, Diagnostic> {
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
