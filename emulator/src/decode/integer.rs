//! Integer arithmetic, with and without the carry flag.

use super::Decoder;
use crate::numeric::{Integer, packed};
use crate::program::{POISON, Reg};
use crate::ptx::Result;
use crate::ptx::Type::{self, *};

const INTEGERS: &[Type] = &[U16, U32, U64, S16, S32, S64];
const WITH_PAIRS: &[Type] = &[U16, U32, U64, S16, S32, S64, U16x2, S16x2];
const WITH_CARRY: &[Type] = &[U32, U64, S32, S64];

pub(super) fn add(d: &mut Decoder) -> Result<()> {
    let subtracts = d.opcode.starts_with("sub");
    if d.opcode.ends_with('c') || d.has("cc") {
        let ty = d.ty(WITH_CARRY)?;
        let (dst, terms) = (d.dst(ty)?, d.sources([ty; 2])?);
        add_with_carry(d, ty, dst, terms, if subtracts { -1 } else { 1 });
        return Ok(());
    }
    let ty = d.ty(if subtracts { INTEGERS } else { WITH_PAIRS })?;
    let int = Integer::of(ty);
    if ty == S32 && d.take("sat") {
        let sign = if subtracts { -1 } else { 1 };
        d.compute(ty, [ty; 2], move |[a, b]| int.saturate(int.value(a) + sign * int.value(b)))
    } else if subtracts {
        d.compute(ty, [ty; 2], |[a, b]| a.wrapping_sub(b))
    } else if ty.count() == 2 {
        d.needs(80, 90)?;
        d.compute(ty, [ty; 2], packed(ty, |[a, b]| a.wrapping_add(b)))
    } else {
        d.compute(ty, [ty; 2], |[a, b]| a.wrapping_add(b))
    }
}

/// Emits `a + sign * (b + carry)`. The opcode says whether the carry comes in, and `.cc` whether
/// it goes out.
fn add_with_carry(d: &mut Decoder, ty: Type, dst: Reg, [a, b]: [Reg; 2], sign: i128) {
    let flag = d.builder.registers.carry();
    let carry = if d.opcode.ends_with('c') { flag } else { d.constant(0) };
    let (bits, int) = (ty.bits(), Integer::new(ty.bits(), false));
    let sum = move |[a, b, carry]: [u64; 3]| int.value(a) + sign * (int.value(b) + carry as i128);
    let result = d.derive([a, b, carry], move |terms| sum(terms) as u64);
    if d.take("cc") {
        d.assign(flag, [a, b, carry], move |terms| u64::from(sum(terms) >> bits != 0));
    }
    d.assign(dst, [result], |[result]| result);
}

pub(super) fn multiply(d: &mut Decoder) -> Result<()> {
    let (adds, is_24_bit) = (d.opcode.starts_with("mad"), d.opcode.ends_with("24"));
    let carries = adds && !is_24_bit && (d.opcode == "madc" || d.has("cc"));
    let (parts, types): (&[&str], &[Type]) = match (is_24_bit, carries) {
        (true, _) => (&["lo", "hi"], &[U32, S32]),
        (_, true) => (&["lo", "hi"], WITH_CARRY),
        _ => (&["lo", "hi", "wide"], INTEGERS),
    };
    let (part, ty) = (d.require_any(parts)?, d.ty(types)?);
    let result = match (part, ty) {
        ("wide", U16 | S16) => U32,
        ("wide", U32 | S32) => U64,
        ("wide", _) => return Err(d.error("`.wide` needs a 16- or 32-bit type")),
        _ => ty,
    };
    let (dst, [a, b]) = (d.dst(result)?, d.sources([ty; 2])?);
    let c = if adds { d.src(result)? } else { d.constant(0) };

    let int = if is_24_bit { Integer::new(24, ty.is_signed()) } else { Integer::of(ty) };
    let high_shift = if is_24_bit { 16 } else { ty.bits() };
    let shift = if part == "hi" { high_shift } else { 0 };
    let product = move |a, b| (int.value(a).wrapping_mul(int.value(b)) >> shift) as u64;
    if carries {
        let product = d.derive([a, b], move |[a, b]| product(a, b));
        add_with_carry(d, ty, dst, [product, c], 1);
    } else if adds && part == "hi" && ty == S32 && d.take("sat") {
        let word = Integer::of(S32);
        let sum = move |[a, b, c]: [u64; 3]| word.value(product(a, b)) + word.value(c);
        d.assign(dst, [a, b, c], move |operands| word.saturate(sum(operands)));
    } else if part == "hi" {
        d.assign(dst, [a, b, c], move |[a, b, c]| product(a, b).wrapping_add(c));
    } else {
        let product = move |a, b| int.extend(a).wrapping_mul(int.extend(b));
        d.assign(dst, [a, b, c], move |[a, b, c]| product(a, b).wrapping_add(c));
    }
    Ok(())
}

pub(super) fn divide(d: &mut Decoder) -> Result<()> {
    let ty = d.ty(INTEGERS)?;
    let int = Integer::of(ty);
    let divide = if d.opcode == "div" { i128::checked_div } else { i128::checked_rem };
    // Division by zero gives an unspecified value and does not trap.
    d.compute(ty, [ty; 2], move |[a, b]| {
        divide(int.value(a), int.value(b)).map_or(POISON, |result| result as u64)
    })
}

pub(super) fn extremum(d: &mut Decoder) -> Result<()> {
    let ty = d.ty(WITH_PAIRS)?;
    let relu = matches!(ty, S32 | S16x2) && d.take("relu");
    d.needs_if(relu || ty.count() == 2, 80, 90)?;
    let (int, is_min) = (Integer::of(ty), d.opcode == "min");
    let extremum = move |[a, b]: [u64; 2]| {
        let chosen = if (int.key(a) < int.key(b)) == is_min { a } else { b };
        if relu && int.value(chosen) < 0 { 0 } else { chosen }
    };
    d.compute(ty, [ty; 2], packed(ty, extremum))
}

pub(super) fn sign(d: &mut Decoder) -> Result<()> {
    let ty = d.ty(&[S16, S32, S64])?;
    let int = Integer::of(ty);
    match d.opcode {
        "abs" => d.compute(ty, [ty], move |[a]| (int.extend(a) as i64).unsigned_abs()),
        _ => d.compute(ty, [ty], |[a]| a.wrapping_neg()),
    }
}

pub(super) fn absolute_difference(d: &mut Decoder) -> Result<()> {
    let ty = d.ty(INTEGERS)?;
    let int = Integer::of(ty);
    d.compute(ty, [ty; 3], move |[a, b, c]| c.wrapping_add(int.key(a).abs_diff(int.key(b))))
}

pub(super) fn dot_product(d: &mut Decoder) -> Result<()> {
    d.needs(50, 61)?;
    let (a_bits, b_shift) = match d.opcode {
        "dp4a" => (8, 0),
        _ => (16, d.require_from(&[("lo", 0), ("hi", 16)])?),
    };
    let (a_type, b_type) = (d.ty(&[U32, S32])?, d.ty(&[U32, S32])?);
    let a_int = Integer::new(a_bits, a_type.is_signed());
    let b_int = Integer::new(8, b_type.is_signed());
    d.compute(U32, [U32; 3], move |[a, b, c]| {
        let term =
            |i| a_int.extend(a >> (a_bits * i)).wrapping_mul(b_int.extend(b >> b_shift >> (8 * i)));
        (0..32 / a_bits).map(term).fold(c, u64::wrapping_add)
    })
}
