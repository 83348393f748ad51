//! mbarriers, and the copies and stores other than bulk ones that signal them.

use super::Decoder;
use super::memory::{VECTORS, take_scope, take_semantics, take_space, update};
use crate::numeric::Integer;
use crate::program::{Arrive, Mbarrier, MbarrierAction, Op, PeerStore, Scope, Semantics, Transfer};
use crate::ptx::Type::*;
use crate::ptx::syntax::Operand;
use crate::ptx::{Result, Space};

pub(super) const COMPLETION: &str = "mbarrier::complete_tx::bytes";

/// Takes the space of an mbarrier, which only some operations can reach in another block.
fn barrier_space(d: &mut Decoder, may_be_remote: bool) -> Result<Space> {
    match take_space(d)? {
        space @ (Space::Generic | Space::Shared) => Ok(space),
        Space::Cluster if may_be_remote => d.needs(80, 90).map(|()| Space::Cluster),
        space => Err(d.error(format!("cannot act on an mbarrier in {space} memory"))),
    }
}

/// Takes an order with its scope. The first of the `allowed` orders is the default.
fn ordering(d: &mut Decoder, allowed: &[&str]) -> Result<Semantics> {
    d.needs_if(allowed.len() > 1 && d.has("relaxed"), 86, 90)?;
    match (take_semantics(d, allowed)?, take_scope(d)?) {
        (None, None) => {
            let (acquires, releases) = (allowed[0] == "acquire", allowed[0] == "release");
            Ok(Semantics { acquires, releases, ..Semantics::relaxed(Scope::Block) })
        }
        (Some(semantics), Some(scope @ (Scope::Block | Scope::Cluster))) => {
            d.needs(80, 80).map(|()| Semantics { scope, ..semantics })
        }
        _ => Err(d.error("an order goes together with the scope .cta or .cluster")),
    }
}

pub(super) fn mbarrier(d: &mut Decoder) -> Result<()> {
    d.needs(70, 80)?;
    d.ty(&[B64])?;
    let name = d.require_any(&[
        "init",
        "inval",
        "arrive",
        "arrive_drop",
        "expect_tx",
        "complete_tx",
        "test_wait",
        "try_wait",
        "pending_count",
    ])?;
    let mbarrier = match name {
        "pending_count" => return d.compute(U32, [B64], |[state]| state >> 32),
        "arrive" | "arrive_drop" => arrive(d, name == "arrive_drop")?,
        "test_wait" | "try_wait" => test(d, name == "try_wait")?,
        "init" | "inval" => {
            let address = barrier_space(d, false).and_then(|space| d.address(space))?;
            let action = match name {
                "init" => MbarrierAction::Init { count: d.src(U32)? },
                _ => MbarrierAction::Invalidate,
            };
            Mbarrier { address, action, semantics: Semantics::default() }
        }
        _ => {
            d.needs(80, 90)?;
            let (semantics, space) = (ordering(d, &["relaxed"])?, barrier_space(d, true)?);
            let (address, bytes) = (d.address(space)?, d.src(U32)?);
            let action = match name {
                "expect_tx" => MbarrierAction::Expect { bytes },
                _ => MbarrierAction::Complete { bytes },
            };
            Mbarrier { address, action, semantics }
        }
    };
    d.emit(Op::Mbarrier(mbarrier))
}

fn arrive(d: &mut Decoder, drops: bool) -> Result<Mbarrier> {
    let expects = d.take_since("expect_tx", 80, 90)?;
    let may_complete = expects || !d.take("noComplete");
    let semantics = ordering(d, &["release", "relaxed"])?;
    let space = barrier_space(d, may_complete)?;
    let state = match d.next()? {
        Operand::Name("_", None) => d.needs(71, 80).map(|()| None)?,
        _ if space == Space::Cluster => return Err(d.error("the destination must be `_`")),
        operand => Some(d.write(operand, B64.into())?),
    };
    let (address, mut count, mut bytes) = (d.address(space)?, d.constant(1), d.constant(0));
    if expects {
        bytes = d.src(U32)?;
    } else if !may_complete || !d.operands.is_empty() {
        d.needs_if(may_complete, 78, 90)?;
        count = d.src(U32)?;
    }
    let action = MbarrierAction::Arrive(Arrive { state, count, bytes, drops, may_complete });
    Ok(Mbarrier { address, action, semantics })
}

fn test(d: &mut Decoder, may_suspend: bool) -> Result<Mbarrier> {
    d.needs_if(may_suspend, 78, 90)?;
    let is_parity = d.take_since("parity", 71, 80)?;
    let (semantics, space) = (ordering(d, &["acquire", "relaxed"])?, barrier_space(d, false)?);
    let (dst, address) = (d.dst(Pred)?, d.address(space)?);
    let phase = d.src(if is_parity { U32 } else { B64 })?;
    if may_suspend && !d.operands.is_empty() {
        d.src(U32)?;
    }
    Ok(Mbarrier { address, action: MbarrierAction::Test { dst, phase, is_parity }, semantics })
}

/// `cp.async.mbarrier.arrive`
pub(super) fn track_copies(d: &mut Decoder) -> Result<()> {
    d.needs(70, 80)?;
    ["async", "mbarrier", "arrive", "b64"].into_iter().try_for_each(|name| d.require(name))?;
    let action = MbarrierAction::TrackCopies { increments: !d.take("noinc") };
    let address = barrier_space(d, false).and_then(|space| d.address(space))?;
    d.emit(Op::Mbarrier(Mbarrier { address, action, semantics: Semantics::default() }))
}

/// `st.async` and `red.async`, to the shared memory of a cluster.
pub(super) fn peer_store(d: &mut Decoder) -> Result<()> {
    d.needs(81, 90)?;
    d.require("async")?;
    d.require(COMPLETION)?;
    let space = if d.take("shared::cluster") { Space::Cluster } else { Space::Generic };
    let (ty, len, update) = if d.opcode == "st" {
        if !d.take("weak") {
            d.take_since("cluster", 87, 90)?;
        }
        let len = d.take_from(&VECTORS[..2]).unwrap_or(1);
        let types = [B32, U32, S32, F32, B64, U64, S64, F64];
        (d.ty(if len == 4 { &types[..4] } else { &types })?, len, None)
    } else {
        d.require("relaxed")?;
        d.require("cluster")?;
        let operation = d.require_any(super::bulk::OPERATIONS)?;
        let ty = d.ty(super::bulk::reducible_in_shared(operation))?;
        (ty, 1, Some(update(operation, ty)))
    };
    let transfer = Transfer {
        address: d.address(space)?,
        registers: d.src_vector(ty, len)?,
        element_bytes: ty.bytes(),
        element: Integer::of(ty),
        semantics: Semantics::default(),
    };
    let barrier = d.address(space)?;
    d.emit(Op::PeerStore(Box::new(PeerStore { transfer, barrier, update })))
}
