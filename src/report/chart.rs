//! The speedups as a bar chart. Its scale is logarithmic, so half and double are equally long.

use super::Report;

const WIDTH: f64 = 760.0;
const ROW: f64 = 16.0;
/// Where a speedup of 1 stands, and how far a bar can reach to either side.
const AXIS: f64 = 520.0;
const REACH: f64 = 190.0;
const TOP: f64 = 44.0;

impl Report {
    /// The chart as SVG, unless there is nothing to draw.
    pub fn chart(&self) -> Option<String> {
        let mut bars = Vec::new();
        for results in &self.devices {
            let speedup = |shape| results.current(shape)?.speedup;
            let timed = self.shapes.iter().filter_map(|shape| Some((&shape.name, speedup(shape)?)));
            bars.extend(
                timed.map(|(name, speedup)| (format!("{}: {name}", results.name), speedup)),
            );
        }
        let doublings =
            bars.iter().map(|(_, speedup)| speedup.log2().abs()).reduce(f64::max)?.ceil().max(1.0);
        let x = |speedup: f64| AXIS + REACH * speedup.log2() / doublings;
        let bottom = TOP + ROW * bars.len() as f64;

        let mut svg = format!(
            "<svg xmlns='http://www.w3.org/2000/svg' width='{WIDTH}' height='{}' font-family='sans-serif' font-size='11'>\n\
             <rect width='100%' height='100%' fill='white'/>\n",
            bottom + ROW
        );
        svg += &label(AXIS, 16.0, "middle", "Speedup over cuBLASLt's best algorithm");
        for tick in [-doublings, 0.0, doublings].map(f64::exp2) {
            svg += &format!("<path d='M{} {}V{bottom}' stroke='#bbb'/>\n", x(tick), TOP - 4.0);
            svg += &label(x(tick), TOP - 8.0, "middle", &tick.to_string());
        }
        for (index, (name, speedup)) in bars.iter().enumerate() {
            let (top, end) = (TOP + ROW * index as f64, x(*speedup));
            let (colour, anchor, gap) =
                if *speedup < 1.0 { ("#d55e00", "end", -4.0) } else { ("#0072b2", "start", 4.0) };
            svg += &format!(
                "<path d='M{AXIS} {}H{end:.1}' stroke='{colour}' stroke-width='11'/>\n",
                top + ROW / 2.0
            );
            svg += &label(AXIS - REACH - 40.0, top + 12.0, "end", name);
            svg += &label(end + gap, top + 12.0, anchor, &format!("{speedup:.2}"));
        }
        Some(svg + "</svg>\n")
    }
}

fn label(x: f64, y: f64, anchor: &str, text: &str) -> String {
    let text = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    // XML has no way to write most control characters.
    let text = text.replace(|c: char| c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}'), " ");
    format!("<text x='{x:.1}' y='{y}' text-anchor='{anchor}'>{text}</text>\n")
}
