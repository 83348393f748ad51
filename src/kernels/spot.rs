//! General kernels for one kind of product, baked when a command first meets it.

use std::sync::{Mutex, PoisonError};

use anyhow::{Result, anyhow};
use tilebake::{Arch, Device, Gemm, KernelSet, Math, Scaling, Weights};
use tilebake_build::internal::{self as build, Attribute};

/// The name of the entry, with which those of its kernels start.
const NAME: &str = "spot";

/// The keys of a `[[gemm]]` table, with their values.
type Entry = Vec<(&'static str, String)>;

/// What a user would get by declaring this product's types for the device's own arch, with no
/// `shapes`. Nothing, if the device cannot multiply such types.
pub(super) fn bake(device: Device, gemm: Gemm) -> Result<Option<KernelSet>> {
    // Kernels are never freed, so each entry is baked once in a process.
    static BAKED: Mutex<Vec<(Entry, KernelSet)>> = Mutex::new(Vec::new());

    let Some(arch) = arch_for(device, gemm) else { return Ok(None) };
    let (entry, mut baked) =
        (entry(arch, gemm), BAKED.lock().unwrap_or_else(PoisonError::into_inner));
    if let Some(&(_, set)) = baked.iter().find(|(earlier, _)| *earlier == entry) {
        return Ok(Some(set));
    }
    let texts = Vec::from_iter(entry.iter().map(|(key, value)| (*key, value.as_str())));
    let plans = build::KernelSet::from_attributes(&[Attribute::of_texts("gemm", &texts)])
        .map_err(|mistake| anyhow!("no kernel can be baked for {gemm}: {}", mistake.message))?;
    let set = super::leak(&plans);
    baked.push((entry, set));
    Ok(Some(set))
}

/// The newest that the device runs. `sm90` brings the kernels of `sm90a` with it.
pub fn arch_for(device: Device, gemm: Gemm) -> Option<Arch> {
    let runs = |arch: &Arch| *arch != Arch::Sm90a && arch.runs_on(device.capability());
    let has_inputs = |arch: &Arch| {
        gemm.dtype().is_factor() && arch.is_at_least(Arch::oldest_with(gemm.dtype(), gemm.math()))
    };
    Arch::ALL.iter().copied().rfind(runs).filter(has_inputs)
}

fn entry(arch: Arch, gemm: Gemm) -> Entry {
    let (epilogue, flag) = (gemm.epilogue(), |is_set| if is_set { "true" } else { "false" });
    // A product only allows fast sums, and no kernel with block scales has them.
    let math = if gemm.scaling() == Scaling::Block { Math::Full } else { gemm.math() };
    let weights = gemm.weights().map(|weights| ("weights", weights.name()));
    let group = gemm.weights().and_then(Weights::group).map(|group| ("group", group.name()));
    let words = [
        ("name", NAME),
        ("arch", arch.name()),
        ("dtype", gemm.dtype().name()),
        ("output", gemm.output().name()),
        ("layouts", gemm.layout().name()),
        ("math", math.name()),
        ("scales", gemm.scaling().name()),
        ("epilogue", if epilogue.is_none() { epilogue.name() } else { epilogue.source() }),
        ("column_major", flag(gemm.is_column_major())),
        ("indexed_rows", flag(gemm.indexed_rows().is_some())),
    ];
    let words = words.into_iter().chain(weights).chain(group);
    let groups = gemm.groups().map(|groups| ("groups", groups.to_string()));
    words.map(|(key, word)| (key, word.to_owned())).chain(groups).collect()
}
