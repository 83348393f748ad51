//! Bulk copies, reductions and prefetches, of plain ranges and of tensors.

use super::Decoder;
use super::mbarrier::COMPLETION;
use super::memory::{take_cache_policy, update};
use crate::program::{Address, Bulk, Op, Reg, Region, Updates};
use crate::ptx::Type::{self, *};
use crate::ptx::syntax::Operand;
use crate::ptx::{Result, Space};

pub(super) const OPERATIONS: &[&str] = &["add", "min", "max", "inc", "dec", "and", "or", "xor"];
const RANKS: &[(&str, usize)] = &[("1d", 1), ("2d", 2), ("3d", 3), ("4d", 4), ("5d", 5)];
const SPACES: &[(&str, Space)] = &[
    ("global", Space::Global),
    ("shared", Space::Shared),
    ("shared::cta", Space::Shared),
    ("shared::cluster", Space::Cluster),
];

pub(super) fn reducible_in_shared(operation: &str) -> &'static [Type] {
    match operation {
        "add" => &[U32, S32, U64],
        "min" | "max" => &[U32, S32],
        "inc" | "dec" => &[U32],
        _ => &[B32],
    }
}

fn reducible_in_global(operation: &str, is_tensor: bool) -> &'static [Type] {
    match operation {
        "add" if is_tensor => &[U32, S32, U64, F32, F16, Bf16],
        "add" => &[U32, S32, U64, F32, F64, F16, Bf16],
        "min" | "max" => &[U32, S32, U64, S64, F16, Bf16],
        "inc" | "dec" => &[U32],
        _ if is_tensor => &[U32, S32, U64, S64],
        _ => &[B32, B64],
    }
}

pub(super) fn bulk(d: &mut Decoder) -> Result<()> {
    d.needs(80, 90)?;
    d.require("async")?;
    d.require("bulk")?;
    let bulk = if d.take("commit_group") {
        Bulk::Commit
    } else if d.take("wait_group") {
        Bulk::Wait { only_reads: d.take("read"), latest: d.group_count()? }
    } else {
        let rank = d.take("tensor").then(|| d.require_from(RANKS)).transpose()?;
        if rank.is_some() {
            d.take("tile");
        }
        if d.modifiers.iter().any(|name| name.starts_with("im2col") || name.starts_with("tile::")) {
            return Err(d.error("the emulator implements only the .tile mode"));
        }
        if d.take("prefetch") { prefetch(d, rank)? } else { copy(d, rank)? }
    };
    d.emit(Op::Bulk(Box::new(bulk)))
}

fn prefetch(d: &mut Decoder, rank: Option<usize>) -> Result<Bulk> {
    d.require("L2")?;
    d.require("global")?;
    take_cache_policy(d, Space::Global)?;
    region(d, rank).map(Bulk::Prefetch)
}

fn copy(d: &mut Decoder, rank: Option<usize>) -> Result<Bulk> {
    let operation = d.take("reduce").then(|| d.require_any(OPERATIONS)).transpose()?;
    let (to, from) = (d.require_from(SPACES)?, d.require_from(SPACES)?);
    d.require(if to == Space::Global { "bulk_group" } else { COMPLETION })?;
    if [to, from].contains(&Space::Global) {
        take_cache_policy(d, Space::Global)?;
    }
    match (to, from) {
        (Space::Shared | Space::Cluster, Space::Global) if operation.is_none() => {
            d.needs_if(to == Space::Shared, 86, 90)?;
            let (dst, src, barrier) = (d.address(to)?, region(d, rank)?, d.address(to)?);
            let is_multicast = to == Space::Cluster && d.take("multicast::cluster");
            let multicast = is_multicast.then(|| d.src(B16)).transpose()?;
            Ok(Bulk::Load { dst, src, barrier, multicast })
        }
        (Space::Global, Space::Shared) => {
            let types = |name| reducible_in_global(name, rank.is_some());
            let reduction =
                operation.map(|name| updates(d, name, types(name), rank)).transpose()?;
            let (dst, src) = match rank {
                Some(rank) => (tensor(d, rank)?, d.address(from)?),
                None => {
                    let (address, src) = (d.address(to)?, d.address(from)?);
                    (Region::Linear { address, bytes: size(d)? }, src)
                }
            };
            Ok(Bulk::Store { dst, src, reduction })
        }
        (Space::Cluster, Space::Shared) if rank.is_none() => {
            let reduction = operation.map(|name| updates(d, name, reducible_in_shared(name), None));
            let (reduction, dst, src) = (reduction.transpose()?, d.address(to)?, d.address(from)?);
            Ok(Bulk::ToPeer { dst, src, bytes: size(d)?, barrier: d.address(to)?, reduction })
        }
        _ => Err(d.error(format!("it does not go from {from} to {to} memory"))),
    }
}

fn updates(
    d: &mut Decoder,
    operation: &str,
    types: &[Type],
    rank: Option<usize>,
) -> Result<Updates> {
    if rank.is_some() {
        return Ok(types.iter().map(|&ty| (ty, update(operation, ty))).collect());
    }
    let ty = d.ty(types)?;
    if operation == "add" && matches!(ty, F16 | Bf16) {
        d.require("noftz")?;
    }
    Ok(vec![(ty, update(operation, ty))])
}

fn size(d: &mut Decoder) -> Result<Reg> {
    d.src_where(|bytes| bytes % 16 == 0)
}

fn region(d: &mut Decoder, rank: Option<usize>) -> Result<Region> {
    match rank {
        Some(rank) => tensor(d, rank),
        None => Ok(Region::Linear { address: d.address(Space::Global)?, bytes: size(d)? }),
    }
}

/// Takes `[map, {coordinates}]`.
fn tensor(d: &mut Decoder, rank: usize) -> Result<Region> {
    if let Operand::List(parts) = d.next()?
        && let [map, Operand::Vector(coordinates)] = &parts[..]
        && coordinates.len() == rank
    {
        let map: Address = d.address_in(map, Space::Generic)?;
        let coordinates = coordinates.iter().map(|coordinate| d.read(coordinate, S32.into()));
        return Ok(Region::Tensor { map, coordinates: coordinates.collect::<Result<_>>()? });
    }
    Err(d.error(format!("expected a tensor map and {rank} coordinates")))
}
