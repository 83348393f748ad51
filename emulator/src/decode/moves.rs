//! `mov`, and the conversions between address spaces.

use super::Decoder;
use super::memory::take_space;
use crate::machine::{in_block, rank_of};
use crate::numeric::Integer;
use crate::program::{Op, Preset, Reg, Symbol};
use crate::ptx::Type::{self, *};
use crate::ptx::syntax::Operand;
use crate::ptx::{Result, Space};

pub(super) fn mov(d: &mut Decoder) -> Result<()> {
    let ty = d.ty(&[Pred, B16, B32, B64, U16, U32, U64, S16, S32, S64, F32, F64])?;
    if let Some(len) = d.take_from(&[("v2", 2), ("v4", 4)]) {
        let (dsts, sources) = (d.dst_vector(ty, len)?, d.src_vector(ty, len)?);
        let copies: Vec<_> = sources.into_iter().map(|src| d.derive([src], |[a]| a)).collect();
        dsts.into_iter().zip(copies).for_each(|(dst, copy)| d.assign(dst, [copy], |[a]| a));
    } else if let Some(len) = d.vector_len(0) {
        let part = part_of(d, ty, len)?;
        let (dsts, src) = (d.dst_vector(part, len)?, d.src(ty)?);
        for (dst, index) in dsts.into_iter().zip(0..) {
            d.assign(dst, [src], move |[a]| a >> (index * part.bits()));
        }
    } else if let Some(len) = d.vector_len(1) {
        let part = part_of(d, ty, len)?;
        let (dst, mut parts) = (d.dst(ty)?, d.src_vector(part, len)?);
        parts.resize(4, d.constant(0));
        let (int, bits) = (Integer::of(part), part.bits());
        d.assign(dst, [0, 1, 2, 3].map(|index| parts[index]), move |parts| {
            parts
                .iter()
                .rfold(0, |whole: u64, &part| whole.unbounded_shl(bits) | int.truncate(part))
        });
    } else if let [_, Operand::Name("%clock" | "%clock64" | "%globaltimer", None)] = d.operands {
        let dst = d.dst(ty)?;
        d.next()?;
        d.emit(Op::Clock(dst))?;
    } else {
        let (dst, (src, offset)) = (d.dst(ty)?, value_or_address(d, ty)?);
        d.assign(dst, [src], move |[a]| a.wrapping_add_signed(offset));
    }
    Ok(())
}

/// The type of each of the `len` parts that a `mov` packs into a `whole`.
fn part_of(d: &Decoder, whole: Type, len: usize) -> Result<Type> {
    match (whole, len) {
        (B16 | B32 | B64, 1) => Ok(whole),
        (B16, 2) | (B32, 4) => Ok(B8),
        (B32, 2) | (B64, 4) => Ok(B16),
        (B64, 2) => Ok(B32),
        _ => Err(d.error(format!("a {whole} does not split into {len} parts"))),
    }
}

/// Takes a source that may also be `variable` or `variable + offset`, meaning that address.
fn value_or_address(d: &mut Decoder, ty: Type) -> Result<(Reg, i64)> {
    let operand = d.next()?;
    let (name, offset) = match *operand {
        Operand::Name(name, None) => (name, 0),
        Operand::Offset(name, offset) => (name, offset),
        _ => return Ok((d.read(operand, ty.into())?, 0)),
    };
    let Symbol::Variable { space, address, .. } = d.resolve(name, None)? else {
        return Ok((d.read(operand, ty.into())?, 0));
    };
    let bits = if matches!(space, Space::Global | Space::Const) { 64 } else { 32 };
    if ty.is_float() || ty.bits() < bits {
        return Err(d.error(format!("the address of `{name}` does not fit a {ty}")));
    }
    Ok((address, offset))
}

fn require_space(d: &mut Decoder) -> Result<Space> {
    let space = take_space(d)?;
    d.needs_if(space == Space::Param, 77, 70)?;
    if space == Space::Generic { Err(d.error("expected a state space")) } else { Ok(space) }
}

pub(super) fn convert_address(d: &mut Decoder) -> Result<()> {
    let (from_generic, window) = (d.take("to"), require_space(d)?.window());
    d.ty(&[U64])?;
    let (dst, (src, offset)) = (d.dst(U64)?, value_or_address(d, U64)?);
    let shift = if from_generic { window.wrapping_neg() } else { window };
    d.assign(dst, [src], move |[a]| a.wrapping_add(shift).wrapping_add_signed(offset));
    Ok(())
}

pub(super) fn is_in_space(d: &mut Decoder) -> Result<()> {
    match require_space(d)? {
        Space::Const => Err(d.error("the emulator does not tell constant addresses from global")),
        // Kernel parameters lie inside the global window.
        Space::Global => d.compute(Pred, [U64], |[a]| {
            matches!(Space::of(a), Space::Global | Space::Param).into()
        }),
        Space::Shared => {
            let (dst, address) = (d.dst(Pred)?, d.src(U64)?);
            let own = d.builder.registers.preset(Preset::Shared(0));
            d.assign(dst, [address, own], |[a, own]| {
                (Space::of(a) == Space::Cluster && rank_of(a) == rank_of(own)).into()
            });
            Ok(())
        }
        space => d.compute(Pred, [U64], move |[a]| (Space::of(a) == space).into()),
    }
}

/// `mapa` and `getctarank`. The rank is in the same bits of a generic address as of a shared one.
pub(super) fn cluster_address(d: &mut Decoder) -> Result<()> {
    d.needs(78, 90)?;
    let ty = if d.take("shared::cluster") { d.ty(&[U32, U64]) } else { d.ty(&[U64]) }?;
    let is_map = d.opcode == "mapa";
    let (dst, (src, offset)) = (d.dst(if is_map { ty } else { U32 })?, value_or_address(d, ty)?);
    if is_map {
        let rank = d.src(U32)?;
        d.assign(dst, [src, rank], move |[a, rank]| {
            in_block(a.wrapping_add_signed(offset), rank as u32)
        });
    } else {
        d.assign(dst, [src], move |[a]| rank_of(a.wrapping_add_signed(offset)) as u64);
    }
    Ok(())
}
