//! Comparison and selection.

use super::Decoder;
use super::float::Float;
use crate::numeric::{Format, Integer, Rounding};
use crate::program::Reg;
use crate::ptx::Result;
use crate::ptx::Type::{self, *};

const SELECTABLE: &[Type] = &[B16, B32, B64, U16, U32, U64, S16, S32, S64, F32, F64];
const COMPARABLE: &[Type] =
    &[B16, B32, B64, U16, U32, U64, S16, S32, S64, F32, F64, F16, F16x2, Bf16, Bf16x2];

// A comparison is the set of outcomes for which it holds.
const LESS: u8 = 1;
const EQUAL: u8 = 2;
const GREATER: u8 = 4;
const UNORDERED: u8 = 8;

fn outcomes(name: &str, ty: Type) -> Option<u8> {
    let ordered = |name| match name {
        "eq" => Some(EQUAL),
        "ne" => Some(LESS | GREATER),
        _ if ty.is_untyped() => None,
        "lt" => Some(LESS),
        "le" => Some(LESS | EQUAL),
        "gt" => Some(GREATER),
        "ge" => Some(GREATER | EQUAL),
        _ => None,
    };
    let is_unsigned = matches!(ty, U16 | U32 | U64);
    match name {
        "lo" if is_unsigned => ordered("lt"),
        "ls" if is_unsigned => ordered("le"),
        "hi" if is_unsigned => ordered("gt"),
        "hs" if is_unsigned => ordered("ge"),
        "num" if ty.is_float() => Some(LESS | EQUAL | GREATER),
        "nan" if ty.is_float() => Some(UNORDERED),
        _ => match name.strip_suffix('u') {
            Some(name) if ty.is_float() => Some(ordered(name)? | UNORDERED),
            _ => ordered(name),
        },
    }
}

/// Takes a comparison and its two operands, and emits it. Bit 0 of `dst` gets the result, and
/// bit 1 that for the upper halves of a packed type.
fn compare(d: &mut Decoder, ty: Type, dst: Reg) -> Result<()> {
    let wanted = d.take_with(|name| outcomes(name, ty));
    let wanted = wanted.ok_or_else(|| d.error(format!("expected a comparison that suits {ty}")))?;
    let holds = move |outcome: u8| u64::from(wanted & outcome != 0);
    let operands = d.sources([ty; 2])?;
    let Some(mut float) = Float::plain(ty) else {
        let int = Integer::of(ty);
        let (less, equal, greater) = (holds(LESS), holds(EQUAL), holds(GREATER));
        d.assign(dst, operands, move |[a, b]| {
            let (a, b) = (int.key(a), int.key(b));
            less & u64::from(a < b) | equal & u64::from(a == b) | greater & u64::from(a > b)
        });
        return Ok(());
    };
    float.flushes = float.has_modes() && d.take("ftz");
    d.needs_if(float.is_brain(), 78, 90)?;
    let one = move |a, b| {
        let order = float.read(a).partial_cmp(&float.read(b));
        holds(order.map_or(UNORDERED, |order| [LESS, EQUAL, GREATER][(order as i8 + 1) as usize]))
    };
    let is_pair = ty.count() == 2;
    d.assign(dst, operands, move |[a, b]| {
        one(a, b) | if is_pair { one(a >> 16, b >> 16) << 1 } else { 0 }
    });
    Ok(())
}

/// How a comparison's result is combined with a further predicate.
type Combine = fn(u64, u64) -> u64;

/// Takes `.and`, `.or` or `.xor` with its predicate. Their absence is the same as `.or` with 0.
fn combination(d: &mut Decoder) -> Result<(Combine, Reg)> {
    let table: [(_, Combine); 3] =
        [("or", |a, b| a | b), ("and", |a, b| a & b), ("xor", |a, b| a ^ b)];
    match d.take_from(&table) {
        Some(combine) => {
            let predicate = d.src(Pred)?;
            // A copy, since the first of two destinations may be this very predicate.
            Ok((combine, d.derive([predicate], |[p]| p)))
        }
        None => Ok((table[0].1, d.constant(0))),
    }
}

pub(super) fn set_predicate(d: &mut Decoder) -> Result<()> {
    let ty = d.ty(COMPARABLE)?;
    let (first, second) = d.dst_and_predicate(Pred)?;
    if second.is_none() && d.operands.len() == 2 {
        return compare(d, ty, first);
    }
    let result = d.temporary();
    compare(d, ty, result)?;
    let (combine, other) = combination(d)?;
    d.assign(first, [result, other], move |[result, other]| combine(result, other));
    if let Some(second) = second {
        let is_pair = ty.count() == 2;
        d.assign(second, [result, other], move |[result, other]| {
            combine(if is_pair { result >> 1 } else { !result }, other)
        });
    }
    Ok(())
}

pub(super) fn set(d: &mut Decoder) -> Result<()> {
    let to = d.ty(&[U16, S16, U32, S32, F32, F16, F16x2, Bf16, Bf16x2])?;
    let from = d.ty(COMPARABLE)?;
    let from_half = from.format().is_some_and(|format| format.bits() == 16);
    let is_legal = match to {
        U16 | S16 => from_half && from.count() == 1,
        F32 => !from_half,
        F16 | Bf16 => from.count() == 1 && from != Bf16,
        F16x2 | Bf16x2 => from == to,
        _ => true,
    };
    if !is_legal {
        return Err(d.error(format!("cannot set a {to} from a comparison of {from}")));
    }
    d.needs_if(from_half && !to.is_float(), 65, 53)?;
    d.needs_if(to.format() == Some(Format::BF16), 78, 90)?;

    let (dst, result) = (d.dst(to)?, d.temporary());
    compare(d, from, result)?;
    let (combine, other) = combination(d)?;
    let truth = to.format().map_or(u64::MAX, |format| format.encode(1.0, Rounding::Nearest));
    let is_pair = from.count() == 2;
    d.assign(dst, [result, other], move |[result, other]| {
        let value = |result| truth * (combine(result, other) & 1);
        if is_pair { value(result) & 0xffff | value(result >> 1) << 16 } else { value(result) }
    });
    Ok(())
}

pub(super) fn select(d: &mut Decoder) -> Result<()> {
    let ty = d.ty(SELECTABLE)?;
    if d.opcode == "selp" {
        return d.compute(ty, [ty, ty, Pred], |[a, b, p]| if p & 1 == 1 { a } else { b });
    }
    match Float::plain(d.ty(&[S32, F32])?) {
        None => d.compute(ty, [ty, ty, S32], |[a, b, c]| if c as i32 >= 0 { a } else { b }),
        Some(float) => {
            let float = Float { flushes: d.take("ftz"), ..float };
            d.compute(ty, [ty, ty, F32], move |[a, b, c]| if float.read(c) >= 0.0 { a } else { b })
        }
    }
}
