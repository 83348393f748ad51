//! Comparisons that the standard library does not offer to a `const fn`.

pub(crate) const fn min(a: u64, b: u64) -> u64 {
    if a < b { a } else { b }
}

pub(crate) const fn max(a: u64, b: u64) -> u64 {
    if a > b { a } else { b }
}

/// Without the care for NaN that makes `f64::min` slow.
pub(crate) const fn lesser(a: f64, b: f64) -> f64 {
    if a < b { a } else { b }
}

pub(crate) const fn greater(a: f64, b: f64) -> f64 {
    if a > b { a } else { b }
}

pub(crate) const fn same_text(a: &str, b: &str) -> bool {
    let (mut a, mut b) = (a.as_bytes(), b.as_bytes());
    while let ([x, a_rest @ ..], [y, b_rest @ ..]) = (a, b)
        && *x == *y
    {
        (a, b) = (a_rest, b_rest);
    }
    a.is_empty() && b.is_empty()
}
