//! Attention's micro-kernels for the CPU. They take any head, so they depend on the type alone.
//! `tilebake_dispatch` describes their two forms, and blocking and threads are in `tilebake-cpu`.

mod panel;
mod quad;
mod rows;
mod softmax;

use std::collections::BTreeSet;

use tilebake_dispatch::DType;
use tilebake_dispatch::internal::Variant;
use tilebake_dispatch::internal::cpu_attention::PANEL_VECTORS;

use crate::cpu::{Avx2, Avx512, Floats, Neon, relocate, routine};

/// Its field of the runtime's `__cpu_module!`.
pub(super) fn table(variants: &[Variant]) -> String {
    let types: BTreeSet<_> = variants.iter().map(|variant| variant.dtype).collect();
    let portable: Vec<_> = types.iter().map(|dtype| dtype.name()).collect();
    let x86 = routines::<Avx2>(&types) + &routines::<Avx512>(&types);
    let arm = routines::<Neon>(&types);
    let entry = |&variant| format!("    {},\n", super::declare::variant_source(variant));
    let entries: String = variants.iter().map(entry).collect();
    format!(
        "attentions: __attentions {{\nportable: [{}]\nx86_64: [\n{x86}]\naarch64: [\n{arm}]\nentries: [\n{entries}]\n}}\n",
        portable.join(" ")
    )
}

fn routines<I: Floats>(types: &BTreeSet<DType>) -> String {
    let steps = |[scores, values]: [String; 2], vectors, is_quad| {
        let cap = routine::<I>(DType::F32, |k| softmax::cap(k, vectors));
        let weights = routine::<I>(DType::F32, |k| softmax::weights(k, vectors, is_quad));
        format!("[{scores}{cap}{weights}{values}]")
    };
    let panel = |vectors| {
        let products = [panel::scores, panel::values];
        steps(products.map(|own| routine::<I>(DType::F32, |k| own(k, vectors))), vectors, false)
    };
    let of_type = |&dtype: &DType| {
        let quad = steps([quad::scores, quad::values].map(|own| routine::<I>(dtype, own)), 1, true);
        let [widen, blend] = [rows::widen, rows::blend].map(|own| routine::<I>(dtype, own));
        format!("{{ {dtype:?} quad: {quad} widen: {widen} blend: {blend}}}\n")
    };
    format!(
        "{{ {isa} lanes: {lanes} panels: [{panels}] transpose: {transpose} types: [\n{types}] }}\n",
        isa = I::NAME,
        lanes = I::LANES,
        panels = (1..=PANEL_VECTORS).map(panel).collect::<String>(),
        transpose = routine::<I>(DType::F32, |k| relocate(k, true)),
        types = types.iter().map(of_type).collect::<String>(),
    )
}
