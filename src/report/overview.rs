//! The chart at the top of the performance page. It is drawn from the page's own tables, so that each
//! figure is written once.
//!
//! A table joins the chart by a comment above it, which names a column of speedups and gives a heading:
//! `<!-- Chart "Speedup" as: Attention, against ggml -->`.

use anyhow::{Context, Result, ensure};

use super::chart::{self, Line};

const MARK: &str = "<!-- Chart ";

/// The marked tables of `page` as SVG, unless it has none.
pub fn chart(page: &str) -> Result<Option<String>> {
    let lines = Vec::from_iter(page.lines());
    let mut drawn = Vec::new();
    for (index, mark) in lines.iter().enumerate().filter(|(_, line)| line.starts_with(MARK)) {
        let group = read_group(mark, &lines[index + 1..]);
        drawn.extend(group.with_context(|| format!("cannot chart from line {}", index + 1))?);
    }
    Ok(chart::draw("Measured speedup of tilebake, on a logarithmic scale", &drawn))
}

/// The mark's heading, and a bar for each row of the table that follows it.
fn read_group(mark: &str, following: &[&str]) -> Result<Vec<Line>> {
    let inside = mark[MARK.len()..].strip_prefix('"').and_then(|rest| rest.strip_suffix(" -->"));
    let (column, heading) = inside
        .and_then(|inside| inside.split_once("\" as: "))
        .with_context(|| format!("expected {MARK}\"COLUMN\" as: HEADING -->"))?;

    let table = following.iter().skip_while(|line| line.is_empty());
    let mut rows = table.map_while(|line| line.strip_prefix('|')?.strip_suffix('|'));
    let position = rows
        .next()
        .and_then(|header| header.split('|').position(|title| title.trim() == column))
        .with_context(|| format!("no table with the column `{column}` follows"))?;

    let mut lines = vec![Line::Heading(heading.to_owned())];
    // The first of these rows is the rule under the header.
    for row in rows.skip(1) {
        let cells = Vec::from_iter(row.split('|').map(str::trim));
        let first_word = cells.get(position).and_then(|cell| cell.split(' ').next());
        let speedup = first_word.and_then(|word| word.parse::<f64>().ok()).unwrap_or(0.0);
        ensure!(speedup.is_normal() && speedup > 0.0, "the row `{}` has no speedup", cells[0]);
        lines.push(Line::Bar(cells[0].to_owned(), speedup));
    }
    Ok(lines)
}
