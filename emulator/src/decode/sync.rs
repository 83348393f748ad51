//! Control flow, barriers, fences, and the instructions through which a warp's lanes communicate.

use super::Decoder;
use super::memory::take_scope;
use crate::program::{
    Barrier, BarrierKind, Collective, CollectiveKind, Op, Reduction, Reg, Shuffle, Symbol, Vote,
};
use crate::ptx::Result;
use crate::ptx::Type::{self, *};
use crate::ptx::syntax::Operand;

pub(super) fn control(d: &mut Decoder) -> Result<()> {
    let op = match d.opcode {
        "bra" => match *d.next()? {
            Operand::Name(name, None) if let Symbol::Label(target) = d.resolve(name, None)? => {
                Op::Branch { target, is_uniform: d.take("uni") }
            }
            _ => return Err(d.error("expected a label")),
        },
        "ret" => {
            d.take("uni");
            d.builder.ret()
        }
        "exit" => Op::Exit,
        "nanosleep" => {
            d.needs(63, 70)?;
            d.ty(&[U32]).and_then(|ty| d.src(ty))?;
            Op::Nothing
        }
        _ => Op::Trap,
    };
    d.emit(op)
}

pub(super) fn fence(d: &mut Decoder) -> Result<()> {
    if d.opcode == "membar" {
        d.require_any(&["cta", "gl", "sys"])?;
        return d.emit(Op::Fence { acquires: true, releases: true });
    }
    d.needs(60, 70)?;
    let order = d.take_any(&["sc", "acq_rel", "acquire", "release"]);
    let (acquires, releases) = (order != Some("release"), order != Some("acquire"));
    d.needs_if(acquires != releases, 86, 90)?;
    if !take_scope(d)? {
        return Err(d.error("expected a scope"));
    }
    d.emit(Op::Fence { acquires, releases })
}

pub(super) fn barrier(d: &mut Decoder) -> Result<()> {
    if d.opcode == "bar" && d.take("warp") {
        return collective(d);
    }
    d.take_since("cta", 78, 0)?;
    let is_aligned = d.opcode == "bar" || d.take("aligned");
    let (kind, result) = match d.require_any(&["sync", "arrive", "red"])? {
        "sync" => (BarrierKind::Sync, None),
        "arrive" => (BarrierKind::Arrive, None),
        _ => {
            let (kind, ty) = d.require_from(&[
                ("popc", (BarrierKind::Count, U32)),
                ("and", (BarrierKind::All, Pred)),
                ("or", (BarrierKind::Any, Pred)),
            ])?;
            (kind, Some(d.ty(&[ty]).and_then(|ty| d.dst(ty))?))
        }
    };
    let id = d.src_where(|id| (0..16).contains(&id))?;
    let has_count = kind == BarrierKind::Arrive || d.operands.len() > usize::from(result.is_some());
    let threads = has_count.then(|| d.src_where(|threads| threads % 32 == 0)).transpose()?;
    let reduction = result.map(|dst| Ok((dst, d.src(Pred)?))).transpose()?;
    d.emit(Op::Barrier(Barrier { kind, id, threads, is_aligned, reduction }))
}

pub(super) fn active_mask(d: &mut Decoder) -> Result<()> {
    d.needs(62, 30)?;
    let dst = d.ty(&[B32]).and_then(|ty| d.dst(ty))?;
    d.emit(Op::ActiveMask(dst))
}

pub(super) fn collective(d: &mut Decoder) -> Result<()> {
    d.require("sync")?;
    d.needs(60, 30)?;
    let (kind, result, source_types) = collective_signature(d)?;
    let unused = d.temporary();
    let has_predicate = matches!(
        kind,
        CollectiveKind::Shuffle(_)
            | CollectiveKind::Elect
            | CollectiveKind::Match { all: true, .. }
    );
    let (value, predicate) = match result {
        None => (unused, None),
        Some(ty) if has_predicate => d.dst_and_predicate(ty)?,
        Some(ty) => (d.dst(ty)?, None),
    };
    let mut sources: [Reg; 3] = [unused; 3];
    for (source, ty) in sources.iter_mut().zip(source_types) {
        *source = d.src(ty)?;
    }
    let (members, results) = (d.src(B32)?, [value, predicate.unwrap_or(unused)]);
    d.emit(Op::Collective(Collective { kind, members, sources, results }))
}

/// Takes the modifiers of a collective, and returns its kind and the types of its operands.
fn collective_signature(d: &mut Decoder) -> Result<(CollectiveKind, Option<Type>, Vec<Type>)> {
    Ok(match d.opcode {
        "shfl" => {
            let mode = d.require_from(&[
                ("up", Shuffle::Up),
                ("down", Shuffle::Down),
                ("bfly", Shuffle::Butterfly),
                ("idx", Shuffle::Index),
            ])?;
            (CollectiveKind::Shuffle(mode), Some(d.ty(&[B32])?), vec![B32; 3])
        }
        "vote" => {
            let (mode, ty) = d.require_from(&[
                ("all", (Vote::All, Pred)),
                ("any", (Vote::Any, Pred)),
                ("uni", (Vote::Uniform, Pred)),
                ("ballot", (Vote::Ballot, B32)),
            ])?;
            (CollectiveKind::Vote(mode), Some(d.ty(&[ty])?), vec![Pred])
        }
        "match" => {
            d.needs(60, 70)?;
            let (all, ty) = (d.require_any(&["any", "all"])? == "all", d.ty(&[B32, B64])?);
            (CollectiveKind::Match { all, bits: ty.bits() }, Some(B32), vec![ty])
        }
        "redux" => {
            d.needs(70, 80)?;
            let (op, types) = d.require_from::<(_, &[Type])>(&[
                ("add", (Reduction::Add, &[U32, S32])),
                ("min", (Reduction::Min, &[U32, S32])),
                ("max", (Reduction::Max, &[U32, S32])),
                ("and", (Reduction::And, &[B32])),
                ("or", (Reduction::Or, &[B32])),
                ("xor", (Reduction::Xor, &[B32])),
            ])?;
            let ty = d.ty(types)?;
            (CollectiveKind::Reduce { op, signed: ty.is_signed() }, Some(ty), vec![ty])
        }
        "elect" => {
            d.needs(80, 90)?;
            (CollectiveKind::Elect, Some(B32), vec![])
        }
        _ => (CollectiveKind::Sync, None, vec![]),
    })
}
