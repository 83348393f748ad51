//! Control flow, barriers, fences, and the instructions through which a warp's lanes communicate.

use super::memory::require_scope;
use super::{Decoder, lanewise};
use crate::program::{
    Barrier, BarrierKind, Collective, CollectiveKind, Instruction, Op, Predicate, Reduction, Reg,
    Scope, Shuffle, Symbol, Vote,
};
use crate::ptx::Type::{self, *};
use crate::ptx::syntax::Operand;
use crate::ptx::{Result, Space};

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

/// Lowers `brx.idx` to a comparison and a branch for each label, and a trap beyond the last.
pub(super) fn indexed_branch(d: &mut Decoder) -> Result<()> {
    d.needs(60, 30)?;
    d.require("idx")?;
    let (is_uniform, index) = (d.take("uni"), d.src(U32)?);
    let targets = match *d.next()? {
        Operand::Name(name, None) if let Symbol::Targets(targets) = d.resolve(name, None)? => {
            targets
        }
        _ => return Err(d.error("expected the label of a .branchtargets")),
    };
    let (line, dst) = (d.instruction.line, d.temporary());
    let guard = d.guard.unwrap_or_else(|| Predicate { reg: d.constant(1), negated: false });
    for (target, position) in targets.into_iter().zip(0..) {
        let function = lanewise([index, guard.reg], move |[index, p]| {
            (index as u32 == position && (p & 1 == 1) != guard.negated).into()
        });
        let is_taken = Some(Predicate { reg: dst, negated: false });
        d.builder.push(Instruction::new(Op::Compute { dst, function }, None, line, 0));
        d.builder.push(Instruction::new(Op::Branch { target, is_uniform }, is_taken, line, 0));
    }
    d.emit(Op::Trap)
}

pub(super) fn fence(d: &mut Decoder) -> Result<()> {
    if d.opcode == "membar" {
        let levels = [("cta", Scope::Block), ("gl", Scope::Device), ("sys", Scope::Device)];
        let scope = d.require_from(&levels)?;
        return d.emit(Op::Fence { acquires: true, releases: true, scope });
    }
    if d.take_since("mbarrier_init", 80, 90)? {
        d.require("release")?;
        d.require("cluster")?;
        return d.emit(Op::InitFence);
    }
    d.needs(60, 70)?;
    let order = d.take_any(&["sc", "acq_rel", "acquire", "release"]);
    let (acquires, releases) = (order != Some("release"), order != Some("acquire"));
    d.needs_if(acquires != releases, 86, 90)?;
    let scope = require_scope(d)?;
    if acquires != releases && scope == Scope::Cluster {
        d.take(if acquires {
            "sync_restrict::shared::cluster"
        } else {
            "sync_restrict::shared::cta"
        });
    }
    d.emit(Op::Fence { acquires, releases, scope })
}

/// Only the fences between the proxies of shared memory are checked for, so the rest do nothing.
pub(super) fn proxy_fence(d: &mut Decoder) -> Result<()> {
    d.require("proxy")?;
    match d.require_any(&["async", "async::generic", "tensormap::generic", "alias"])? {
        "async" => {
            d.needs(80, 90)?;
            let space = d.take_any(&["global", "shared::cta", "shared::cluster"]);
            d.emit(if space == Some("global") { Op::Nothing } else { Op::ProxyFence })
        }
        "async::generic" => {
            d.needs(86, 90)?;
            let restriction = d.require_from(&[
                ("acquire", "sync_restrict::shared::cluster"),
                ("release", "sync_restrict::shared::cta"),
            ])?;
            d.require(restriction)?;
            d.require("cluster")?;
            d.emit(Op::ProxyFence)
        }
        "tensormap::generic" => {
            d.needs(83, 90)?;
            require_scope(d)?;
            if d.require_any(&["acquire", "release"])? == "acquire" {
                d.address(Space::Generic)?;
                if d.immediate()? != 128 {
                    return Err(d.error("the size must be 128"));
                }
            }
            d.emit(Op::Nothing)
        }
        _ => d.needs(75, 70).and_then(|()| d.emit(Op::Nothing)),
    }
}

pub(super) fn dependent_launch(d: &mut Decoder) -> Result<()> {
    d.needs(78, 90)?;
    let waits = d.require_any(&["wait", "launch_dependents"])? == "wait";
    d.emit(if waits { Op::WaitForGrids } else { Op::LaunchDependents })
}

pub(super) fn cluster_barrier(d: &mut Decoder) -> Result<()> {
    d.needs(78, 90)?;
    d.require("cluster")?;
    let arrives = d.require_any(&["arrive", "wait"])? == "arrive";
    let order = d.take_any(if arrives { &["release", "relaxed"] } else { &["acquire"] });
    d.needs_if(order.is_some(), 80, 90)?;
    let kind = match arrives {
        true => BarrierKind::ClusterArrive { releases: order != Some("relaxed") },
        false => BarrierKind::ClusterWait,
    };
    let (id, is_aligned) = (d.constant(0), d.take("aligned"));
    d.emit(Op::Barrier(Barrier { kind, id, threads: None, is_aligned, reduction: None }))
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
