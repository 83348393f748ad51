//! Loads, stores, atomics, asynchronous copies and cache hints.

use super::Decoder;
use super::float::extremum_of;
use super::operands::Wanted;
use crate::numeric::{Format, Integer, Rounding, packed};
use crate::program::{AsyncCopy, Atomic, Op, Scope, Semantics, Transfer, Update};
use crate::ptx::Type::{self, *};
use crate::ptx::syntax::{Literal, Operand};
use crate::ptx::{Result, Space};

pub(super) const VECTORS: &[(&str, usize)] = &[("v2", 2), ("v4", 4), ("v8", 8)];
const L1_PRIORITIES: &[&str] = &[
    "L1::evict_normal",
    "L1::evict_unchanged",
    "L1::evict_first",
    "L1::evict_last",
    "L1::no_allocate",
];
const L2_PRIORITIES: &[&str] =
    &["L2::evict_last", "L2::evict_normal", "L2::evict_first", "L2::evict_unchanged"];

pub(super) fn take_space(d: &mut Decoder) -> Result<Space> {
    if d.take_since("shared::cta", 78, 0)? {
        return Ok(Space::Shared);
    }
    if d.take_since("param::entry", 83, 0)? || d.take_since("param::func", 83, 0)? {
        return Ok(Space::Param);
    }
    let spaces = [
        ("global", Space::Global),
        ("shared", Space::Shared),
        ("local", Space::Local),
        ("const", Space::Const),
        ("param", Space::Param),
    ];
    if d.take_since("shared::cluster", 78, 90)? {
        return Ok(Space::Cluster);
    }
    Ok(d.take_from(&spaces).unwrap_or(Space::Generic))
}

fn may_be_global(space: Space) -> bool {
    matches!(space, Space::Global | Space::Generic)
}

fn is_shared(space: Space) -> bool {
    matches!(space, Space::Shared | Space::Cluster)
}

pub(super) fn take_scope(d: &mut Decoder) -> Result<Option<Scope>> {
    if d.take_since("cluster", 78, 90)? {
        return Ok(Some(Scope::Cluster));
    }
    Ok(d.take_from(&[("cta", Scope::Block), ("gpu", Scope::Device), ("sys", Scope::Device)]))
}

pub(super) fn require_scope(d: &mut Decoder) -> Result<Scope> {
    take_scope(d)?.ok_or_else(|| d.error("expected a scope"))
}

/// Takes one of the `allowed` orders. Its scope is the caller's to take.
pub(super) fn take_semantics(d: &mut Decoder, allowed: &[&str]) -> Result<Option<Semantics>> {
    let Some(name) = d.take_any(allowed) else { return Ok(None) };
    d.needs(60, 70)?;
    let (acquires, releases) = (name.starts_with("acq"), matches!(name, "release" | "acq_rel"));
    Ok(Some(Semantics { acquires, releases, ..Semantics::relaxed(Scope::Device) }))
}

fn take_prefetch_size(d: &mut Decoder) -> Result<()> {
    match d.take_from(&[("L2::64B", 75), ("L2::128B", 75), ("L2::256B", 80)]) {
        Some(sm) => d.needs(74, sm),
        None => Ok(()),
    }
}

/// Takes `.L2::cache_hint` and the policy, which is the last operand.
pub(super) fn take_cache_policy(d: &mut Decoder, space: Space) -> Result<()> {
    if may_be_global(space) && d.take_since("L2::cache_hint", 74, 80)? {
        let policy = d.operands.split_off_last().ok_or_else(|| d.error("too few operands"))?;
        d.read(policy, B64.into())?;
    }
    Ok(())
}

pub(super) fn transfer(d: &mut Decoder) -> Result<()> {
    let is_store = d.opcode == "st";
    let space = take_space(d)?;
    let ty = d.ty(&[B8, B16, B32, B64, U8, U16, U32, U64, S8, S16, S32, S64, F32, F64])?;
    let len = d.take_from(VECTORS).unwrap_or(1);
    if len * ty.bytes() > 16 {
        return Err(d.error("the emulator implements accesses of up to 16 bytes"));
    }
    let semantics = ordering(d, space, is_store)?;
    if may_be_global(space) {
        let has_priority = d.take_any(L1_PRIORITIES).is_some();
        d.needs_if(has_priority, 74, 70)?;
        if !is_store {
            take_prefetch_size(d)?;
        }
    }
    take_cache_policy(d, space)?;

    let (element_bytes, element, wanted) = (ty.bytes(), Integer::of(ty), Wanted::at_least(ty));
    if is_store {
        let (address, registers) = (d.address(space)?, d.src_vector(wanted, len)?);
        if matches!(address.space, Space::Const | Space::Param) {
            return Err(d.error(format!("{} memory is read-only", address.space)));
        }
        d.emit(Op::Store(Transfer { address, registers, element_bytes, element, semantics }))
    } else {
        let (registers, address) = (d.dst_vector(wanted, len)?, d.address(space)?);
        d.emit(Op::Load(Transfer { address, registers, element_bytes, element, semantics }))
    }
}

/// Takes what orders a load or a store, or else the cache operators of a weak one.
fn ordering(d: &mut Decoder, space: Space, is_store: bool) -> Result<Semantics> {
    if may_be_global(space) || is_shared(space) {
        if d.take("volatile") {
            return Ok(Semantics::relaxed(Scope::Device));
        }
        let strong = ["relaxed", if is_store { "release" } else { "acquire" }];
        if let Some(semantics) = take_semantics(d, &strong)? {
            return Ok(Semantics { scope: require_scope(d)?, ..semantics });
        }
    }
    let operators: &[&str] = match is_store {
        true => &["wb", "cg", "cs", "wt"],
        false if space == Space::Global && d.take("nc") => &["ca", "cg", "cs"],
        false => &["ca", "cg", "cs", "lu", "cv"],
    };
    d.take_any(operators);
    d.take_since("weak", 60, 70)?;
    Ok(Semantics::default())
}

pub(super) fn atomic(d: &mut Decoder) -> Result<()> {
    let observes = d.opcode == "atom";
    let orders = ["relaxed", "release", "acquire", "acq_rel"];
    let semantics = take_semantics(d, if observes { &orders } else { &orders[..2] })?;
    let scope = take_scope(d)?.unwrap_or(Scope::Device);
    let semantics = Semantics { scope, ..semantics.unwrap_or(Semantics::relaxed(scope)) };
    let space = take_space(d)?;
    let len = d.take_from(VECTORS).unwrap_or(1);
    if !may_be_global(space) && (!is_shared(space) || len > 1) {
        return Err(d.error(format!("cannot act on {space} memory")));
    }
    d.needs_if(len > 1, 81, 90)?;

    let operations = ["add", "min", "max", "and", "or", "xor", "inc", "dec", "exch", "cas"];
    let operation = d.require_any(if observes { &operations } else { &operations[..8] })?;
    let ty = d.ty(match operation {
        "add" if len > 1 => &[F32, F16, F16x2, Bf16, Bf16x2],
        "min" | "max" if len > 1 => &[F16, F16x2, Bf16, Bf16x2],
        _ if len > 1 => return Err(d.error("only .add, .min and .max take a vector")),
        "add" => &[U32, S32, U64, F32, F64, F16, F16x2, Bf16, Bf16x2],
        "min" | "max" => &[U32, S32, U64, S64],
        "inc" | "dec" => &[U32],
        "cas" => &[B16, B32, B64],
        _ => &[B32, B64],
    })?;
    if len * ty.bytes() > 16 {
        return Err(d.error("the vector is wider than 16 bytes"));
    }
    if ty.format().is_some_and(|format| format.bits() == 16) {
        d.require("noftz")?;
    }
    d.needs_if(matches!(ty, F16 | B16), 63, 70)?;
    d.needs_if(matches!(ty, Bf16 | Bf16x2), 78, 90)?;
    take_cache_policy(d, space)?;

    let results = if observes { d.dst_vector(ty, len)? } else { vec![d.temporary(); len] };
    let (address, operands) = (d.address(space)?, d.src_vector(ty, len)?);
    let swap = if operation == "cas" { d.src(ty)? } else { d.constant(0) };
    let elements = results.into_iter().zip(operands).map(|(dst, b)| (dst, [b, swap])).collect();
    let (element_bytes, update) = (ty.bytes(), update(operation, ty));
    let is_flag = !ty.is_float() || semantics.releases;
    d.emit(Op::Atomic(Atomic {
        address,
        elements,
        element_bytes,
        update,
        semantics,
        observes,
        is_flag,
    }))
}

pub(super) fn update(operation: &str, ty: Type) -> Update {
    let (int, is_min) = (Integer::of(ty), operation == "min");
    match (operation, ty.format()) {
        ("add", Some(format)) => Box::new(move |old, [b, _], space| {
            // Single-precision sums flush subnormals in global memory, but not in shared.
            let flushes = format == Format::F32 && space == Space::Global;
            let flush = |raw| if flushes { format.flush(raw) } else { raw };
            let read = |raw| format.decode(flush(raw));
            packed(ty, |[a, b]| flush(format.add(read(a), read(b), Rounding::Nearest)))([old, b])
        }),
        (_, Some(format)) => Box::new(move |old, [b, _], _| {
            let pick = |a, b| extremum_of(format.decode(a), format.decode(b), is_min, false);
            packed(ty, |[a, b]| format.encode(pick(a, b), Rounding::Nearest))([old, b])
        }),
        ("add", _) => Box::new(|old, [b, _], _| old.wrapping_add(b)),
        ("and", _) => Box::new(|old, [b, _], _| old & b),
        ("or", _) => Box::new(|old, [b, _], _| old | b),
        ("xor", _) => Box::new(|old, [b, _], _| old ^ b),
        ("exch", _) => Box::new(|_, [b, _], _| b),
        ("cas", _) => Box::new(move |old, [b, c], _| if old == int.truncate(b) { c } else { old }),
        ("inc", _) => {
            Box::new(move |old, [b, _], _| if old >= int.truncate(b) { 0 } else { old + 1 })
        }
        ("dec", _) => Box::new(
            move |old, [b, _], _| {
                if old == 0 || old > int.truncate(b) { b } else { old - 1 }
            },
        ),
        _ => Box::new(
            move |old, [b, _], _| if (int.key(old) < int.key(b)) == is_min { old } else { b },
        ),
    }
}

pub(super) fn copy_async(d: &mut Decoder) -> Result<()> {
    d.require("async")?;
    d.needs(70, 80)?;
    let sizes: &[i64] =
        match d.require_any(&["ca", "cg", "commit_group", "wait_group", "wait_all"])? {
            "commit_group" => return d.emit(Op::CommitCopies),
            "wait_all" => return d.emit(Op::CommitCopies).and_then(|()| d.emit(Op::WaitCopies(0))),
            "wait_group" => return d.group_count().and_then(|count| d.emit(Op::WaitCopies(count))),
            "ca" => &[4, 8, 16],
            _ => &[16],
        };
    if d.modifiers.first() == Some(&"global")
        || !d.take("global")
        || take_space(d)? != Space::Shared
    {
        return Err(d.error("expected .shared.global"));
    }
    take_prefetch_size(d)?;
    take_cache_policy(d, Space::Global)?;

    let (dst, src, bytes) = (d.address(Space::Shared)?, d.address(Space::Global)?, d.immediate()?);
    if !sizes.contains(&bytes) {
        return Err(d.error(format!("copies {sizes:?} bytes, not {bytes}")));
    }
    let src_bytes = if d.operands.is_empty() {
        d.constant(bytes as u64)
    } else if d.next_is_predicate() {
        d.needs(75, 80)?;
        let ignore = d.src(Pred)?;
        d.derive([ignore], move |[ignore]| if ignore & 1 == 1 { 0 } else { bytes as u64 })
    } else {
        d.src_where(|size| (0..=bytes).contains(&size))?
    };
    d.emit(Op::CopyAsync(AsyncCopy { dst, src, bytes: bytes as usize, src_bytes }))
}

/// Hints that move data between caches. They never fault, whatever the address.
pub(super) fn prefetch(d: &mut Decoder) -> Result<()> {
    let space = take_space(d)?;
    let levels: &[&str] = match d.opcode {
        "prefetch" => &["L1", "L2", "L2::evict_last", "L2::evict_normal"],
        "prefetchu" => &["L1"],
        _ => &["L2::evict_normal"],
    };
    if d.opcode == "prefetch" && d.take_since("tensormap", 80, 90)? {
        if !matches!(space, Space::Generic | Space::Const | Space::Param) {
            return Err(d.error("expected a generic, constant or parameter address"));
        }
        return d.address(space).and_then(|_| d.emit(Op::Nothing));
    }
    let has_priority = d.require_any(levels)?.contains("::");
    d.needs_if(has_priority, 74, 80)?;
    d.address(space)?;
    if d.opcode == "applypriority" && d.immediate()? != 128 {
        return Err(d.error("the size must be 128"));
    }
    d.emit(Op::Nothing)
}

/// A policy is opaque and only ever a hint, so every policy is 0.
pub(super) fn create_policy(d: &mut Decoder) -> Result<()> {
    d.needs(74, 80)?;
    let form = d.require_any(&["fractional", "range", "cvt"])?;
    if form == "cvt" {
        d.require("L2")?;
    } else {
        d.require_any(L2_PRIORITIES)?;
        d.take_any(&L2_PRIORITIES[2..]);
    }
    let dst = d.ty(&[B64]).and_then(|ty| d.dst(ty))?;
    match (form, d.operands) {
        ("cvt", _) => _ = d.src(B64)?,
        ("range", _) => {
            let space = if d.take("global") { Space::Global } else { Space::Generic };
            d.address(space)?;
            d.sources([U32; 2])?;
        }
        (_, []) => {}
        (_, [Operand::Literal(Literal::Double(fraction))])
            if *fraction <= 0.0 || *fraction > 1.0 =>
        {
            return Err(d.error("the fraction must be above 0 and at most 1"));
        }
        _ => _ = d.src(F32)?,
    }
    d.assign(dst, [], |[]| 0);
    Ok(())
}
