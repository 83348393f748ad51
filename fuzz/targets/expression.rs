//! A closure or a chain of words, as an epilogue and as a transform, in each working type.

#![no_main]

use tilebake_fuzz::{declare, generate};

libfuzzer_sys::fuzz_target!(|text: &str| {
    for (input, item) in [("f32", "f16"), ("f64", "f64"), ("i8", "i32")] {
        let product = |arch, text| {
            let tile = if arch == "cpu" { "" } else { "16x8x32" };
            let keys = [("arch", arch), ("dtype", input), ("layouts", "nt"), ("tiles", tile)];
            declare("gemm", &[&keys[..], &[("epilogue", text)]].concat())
        };
        let transform = |dtype| {
            declare("transform", &[("arch", "sm90"), ("dtype", dtype), ("expression", text)])
        };
        if let Some(set) = product("sm90", text).filter(|_| !text.is_empty()) {
            generate(&set);
            product("cpu", text).inspect(generate);
        }
        // A closure that gives all its types takes no `dtype`.
        transform(item).or_else(|| transform("")).inspect(generate);
    }
});
