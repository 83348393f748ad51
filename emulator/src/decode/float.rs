//! Floating-point arithmetic in single, double and half precision.

use super::Decoder;
use crate::numeric::{Format, Rounding, packed};
use crate::ptx::Result;
use crate::ptx::Type::{self, *};

pub(super) const FLOATS: &[Type] = &[F16, F16x2, Bf16, Bf16x2, F32, F64];
pub(super) const ROUNDINGS: &[(&str, Rounding)] = &[
    ("rn", Rounding::Nearest),
    ("rz", Rounding::Zero),
    ("rm", Rounding::Down),
    ("rp", Rounding::Up),
];

/// A floating-point type with the modifiers that act on its way in and out of an instruction.
#[derive(Clone, Copy)]
pub(super) struct Float {
    pub ty: Type,
    pub format: Format,
    pub flushes: bool,
    /// `.sat`: clamp to `[0, 1]`, with NaN going to 0.
    pub saturates: bool,
    pub relu: bool,
}

impl Float {
    pub fn plain(ty: Type) -> Option<Self> {
        Some(Self { ty, format: ty.format()?, flushes: false, saturates: false, relu: false })
    }

    /// Takes the type, and `.ftz` if the type is one that generally allows it.
    fn take(d: &mut Decoder, allowed: &[Type]) -> Result<Self> {
        let ty = d.ty(allowed)?;
        let float = Self::plain(ty).ok_or_else(|| d.error("expected a floating-point type"))?;
        Ok(Self { flushes: float.has_modes() && d.take("ftz"), ..float })
    }

    /// Whether `.ftz` and `.sat` go with this type.
    pub fn has_modes(self) -> bool {
        matches!(self.ty, F16 | F16x2 | F32)
    }

    fn is_half(self) -> bool {
        self.format.bits() == 16
    }

    pub fn is_brain(self) -> bool {
        self.format == Format::BF16
    }

    fn flush(self, raw: u64) -> u64 {
        if self.flushes { self.format.flush(raw) } else { raw }
    }

    pub fn read(self, raw: u64) -> f64 {
        self.format.decode(self.flush(raw))
    }

    /// Applies the modifiers to a rounded result.
    pub fn finish(self, raw: u64) -> u64 {
        let raw = self.flush(raw);
        if !(self.saturates || self.relu) {
            return raw;
        }
        match self.format.decode(raw) {
            value if value.is_nan() && self.relu => raw,
            value if value > 1.0 && self.saturates => self.format.encode(1.0, Rounding::Nearest),
            value if value > 0.0 => raw,
            _ => 0,
        }
    }

    /// Emits an instruction whose result, in this format, is `f` of its operands' values.
    fn compute<const N: usize>(
        self,
        d: &mut Decoder,
        f: impl Fn([f64; N]) -> u64 + Send + Sync + 'static,
    ) -> Result<()> {
        let each = move |operands: [u64; N]| self.finish(f(operands.map(|raw| self.read(raw))));
        d.compute(self.ty, [self.ty; N], packed(self.ty, each))
    }
}

pub(super) fn arithmetic(d: &mut Decoder) -> Result<()> {
    let is_fused = matches!(d.opcode, "fma" | "mad");
    let mut float = Float::take(d, if d.opcode == "mad" { &[F32, F64] } else { FLOATS })?;
    let modes = if float.is_half() { &ROUNDINGS[..1] } else { ROUNDINGS };
    let rounding = match is_fused {
        true => d.require_from(modes)?,
        false => d.take_from(modes).unwrap_or(Rounding::Nearest),
    };
    float.saturates = float.has_modes() && d.take("sat");
    float.relu = is_fused && float.is_half() && !float.saturates && d.take_since("relu", 70, 80)?;
    d.needs_if(float.is_half(), 42, 53)?;
    d.needs_if(float.is_brain(), 70, 80)?;
    d.needs_if(float.is_brain() && !is_fused, 78, 90)?;

    if float.ty == F32 && rounding == Rounding::Nearest && !float.flushes && !float.saturates {
        return match d.opcode {
            "add" => on_host(d, |[a, b]| a + b),
            "sub" => on_host(d, |[a, b]| a - b),
            "mul" => on_host(d, |[a, b]| a * b),
            _ => on_host(d, |[a, b, c]| a.mul_add(b, c)),
        };
    }
    let format = float.format;
    match d.opcode {
        "add" => float.compute(d, move |[a, b]| format.add(a, b, rounding)),
        "sub" => float.compute(d, move |[a, b]| format.add(a, -b, rounding)),
        "mul" => float.compute(d, move |[a, b]| format.mul(a, b, rounding)),
        _ => float.compute(d, move |[a, b, c]| format.fma(a, b, c, rounding)),
    }
}

/// Emits single-precision arithmetic that the host does exactly as the GPU would.
fn on_host<const N: usize>(
    d: &mut Decoder,
    f: impl Fn([f32; N]) -> f32 + Send + Sync + 'static,
) -> Result<()> {
    d.compute(F32, [F32; N], move |operands| {
        let result = f(operands.map(|raw| f32::from_bits(raw as u32)));
        if result.is_nan() { Format::F32.nan() } else { result.to_bits().into() }
    })
}

pub(super) fn divide_or_root(d: &mut Decoder) -> Result<()> {
    let float = Float::take(d, &[F32, F64])?;
    let format = float.format;
    if d.opcode == "rcp" && float.ty == F64 && d.take("approx") {
        d.require("ftz")?;
        return coarse_double(d, f64::recip);
    }
    let is_approximate = float.ty == F32 && d.take("approx");
    let is_full = float.ty == F32 && d.opcode == "div" && !is_approximate && d.take("full");
    let rounding =
        if is_approximate || is_full { Rounding::Nearest } else { d.require_from(ROUNDINGS)? };
    match d.opcode {
        "sqrt" => float.compute(d, move |[a]| format.sqrt(a, rounding)),
        "rcp" => float.compute(d, move |[a]| format.div(1.0, a, rounding)),
        // `div.approx` multiplies by a reciprocal, which for so large a divisor is zero.
        _ => float.compute(d, move |[a, b]| match is_approximate && b.abs() > 2f64.powi(126) {
            true => format.mul(a, 0f64.copysign(b), rounding),
            false => format.div(a, b, rounding),
        }),
    }
}

/// Emits one of the double-precision approximations that see and set only the upper 32 bits.
fn coarse_double(d: &mut Decoder, f: fn(f64) -> f64) -> Result<()> {
    const UPPER: u64 = u64::MAX << 32;
    let format = Format::F64;
    d.compute(F64, [F64], move |[a]| {
        let result = if format.decode(a).is_nan() {
            f64::NAN
        } else {
            f(format.decode(format.flush(a) & UPPER))
        };
        UPPER & if result.is_nan() { format.nan() } else { format.flush(result.to_bits()) }
    })
}

/// The approximations are computed in double precision, well inside the ISA's error bounds.
pub(super) fn approximation(d: &mut Decoder) -> Result<()> {
    const WITH_HALVES: &[Type] = &[F32, F16, F16x2, Bf16, Bf16x2];
    let (function, types): (fn(f64) -> f64, &[Type]) = match d.opcode {
        "rsqrt" => (|a| a.sqrt().recip(), &[F32, F64]),
        "sin" => (f64::sin, &[F32]),
        "cos" => (f64::cos, &[F32]),
        "lg2" => (f64::log2, &[F32]),
        "ex2" => (f64::exp2, WITH_HALVES),
        _ => (f64::tanh, WITH_HALVES),
    };
    d.require("approx")?;
    let mut float = Float::take(d, types)?;
    if float.flushes && (d.opcode == "tanh" || float.is_half()) {
        return Err(d.error("`.ftz` is illegal here"));
    }
    if float.ty == F64 && d.take("ftz") {
        return coarse_double(d, function);
    }
    if float.is_brain() && d.opcode == "ex2" {
        d.require("ftz")?;
        float.flushes = true;
    }
    d.needs_if(d.opcode == "tanh" || float.is_half(), 70, 75)?;
    d.needs_if(float.is_brain(), 78, 90)?;
    float.compute(d, move |[a]| float.format.encode(function(a), Rounding::Nearest))
}

pub(super) fn extremum(d: &mut Decoder) -> Result<()> {
    let float = Float::take(d, FLOATS)?;
    d.needs_if(float.is_half(), 70, 80)?;
    let keeps_nan = float.ty != F64 && d.take_since("NaN", 70, 80)?;
    let xor_sign = float.ty != F64 && d.take_since("xorsign", 72, 86)?;
    if xor_sign {
        d.require("abs")?;
    }
    let is_min = d.opcode == "min";
    float.compute(d, move |[a, b]| {
        let chosen = if xor_sign {
            extremum_of(a.abs(), b.abs(), is_min, keeps_nan)
                .copysign(1f64.copysign(a) * 1f64.copysign(b))
        } else {
            extremum_of(a, b, is_min, keeps_nan)
        };
        float.format.encode(chosen, Rounding::Nearest)
    })
}

/// The lesser or greater operand, where -0 is less than +0.
pub(super) fn extremum_of(a: f64, b: f64, is_min: bool, keeps_nan: bool) -> f64 {
    match (a.is_nan(), b.is_nan()) {
        (true, _) | (_, true) if keeps_nan => f64::NAN,
        (true, _) => b,
        (_, true) => a,
        _ if a.total_cmp(&b).is_lt() == is_min => a,
        _ => b,
    }
}

pub(super) fn sign(d: &mut Decoder) -> Result<()> {
    if d.opcode == "copysign" {
        let ty = d.ty(&[F32, F64])?;
        let sign = 1 << (ty.bits() - 1);
        return d.compute(ty, [ty; 2], move |[a, b]| a & sign | b & !sign);
    }
    let float = Float::take(d, FLOATS)?;
    let (ty, sign, is_abs) = (float.ty, float.format.sign_bit(), d.opcode == "abs");
    d.needs_if(float.is_half(), if is_abs { 65 } else { 60 }, 53)?;
    d.needs_if(float.is_brain(), 70, 80)?;
    let change = move |[a]: [u64; 1]| float.flush(if is_abs { a & !sign } else { a ^ sign });
    d.compute(ty, [ty], packed(ty, change))
}

pub(super) fn classify(d: &mut Decoder) -> Result<()> {
    // Each test sees the value, and whether it is subnormal in its own format.
    let test = d.require_from::<fn(f64, bool) -> bool>(&[
        ("finite", |a, _| a.is_finite()),
        ("infinite", |a, _| a.is_infinite()),
        ("number", |a, _| !a.is_nan()),
        ("notanumber", |a, _| a.is_nan()),
        // The ISA counts both zeros as normal.
        ("normal", |a, subnormal| a.is_finite() && !subnormal),
        ("subnormal", |_, subnormal| subnormal),
    ])?;
    let ty = d.ty(&[F32, F64])?;
    let format = if ty == F32 { Format::F32 } else { Format::F64 };
    d.compute(Pred, [ty], move |[a]| test(format.decode(a), format.is_subnormal(a)).into())
}
