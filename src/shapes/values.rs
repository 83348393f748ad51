//! The words for a product's types and layout, in a list or in an option.

use anyhow::{Context, Result, anyhow, bail};
use tilebake::{DType, Gemm, Group, Layout, Math, Scaling, Weights};

/// f32 inputs under [`Math::Tf32`].
const TF32: &str = Math::Tf32.name();

/// An input type, with the math that its name implies.
pub fn parse_input(name: &str) -> Result<(DType, Math)> {
    if name.eq_ignore_ascii_case(TF32) {
        return Ok((DType::F32, Math::Tf32));
    }
    let dtype = parse_dtype(name).map_err(|error| anyhow!("{error}, or {TF32}"))?;
    Ok((dtype, Math::Full))
}

pub fn parse_math(name: &str) -> Result<Math> {
    let found = Math::ALL.iter().find(|math| math.name().eq_ignore_ascii_case(name));
    found.copied().with_context(|| format!("unknown math `{name}`; use full, tf32, fast or int8"))
}

/// The math that a type implies, together with any that was named.
pub fn both_maths(implied: Math, named: Option<Math>) -> Result<Math> {
    match named {
        Some(named) if implied != Math::Full && named != implied => {
            bail!("the type {implied} cannot have `{named}` math")
        }
        _ => Ok(named.unwrap_or(implied)),
    }
}

pub fn parse_dtype(name: &str) -> Result<DType> {
    DType::from_name(name).with_context(|| {
        let names: Vec<_> = DType::ALL.iter().map(|dtype| dtype.name()).collect();
        format!("unknown type `{name}`; use {}", names.join(", "))
    })
}

/// A format, with any group after a slash: `q4_k`, `int4/64` or `i8/row`.
pub fn parse_weights(text: &str) -> Result<Weights> {
    let (name, group) = text.split_once('/').map_or((text, None), |(name, own)| (name, Some(own)));
    let weights = Weights::from_name(name).with_context(|| {
        let names: Vec<_> = Weights::ALL.iter().map(|weights| weights.name()).collect();
        format!("unknown weights `{name}`; use {}", names.join(", "))
    })?;
    let Some(group) = group else { return Ok(weights) };
    let known = Group::ALL.iter().find(|own| own.name().eq_ignore_ascii_case(group));
    let group = known.with_context(|| {
        format!("unknown group `{group}`; use a power of two from 32 to 1024, or row")
    })?;
    weights.with_group(*group).with_context(|| format!("{weights} weights fix their own groups"))
}

/// As `weights` in a manifest, where the activations' own type leaves B plain.
pub fn with_weights(gemm: Gemm, text: Option<&str>) -> Result<Gemm> {
    match text.filter(|text| DType::from_name(text) != Some(gemm.dtype())) {
        Some(text) => Ok(gemm.with_weights(parse_weights(text)?)),
        None => Ok(gemm),
    }
}

pub fn parse_layout(name: &str) -> Result<Layout> {
    Layout::from_name(name)
        .with_context(|| format!("unknown layout `{name}`; use nn, nt, tn or tt"))
}

pub fn parse_scaling(name: &str) -> Result<Scaling> {
    let found = Scaling::ALL.iter().find(|scaling| scaling.name().eq_ignore_ascii_case(name));
    found
        .copied()
        .with_context(|| format!("unknown scales `{name}`; use none, tensor, row or block"))
}

/// As `output` in a manifest, where `same` stands for the usual one.
pub(super) fn parse_output(name: &str, input: DType) -> Result<DType> {
    if name.eq_ignore_ascii_case("same") { Ok(input.outputs()[0]) } else { parse_dtype(name) }
}

pub(super) fn parse_count(column: &str, text: &str) -> Result<usize> {
    // A column that has passed through a data frame may come back as 4096.0, or 1e+05.
    let count = text.strip_suffix(".0").unwrap_or(text).parse().ok().or_else(|| scientific(text));
    count.with_context(|| format!("{column} is `{text}`; write a whole number in digits"))
}

/// Not 1.28E+05, which is how a spreadsheet rounds 128256.
fn scientific(text: &str) -> Option<usize> {
    let (mantissa, exponent) = text.split_once(['e', 'E'])?;
    let places = mantissa.split_once('.').map(|(_, places)| places.len());
    let (number, exponent) = (text.parse::<f64>().ok()?, exponent.parse().ok()?);
    let is_exact = places.is_none_or(|places| places >= exponent) && number.fract() == 0.0;
    (is_exact && (0.0..1e15).contains(&number)).then_some(number as usize)
}

pub(super) fn parse_flag(column: &str, text: &str) -> Result<bool> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "yes" | "1" | "1.0" => Ok(true),
        "false" | "no" | "0" | "0.0" => Ok(false),
        _ => bail!("{column} is `{text}`; write true or false"),
    }
}
