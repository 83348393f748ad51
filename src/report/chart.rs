//! Speedups as a bar chart. Its scale is logarithmic, so half and double are equally long.

use super::Report;

const WIDTH: f64 = 760.0;
const ROW: f64 = 16.0;
/// The ends of the scale.
const LEFT: f64 = 330.0;
const RIGHT: f64 = 710.0;
const TOP: f64 = 44.0;

/// One line of a chart.
pub(super) enum Line {
    Heading(String),
    Bar(String, f64),
}

impl Report {
    /// The GEMM speedups of every GPU as SVG, unless there is nothing to draw.
    pub fn chart(&self) -> Option<String> {
        let mut lines = Vec::new();
        for results in &self.devices {
            lines.extend(self.shapes.iter().filter_map(|shape| {
                let speedup = results.current(shape)?.speedup?;
                Some(Line::Bar(format!("{}: {}", results.name, shape.name), speedup))
            }));
        }
        draw("Speedup over cuBLASLt's best algorithm", &lines)
    }
}

/// The lines as SVG, unless none of them is a bar.
pub(super) fn draw(title: &str, lines: &[Line]) -> Option<String> {
    let doublings = lines.iter().filter_map(|line| match line {
        Line::Heading(_) => None,
        Line::Bar(_, speedup) => Some(speedup.log2()),
    });
    let least = doublings.clone().reduce(f64::min)?.floor().min(0.0);
    let most = doublings.reduce(f64::max)?.ceil().max(1.0);
    let x = |speedup: f64| LEFT + (RIGHT - LEFT) * (speedup.log2() - least) / (most - least);
    let row_top = |index: usize| TOP + ROW * index as f64;
    let bottom = row_top(lines.len());

    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{WIDTH}' height='{}' font-family='sans-serif' font-size='11'>\n\
         <rect width='100%' height='100%' fill='white'/>\n",
        bottom + ROW
    );
    svg += &label((LEFT + RIGHT) / 2.0, 16.0, "middle", title);
    for tick in (least as i32..=most as i32).map(|doublings| 2f64.powi(doublings)) {
        svg += &format!("<path d='M{:.1} {}V{bottom}' stroke='#ccc'/>\n", x(tick), TOP - 4.0);
        svg += &label(x(tick), TOP - 8.0, "middle", &tick.to_string());
    }
    for (index, line) in lines.iter().enumerate() {
        let (middle, baseline) = (row_top(index) + ROW / 2.0, row_top(index) + 12.0);
        match line {
            Line::Heading(text) => {
                let text = label(8.0, baseline, "start", text);
                svg += &format!("<g font-weight='bold'>{}</g>\n", text.trim_end());
            }
            Line::Bar(name, speedup) => {
                let (start, end) = (x(1.0), x(*speedup));
                let (colour, anchor, gap) = match *speedup < 1.0 {
                    true => ("#d55e00", "end", -4.0),
                    false => ("#0072b2", "start", 4.0),
                };
                svg += &format!(
                    "<path d='M{start:.1} {middle}H{end:.1}' stroke='{colour}' stroke-width='11'/>\n"
                );
                // A bar that points left has its figure between it and its name.
                let margin = if least < 0.0 { 40.0 } else { 8.0 };
                svg += &label(LEFT - margin, baseline, "end", name);
                svg += &label(end + gap, baseline, anchor, &format!("{speedup:.2}"));
            }
        }
    }
    Some(svg + "</svg>\n")
}

fn label(x: f64, y: f64, anchor: &str, text: &str) -> String {
    let text = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    // XML has no way to write most control characters.
    let text = text.replace(|c: char| c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}'), " ");
    format!("<text x='{x:.1}' y='{y}' text-anchor='{anchor}'>{text}</text>\n")
}
