//! Declaring transforms and SpMV: defaults, spellings, mistakes and tuning results.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use tilebake_build::internal::{KernelSet, Tuning};
use tilebake_dispatch::{Basis, DType, Device, Pattern, Spmv, Transform};

fn bake(manifest: &str) -> Result<KernelSet, String> {
    KernelSet::from_toml(manifest, "k.toml").map_err(|error| error.to_string())
}

fn names(manifest: &str) -> Vec<String> {
    bake(manifest).unwrap().ptx(false).map(|(name, _)| name).collect()
}

#[test]
fn defaults_and_lists() {
    let transform = |keys: &str| names(&format!("arch = ['sm80', 'sm90']\n[[transform]]\n{keys}"));
    assert_eq!(
        transform("expression = '|x| x'"),
        ["transform_sm80_f16_vector", "transform_sm90_f16_bulk"]
    );
    assert_eq!(transform("expression = '|x, y| x + y'")[1], "transform_sm90_f16_vector");
    assert_eq!(
        transform("expression = '|x: half| -> float { x }'\nalgorithm = ['Auto', 'vectorised']")
            .len(),
        3
    );
    assert_eq!(
        transform(
            "expression = '|x| -> (_, f32) { (x, x) }'\ndtype = 'BFloat16'\nalgorithm = 'cp.async'"
        )[0],
        "transform_sm80_bf16_async"
    );

    let spmv = |keys: &str| names(&format!("[[spmv]]\narch = 'sm75'\n{keys}"));
    assert_eq!((spmv("").len(), &*spmv("")[0]), (13, "spmv_sm75_f32_f32_scalar"));
    assert_eq!(
        spmv("storage = ['fp16', 'double']\nalgorithm = 'balanced'"),
        ["spmv_sm75_f16_f32_balanced", "spmv_sm75_f64_f64_balanced"]
    );
    assert_eq!(
        spmv("lanes = 8"),
        ["vector8", "packed8", "balanced"].map(|end| format!("spmv_sm75_f32_f32_{end}"))
    );
}

#[test]
fn each_mistake_in_a_transform_names_its_line_and_cause() {
    let copy = "expression = '|x| x'\n";
    let eight = "expression = '|a, b, c, d, e, f, g, h| a + b + c + d + e + f + g + h'\n";
    for (keys, line, expected) in [
        (String::new(), 2, "`expression` is missing"),
        ("expression = 'x + 1'".into(), 3, "expected a closure"),
        ("expression = '|x: f33| x'".into(), 3, "unknown type `f33`; did you mean `f32`?"),
        ("expression = '|x: &[f32]| x'".into(), 3, "expected the type of one item"),
        ("expression = '|s: Scalar<f16>| s'".into(), 3, "expected one of f32, f64, i32, i64"),
        (
            "expression = '|i: Index| i'".into(),
            3,
            "expected `f32`, found `i64`; convert it with `as`",
        ),
        ("expression = '|i: Index<u32>| 0'".into(), 3, "the index is an i64"),
        ("expression = '|| -> i64 { 9223372036854775808 }'".into(), 3, "out of range"),
        ("expression = '|x| -> (f32, f32) { x }'".into(), 3, "expected a tuple of 2 values"),
        ("expression = '|x| -> f32 { (x, x) }'".into(), 3, "expected one value"),
        (
            "expression = '|x| if x < 0.0 { (x, x) } else { (x,) }'".into(),
            3,
            "expected a tuple of 2 values",
        ),
        ("expression = '|x| ()'".into(), 3, "from 1 to 4 outputs"),
        ("expression = '|x| (x, x, x, x, x)'".into(), 3, "from 1 to 4 outputs"),
        ("expression = '|a, b, c, d, e, f, g, h, i| a'".into(), 3, "can take 8 inputs and scalars"),
        ("expression = '|x: e4m3| x'".into(), 3, "sm80 has no e4m3"),
        (format!("{copy}dtype = 'e5m2'"), 4, "sm80 has no e5m2"),
        ("expression = '|x: f32| -> f32 { x }'\ndtype = 'f32'".into(), 4, "`dtype` does nothing"),
        (
            format!("{copy}algorithm = 'bulk'"),
            4,
            "needs sm90 or later; sm80 has prefetch, vector, async",
        ),
        (format!("{copy}algorithm = 'vectr'"), 4, "did you mean `vector`?"),
        ("expression = '|| 0'\nalgorithm = 'async'".into(), 4, "this transform has none"),
        (format!("{copy}threads = 100"), 4, "a multiple of 32"),
        (format!("{copy}threads = 2048"), 4, "from 32 to 1024"),
        (format!("{copy}vector = 16"), 4, "with items of 2 bytes it can be a power of two up to 8"),
        (format!("{copy}vector = 2\nalgorithm = 'prefetch'"), 4, "one item at a time"),
        (format!("{copy}items = 4\nvector = 8"), 4, "a multiple of `vector` times `unroll`"),
        (format!("{copy}unroll = 16"), 4, "it can be up to 8"),
        (format!("{eight}unroll = 8"), 4, "about 296 registers"),
        (
            format!("{copy}items = 1024\nalgorithm = 'async'\nthreads = 256"),
            4,
            "sm80 allows 163 KiB",
        ),
        (format!("{copy}bytes_in_flight = 4096\nitems = 8"), 4, "leave out one of them"),
        ("expression = '|t: Table| t + 1.0'".into(), 3, "this is a table; take one element"),
        ("expression = '|t: Table, x| t[x]'".into(), 3, "expected an integer, found `f32`"),
        ("expression = '|x| x[0]'".into(), 3, "make it a `Table`"),
        ("expression = '|x| row_sum(x, x)'".into(), 3, "`row_sum` works on one value"),
        ("expression = '|x| rowmax(x)'".into(), 3, "did you mean `row_max`?"),
        (
            "expression = '|x| row_max(x)'\nalgorithm = 'vector'".into(),
            4,
            "use warp, block or split",
        ),
        ("expression = '|x| -> PerRow { x - row_max(x) }'".into(), 3, "differs from item to item"),
        ("expression = '|c: Column| -> PerRow<i64> { c }'".into(), 3, "differs from item to item"),
        ("expression = '|x| -> PerRow { row_argmax(x) }'".into(), 3, "found an integer"),
        ("expression = '|x| -> Perrow { row_sum(x) }'".into(), 3, "did you mean `PerRow`?"),
        (
            "expression = '|x| -> Indexed { x }'".into(),
            3,
            "add a parameter such as `slots: RowIndices`",
        ),
        ("expression = '|x, s: RowIndices| x'".into(), 3, "no output goes by these rows"),
        ("expression = '|s: RowIndices<f32>| -> Indexed { 0 }'".into(), 3, "expected one of i32, "),
        (
            "expression = '|s: RowIndices, t: RowIndices| -> Indexed { 0 }'".into(),
            3,
            "one `RowIndices`",
        ),
        ("expression = '|x, w: PerColumn| x * w'\nitems = 8".into(), 4, "a row's length decides"),
        (format!("{copy}algorithm = 'warp'"), 4, "for a closure that speaks of rows"),
        (format!("{copy}len = '8x8x8'"), 4, "rows and columns such as 8x4096"),
        (format!("{copy}len = 0"), 4, "from 1 to 2^40"),
        (format!("{copy}tiles = '8x8x8'"), 4, "unknown key `tiles`"),
        (format!("{copy}[[spmv]]\nname = 'Transform'"), 5, "two entries are named"),
    ] {
        let message = bake(&format!("arch = 'sm80'\n[[transform]]\n{keys}")).unwrap_err();
        assert!(
            message.starts_with(&format!("k.toml:{line}:")) && message.contains(expected),
            "{keys}: {message}"
        );
    }
}

#[test]
fn each_mistake_in_an_spmv_names_its_line_and_cause() {
    for (keys, expected) in [
        ("storage = 'i8'", "expected one of f16, bf16, f32, f64"),
        ("compute = 'f16'", "expected one of f32, f64"),
        ("storage = []", "is empty"),
        ("algorithm = 'warp'", "unknown algorithm `warp`"),
        ("lanes = 3", "gives a row 3 lanes"),
        ("lanes = 64", "from 1 to 32"),
        ("lanes = 4\nalgorithm = 'balanced'", "gives a row 4 lanes"),
        (
            "lanes = 4\nalgorithm = ['scalar', 'vector']",
            "the scalar algorithm has none of these `lanes`",
        ),
        ("dtype = 'f32'", "unknown key `dtype`"),
    ] {
        let message = bake(&format!("arch = 'sm80'\n[[spmv]]\n{keys}")).unwrap_err();
        assert!(
            message.starts_with("k.toml:3:") && message.contains(expected),
            "{keys}: {message}"
        );
    }
    assert!(bake("[[spmv]]").unwrap_err().contains("`arch` is missing"));
    assert!(bake("storage = 'f16'").unwrap_err().contains("belongs under a `[[spmv]]` line"));
}

const MANIFEST: &str =
    "arch = 'sm80'\n[[transform]]\nname = 'twice'\nexpression = '|x| x*2.0'\n[[spmv]]\nlanes = 2";
/// As the first release wrote it. It must open, and mean the same, in every later one.
const TUNING: &str = r#"# tilebake's tuning results. To bake them, put `tuning = "tuning.toml"` in the manifest.
format = 1

[[spmv]]
device = { name = "A100", capability = "8.0", sms = 108, l2_mib = 40 }
problem = { storage = "f32", compute = "f32", rows = 1000, columns = 1000, entries = 9000, longest_row = 12, empty_rows = 0, deviation = 1.5, local = true }
kernel = { arch = "sm80", algorithm = "packed", lanes = 16 }
generator = "0.1.0"
clock = "offline"
time_us = 3.50

[[transform]]
device = { name = "A100", capability = "8.0", sms = 108, l2_mib = 40 }
problem = { expression = "| x | x * 2.0", dtype = "f16", len = 67108864 }
kernel = { arch = "sm80", algorithm = "async", threads = 512, vector = 8, unroll = 2, items = 16, prefetch_stride = 128 }
generator = "0.1.0"
clock = "offline"
time_us = 200.00

[end]
"#;

fn tuned(text: &str) -> KernelSet {
    let mut set = bake(MANIFEST).unwrap();
    set.tune(&Tuning::from_toml(text, "t.toml").unwrap(), "t.toml");
    set
}

#[test]
fn a_tuned_kernel_serves_its_gpu_and_its_class_alone() {
    assert_eq!(Tuning::from_toml(TUNING, "").unwrap().to_toml(), TUNING);
    let (transforms, spmvs) = (tuned(TUNING).leak::<Transform>(), tuned(TUNING).leak::<Spmv>());
    let twice = transforms.kernels[0].transform();
    let pick = |device, len| {
        transforms
            .select(&device, twice.with_len(len))
            .map(|pick| (pick.kernel.name(), pick.basis))
            .unwrap()
    };
    assert_eq!(
        pick(Device::A100, 1 << 33),
        ("twice_t512_v8_u2_i16_p128_sm80_f16_async", Basis::Timed)
    );
    assert_eq!(
        [pick(Device::A100, 1 << 20), pick(Device::L4, 1 << 26)],
        [("twice_sm80_f16_vector", Basis::Modelled); 2]
    );

    let (single, near) =
        (Spmv::new(DType::F32, DType::F32), Pattern::new(1200, 900, 11_000).with_locality(true));
    let basis = |spmv, pattern| spmvs.select(&Device::A100, spmv, pattern).unwrap().basis;
    assert_eq!(basis(single, near), Basis::Timed);
    assert_eq!(
        [basis(single, near.with_longest_row(900)), basis(single.with_lanes(2), near)],
        [Basis::Modelled; 2]
    );
}

#[test]
fn a_kernel_that_cannot_be_built_is_a_warning_and_a_damaged_problem_an_error() {
    for (from, to, expected) in [
        (
            "\"async\"",
            "\"bulk\"",
            "t.toml:15: this entry is left out, so correct it, or remove it and tune again: the bulk algorithm needs sm90",
        ),
        (
            "lanes = 16",
            "lanes = 16, warps = 2",
            "t.toml:7: this entry is left out, so correct it, or remove it and tune again: unknown key `warps`",
        ),
        (", lanes = 16", "", "must name one kernel"),
        ("\"sm80\", algorithm = \"async\"", "\"sm90\", algorithm = \"async\"", "does not run sm90"),
    ] {
        let text = TUNING.replace(from, to);
        assert!(
            matches!(tuned(&text).warnings(), [only] if only.contains(expected)),
            "{:?}",
            tuned(&text).warnings()
        );
        assert_eq!(Tuning::from_toml(&text, "").unwrap().to_toml(), text);
    }
    for (from, to, line) in
        [("= 1.5", "= nan", 6), ("x * 2.0", "x *", 14), ("time_us = 3.50", "parts = 2", 10)]
    {
        let message =
            Tuning::from_toml(&TUNING.replace(from, to), "t.toml").unwrap_err().to_string();
        assert!(message.starts_with(&format!("t.toml:{line}:")), "{message}");
    }
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn any_knobs_are_refused_or_generated(
        algorithm in "auto|prefetch|vector|async|bulk",
        expression in r"\|\| 1|\|x: i8\| x as f32|\|x: f64, y\| y",
        knobs in prop::collection::btree_map("threads|vector|unroll|items|bytes_in_flight|prefetch_stride", (1..8u32, 0..21u32), 0..4),
    ) {
        let knobs: String = knobs.iter().map(|(key, (odd, power))| format!("{key} = {}\n", odd << (power % (key.len() as u32 + 6)))).collect();
        match bake(&format!("[[transform]]\narch = 'sm90'\nalgorithm = '{algorithm}'\nexpression = '{expression}'\n{knobs}")) {
            Ok(set) => prop_assert_eq!(set.ptx(false).count(), 1),
            Err(message) => prop_assert!(message.starts_with("k.toml:")),
        }
    }
}
