//! One item of `shapes`: `{ m = "1..=8192", n = 6144, k = 4096 }`, or `8x6144x4096`.

use tilebake_dispatch::internal::{Gemm, Shape};

use crate::manifest::{Fields, Node, Result, Value};
use crate::spelling::excerpt;

const EXAMPLE: &str = "a shape such as { m = \"1..=8192\", n = 6144, k = 4096 }";
const ONE: [u32; 2] = [1, 1];

pub(crate) fn shape(node: &Node) -> Result<Shape> {
    let Value::Table(fields) = &node.value else {
        let sides: Vec<_> = node.text(EXAMPLE)?.split(['x', 'X', '×']).collect();
        let [m, n, k] = sides[..] else { return Err(node.expected(EXAMPLE)) };
        return Ok(Shape {
            m: range(node, "m", m)?,
            n: range(node, "n", n)?,
            k: range(node, "k", k)?,
            batch: ONE,
        });
    };
    let fields = Fields::new(fields, node.place, &["m", "n", "k", "batch"])?;
    let optional =
        |key| fields.parse(key, |node| range(node, key, node.text("a size or a range of sizes")?));
    let required = |key| {
        optional(key)?.ok_or_else(|| {
            node.error(format!(
                "this shape has no `{key}`; give a size, or a range such as \"1..=8192\""
            ))
        })
    };
    Ok(Shape {
        m: required("m")?,
        n: required("n")?,
        k: required("k")?,
        batch: optional("batch")?.unwrap_or(ONE),
    })
}

/// A size, or a range as Rust writes it: `1..=8192` includes its end, and `1..8193` does not.
fn range(node: &Node, key: &str, text: &str) -> Result<[u32; 2]> {
    let number = |digits: &str| digits.trim().replace('_', "").parse::<u64>().ok();
    let ends = match text.split_once("..") {
        None => number(text).map(|size| (size, size)),
        Some((start, end)) => {
            let start = if start.trim().is_empty() { Some(1) } else { number(start) };
            start.zip(
                end.strip_prefix('=').map_or_else(|| Some(number(end)?.saturating_sub(1)), number),
            )
        }
    };
    let problem = match ends {
        None => "write a whole number, or a range with an end such as \"1..=8192\"".to_owned(),
        Some((least, most)) if least > most => "the range is empty".to_owned(),
        Some((least, most)) if least == 0 || most > Gemm::MAX_EXTENT as u64 => {
            format!("sizes go from 1 to {}", Gemm::MAX_EXTENT)
        }
        Some((least, most)) => return Ok([least as u32, most as u32]),
    };
    Err(node.error(format!("`{key}` is {}; {problem}", excerpt(text.trim()))))
}
