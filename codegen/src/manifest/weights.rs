//! The keys that name a format of quantised weights: `weights` and `group`.

use tilebake_dispatch::{Group, Weights};

use super::values::named;
use super::{Fields, Node, Result};

/// With the entry's `group`, if the format takes one.
pub(crate) fn format(node: &Node, group: Option<Group>) -> Result<Weights> {
    let weights = named(node, "format of weights", Weights::ALL, Weights::name)?;
    Ok(group.and_then(|group| weights.with_group(group)).unwrap_or(weights))
}

/// A size, with or without quotes, or `"row"`, for which checkpoints have -1.
pub(crate) fn group(node: &Node) -> Result<Group> {
    let text = node.text("a number of weights, or \"row\"")?.trim();
    let size = if text.eq_ignore_ascii_case("row") { Some(-1) } else { text.parse().ok() };
    let group = size.and_then(Group::from_size);
    group.ok_or_else(|| {
        node.error("`group` is a power of two from 32 to 1024, or \"row\" for one scale to a row")
    })
}

/// Refuses a `group` that none of an entry's formats takes.
pub(crate) fn check_group(
    fields: &Fields<'_>,
    mut formats: impl Iterator<Item = Weights>,
) -> Result<()> {
    match fields.get("group") {
        Some(node) if formats.all(|weights| weights.group().is_none()) => {
            Err(node
                .error("`group` is for int4, i8 and e4m3 weights; the other formats fix their own"))
        }
        _ => Ok(()),
    }
}

/// As a kernel's name has it, such as `int4g128`.
pub(crate) fn in_name(weights: Weights) -> String {
    weights.to_string().replace("/row", "").replace('/', "g")
}
