//! The kernels that are assembled, and a few that stand for them all.

use std::collections::HashSet;
use std::sync::LazyLock;

use tilebake::__private::Lookup;
use tilebake::{Attention, Gemm, Routing, Spmv, Transform};
use tilebake_build::internal::KernelSet;

pub const STOCK: &str = include_str!("../../kernels.toml");

/// What the stock set does not have.
pub const VARIANTS: [&str; 12] = [
    include_str!("../gemm/variants.toml"),
    include_str!("../gemm/hopper.toml"),
    include_str!("../gemm/types.toml"),
    include_str!("../gemm/epilogues.toml"),
    include_str!("../gemm/forms.toml"),
    include_str!("../gemm/inputs.toml"),
    include_str!("../gemm/groups.toml"),
    include_str!("../gemm/quantised.toml"),
    include_str!("../operations/variants.toml"),
    include_str!("../operations/attention.toml"),
    include_str!("../../examples/build-script/kernels.toml"),
    "arch = ['sm86', 'sm87', 'sm90', 'sm100', 'sm120']
     gemm = { dtype = 'bf16', layouts = 'nt' }
     spmv = { storage = 'bf16', lanes = 4 }",
];

/// Each is an operation with its main loop or algorithm, and an instruction.
type Paths = HashSet<(&'static str, &'static str)>;

pub struct Module {
    pub name: &'static str,
    pub ptx: &'static str,
    paths: Paths,
}

pub fn bake(manifest: &str) -> Vec<Module> {
    let set = KernelSet::from_toml(manifest, "").unwrap();
    let module = |name, ptx, form: String| Module { name, ptx, paths: paths(form.leak(), ptx) };
    let gemms = set
        .leak::<Gemm>()
        .kernels
        .iter()
        .map(|kernel| module(kernel.name(), kernel.ptx(), format!("gemm {:?}", kernel.form())));
    let spmvs =
        set.leak::<Spmv>().kernels.iter().map(|kernel| {
            module(kernel.name(), kernel.ptx(), format!("spmv {}", kernel.algorithm()))
        });
    let transforms = set.leak::<Transform>().kernels.iter().map(|kernel| {
        module(kernel.name(), kernel.ptx(), format!("transform {}", kernel.algorithm()))
    });
    let lookups = set.leak::<Lookup>().kernels.iter();
    let lookups = lookups.map(|kernel| module(kernel.name(), kernel.ptx(), "lookup".to_owned()));
    let routings = set.leak::<Routing>().kernels.iter();
    let routings =
        routings.map(|own| module(own.name(), own.ptx(), format!("routing {}", own.step())));
    let attentions = set.leak::<Attention>().kernels.iter().map(|kernel| {
        module(kernel.name(), kernel.ptx(), format!("attention {}", kernel.algorithm()))
    });
    gemms.chain(attentions).chain(spmvs).chain(transforms).chain(lookups).chain(routings).collect()
}

pub static EVERYTHING: LazyLock<Vec<Module>> =
    LazyLock::new(|| [STOCK].into_iter().chain(VARIANTS).flat_map(bake).collect());

/// A module's code paths: each instruction that it has, with all qualifiers, as its form uses it.
/// The widths of `wgmma` count as one.
fn paths(form: &'static str, ptx: &'static str) -> Paths {
    let instructions = ptx.lines().filter_map(|line| line.strip_prefix('\t'));
    let opcodes =
        instructions.filter_map(|line| line.split([' ', ';']).find(|word| !word.starts_with('@')));
    let variant = |opcode: &'static str| match opcode.split_once(".m64n") {
        Some((_, shape)) => shape.trim_start_matches(|c: char| c.is_ascii_digit()),
        None => opcode,
    };
    opcodes.map(|opcode| (form, variant(opcode))).collect()
}

/// Modules that between them have every path of all. Each in turn adds the most paths for its length.
pub fn cover<'a>(modules: &[&'a Module]) -> Vec<&'a Module> {
    let mut left: Vec<_> = modules.iter().map(|&module| (module, module.paths.clone())).collect();
    let mut chosen = Vec::new();
    while let Some((best, paths)) =
        left.iter().min_by_key(|(module, paths)| module.ptx.len() / paths.len()).cloned()
    {
        chosen.push(best);
        left.retain_mut(|(_, own)| {
            own.retain(|path| !paths.contains(path));
            !own.is_empty()
        });
    }
    chosen
}
