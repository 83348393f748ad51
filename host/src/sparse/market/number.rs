//! Numbers as C, Fortran and MATLAB print them.

use anyhow::{Context, Result, ensure};

use super::quoted;

const EXPONENT_LETTERS: [char; 6] = ['e', 'E', 'd', 'D', 'q', 'Q'];

/// A size or an index. One that has passed through a float may read `12.0` or `1e+06`.
pub fn whole(field: &str) -> Result<u64> {
    let is_whole = |number: &f64| number.fract() == 0.0 && (0.0..u64::MAX as f64).contains(number);
    let through_a_float = || field.parse().ok().filter(is_whole).map(|number| number as u64);
    let number = field.parse().ok().or_else(through_a_float);
    number.with_context(|| format!("{} is not a whole number from 0 to 2^64", quoted(field)))
}

/// Takes a finite value from the fields.
pub fn real<'a>(fields: &mut impl Iterator<Item = &'a str>) -> Result<f64> {
    let field = fields.next().context("the entry has no value, and the banner is no pattern's")?;
    let value = field.parse().ok().or_else(|| fortran(field, fields));
    let value = value.with_context(|| {
        let hint = if field.contains(',') { "; write it with a point and no commas" } else { "" };
        format!("{} is not a number{hint}", quoted(field))
    })?;
    ensure!(value.is_finite(), "{} is not a finite f64", quoted(field));
    Ok(value)
}

/// `1.5D+03`; `1.5E 03`, with a blank for the sign; and `1.5-103`, whose third digit has taken the
/// letter's place.
fn fortran<'a>(field: &'a str, rest: &mut impl Iterator<Item = &'a str>) -> Option<f64> {
    let (mantissa, exponent) = match field.split_once(EXPONENT_LETTERS) {
        Some((mantissa, "")) => (mantissa, rest.next()?),
        Some(parts) => parts,
        None => {
            let (mantissa, exponent) = field.split_at(field.rfind(['+', '-'])?);
            (mantissa.contains('.') && exponent.len() == 4).then_some((mantissa, exponent))?
        }
    };
    format!("{mantissa}e{exponent}").parse().ok()
}
