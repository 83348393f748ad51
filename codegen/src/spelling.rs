//! Messages for words that we do not know.

/// What was written, as a message shows it: on one line, and short whatever the file holds.
pub(crate) fn excerpt(text: &str) -> String {
    let start: String = text.chars().take(60).collect();
    format!("`{}{}`", start.escape_debug(), if start.len() < text.len() { "..." } else { "" })
}

/// Advice on the first sign or space that is not ASCII. Pasted text has some that look the same.
pub(crate) fn foreign_character(text: &str) -> Option<String> {
    let found = text.chars().find(|c| !c.is_ascii() && !c.is_alphanumeric() && *c != '×')?;
    Some(format!("`{found}` is U+{:04X}, so retype it in ASCII", u32::from(found)))
}

/// Names the nearest of the `known` words if one is close, and lists them all.
pub(crate) fn unknown(kind: &str, word: &str, known: &[&str]) -> String {
    // Long enough for any slip, and short enough to compare quickly and to print.
    let word: String = word.chars().take(40).collect();
    let lower = word.to_lowercase();
    let nearest = known
        .iter()
        .map(|candidate| (distance(&lower, &candidate.to_lowercase()), candidate))
        .filter(|(distance, candidate)| 2 * distance <= candidate.len().max(lower.chars().count()))
        .min_by_key(|&(distance, _)| distance);
    let guess = nearest.map(|(_, near)| format!(" did you mean `{near}`?")).unwrap_or_default();
    let choices = if guess.is_empty() { "the choices are" } else { "The choices are" };
    format!("unknown {kind} `{}`;{guess} {choices} {}", word.escape_debug(), known.join(", "))
}

/// Such as `a, b or c`.
pub(crate) fn either(choices: impl Iterator<Item = String>) -> String {
    let list = choices.collect::<Vec<_>>().join(", ");
    list.rsplit_once(", ").map_or(list.clone(), |(others, last)| format!("{others} or {last}"))
}

/// A word that is only cut short counts as one slip.
fn distance(word: &str, candidate: &str) -> usize {
    let slips = strsim::damerau_levenshtein(word, candidate);
    if word.len() >= 4 && candidate.starts_with(word) { slips.min(1) } else { slips }
}
