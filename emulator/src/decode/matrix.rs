//! The warp-level matrix instructions.

use super::Decoder;
use super::float::ROUNDINGS;
use super::memory::take_space;
use crate::numeric::{Format, Rounding};
use crate::program::{Arithmetic, Element, Fragment, MatrixOp, MatrixTransfer, Mma, Op, WARP_SIZE};
use crate::ptx::{Result, Space, Type};

pub(super) const F16: Element = Element::Float(Format::F16);
pub(super) const BF16: Element = Element::Float(Format::BF16);
pub(super) const TF32: Element = Element::Float(Format::TF32);
pub(super) const F32: Element = Element::Float(Format::F32);
const F64: Element = Element::Float(Format::F64);
pub(super) const S32: Element = Element::Integer { bits: 32, signed: true };

pub(super) const ELEMENTS: &[(&str, Element)] = &[
    ("f16", F16),
    ("bf16", BF16),
    ("tf32", TF32),
    ("f32", F32),
    ("f64", F64),
    ("e4m3", Element::Float(Format::E4M3)),
    ("e5m2", Element::Float(Format::E5M2)),
    ("s32", S32),
    ("s8", Element::Integer { bits: 8, signed: true }),
    ("u8", Element::Integer { bits: 8, signed: false }),
    ("s4", Element::Integer { bits: 4, signed: true }),
    ("u4", Element::Integer { bits: 4, signed: false }),
    ("b1", Element::Integer { bits: 1, signed: false }),
];

pub(super) fn sync_aligned(d: &mut Decoder) -> Result<()> {
    d.require("sync")?;
    d.require("aligned")
}

pub(super) fn transfer(d: &mut Decoder) -> Result<()> {
    let is_load = d.opcode == "ldmatrix";
    if is_load { d.needs(65, 75) } else { d.needs(78, 90) }?;
    sync_aligned(d)?;
    d.require("m8n8")?;
    d.ty(&[Type::B16])?;
    let count = d.require_from(&[("x1", 1), ("x2", 2), ("x4", 4)])?;
    let (transposed, space) = (d.take("trans"), take_space(d)?);
    if !matches!(space, Space::Shared | Space::Generic) {
        return Err(d.error("a matrix must be in shared memory"));
    }
    let op = if is_load {
        let (registers, address) = (d.dst_vector(Type::B32, count)?, d.address(space)?);
        MatrixOp::Load(MatrixTransfer { address, registers, transposed })
    } else {
        let (address, registers) = (d.address(space)?, d.src_vector(Type::B32, count)?);
        MatrixOp::Store(MatrixTransfer { address, registers, transposed })
    };
    d.emit(Op::Matrix(Box::new(op)))
}

pub(super) fn transpose(d: &mut Decoder) -> Result<()> {
    d.needs(78, 75)?;
    sync_aligned(d)?;
    d.require("m8n8")?;
    d.require("trans")?;
    d.ty(&[Type::B16])?;
    let (dst, src) = (d.dst(Type::B32)?, d.src(Type::B32)?);
    d.emit(Op::Matrix(Box::new(MatrixOp::Transpose { dst, src })))
}

pub(super) fn multiply(d: &mut Decoder) -> Result<()> {
    let is_later = |name: &&str| name.starts_with("sp") || name.starts_with("kind::");
    if d.modifiers.iter().any(is_later) {
        return Err(d.error("the emulator implements only the dense `mma` forms through sm_90"));
    }
    sync_aligned(d)?;
    let (m, k) = d.take_with(shape).ok_or_else(|| d.error("expected a shape such as .m16n8k16"))?;
    let layouts = [("row", true), ("col", false)];
    let (a_is_row_major, b_is_row_major) = (d.require_from(&layouts)?, d.require_from(&layouts)?);
    let mut elements = [F32; 4];
    for element in &mut elements {
        *element = d.require_from(ELEMENTS)?;
    }
    let (version, sm) = availability(m, k, elements)
        .ok_or_else(|| d.error("this shape does not exist for these types"))?;
    d.needs(version, sm)?;

    let [out, a, b, c] = elements;
    let arithmetic = match a {
        F16 if m == 8 => Arithmetic::QuadPairs { a_is_row_major, b_is_row_major },
        _ if !a_is_row_major || b_is_row_major => return Err(d.error("expected .row.col")),
        F64 => Arithmetic::Double(d.take_from(ROUNDINGS).unwrap_or(Rounding::Nearest)),
        Element::Float(_) => Arithmetic::Single,
        Element::Integer { bits: 1, .. } => {
            d.require("popc")?;
            if d.take_since("and", 71, 80)? {
                Arithmetic::Integer { saturate: false }
            } else {
                d.require("xor").map(|()| Arithmetic::XorCount)?
            }
        }
        Element::Integer { .. } => Arithmetic::Integer { saturate: d.take("satfinite") },
    };

    let products = if matches!(arithmetic, Arithmetic::QuadPairs { .. }) { 4 } else { 1 };
    let mut fragment = |element: Element, count: usize, is_result| {
        let ty = match element {
            F64 => Type::F64,
            F32 => Type::F32,
            _ => Type::B32,
        };
        let len = products * count / WARP_SIZE / element.per_register();
        let registers = if is_result { d.dst_vector(ty, len) } else { d.src_vector(ty, len) }?;
        Ok(Fragment { registers, element })
    };
    let mma = Mma {
        m,
        k,
        d: fragment(out, m * 8, true)?,
        a: fragment(a, m * k, false)?,
        b: fragment(b, k * 8, false)?,
        c: fragment(c, m * 8, false)?,
        arithmetic,
    };
    d.emit(Op::Matrix(Box::new(MatrixOp::Multiply(mma))))
}

/// The `m` and `k` of a shape such as `m16n8k16`.
fn shape(name: &str) -> Option<(usize, usize)> {
    let (m, k) = name.strip_prefix('m')?.split_once("n8k")?;
    Some((m.parse().ok()?, k.parse().ok()?))
}

/// The PTX version and the target that introduced a form, if it exists.
fn availability(m: usize, k: usize, [d, a, b, c]: [Element; 4]) -> Option<(u32, u32)> {
    let is_fp8 = |element| matches!(element, Element::Float(format) if format.bits() == 8);
    match (a, c) {
        (F16, F16 | F32) if b == a && (m, k) == (8, 4) => (d == F32 || d == c).then_some((64, 70)),
        _ if d != c => None,
        (_, F16 | F32) if is_fp8(a) && is_fp8(b) => match (m, k, c) {
            (16, 32, F32) => Some((84, 89)),
            (16, 16 | 32, _) => Some((87, 89)),
            _ => None,
        },
        (Element::Integer { bits, .. }, S32) if matches!(b, Element::Integer { .. }) => {
            // The integer shapes are the same for every width when `k` is counted in bits.
            match (bits, m, k.checked_mul(bits as usize)?) {
                _ if b.bits() != a.bits() => None,
                (1, 8, 128) => Some((70, 75)),
                (4 | 8, 8, 128) => Some((65, 75)),
                (1 | 4 | 8, 16, 128 | 256) => Some((70, 80)),
                _ => None,
            }
        }
        _ if a != b => None,
        _ => match (a, c, m, k) {
            (F16, F16 | F32, 16, 8) => Some((65, 75)),
            (F16, F16 | F32, 16, 16)
            | (BF16, F32, 16, 8 | 16)
            | (TF32, F32, 16, 4 | 8)
            | (F64, F64, 8, 4) => Some((70, 80)),
            (F64, F64, 16, 4 | 8 | 16) => Some((78, 90)),
            _ => None,
        },
    }
}
