//! The operators, and the functions whose results are exact or rounded once.

use super::functions;
use super::types::Type;
use crate::reference::interval::Interval;

/// Whether it gives a `bool` for numbers.
pub fn is_test(name: &str) -> bool {
    matches!(name, "<" | "<=" | ">" | ">=" | "==" | "!=" | "is_nan")
}

pub fn is_for_floats(name: &str) -> bool {
    let takes_integers = matches!(
        name,
        "neg"
            | "not"
            | "abs"
            | "min"
            | "max"
            | "clamp"
            | "relu"
            | "row_sum"
            | "row_max"
            | "row_min"
    );
    name.starts_with(char::is_alphabetic) && !takes_integers
}

/// The result for arguments of type `ty`, before it is rounded to its own type. Rounding an f64
/// sum, product, quotient or root of f32s to f32 is as good as rounding it once.
pub fn apply(name: &str, ty: Type, arguments: &[Interval]) -> Option<Interval> {
    if is_test(name) {
        return test(name, arguments);
    }
    match ty {
        Type::Bool => logic(name, arguments),
        Type::I32 | Type::I64 => integer(name, ty, arguments),
        Type::F32 | Type::F64 => {
            float(name, ty, arguments).or_else(|| functions::apply(name, ty, arguments))
        }
    }
}

/// One value of a row's, which a kernel may combine in any order.
pub fn reduce(name: &str, ty: Type, terms: &[Interval]) -> Option<Interval> {
    match name {
        "row_argmax" => return Some(first_greatest(terms, 1.0)),
        "row_argmin" => return Some(first_greatest(terms, -1.0)),
        _ => {}
    }
    let operation =
        if name == "row_sum" || name == "row_mean" { "+" } else { name.strip_prefix("row_")? };
    let mut rest = terms.iter().copied();
    let total = rest.next().and_then(|first| {
        rest.try_fold(first, |total, term| apply(operation, ty, &[total, term]))
    })?;
    if operation != "+" || !matches!(ty, Type::F32 | Type::F64) {
        return Some(total);
    }
    // Each rounding loses at most half an ulp of the magnitudes' sum. Here there is one for each term,
    // and in a kernel no more than docs/numerics.md says.
    let magnitude: f64 = terms
        .iter()
        .filter_map(|term| term.ends())
        .map(|[low, high]| low.abs().max(high.abs()))
        .sum();
    let (len, own_unit) = (terms.len() as f64, f64::EPSILON / 2.0);
    let unit = if ty == Type::F32 { f64::from(f32::EPSILON) / 2.0 } else { own_unit };
    let share = len.min(17.0 + len * unit / 8.0) * unit + len * own_unit;
    let error = if magnitude.is_finite() { share * magnitude } else { 0.0 };
    let total =
        Interval::image([total], None, |[total]| Interval::around(total, error)).with_either_zero();
    if name == "row_sum" {
        Some(total)
    } else {
        apply("/", ty, &[total, Interval::point(terms.len() as f64)])
    }
}

/// The columns at which `sign` times the term may first be greatest. NaN counts for nothing, and a
/// row of nothing else gives 0.
fn first_greatest(terms: &[Interval], sign: f64) -> Interval {
    let ends = |term: &Interval| term.ends().map(|ends| ends.map(|end| sign * end));
    let least = |term: &Interval| ends(term).map(|[a, b]| a.min(b));
    // The term that no other can fall short of and still win.
    let mut sure: Option<(usize, f64)> = None;
    for (column, term) in terms.iter().enumerate().filter(|(_, term)| !term.contains(f64::NAN)) {
        let is_better = |&least: &f64| sure.is_none_or(|(_, best)| least > best);
        sure = least(term).filter(is_better).map(|least| (column, least)).or(sure);
    }
    let may_win = |&column: &usize| match (ends(&terms[column]).map(|[a, b]| a.max(b)), sure) {
        (Some(most), Some((first, best))) => most > best || most == best && column <= first,
        (most, None) => most.is_some() || column == 0,
        (None, Some(_)) => false,
    };
    let columns = (0..terms.len()).filter(may_win);
    columns.map(|column| Interval::point(column as f64)).fold(Interval::EMPTY, Interval::hull)
}

fn exactly<const N: usize, T: Into<f64>>(
    arguments: &[Interval],
    function: impl Fn([f64; N]) -> T,
) -> Option<Interval> {
    let point = |values| Interval::point(function(values).into());
    Some(Interval::image(arguments.try_into().ok()?, None, point))
}

fn test(name: &str, arguments: &[Interval]) -> Option<Interval> {
    match name {
        "is_nan" => exactly(arguments, |[x]| x.is_nan()),
        "<" => exactly(arguments, |[x, y]| x < y),
        "<=" => exactly(arguments, |[x, y]| x <= y),
        ">" => exactly(arguments, |[x, y]| x > y),
        ">=" => exactly(arguments, |[x, y]| x >= y),
        "==" => logic("&", &[test("<=", arguments)?, test(">=", arguments)?]),
        _ => logic("not", &[test("==", arguments)?]),
    }
}

fn logic(name: &str, arguments: &[Interval]) -> Option<Interval> {
    match name {
        "not" => exactly(arguments, |[x]| x == 0.0),
        "&" | "&&" => exactly(arguments, |[x, y]| x.min(y)),
        "|" | "||" => exactly(arguments, |[x, y]| x.max(y)),
        "^" => exactly(arguments, |[x, y]| x != y),
        _ => None,
    }
}

/// Wrapping is not monotonic, so an argument that is in doubt leaves all of the result in doubt. So
/// does an i64 that an f64 may have rounded.
pub fn integer(name: &str, ty: Type, arguments: &[Interval]) -> Option<Interval> {
    let bits = if ty == Type::I64 { 64 } else { 32 };
    let exact = |argument: &Interval| argument.only().filter(|value| value.abs() < 2f64.powi(53));
    let known = arguments.iter().map(|argument| exact(argument).map(|value| value as i64));
    let Some(values) = known.collect::<Option<Vec<_>>>() else {
        return Some(Interval::between(-(2f64.powi(bits - 1)), 2f64.powi(bits - 1) - 1.0));
    };
    let count = |y: i64| (y & i64::from(bits - 1)) as u32;
    let result = match (name, &values[..]) {
        ("wrap", &[x]) => x,
        ("neg", &[x]) => x.wrapping_neg(),
        ("not", &[x]) => !x,
        ("abs", &[x]) => x.wrapping_abs(),
        ("relu", &[x]) => x.max(0),
        ("+", &[x, y]) => x.wrapping_add(y),
        ("-", &[x, y]) => x.wrapping_sub(y),
        ("*", &[x, y]) => x.wrapping_mul(y),
        ("/", &[_, 0]) => 0,
        ("/", &[x, y]) => x.wrapping_div(y),
        ("%", &[x, 0]) => x,
        ("%", &[x, y]) => x.wrapping_rem(y),
        ("&", &[x, y]) => x & y,
        ("|", &[x, y]) => x | y,
        ("^", &[x, y]) => x ^ y,
        ("<<", &[x, y]) => x.wrapping_shl(count(y)),
        (">>", &[x, y]) => x.wrapping_shr(count(y)),
        ("min", &[x, y]) => x.min(y),
        ("max", &[x, y]) => x.max(y),
        ("clamp", &[x, low, high]) => x.max(low).min(high),
        _ => return None,
    };
    Some(Interval::point(if ty == Type::I64 { result as f64 } else { (result as i32).into() }))
}

fn float(name: &str, ty: Type, arguments: &[Interval]) -> Option<Interval> {
    let at_least = |x: f64, low: f64| if x < low { low } else { x };
    let chosen = |result: Option<Interval>| result.map(Interval::with_either_zero);
    match name {
        "neg" => exactly(arguments, |[x]| -x),
        "+" => exactly(arguments, |[x, y]| x + y),
        "-" => exactly(arguments, |[x, y]| x - y),
        "*" => exactly(arguments, |[x, y]| x * y),
        "/" => exactly(arguments, |[x, y]| x / y),
        "recip" => exactly(arguments, |[x]| x.recip()),
        "sqrt" => exactly(arguments, |[x]| x.sqrt()),
        "mul_add" if ty == Type::F64 => exactly(arguments, |[x, y, z]| x.mul_add(y, z)),
        "mul_add" => exactly(arguments, |[x, y, z]| (x as f32).mul_add(y as f32, z as f32)),
        "abs" => exactly(arguments, |[x]| x.abs()),
        "floor" => exactly(arguments, |[x]| x.floor()),
        "ceil" => exactly(arguments, |[x]| x.ceil()),
        "trunc" => exactly(arguments, |[x]| x.trunc()),
        "round" => exactly(arguments, |[x]| x.round()),
        "round_ties_even" => exactly(arguments, |[x]| x.round_ties_even()),
        "min" => chosen(exactly(arguments, |[x, y]| x.min(y))),
        "max" => chosen(exactly(arguments, |[x, y]| x.max(y))),
        "relu" => chosen(exactly(arguments, |[x]| at_least(x, 0.0))),
        "clamp" => chosen(exactly(arguments, |[x, low, high]| -at_least(-at_least(x, low), -high))),
        _ => None,
    }
}
