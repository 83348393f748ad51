//! An `[[spmv]]` table, or the arguments of `#[spmv_kernels]`.

use tilebake_dispatch::internal::{DType, Method, Spmv, SpmvAlgorithm};

use super::SpmvConfig;
use crate::manifest::{Entry, Fields, Result, values};
use crate::operation::{Declared, source};

pub(super) const KEYS: &[&str] = &["name", "arch", "storage", "compute", "algorithm", "lanes"];

pub(super) fn declare(entry: &Entry<'_>, declared: &mut Declared<Spmv>) -> Result<()> {
    entry.require_a_gpu_for(&["algorithm", "lanes"], "the CPU has one kernel for every matrix")?;
    let fields = entry.fields;
    let mut pairs = Vec::new();
    for storage in
        fields.list("storage", &[DType::F32], |node| values::dtype(node, Spmv::STORAGE_TYPES))?
    {
        let computes = fields.list("compute", &[storage.sum_type()], |node| {
            values::dtype(node, Spmv::COMPUTE_TYPES)
        })?;
        pairs.extend(computes.into_iter().map(|compute| Spmv::new(storage, compute)));
    }
    let methods = methods(fields)?;
    for &arch in &entry.gpus {
        for &spmv in &pairs {
            for &method in &methods {
                declared.add_for(entry, SpmvConfig { arch, spmv, method })?;
            }
        }
    }
    pairs.iter().for_each(|&spmv| declared.add_for_cpu(entry, spmv));
    let doc = "As it was declared, with the first of its types.";
    declared.constants.push(source::constant(&entry.name, "Spmv", doc, &super::source(pairs[0])));
    Ok(())
}

/// Those of each `algorithm` that have one of the `lanes`. Neither list may have an item that is idle.
pub(super) fn methods(fields: Fields<'_>) -> Result<Vec<Method>> {
    let named = fields.list("algorithm", &[None], |node| {
        values::algorithm(node, SpmvAlgorithm::ALL, SpmvAlgorithm::name)
    })?;
    let is_named =
        |algorithm: &SpmvAlgorithm| named.contains(&None) || named.contains(&Some(*algorithm));
    let mut methods: Vec<_> =
        SpmvAlgorithm::ALL.iter().copied().filter(is_named).flat_map(Method::all).collect();
    let Some(node) = fields.get("lanes") else { return Ok(methods) };

    let choices = "scalar has 1, vector 2, 4, 8, 16 or 32, packed any of these, and balanced none";
    let lanes =
        node.set_of("lanes", |item| match values::count(item, "lanes", 1..=32)? {
            lanes if methods.iter().any(|method| method.lanes == Some(lanes)) => Ok(lanes),
            lanes => Err(item
                .error(format!("no algorithm of this entry gives a row {lanes} lanes; {choices}"))),
        })?;
    methods.retain(|method| method.lanes.is_none_or(|own| lanes.contains(&own)));
    let is_idle =
        |algorithm: &&SpmvAlgorithm| methods.iter().all(|own| own.algorithm != **algorithm);
    match named.iter().flatten().find(is_idle) {
        Some(idle) => {
            Err(node.error(format!("the {idle} algorithm has none of these `lanes`; {choices}")))
        }
        None => Ok(methods),
    }
}
