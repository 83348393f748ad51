//! The instructions that a warpgroup executes as one: `wgmma` and `setmaxnreg`.

use super::Decoder;
use super::matrix::{BF16, ELEMENTS, F16, F32, S32, TF32, sync_aligned};
use crate::program::{Element, Factor, Fragment, MAX_REGISTERS, Op, Source, WarpgroupOp, Wgmma};
use crate::ptx::syntax::{Literal, Operand};
use crate::ptx::{Result, Type};

pub(super) fn set_registers(d: &mut Decoder) -> Result<()> {
    d.needs(80, 90)?;
    if d.builder.module.header.target.is_portable() {
        return Err(d.error("needs an architecture's own target, such as sm_90a"));
    }
    sync_aligned(d)?;
    d.ty(&[Type::U32])?;
    let (increases, count) = (d.require_any(&["inc", "dec"])? == "inc", d.immediate()?);
    if !(24..=MAX_REGISTERS.into()).contains(&count) || count % 8 != 0 {
        return Err(d.error(format!("the count is a multiple of 8 from 24 to {MAX_REGISTERS}")));
    }
    d.emit(Op::Warpgroup(WarpgroupOp::SetRegisters { count: count as u32, increases }))
}

pub(super) fn wgmma(d: &mut Decoder) -> Result<()> {
    let target = d.builder.module.header.target;
    if target.sm != 90 || target.is_portable() {
        return Err(d.error(format!("needs .target sm_90a, not {target}")));
    }
    sync_aligned(d)?;
    let op = match d.require_any(&["fence", "mma_async", "commit_group", "wait_group"])? {
        "fence" => WarpgroupOp::Fence,
        "mma_async" => WarpgroupOp::Multiply(Box::new(multiply(d)?)),
        "commit_group" => WarpgroupOp::Commit,
        _ => WarpgroupOp::Wait(d.group_count()?),
    };
    d.emit(Op::Warpgroup(op))
}

fn multiply(d: &mut Decoder) -> Result<Wgmma> {
    if d.has("sp") || d.has("b1") {
        return Err(d.error("the emulator does not implement sparse or single-bit `wgmma`"));
    }
    let (n, k) = d.take_with(shape).ok_or_else(|| d.error("expected a shape such as .m64n8k16"))?;
    let [out, a, b] =
        [d.require_from(ELEMENTS)?, d.require_from(ELEMENTS)?, d.require_from(ELEMENTS)?];
    if !exists(n, k, [out, a, b]) {
        return Err(d.error("this shape does not exist for these types"));
    }
    d.needs_if(out == S32 && a != b, 84, 90)?;

    let ty = if out == F32 { Type::F32 } else { Type::B32 };
    let registers = d.dst_vector(ty, n / 2 / out.per_register())?;
    registers.iter().for_each(|&reg| d.builder.registers.note_read(reg));
    let descriptor =
        |d: &mut Decoder| Ok(Source::Shared { descriptor: d.src(Type::B64)?, is_k_major: true });
    let source = match d.vector_len(0) {
        Some(_) => Source::Registers(d.src_vector(Type::B32, 4)?),
        None => descriptor(d)?,
    };
    let mut factors = [(a, source), (b, descriptor(d)?)].map(|(element, source)| Factor {
        element,
        source,
        is_negated: false,
    });
    let accumulates = match d.operands.first() {
        Some(Operand::Literal(Literal::Integer { value: ..0 | 2.., .. })) => {
            return Err(d.error("scale-d is a predicate, 0 or 1"));
        }
        _ => d.src(Type::Pred)?,
    };
    for factor in factors.iter_mut().filter(|_| out != S32) {
        factor.is_negated = either(d, [1, -1])?;
    }
    for factor in factors.iter_mut().filter(|_| a.bits() == 16) {
        if let Source::Shared { is_k_major, .. } = &mut factor.source {
            *is_k_major = !either(d, [0, 1])?;
        }
    }
    let ([a, b], saturates) = (factors, out == S32 && d.take("satfinite"));
    Ok(Wgmma { n, d: Fragment { registers, element: out }, a, b, accumulates, saturates })
}

/// Takes a constant that has one of two values, and returns whether it is the second.
fn either(d: &mut Decoder, values @ [no, yes]: [i64; 2]) -> Result<bool> {
    match d.immediate()? {
        value if values.contains(&value) => Ok(value == yes),
        value => Err(d.error(format!("expected {no} or {yes}, not {value}"))),
    }
}

/// The `n` and `k` of a shape such as `m64n128k16`.
fn shape(name: &str) -> Option<(usize, usize)> {
    let (n, k) = name.strip_prefix("m64n")?.split_once('k')?;
    Some((n.parse().ok()?, k.parse().ok()?))
}

fn exists(n: usize, k: usize, [d, a, b]: [Element; 3]) -> bool {
    let is_fp8 = |element| matches!(element, Element::Float(format) if format.bits() == 8);
    let types_go_together = match (d, a, b) {
        (F16 | F32, F16, F16) | (F32, BF16, BF16) | (F32, TF32, TF32) => true,
        (S32, Element::Integer { bits: 8, .. }, Element::Integer { bits: 8, .. }) => {
            n <= 32 || n.is_multiple_of(16)
        }
        _ => matches!(d, F16 | F32) && is_fp8(a) && is_fp8(b),
    };
    types_go_together && k == 256 / a.bits() && (8..=256).contains(&n) && n.is_multiple_of(8)
}
