//! Text in a CSV file that a spreadsheet may open.

/// What a spreadsheet takes for the start of a formula, and our own mark.
const FORMULA_STARTS: [char; 7] = ['=', '+', '-', '@', '\t', '\r', '\''];

/// Text that a spreadsheet will not evaluate.
pub fn to_cell(text: &str) -> String {
    if text.starts_with(FORMULA_STARTS) { format!("'{text}") } else { text.to_owned() }
}

/// The inverse of [`to_cell`].
pub fn from_cell(cell: &str) -> String {
    cell.strip_prefix('\'')
        .filter(|rest| rest.starts_with(FORMULA_STARTS))
        .unwrap_or(cell)
        .to_owned()
}
