//! `cvt`, between every pair of types through sm_90.

use super::Decoder;
use super::float::{Float, ROUNDINGS};
use super::operands::Wanted;
use crate::numeric::{Format, Integer, Rounding};
use crate::ptx::Result;
use crate::ptx::Type::{self, *};

const TYPES: &[Type] = &[
    U8, U16, U32, U64, S8, S16, S32, S64, F16, Bf16, F32, F64, F16x2, Bf16x2, Tf32, E4m3x2, E5m2x2,
];
const TO_INTEGER: &[(&str, Rounding)] = &[
    ("rni", Rounding::Nearest),
    ("rzi", Rounding::Zero),
    ("rmi", Rounding::Down),
    ("rpi", Rounding::Up),
];

pub(super) fn convert(d: &mut Decoder) -> Result<()> {
    if d.take("pack") {
        return pack(d);
    }
    let (to, from) = (d.ty(TYPES)?, d.ty(TYPES)?);
    let is_special = |ty: Type| ty.count() == 2 || ty == Tf32;
    let has_clamp = d.has("relu") || d.has("satfinite");
    if let (Some(to), Some(from)) = (Float::plain(to), Float::plain(from))
        && (is_special(to.ty) || is_special(from.ty) || has_clamp)
    {
        return for_tensor_cores(d, to, from);
    }
    if is_special(to) || is_special(from) || matches!((to, from), (Bf16, U8 | S8) | (U8 | S8, Bf16))
    {
        return Err(d.error(format!("there is no conversion from {from} to {to}")));
    }
    match (to, from) {
        (Bf16, F32) => d.needs(70, 80)?,
        (F32, Bf16) if !d.has("ftz") => d.needs(71, 80)?,
        (Bf16, _) | (_, Bf16) => d.needs(78, 90)?,
        _ => {}
    }

    let flushes = (to == F32 || from == F32) && d.take("ftz");
    let float = |ty| Float::plain(ty).map(|float| Float { flushes: flushes && ty == F32, ..float });
    let saturates = can_saturate(to, from) && d.take("sat");
    let (dst, src) = (d.dst(Wanted::at_least(to))?, [d.src(Wanted::at_least(from))?]);
    let (to_int, from_int) = (Integer::of(to), Integer::of(from));
    match (float(to).map(|float| Float { saturates, ..float }), float(from)) {
        (None, None) if saturates => {
            d.assign(dst, src, move |[a]| to_int.saturate(from_int.value(a)))
        }
        (None, None) => d.assign(dst, src, move |[a]| to_int.extend(from_int.extend(a))),
        (Some(to), None) => {
            let rounding = d.require_from(ROUNDINGS)?;
            let round = move |a| to.format.encode_integer(from_int.value(a), rounding);
            d.assign(dst, src, move |[a]| to.finish(round(a)));
        }
        (None, Some(from)) => {
            let rounding = d.require_from(TO_INTEGER)?;
            let is_wide = from.ty == F64 || to.bits() == 64;
            let for_nan = to_int.extend(u64::from(is_wide) << (to.bits() - 1));
            d.assign(dst, src, move |[a]| match from.read(a) {
                value if value.is_nan() => for_nan,
                value => to_int.saturate(rounding.to_integer(value) as i128),
            });
        }
        (Some(to), Some(from)) => {
            let integral = if to.ty == from.ty { d.take_from(TO_INTEGER) } else { None };
            let rounding = match to.ty.bits().cmp(&from.ty.bits()) {
                std::cmp::Ordering::Less => Some(d.require_from(ROUNDINGS)?),
                std::cmp::Ordering::Equal if to.ty != from.ty => d.take_from(ROUNDINGS),
                _ => None,
            };
            d.assign(dst, src, move |[a]| {
                let value = from.read(a);
                let value = integral.map_or(value, |rounding| rounding.to_integer(value));
                to.finish(to.format.encode(value, rounding.unwrap_or(Rounding::Nearest)))
            });
        }
    }
    Ok(())
}

/// `.sat` is illegal with bf16, and between integers when every value fits.
fn can_saturate(to: Type, from: Type) -> bool {
    match (to.is_signed(), from.is_signed()) {
        _ if to.is_float() || from.is_float() => to != Bf16 && from != Bf16,
        (false, true) => true,
        (true, false) => to.bits() <= from.bits(),
        _ => to.bits() < from.bits(),
    }
}

/// The conversions that pack pairs, involve tf32 or fp8, or clamp their result.
fn for_tensor_cores(d: &mut Decoder, mut to: Float, from: Float) -> Result<()> {
    let is_finite = from.format.bits() > 8 && d.take("satfinite");
    let rounding = match (to.ty, from.ty) {
        (F16 | Bf16 | F16x2 | Bf16x2, F32) => {
            d.needs_if(to.ty != F16 || d.has("relu"), 70, 80)?;
            d.needs_if(is_finite, 81, 0)?;
            d.require_from(&ROUNDINGS[..2])?
        }
        (Tf32, F32) if d.take("rna") => {
            d.needs(if is_finite { 81 } else { 70 }, 80)?;
            Rounding::NearestAway
        }
        (Tf32, F32) => {
            d.needs(78, 90)?;
            d.needs_if(is_finite, 86, 100)?;
            d.require_from(&ROUNDINGS[..2])?
        }
        (E4m3x2 | E5m2x2, F32 | F16x2) if !is_finite => return Err(d.error("expected .satfinite")),
        (E4m3x2 | E5m2x2, F32 | F16x2) | (F16x2, E4m3x2 | E5m2x2) => {
            d.needs(if d.builder.module.header.target.sm == 89 { 81 } else { 78 }, 89)?;
            d.require_from(&ROUNDINGS[..1])?
        }
        (to, from) => {
            return Err(d.error(format!("there is no such conversion from {from} to {to}")));
        }
    };
    to.relu = rounding != Rounding::NearestAway && d.take("relu");

    let encode = if is_finite { Format::encode_finite } else { Format::encode };
    let one = move |raw| to.finish(encode(to.format, from.read(raw), rounding));
    let pair = move |high, low| one(high) << to.format.bits() | one(low);
    match (to.ty.count(), from.ty.count()) {
        (1, _) => d.compute(to.ty, [from.ty], move |[a]| one(a)),
        (_, 1) => d.compute(to.ty, [from.ty; 2], move |[a, b]| pair(a, b)),
        _ => d.compute(to.ty, [from.ty], move |[a]| pair(a >> from.format.bits(), a)),
    }
}

/// `cvt.pack`, which shifts two saturated integers into a word.
fn pack(d: &mut Decoder) -> Result<()> {
    d.require("sat")?;
    let name = d.require_any(&["u16", "s16", "u8", "s8", "u4", "s4", "u2", "s2"])?;
    let bits: u32 = name[1..].parse().unwrap_or(16);
    d.needs(65, if bits < 8 { 75 } else { 72 })?;
    d.ty(&[S32])?;
    let (dst, [a, b]) = (d.dst(U32)?, d.sources([S32; 2])?);
    let rest = if bits == 16 { d.constant(0) } else { d.ty(&[B32]).and_then(|ty| d.src(ty))? };
    let int = Integer::new(bits, name.starts_with('s'));
    let narrow = move |raw: u64| int.truncate(int.saturate((raw as i32).into()));
    d.assign(dst, [a, b, rest], move |[a, b, rest]| (rest << bits | narrow(a)) << bits | narrow(b));
    Ok(())
}
