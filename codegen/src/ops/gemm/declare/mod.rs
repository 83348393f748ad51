//! A `[[gemm]]` table, or the arguments of `#[gemm_kernels]`.

mod fusion;
mod planning;
pub(super) mod settings;
pub(super) mod shapes;
mod signatures;
pub(super) mod weights;

use tilebake_dispatch::internal::{DType, Shape, Signature, Tile, TileOrder};

pub(super) use self::fusion::Fusion;
pub use self::fusion::parse_epilogue;
use super::forms::Overrides;
use crate::manifest::{Diagnostic, Entry, Node, Place, Result};
pub(super) const KEYS: &[&str] = &[
    "name",
    "arch",
    "dtype",
    "weights",
    "group",
    "groups",
    "output",
    "layouts",
    "scales",
    "math",
    "epilogue",
    "indexed_rows",
    "column_major",
    "shapes",
    "general",
    "batch_invariant",
    "tiles",
    "form",
    "stages",
    "warps",
    "cluster",
    "split",
    "order",
    "band",
    "cpu",
];

const CPU_TYPES: [DType; 4] = [DType::F32, DType::F64, DType::Bf16, DType::F16];

/// An entry with its defaults filled in. It stands for every combination of its lists.
pub(super) struct GemmEntry<'a> {
    entry: &'a Entry<'a>,
    signatures: Vec<Signature>,
    shapes: Vec<(Shape, Place)>,
    fusion: Fusion<'a>,
    /// Whether it has kernels for any shape.
    general: bool,
    batch_invariant: bool,
    tiles: Option<Vec<(Tile, Place)>>,
    overrides: Overrides,
    order: TileOrder,
}

impl<'a> GemmEntry<'a> {
    pub(super) fn parse(entry: &'a Entry<'a>) -> Result<Self> {
        let fields = entry.fields;
        let fusion = Fusion::parse(fields, &entry.name)?;
        let plain = signatures::parse(&fields, &entry.gpus, fusion.column_major)?;
        let plain = weights::apply(&fields, plain, &entry.gpus, fusion.column_major)?;
        let fused = plain.into_iter().map(|plain| fusion.apply(plain, &entry.gpus));
        let signatures = fused.collect::<Result<Vec<_>, _>>()?;
        if entry.cpu {
            check_cpu(entry, &signatures)?;
        }
        let shape = |node: &Node| {
            shapes::shape(node)
                .map(|shape| if fusion.column_major { shape.mirrored() } else { shape })
        };
        let shapes =
            fields.parse("shapes", |node| placed(node, "shapes", shape))?.unwrap_or_default();
        if signatures[0].groups.is_some()
            && let Some(&(_, place)) = shapes.iter().find(|(shape, _)| shape.batch != [1, 1])
        {
            return Err(Diagnostic::new(place, "a grouped product has no batch; leave it out"));
        }
        if signatures[0].groups.is_some() && fields.flag("split")? {
            return Err(fields.error("split", super::forms::GROUPS_DO_NOT_SPLIT));
        }
        weights::check_shapes(&signatures, &shapes)?;
        let only_with_shapes = |key| {
            fields.parse(key, |node| match node.flag(key)? {
                _ if shapes.is_empty() => Err(node.error(format!(
                    "`{key}` is for an entry with `shapes`; add them, or leave it out"
                ))),
                flag => Ok(flag),
            })
        };
        Ok(Self {
            general: only_with_shapes("general")?.unwrap_or(shapes.is_empty()),
            batch_invariant: only_with_shapes("batch_invariant")?.unwrap_or(false),
            tiles: fields.parse("tiles", |node| placed(node, "tiles", settings::tile))?,
            overrides: settings::parse_overrides(fields)?,
            order: settings::parse_order(fields)?,
            entry,
            signatures,
            shapes,
            fusion,
        })
    }
}

/// Refuses what the CPU lacks.
fn check_cpu(entry: &Entry<'_>, signatures: &[Signature]) -> Result<()> {
    entry.require_a_gpu_for(&settings::KEYS, "the CPU's blocks follow from its caches")?;
    let refuse = |key, dtype: DType| {
        let message = format!(
            "cpu has no {dtype}; use f32, f64, bf16 or f16, or give it an entry whose `arch` has only GPUs"
        );
        Err(entry.fields.error(key, message))
    };
    for &Signature { dtype, output, epilogue, .. } in signatures {
        let mut given = epilogue.parameters().iter().map(|parameter| parameter.dtype(output));
        if !CPU_TYPES.contains(&dtype) {
            return refuse("dtype", dtype);
        } else if let Some(dtype) = given.find(|dtype| dtype.is_fp8()) {
            return refuse("epilogue", dtype);
        }
    }
    Ok(())
}

/// The items of a list, each with its place.
fn placed<T: PartialEq>(
    node: &Node,
    key: &str,
    parse: impl Fn(&Node) -> Result<T>,
) -> Result<Vec<(T, Place)>> {
    let places = node.items(key)?.iter().map(|item| item.place);
    Ok(node.set_of(key, parse)?.into_iter().zip(places).collect())
}
