//! The CPU's part of a kernel module: micro-kernels for each stored type, and a function for each
//! epilogue. Blocking, packing and threads are in `tilebake-cpu`.

mod finish;
mod kernels;
mod quantised;

use std::collections::BTreeSet;

use tilebake_dispatch::internal::{DType, Signature};

use super::source;
use crate::cpu::{Avx2, Avx512, Isa, Neon, relocate, routine};

/// Its field of the runtime's `__cpu_module!`.
pub(super) fn module(signatures: &[Signature]) -> String {
    // Activations may be wider than the weights, and blocks are packed in the sums' type.
    let stored = |&Signature { dtype, .. }| {
        [dtype, dtype.sum_type(), if dtype == DType::F16 { DType::Bf16 } else { dtype }]
    };
    let types: BTreeSet<_> = signatures.iter().flat_map(stored).collect();
    let portable: Vec<_> = types.iter().map(|dtype| dtype.name().to_uppercase()).collect();
    let dense = signatures.iter().filter(|signature| signature.weights.is_none());
    let multiplied: BTreeSet<_> = dense.flat_map(stored).collect();
    let x86 = routines::<Avx2>(&types, &multiplied) + &routines::<Avx512>(&types, &multiplied);
    let arm = routines::<Neon>(&types, &multiplied);
    let decoders = quantised::decoders(signatures);

    let mut endings = Vec::new();
    let mut entries = String::new();
    for &signature in signatures {
        let ending = (signature.epilogue, signature.output);
        let index = endings.iter().position(|&known| known == ending).unwrap_or_else(|| {
            endings.push(ending);
            endings.len() - 1
        });
        entries += &format!("    ({}, finish_{index})\n", source::signature(signature));
    }
    let finish = |(index, &(epilogue, output))| {
        format!("finish_{index} {}\n", finish::function(epilogue, output))
    };
    let finishes: String = endings.iter().enumerate().map(finish).collect();
    format!(
        "gemms: __gemms {{\nportable: [{}]\nx86_64: [\n{x86}]\naarch64: [\n{arm}]\ndecoders: {decoders}\nfinishes: [\n{finishes}]\nentries: [\n{entries}]\n}}\n",
        portable.join(" ")
    )
}

/// Beside quantised weights, a type is only widened, and not `multiplied`.
fn routines<I: Isa>(types: &BTreeSet<DType>, multiplied: &BTreeSet<DType>) -> String {
    let of_type = |&dtype: &DType| {
        let of_width = |(vectors, &most)| {
            let parts = I::VECTOR_BYTES / I::Narrow::VECTOR_BYTES;
            let tile = |lines| match vectors {
                1 => routine::<I::Narrow>(dtype, |k| kernels::tile(k, lines, parts)),
                _ => routine::<I>(dtype, |k| kernels::tile(k, lines, vectors)),
            };
            format!("[{}]", (1..=most).map(tile).collect::<String>())
        };
        let (tile_lines, dot_rows) =
            if multiplied.contains(&dtype) { (I::TILE_LINES, I::DOT_ROWS) } else { (&[][..], 0) };
        let tiles: String = (1..).zip(tile_lines).map(of_width).collect();
        let dots: String =
            (1..=dot_rows).map(|rows| routine::<I>(dtype, |k| kernels::dot(k, rows))).collect();
        let [copy, transpose] =
            [false, true].map(|transposes| routine::<I>(dtype, |k| relocate(k, transposes)));
        let isa = I::NAME;
        let lanes = I::new(dtype).lanes();
        format!(
            "{{ {isa} {dtype:?} lanes: {lanes} tiles: [{tiles}] dots: [{dots}] copy: {copy} transpose: {transpose}}}\n"
        )
    };
    types.iter().map(of_type).collect()
}
