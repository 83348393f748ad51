//! A `[[transform]]` table, or the arguments of `#[transform_kernels]`.

use tilebake_dispatch::internal::{MAX_CPU_REDUCTIONS, Policy, TransformOverrides};
use tilebake_dispatch::{Arch, DType, Math, Transform, TransformAlgorithm};

use super::closure::{Declaration, is_generic, types};
use super::limits::{self, Misfit};
use super::{TransformConfig, TransformWorkload};
use crate::manifest::{Entry, Fields, Node, Result, closure, lacking, values};
use crate::operation::{Declared, source};

pub(super) const KEYS: &[&str] = &[
    "name",
    "arch",
    "expression",
    "dtype",
    "cpu",
    "len",
    "algorithm",
    "threads",
    "vector",
    "unroll",
    "items",
    "bytes_in_flight",
    "prefetch_stride",
];

/// Those that shape a kernel for a GPU.
const GPU_KEYS: &[&str] = KEYS.split_at(6).1;

/// What the tuner times if no `len` is given. It stands for every length that is far past L2.
const TUNED_LEN: usize = 1 << 26;
const TUNED_COLUMNS: usize = 4096;

pub(super) fn declare(entry: &Entry<'_>, declared: &mut Declared<Transform>) -> Result<()> {
    entry.require_a_gpu_for(GPU_KEYS, "the CPU has one loop for each closure")?;
    let Entry { fields, name, gpus: archs, .. } = entry;
    let Some(node) = fields.get("expression") else {
        let message =
            "`expression` is missing; add a closure such as `|x, y, a: Scalar| a * x + y`";
        return Err(fields.error("expression", message));
    };
    let dtypes = fields.list("dtype", &[DType::F16], |node| values::dtype(node, DType::ALL))?;
    let transforms = transforms(node, name, &dtypes)?;
    if let Some(dtype) = fields.get("dtype")
        && !is_generic(transforms[0])
    {
        return Err(dtype.error(
            "the closure gives the type of every buffer, so `dtype` does nothing; leave it out",
        ));
    }
    let mut algorithms = fields.list("algorithm", &[None], algorithm)?;
    let overrides = overrides(*fields)?;
    // Which is best depends on how many rows there are, and how long.
    if transforms[0].has_rows() && algorithms.contains(&None) {
        algorithms.extend([TransformAlgorithm::Warp, TransformAlgorithm::Split].map(Some));
    }
    let lengths = fields.list("len", &[], len)?;

    for &transform in &transforms {
        check_types(transform, archs).map_err(|problem| {
            let is_dtype = lacking(transform.dtype(), Math::Full, archs).is_some();
            fields.get("dtype").filter(|_| is_dtype).unwrap_or(node).error(problem)
        })?;
        if entry.cpu {
            check_for_cpu(transform).map_err(|problem| {
                fields
                    .get("dtype")
                    .filter(|_| transform.dtype().is_fp8())
                    .unwrap_or(node)
                    .error(problem)
            })?;
        }
        declared.add_for_cpu(entry, transform);
        for &arch in archs {
            for &algorithm in &algorithms {
                let overrides = TransformOverrides { algorithm, ..overrides };
                let policy = fit(*fields, node, arch, transform, &overrides)?;
                declared.add_for(entry, TransformConfig { arch, transform, policy })?;
            }
        }
        let usual = [if transform.has_rows() {
            [TUNED_LEN / TUNED_COLUMNS, TUNED_COLUMNS]
        } else {
            [1, TUNED_LEN]
        }];
        let lengths = if lengths.is_empty() { &usual } else { &lengths[..] };
        let workload =
            |&[rows, columns]: &[usize; 2]| TransformWorkload(transform.with_shape(rows, columns));
        declared.workloads.extend(lengths.iter().filter(|_| !archs.is_empty()).map(workload));
    }
    let sized = lengths.first().map(|&[rows, columns]| transforms[0].with_shape(rows, columns));
    let body = format!("__generated!({})", super::source(sized.unwrap_or(transforms[0])));
    let doc = "As it was declared, with the first of its types.";
    declared.constants.push(source::constant(name, "Transform", doc, &body));
    Ok(())
}

/// The closure at `node`, checked for each of `dtypes`.
pub(super) fn transforms(node: &Node, name: &str, dtypes: &[DType]) -> Result<Vec<Transform>> {
    let what = "a closure, such as `|x, y, a: Scalar| a * x + y`";
    let declaration = Declaration::parse(closure::tokens(node, what)?)
        .map_err(|mistake| closure::blame(node, mistake))?;
    let check = |&dtype: &DType| {
        let transform =
            declaration.transform(name, dtype).map_err(|mistake| closure::blame(node, mistake))?;
        // Kernels are written from its text.
        let text = Declaration::reread(transform).and_then(|text| text.compile(transform));
        text.map(|_| transform).map_err(|mistake| node.error(mistake.to_string()))
    };
    dtypes.iter().map(check).collect()
}

/// Whether all of `archs` have the types that a checked transform stores and converts to.
pub(super) fn check_types(transform: Transform, archs: &[Arch]) -> Result<(), String> {
    let program = Declaration::reread(transform).and_then(|text| text.compile(transform));
    let program = program.map_err(|mistake| mistake.to_string())?;
    let mut types = types(transform).chain(program.casts());
    types.find_map(|dtype| lacking(dtype, Math::Full, archs)).map_or(Ok(()), Err)
}

/// Whether the CPU has a checked transform's types, and room for its reductions.
fn check_for_cpu(transform: Transform) -> Result<(), String> {
    let text = Declaration::reread(transform).map_err(|mistake| mistake.to_string())?;
    let program = text.compile(transform).map_err(|mistake| mistake.to_string())?;
    if let Some(dtype) = types(transform).chain(program.casts()).find(|dtype| dtype.is_fp8()) {
        return Err(format!("cpu has no {dtype}; give it an entry whose `arch` has only GPUs"));
    }
    let (passes, _) = program.into_passes(text.inputs.len());
    match passes.iter().map(|pass| pass.reductions.len()).sum() {
        0..=MAX_CPU_REDUCTIONS => Ok(()),
        count => Err(format!(
            "this has {count} reductions, and the CPU allows {MAX_CPU_REDUCTIONS}; name one that recurs by `let`"
        )),
    }
}

/// A misfit is blamed on a key that was written, or else on `otherwise`.
pub(super) fn fit(
    fields: Fields<'_>,
    otherwise: &Node,
    arch: Arch,
    transform: Transform,
    overrides: &TransformOverrides,
) -> Result<Policy> {
    limits::fit(arch, transform, overrides).map_err(|Misfit { keys, message }| {
        keys.iter().find_map(|key| fields.get(key)).unwrap_or(otherwise).error(message)
    })
}

/// All but the algorithm.
pub(super) fn overrides(fields: Fields<'_>) -> Result<TransformOverrides> {
    let count = |key, range| fields.parse(key, |node| values::count(node, key, range));
    let overrides = TransformOverrides {
        algorithm: None,
        threads: count("threads", 32..=1024)?,
        vector: count("vector", 1..=16)?,
        unroll: count("unroll", 1..=16)?,
        items: count("items", 1..=1024)?,
        bytes_in_flight: count("bytes_in_flight", 1024..=1 << 20)?,
        prefetch_stride: count("prefetch_stride", 32..=4096)?,
    };
    if overrides.items.and(overrides.bytes_in_flight).is_some() {
        let message = "`bytes_in_flight` is only a way to choose `items`; leave out one of them";
        return Err(fields.error("bytes_in_flight", message));
    }
    Ok(overrides)
}

/// Nothing, for `auto`.
pub(super) fn algorithm(node: &Node) -> Result<Option<TransformAlgorithm>> {
    let aliases = [
        ("vectorised", TransformAlgorithm::Vector),
        ("vectorized", TransformAlgorithm::Vector),
        ("cp.async", TransformAlgorithm::Async),
    ];
    let text = node.text("an algorithm such as \"vector\"")?;
    match aliases.into_iter().find(|(alias, _)| alias.eq_ignore_ascii_case(text)) {
        Some((_, algorithm)) => Ok(Some(algorithm)),
        None => values::algorithm(node, TransformAlgorithm::ALL, TransformAlgorithm::name),
    }
}

/// Rows and columns. A lone number is one row.
pub(super) fn len(node: &Node) -> Result<[usize; 2]> {
    let what = "`len` to be a whole number from 1 to 2^40, or rows and columns such as 8x4096";
    let sides = node
        .text(what)?
        .split(['x', 'X', '×'])
        .map(|side| side.trim().replace('_', "").parse().ok());
    let (rows, columns): (usize, usize) = match sides.collect::<Option<Vec<_>>>().as_deref() {
        Some(&[len]) => (1, len),
        Some(&[rows, columns]) => (rows, columns),
        _ => return Err(node.expected(what)),
    };
    let is_in_range = (1..=1 << 40).contains(&(rows as u128 * columns as u128));
    if is_in_range { Ok([rows, columns]) } else { Err(node.expected(what)) }
}
