//! Logic, shifts and bit fields.

use super::Decoder;
use crate::numeric::Integer;
use crate::program::Reg;
use crate::ptx::Result;
use crate::ptx::Type::*;

/// What `bfind` and `fns` give when there is no such bit.
const NOT_FOUND: u64 = 0xffff_ffff;

/// A mask of the `count` lowest bits.
fn low(count: u32) -> u64 {
    !u64::MAX.unbounded_shl(count)
}

pub(super) fn logic(d: &mut Decoder) -> Result<()> {
    let ty = d.ty(if d.opcode == "cnot" { &[B16, B32, B64] } else { &[Pred, B16, B32, B64] })?;
    let int = Integer::of(ty);
    match d.opcode {
        "and" => d.compute(ty, [ty; 2], |[a, b]| a & b),
        "or" => d.compute(ty, [ty; 2], |[a, b]| a | b),
        "xor" => d.compute(ty, [ty; 2], |[a, b]| a ^ b),
        "not" => d.compute(ty, [ty], |[a]| !a),
        _ => d.compute(ty, [ty], move |[a]| u64::from(int.truncate(a) == 0)),
    }
}

pub(super) fn lookup_table(d: &mut Decoder) -> Result<()> {
    let combine = d.take_any(&["or", "and"]);
    d.needs_if(combine.is_some(), 82, 70)?;
    d.ty(&[B32])?;
    let ((dst, predicate), sources) = (d.dst_and_predicate(B32)?, d.sources([B32; 3])?);
    let table = u8::try_from(d.immediate()?).map_err(|_| d.error("the table must be 0 to 255"))?;
    d.assign(dst, sources, move |[a, b, c]| {
        let literal = |value: u64, set: u8| if set == 0 { !value } else { value };
        let rows = (0..8).filter(|row| table >> row & 1 == 1);
        rows.fold(0, |sum, row| {
            sum | literal(a, row & 4) & literal(b, row & 2) & literal(c, row & 1)
        })
    });
    match (combine, predicate) {
        (None, None) => {}
        (Some(combine), Some(predicate)) => {
            let (other, is_or) = (d.src(Pred)?, combine == "or");
            d.assign(predicate, [dst, other], move |[value, other]| {
                let nonzero = u64::from(value as u32 != 0);
                if is_or { nonzero | other } else { nonzero & other }
            });
        }
        _ => return Err(d.error("`.and` or `.or` goes with a destination `d|p`")),
    }
    Ok(())
}

pub(super) fn shift(d: &mut Decoder) -> Result<()> {
    if d.opcode == "shl" {
        let ty = d.ty(&[B16, B32, B64])?;
        return d.compute(ty, [ty, U32], |[a, by]| a.unbounded_shl(by as u32));
    }
    let ty = d.ty(&[B16, B32, B64, U16, U32, U64, S16, S32, S64])?;
    let int = Integer::of(ty);
    if ty.is_signed() {
        d.compute(ty, [ty, U32], move |[a, by]| {
            (int.extend(a) as i64).unbounded_shr(by as u32) as u64
        })
    } else {
        d.compute(ty, [ty, U32], move |[a, by]| int.truncate(a).unbounded_shr(by as u32))
    }
}

/// Takes `.clamp` or `.wrap`, and returns how it limits a count of bits.
fn limit(d: &mut Decoder) -> Result<impl Fn(u64) -> u32 + Copy + use<>> {
    let clamps = d.require_any(&["clamp", "wrap"])? == "clamp";
    Ok(move |count: u64| if clamps { (count as u32).min(32) } else { count as u32 % 32 })
}

pub(super) fn funnel_shift(d: &mut Decoder) -> Result<()> {
    let (is_left, limit) = (d.require_any(&["l", "r"])? == "l", limit(d)?);
    d.ty(&[B32])?;
    d.compute(B32, [B32, B32, U32], move |[a, b, by]| {
        let joined = b << 32 | a & low(32);
        if is_left { joined << limit(by) >> 32 } else { joined >> limit(by) }
    })
}

pub(super) fn count_or_reverse(d: &mut Decoder) -> Result<()> {
    let ty = d.ty(&[B32, B64])?;
    let (int, unused) = (Integer::of(ty), 64 - ty.bits());
    match d.opcode {
        "popc" => d.compute(U32, [ty], move |[a]| int.truncate(a).count_ones().into()),
        "clz" => d.compute(U32, [ty], move |[a]| (int.truncate(a).leading_zeros() - unused).into()),
        _ => d.compute(ty, [ty], move |[a]| a.reverse_bits() >> unused),
    }
}

pub(super) fn find_highest(d: &mut Decoder) -> Result<()> {
    let (as_shift, ty) = (d.take("shiftamt"), d.ty(&[U32, U64, S32, S64])?);
    let (int, top) = (Integer::of(ty), ty.bits() - 1);
    d.compute(U32, [ty], move |[a]| {
        let significant = int.truncate(if int.value(a) < 0 { !a } else { a });
        let position = significant.checked_ilog2();
        position.map_or(NOT_FOUND, |at| u64::from(if as_shift { top - at } else { at }))
    })
}

pub(super) fn find_nth(d: &mut Decoder) -> Result<()> {
    d.needs(60, 30)?;
    d.ty(&[B32])?;
    d.compute(B32, [B32, U32, S32], |[mask, base, offset]| {
        let (base, offset) = (base % 32, offset as i32);
        let is_set = |&bit: &u64| mask >> bit & 1 == 1;
        let skipped = offset.unsigned_abs().saturating_sub(1) as usize;
        let found = match offset {
            0 => Some(base).filter(is_set),
            1.. => (base..32).filter(is_set).nth(skipped),
            _ => (0..=base).rev().filter(is_set).nth(skipped),
        };
        found.unwrap_or(NOT_FOUND)
    })
}

/// Takes the position and the length of a bit field.
fn field(d: &mut Decoder) -> Result<[Reg; 2]> {
    let is_byte = |value| u8::try_from(value).is_ok();
    Ok([d.src_where(is_byte)?, d.src_where(is_byte)?])
}

pub(super) fn extract(d: &mut Decoder) -> Result<()> {
    let ty = d.ty(&[U32, U64, S32, S64])?;
    let (dst, a, [start, len]) = (d.dst(ty)?, d.src(ty)?, field(d)?);
    let (int, signed) = (Integer::of(ty), ty.is_signed());
    d.assign(dst, [a, start, len], move |[a, start, len]| match len as u8 {
        0 => 0,
        len => {
            let field = int.value(a).unbounded_shr((start as u8).into()) as u64;
            Integer::new(len.min(64).into(), signed).extend(field)
        }
    });
    Ok(())
}

pub(super) fn insert(d: &mut Decoder) -> Result<()> {
    let ty = d.ty(&[B32, B64])?;
    let (dst, [a, b], [start, len]) = (d.dst(ty)?, d.sources([ty; 2])?, field(d)?);
    d.assign(dst, [a, b, start, len], |[field, base, start, len]| {
        let start = u32::from(start as u8);
        let mask = low((len as u8).into()).unbounded_shl(start);
        base & !mask | field.unbounded_shl(start) & mask
    });
    Ok(())
}

pub(super) fn mask_or_extend(d: &mut Decoder) -> Result<()> {
    d.needs(76, 70)?;
    let limit = limit(d)?;
    if d.opcode == "bmsk" {
        d.ty(&[B32])?;
        return d.compute(B32, [B32; 2], move |[start, len]| low(limit(len)) << limit(start));
    }
    let ty = d.ty(&[U32, S32])?;
    d.compute(ty, [ty, U32], move |[a, bits]| match limit(bits) {
        0 => 0,
        bits => Integer::new(bits, ty == S32).extend(a),
    })
}

pub(super) fn permute(d: &mut Decoder) -> Result<()> {
    // Each mode is four selectors of the general form, chosen by the low two bits of `c`.
    let mode = d.take_from(&[
        ("f4e", [0x3210, 0x4321, 0x5432, 0x6543]),
        ("b4e", [0x5670, 0x6701, 0x7012, 0x0123]),
        ("rc8", [0x0000, 0x1111, 0x2222, 0x3333]),
        ("ecl", [0x3210, 0x3211, 0x3222, 0x3333]),
        ("ecr", [0x0000, 0x1110, 0x2210, 0x3210]),
        ("rc16", [0x1010, 0x3232, 0x1010, 0x3232]),
    ]);
    d.ty(&[B32])?;
    d.compute(B32, [B32; 3], move |[a, b, c]| {
        let selector = mode.map_or(c, |selectors| selectors[c as usize % 4]);
        let bytes = (b << 32 | a & low(32)).to_le_bytes();
        let pick = |index: u32| {
            let nibble = selector >> (4 * index);
            let byte = bytes[nibble as usize % 8];
            if nibble & 8 == 0 { byte } else { (byte as i8 >> 7) as u8 }
        };
        u32::from_le_bytes([0, 1, 2, 3].map(pick)).into()
    })
}
