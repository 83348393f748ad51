//! A byte to choose each key's value, and then the text of a tile.

#![no_main]

use tilebake_fuzz::{declare, generate};

/// An empty value leaves its key out.
const KEYS: [(&str, &[&str]); 12] = [
    ("arch", &["sm80", "sm75", "sm89", "sm90", "sm90a"]),
    ("dtype", &["f16", "bf16", "f32", "tf32", "f64", "e4m3", "i8"]),
    ("output", &["", "f32", "f16", "i8", "e4m3"]),
    ("layouts", &["nt", "nn", "tn", "tt"]),
    ("scales", &["", "tensor", "row", "block"]),
    ("epilogue", &["", "swiglu", "bias+residual"]),
    ("shapes", &["", "1x1x1", "1..=8x4096x4096", "33x65x1001", "2147483647x2147483647x2147483647"]),
    ("form", &["", "multistage", "skinny", "cooperative", "pingpong"]),
    ("stages", &["", "2", "3", "7", "16"]),
    ("warps", &["", "1x1", "2x2", "3x1", "1x8", "4x8"]),
    ("cluster", &["", "2x1", "1x2"]),
    ("split", &["", "true"]),
];

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    if let Some((choices, tile)) = data.split_at_checked(KEYS.len())
        && let Ok(tile) = str::from_utf8(tile)
        && !tile.is_empty()
    {
        let chosen = KEYS.iter().zip(choices).map(|(&(key, values), &choice)| {
            (key, values[usize::from(choice.wrapping_sub(b'0')) % values.len()])
        });
        let keys: Vec<_> = chosen.chain([("tiles", tile)]).collect();
        declare("gemm", &keys).inspect(generate);
    }
});
