//! An `[[attention]]` table, or the arguments of `#[attention_kernels]`.

use tilebake_dispatch::internal::Variant;
use tilebake_dispatch::{Arch, Attention, AttentionAlgorithm, DType};

use super::{AttentionWorkload, blockings};
use crate::manifest::{Diagnostic, Entry, Fields, Node, values};
use crate::operation::{Declared, source};

pub(super) const KEYS: &[&str] = &[
    "name",
    "arch",
    "dtype",
    "heads",
    "kv_heads",
    "head_dim",
    "page_size",
    "window",
    "soft_cap",
    "sinks",
    "causal",
    "scale",
    "algorithm",
    "shapes",
    "cpu",
];

/// Those that make a [`Variant`].
pub(super) const VARIANT_KEYS: &[&str] = KEYS.split_at(2).1.split_at(9).0;

pub(super) const DTYPES: &[DType] = &[DType::F16, DType::Bf16, DType::F32];

pub(super) fn declare(
    entry: &Entry<'_>,
    declared: &mut Declared<Attention>,
) -> Result<(), Diagnostic> {
    let fields = entry.fields;
    let dtypes = fields.require("dtype")?.set_of("dtype", |node| values::dtype(node, DTYPES))?;
    let first = variant(fields, dtypes[0])?;
    let scale = fields.parse("scale", |node| positive(node, "scale"))?;
    for &dtype in &dtypes {
        declared.add_for_cpu(entry, Variant { dtype, ..first });
        declare_for_gpus(entry, Variant { dtype, ..first }, declared)?;
    }

    let scale = scale.map(|scale| format!(".with_scale({scale:?})")).unwrap_or_default();
    let body = format!("Attention::from_variant({}){scale}", variant_source(first));
    let doc = "As it was declared, with the first of its types. Its sizes are unset.";
    declared.constants.push(source::constant(&entry.name, "Attention", doc, &body));
    Ok(())
}

fn declare_for_gpus(
    entry: &Entry<'_>,
    variant: Variant,
    declared: &mut Declared<Attention>,
) -> Result<(), Diagnostic> {
    let fields = entry.fields;
    let all = AttentionAlgorithm::ALL;
    let named = fields.list("algorithm", &[None], |node| {
        values::algorithm(node, all, AttentionAlgorithm::name)
    })?;
    let is_named = |own: &AttentionAlgorithm| named.contains(&None) || named.contains(&Some(*own));
    let algorithms: Vec<_> = all.iter().copied().filter(is_named).collect();
    let shapes =
        fields.items("shapes")?.iter().map(|shape| AttentionWorkload::of_shape(shape, variant));
    let shapes = shapes.collect::<Result<Vec<_>, _>>()?;
    for &arch in &entry.gpus {
        if !arch.is_at_least(Arch::Sm80) {
            let message =
                format!("attention needs sm80 or later; give this entry an `arch` without {arch}");
            return Err(fields.error("arch", message));
        } else if variant.dtype == DType::F32 {
            let message =
                "a GPU has attention in f16 and bf16; give f32 an entry with `arch = \"cpu\"`";
            return Err(fields.error("dtype", message));
        }
        let configs = blockings::declared(arch, variant, &algorithms);
        if configs.is_empty() {
            let message =
                format!("{arch} has no `wgmma`; add \"prefill\" to `algorithm`, or use sm90");
            return Err(fields.error("algorithm", message));
        }
        configs.into_iter().try_for_each(|config| declared.add_for(entry, config))?;
    }
    if !entry.gpus.is_empty() {
        declared.workloads.extend(shapes);
    }
    Ok(())
}

/// Reads the keys that an entry and a tuned problem have in common, apart from `dtype`.
pub(super) fn variant(fields: Fields<'_>, dtype: DType) -> Result<Variant, Diagnostic> {
    let count = |key, most| fields.parse(key, |node| values::count(node, key, 1..=most));
    let required = |key, most| values::count(fields.require(key)?, key, 1..=most);
    let heads = required("heads", Variant::MAX_HEADS)?;
    let kv_heads = count("kv_heads", Variant::MAX_HEADS)?.unwrap_or(heads);
    if !heads.is_multiple_of(kv_heads) {
        let message =
            format!("`kv_heads` must divide `heads`, and {kv_heads} does not divide {heads}");
        return Err(fields.error("kv_heads", message));
    }
    let head_dim = required("head_dim", Variant::MAX_HEAD_DIM)?;
    if !head_dim.is_multiple_of(Variant::HEAD_STEP) {
        let message = format!(
            "`head_dim` must be a multiple of {}; pad each head with zeros to {}, and set `scale`",
            Variant::HEAD_STEP,
            head_dim.next_multiple_of(Variant::HEAD_STEP)
        );
        return Err(fields.error("head_dim", message));
    }
    Ok(Variant {
        dtype,
        heads,
        kv_heads,
        head_dim,
        page_size: count("page_size", 1 << 20)?,
        window: count("window", Attention::MAX_EXTENT as u32)?,
        soft_cap: fields.parse("soft_cap", |node| positive(node, "soft_cap"))?,
        sinks: fields.flag("sinks")?,
        causal: fields.parse("causal", |node| node.flag("causal"))?.unwrap_or(true),
    })
}

fn positive(node: &Node, key: &str) -> Result<f32, Diagnostic> {
    let what = format!("`{key}` to be a number above 0");
    let number = values::amount(node, &what)? as f32;
    if number.is_normal() { Ok(number) } else { Err(node.expected(&what)) }
}

/// As Rust source, with `Variant`, `DType`, `Some` and `None` in scope.
pub(super) fn variant_source(variant: Variant) -> String {
    format!("{variant:?}").replace("dtype: ", "dtype: DType::")
}
