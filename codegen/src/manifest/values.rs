//! Reading each kind of value, as people type it.

use std::ops::RangeInclusive;

use tilebake_dispatch::{Arch, DType, Device};

use super::node::{Node, Result};
use crate::spelling::{excerpt, unknown};

const MAX_NAME_LENGTH: usize = 64;

/// `sm80`, `sm_80`, `SM80`, `compute_80` or `8.0`.
pub(crate) fn arch(node: &Node) -> Result<Arch> {
    let text = node.text("an architecture such as \"sm80\"")?;
    let plain = text.to_ascii_lowercase().replace(['_', '-', '.', ' '], "");
    let number = ["sm", "compute"].iter().find_map(|prefix| plain.strip_prefix(prefix));
    let name = format!("sm{}", number.unwrap_or(&plain));
    Arch::ALL.iter().copied().find(|arch| arch.name() == name).ok_or_else(|| {
        // By spelling alone, the nearest to `A100` would be `sm100`.
        if let Some(gpu) = Device::from_name(&plain)
            && let Some(own) = Arch::ALL.iter().find(|arch| arch.capability() == gpu.capability())
        {
            return node.error(format!("{} is a GPU; write its arch, `{own}`", excerpt(text)));
        }
        let names: Vec<_> = Arch::ALL.iter().map(|arch| arch.name()).chain(["cpu"]).collect();
        node.error(unknown("arch", text, &names))
    })
}

/// One of `all`, by its name in any letter case and with or without hyphens. `kind` is what they are.
pub(crate) fn named<T: Copy>(
    node: &Node,
    kind: &str,
    all: &[T],
    name: fn(T) -> &'static str,
) -> Result<T> {
    let names: Vec<_> = all.iter().map(|&value| name(value)).collect();
    Ok(all[position(node, kind, &names)?])
}

fn position(node: &Node, kind: &str, names: &[&str]) -> Result<usize> {
    let text = node.text(&format!("a {kind} such as \"{}\"", names[1]))?;
    let bare = |text: &str| text.replace(['-', '_'], "");
    let found = names.iter().position(|name| bare(name).eq_ignore_ascii_case(&bare(text)));
    found.ok_or_else(|| node.error(unknown(kind, text, names)))
}

/// One of `allowed`, by any of its names.
pub(crate) fn dtype(node: &Node, allowed: &[DType]) -> Result<DType> {
    let text = node.text("a type such as \"f32\"")?;
    let names: Vec<_> = allowed.iter().map(|dtype| dtype.name()).collect();
    match DType::from_name(text) {
        Some(dtype) if allowed.contains(&dtype) => Ok(dtype),
        Some(_) => Err(node.expected(&format!("one of {}", names.join(", ")))),
        None => Err(node.error(unknown("type", text, &names))),
    }
}

/// One of `all`, or nothing for `auto`.
pub(crate) fn algorithm<T: Copy>(
    node: &Node,
    all: &[T],
    name: fn(T) -> &'static str,
) -> Result<Option<T>> {
    let choices: Vec<_> =
        [("auto", None)].into_iter().chain(all.iter().map(|&own| (name(own), Some(own)))).collect();
    node.text("an algorithm such as \"auto\"")?;
    Ok(named(node, "algorithm", &choices, |(name, _)| name)?.1)
}

/// A finite number that is not negative.
pub(crate) fn amount(node: &Node, what: &str) -> Result<f64> {
    let amount =
        node.text(what)?.parse().ok().filter(|amount: &f64| amount.is_finite() && *amount >= 0.0);
    amount.ok_or_else(|| node.expected(what))
}

/// `N` whole numbers with an `x` between them.
pub(crate) fn sides<const N: usize>(node: &Node, what: &str) -> Result<[u32; N]> {
    let numbers = node.text(what)?.split(['x', 'X', '×']).map(|side| side.trim().parse().ok());
    let numbers: Option<Vec<u32>> = numbers.collect();
    numbers.and_then(|numbers| numbers.try_into().ok()).ok_or_else(|| node.expected(what))
}

pub(crate) fn count(node: &Node, key: &str, range: RangeInclusive<u32>) -> Result<u32> {
    let what = format!("`{key}` to be a whole number from {} to {}", range.start(), range.end());
    let number =
        node.text(&what)?.replace('_', "").parse().ok().filter(|number| range.contains(number));
    number.ok_or_else(|| node.expected(&what))
}

/// A name that is an identifier in both Rust and PTX, and safe in a file name.
pub(crate) fn name(node: &Node) -> Result<String> {
    let name = node.text("a name")?;
    let allowed = |c: char| c.is_ascii_alphanumeric() || c == '_';
    let problem = if name.len() > MAX_NAME_LENGTH {
        format!("a name can have {MAX_NAME_LENGTH} bytes, and this one has {}", name.len())
    } else if let table @ ("SET" | "CPU_SET") = name.to_ascii_uppercase().as_str() {
        format!("the name `{name}` is taken by the table, `{table}`; choose another")
    } else if !name.starts_with(|c: char| c.is_ascii_alphabetic()) || !name.chars().all(allowed) {
        let mut mended = name.replace(|c| !allowed(c), "_");
        if !mended.starts_with(|c: char| c.is_ascii_alphabetic()) {
            mended.insert_str(0, "gemm_");
        }
        format!(
            "the name `{}` is not an identifier: it needs an ASCII letter first, then letters, \
             digits or `_`, as in `{mended}`",
            name.escape_debug()
        )
    } else {
        return Ok(name.to_owned());
    };
    Err(node.error(problem))
}
