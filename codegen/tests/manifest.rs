//! Reading manifests: defaults, spellings and mistakes.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use tilebake_build::internal::KernelSet;
use tilebake_dispatch::Arch;

const SMALL: &str = "arch = \"sm80\"\n\n[[gemm]]\ndtype = \"f16\"\nlayouts = [\"nt\"]\ntiles = [\"16x8x16\"]\nstages = 2\n";

fn bake(manifest: &str) -> Result<Vec<(String, String)>, String> {
    let set = KernelSet::from_toml(manifest, "kernels.toml").map_err(|error| error.to_string())?;
    Ok(set.ptx(false).collect())
}

fn names(manifest: &str) -> Vec<String> {
    bake(manifest).unwrap().into_iter().map(|(name, _)| name).collect()
}

#[test]
fn the_defaults_are_f16_and_all_four_layouts() {
    let expected =
        ["nn", "nt", "tn", "tt"].map(|layout| format!("gemm_sm80_f16_{layout}_128x128x32_s4"));
    assert_eq!(names("arch = 'sm80'\n[[gemm]]\ntiles = '128x128x32'"), expected);
}

#[test]
fn the_generators_own_choices_differ_by_arch() {
    let tiles = |rest: &str| -> Vec<String> {
        let names = names(&format!("arch = 'sm80'\n[[gemm]]\nlayouts = 'nt'\n{rest}"));
        names.iter().map(|name| name.split_once("nt_").unwrap().1.to_owned()).collect()
    };
    let (middle, gemv) = (["128x64x64_s3_split", "32x64x128_s3_split"], "8x16x1024_skinny_split");
    assert_eq!(tiles(""), ["128x256x64_s3", "128x128x32_s4", middle[0], middle[1], gemv]);
    assert_eq!(tiles("arch = 'sm89'"), ["128x128x32_s3", middle[0], middle[1], gemv]);
    assert_eq!(tiles("arch = 'sm89'\nstages = 6"), ["128x128x32_s6"]);
    assert_eq!(tiles("arch = 'sm90a'\nform = 'Ping-Pong'"), ["128x128x64_s6_pingpong"]);
    assert_eq!(tiles("arch = 'sm90a'")[0], "128x256x64_s4_c2x1_split");
    assert_eq!(tiles("arch = 'sm86'\ntiles = '128x256x64'"), ["128x256x64_s2"]);
}

#[test]
fn each_type_that_an_arch_has_gets_general_kernels_in_every_layout() {
    for arch in Arch::ALL {
        for dtype in ["f16", "bf16", "f32", "tf32", "f64", "i8", "e4m3"] {
            for epilogue in ["none", "|a, b, c: Matrix, d: PerColumn| a * b + c * d"] {
                let manifest = format!(
                    "[[gemm]]\narch = '{arch}'\ndtype = '{dtype}'\nepilogue = '{epilogue}'\nlayouts = ['nn', 'nt', 'tn', 'tt']"
                );
                let is_lacking = match dtype {
                    "bf16" | "tf32" => *arch < Arch::Sm80,
                    "e4m3" => *arch < Arch::Sm89,
                    _ => false,
                };
                let error =
                    KernelSet::from_toml(&manifest, "").err().map(|error| error.to_string());
                assert_eq!(
                    error.as_ref().map(|error| error.contains(&format!("{arch} has no {dtype}"))),
                    is_lacking.then_some(true),
                    "{manifest}: {error:?}"
                );
            }
        }
    }
}

#[test]
fn sm90_bakes_each_tile_for_hopper_and_for_later_gpus_as_far_as_it_fits() {
    let manifest = "arch = ['sm90', 'sm90a']\n[[gemm]]\nlayouts = 'nt'\nstages = 3\ntiles = ['128x128x32', '256x192x16']";
    let kernels = ["sm90a_f16_nt_128x128x32", "sm90_f16_nt_128x128x32"];
    assert_eq!(
        names(&manifest.replace(", '256x192x16'", "")),
        kernels.map(|kernel| format!("gemm_{kernel}_s3"))
    );
    assert!(bake(manifest).unwrap_err().contains("256x192x16 in the cooperative form needs about"));
    assert_eq!(
        names(
            "[[gemm]]\narch = 'sm90'\ndtype = 'i8'\nform = 'pingpong'\ntiles = '64x8x32'\nstages = 2"
        ),
        ["gemm_sm90a_i8_nt_64x8x32_s2_pingpong"]
    );
}

#[test]
fn a_shape_can_be_written_in_several_ways() {
    let with = |shapes: &str| bake(&format!("{SMALL}{shapes}"));
    let expected = with("shapes = [{ m = '1..=1000', n = 64, k = 32 }]");
    assert!(
        expected.as_ref().is_ok_and(|kernels| kernels[0].0 == "gemm_sm80_f16_nt_16x8x16_s2_shape1")
    );
    for shapes in [
        "shapes = { k = '32', n = 0x40, m = ' 1 ..= 1_000 ', batch = 1 }",
        "shapes = [{ m = '..1001', n = '64..=64', k = 32 }]",
        "shapes = '1..=1000 x 64 x 32'",
        "shapes = { M = '1..=1000', N = 64, K = 32 }",
        "[[gemm.shapes]]\nm = '1..1001'\nn = 64\nk = 32",
    ] {
        assert!(with(shapes) == expected, "{shapes}");
    }
}

#[test]
fn keys_that_do_not_go_together_are_refused() {
    for (keys, message) in [
        ("shapes = [{ m = 8, n = 8 }]", "3:11: this shape has no `k`"),
        ("shapes = [{ m = 8, n = 8, k = 8, b = 2 }]", "3:34: unknown key `b`"),
        (
            "shapes = [{ m = '1-8', n = 8, k = 8 }]",
            "3:17: `m` is `1-8`; write a whole number, or a range",
        ),
        (
            "shapes = [{ m = '1..', n = 8, k = 8 }]",
            "3:17: `m` is `1..`; write a whole number, or a range with an end",
        ),
        ("shapes = '8..8x8x8'", "3:10: `m` is `8..8`; the range is empty"),
        ("shapes = '8x0x8'", "3:10: `n` is `0`; sizes go from 1 to 2147483647"),
        ("shapes = '8x8x2147483648'", "3:10: `k` is `2147483648`; sizes go from 1"),
        ("shapes = [[8, 8, 8]]", "3:11: expected a shape such as"),
        ("general = true", "3:11: `general` is for an entry with `shapes`"),
        ("split = 'yes'", "3:9: expected `split` to be true or false"),
        ("dtype = 'tf32'\nmath = 'full'", "4:8: tf32 is f32 with tf32 math"),
        (
            "dtype = 'f32'\nform = 'pingpong'\ntiles = '64x8x8'",
            "4:8: the pingpong form takes f16 and bf16 in any layout",
        ),
        (
            "dtype = 'f32'\ntiles = '64x64x64'",
            "4:9: tile 64x64x64 is too large: its sides can be at most 512x512x32",
        ),
        (
            "dtype = 'f32'\nform = 'skinny'\ntiles = '8x16x128'",
            "4:8: the skinny form does not take f32 inputs",
        ),
        (
            "dtype = 'i8'\nlayouts = 'nn'\ntiles = '64x24x32'",
            "5:9: tile 64x24x32 cannot be built from 16x16x32",
        ),
        ("dtype = 'f64'\noutput = 'f32'", "4:10: f64 inputs cannot give f32 output; use f64"),
        ("dtype = 'i8'\nscales = 'row'", "4:10: i8 with i32 output takes no row scales"),
        ("arch = 'sm75'\ntiles = '64x8x16'\nstages = 3", "5:10: sm75 has no `cp.async`"),
        ("arch = 'sm75'\ndtype = 'f32'\nmath = 'tf32'", "5:8: sm75 has no tf32"),
        ("arch = 'sm75'\ndtype = 'i8'\noutput = 'bf16'", "5:10: sm75 has no bf16"),
        (
            "dtype = 'i8'\ntiles = '64x40x32'\nlayouts = 'nt'",
            "4:9: tile 64x40x32 cannot be built from 64x16x32 `wgmma` instructions",
        ),
        (
            "dtype = 'e4m3'\ntiles = '64x8x64'",
            "4:9: sums of e4m3 move to f32 after each step of 128",
        ),
        (
            "dtype = 'e4m3'\nmath = 'fast'\nscales = 'block'",
            "5:10: block scales are applied as the sums move",
        ),
        (
            "dtype = 'f64'\nform = 'pingpong'",
            "4:8: the generator has no f64 nt tile for sm90a with this `form`",
        ),
        ("scales = 'row'", "3:10: f16 with f16 output takes no row scales"),
        ("math = 'fast'", "3:8: fast accumulation is for e4m3 and e5m2 inputs, not f16"),
        (
            "tiles = '64x8x16'\ncluster = '4x1'",
            "4:11: a cluster can be 1x1, 2x1, 1x2 or 1x4, not 4x1",
        ),
        (
            "tiles = '128x256x64'\nstages = 5",
            "3:9: 128x256x64 with 5 stages needs 273 KiB of shared memory; sm90a allows 227 KiB; 4 stages fit",
        ),
        (
            "tiles = '128x256x64'\nform = 'pingpong'",
            "3:9: 128x256x64 in the pingpong form needs about 324 registers for each thread, and has 224; 128x144x64 fits",
        ),
        (
            "tiles = '8x16x256'\nform = 'skinny'\nlayouts = 'nn'",
            "4:8: the skinny form needs K contiguous",
        ),
        ("tiles = '8x16x256'\nform = 'skinny'\nstages = 2", "5:10: the skinny form has no stages"),
        (
            "tiles = '8x16x64'\nform = 'skinny'",
            "3:9: tile 8x16x64 cannot be built from 8x16x256 steps",
        ),
        (
            "arch = 'sm80'\ndtype = 'e4m3'",
            "4:9: sm80 has no e4m3; give it an entry whose `arch` is among sm89, sm90,",
        ),
        (
            "arch = 'sm100'\ntiles = '64x8x16'\nform = 'pingpong'",
            "5:8: the pingpong form needs `wgmma`, which sm100 lacks",
        ),
        (
            "arch = 'sm80'\ntiles = '64x8x16'\ncluster = '2x1'",
            "5:11: the multistage form, here on sm80, has no clusters",
        ),
    ] {
        let error = bake(&format!("arch = 'sm90a'\n[[gemm]]\n{keys}")).unwrap_err();
        assert!(error.starts_with(&format!("kernels.toml:{message}")), "{error}");
    }
}

#[test]
fn spellings_give_the_same_bytes() {
    let expected = bake(SMALL);
    assert!(expected.is_ok());
    for manifest in [
        format!("\u{feff}{SMALL}"),
        SMALL.replace('\n', "\r\n"),
        SMALL.replace("\"sm80\"", "[\"SM_80\"]"),
        SMALL.replace("sm80", "compute_80"),
        SMALL.replace("\"sm80\"", "8.0"),
        SMALL.to_uppercase(),
        format!("{SMALL}Indexed-Rows = false"),
        SMALL.replace("f16", "FP16"),
        SMALL.replace("f16", " half "),
        SMALL.replace("[\"nt\"]", "'NT'"),
        SMALL.replace("16x8x16", "16 X 8 × 16"),
        SMALL.replace("[[gemm]]", "[gemm]"),
        SMALL.replace("= 2", "= 0x2"),
        format!("{SMALL}output = 'same'\nwarps = '1x1'\norder = 'Grouped'\nband = 8"),
    ] {
        assert!(bake(&manifest) == expected, "{manifest}");
    }
}

#[test]
fn a_mistake_has_its_line_column_and_a_way_out() {
    for (from, to, message) in [
        ("sm80", "sm8O", "1:8: unknown arch `sm8O`; did you mean `sm80`?"),
        ("sm80", "A100", "1:8: `A100` is a GPU; write its arch, `sm80`"),
        (
            "sm80",
            "sm80, sm90",
            "1:8: give each value its own quotes, in a list: [\"sm80\", \"sm90\"]",
        ),
        (
            "stages = 2",
            "stages = 2\nStages = 3",
            "8:1: `Stages` is the same key as `stages`; remove one",
        ),
        ("stages = 2", "[[GEMM]]", "7:3: `GEMM` is the same key as `gemm`; spell them alike"),
        ("arch", "archs", "1:1: unknown key `archs`; did you mean `arch`?"),
        ("arch = \"sm80\"", "", "3:1: `arch` is missing"),
        ("[[gemm]]", "", "4:1: `dtype` belongs under a `[[gemm]]` line"),
        ("[[gemm]]", "[[gem]]", "3:3: unknown key `gem`; did you mean `gemm`?"),
        ("[\"nt\"]", "[\"nt\", [\"nn\"]]", "5:18: expected a layout such as \"nt\", found a list"),
        ("[\"nt\"]", "['é', 'nt']", "5:12: unknown layout `é`"),
        (
            "16x8x16",
            "16x8x24",
            "6:10: tile 16x8x24 cannot be built from 16x8x16 tensor-core instructions; the nearest that can is 16x8x32",
        ),
        ("16x8x16", "16x8x4000000000", "6:10: tile 16x8x4000000000 is too large"),
        (
            "16x8x16",
            "128x256x256",
            "6:10: 128x256x256 with 2 stages needs 384 KiB of shared memory; sm80 allows 163 KiB; 128x256x96 fits",
        ),
        ("= 2", "= 2.5", "7:10: expected `stages` to be a whole number from 2 to 16, found `2.5`"),
        ("= 2", "= -3", "7:10: expected `stages` to be a whole number from 2 to 16, found `-3`"),
        ("stages = 2", "warps = '0x4000000000'", "7:9: a block has from 1 to 32 warps"),
        ("stages = 2", "name = '8b'", "7:8: the name `8b` is not an identifier"),
        ("stages = 2", "name = 'set'", "7:8: the name `set` is taken by the table"),
        ("stages = 2", "order = 'rows'\nband = 4", "8:8: this order has no bands"),
        ("stages = 2", "name = 'a'\n[[gemm]]\nname = 'A'", "9:8: two entries are named `A`"),
        ("stages = 2", "dtype = 'bf16'", "7:1: duplicate key"),
    ] {
        let error = bake(&SMALL.replace(from, to)).unwrap_err();
        assert!(error.starts_with(&format!("kernels.toml:{message}")), "{error}");
    }
    assert_eq!(
        bake("").unwrap_err(),
        "kernels.toml:1:1: no kernels are declared; add a `[[gemm]]`, `[[spmv]]`, `[[transform]]`, \
         `[[attention]]`, `[[routing]]` or `[[lookup]]` table"
    );
}

#[test]
fn every_kind_of_entry_takes_any_letter_case() {
    let manifest = "arch = 'sm80'\n[[spmv]]\nstorage = 'half'\nalgorithm = 'vector'\nlanes = 4\n\
        [[transform]]\ndtype = 'bfloat16'\nalgorithm = 'cp.async'\nlen = '8x4_096'\n";
    let [lower, upper] = [manifest.to_owned(), manifest.to_uppercase().replace('\n', "\r\n")]
        .map(|manifest| bake(&(manifest + "expression = '|x| -x'")).unwrap());
    assert!(lower.len() == 2 && lower == upper);
}

#[test]
fn what_is_not_toml_is_told_why() {
    for (line, advice) in [
        ("dtype = f16", Some("needs quotes")),
        ("tiles = [128x128x32]", Some("needs quotes")),
        ("shapes = { m = 1..=8, n = 8, k = 8 }", Some("needs quotes")),
        ("epilogue = |a, b: Scalar| a * b", Some("needs quotes")),
        ("dtype = “f16”", Some("`“` is U+201C, so retype it in ASCII")),
        ("dtype\u{a0}= 'f16'", Some("is U+00A0, so retype it in ASCII")),
        ("layouts = ['nt' 'nn'] # → both", None),
        ("dtype = \"f\\q\"", None),
    ] {
        let error = bake(&format!("[[gemm]]\n{line}")).unwrap_err();
        let is_right = advice.map_or(!error.contains(';'), |advice| error.ends_with(advice));
        assert!(error.starts_with("kernels.toml:2:") && is_right, "{error}");
    }
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_damaged_manifest_bakes_or_is_refused_with_a_place(
        at in 0..SMALL.len(),
        cut in 0..4usize,
        noise in "[\\[\\]{}=\"'x0-9a-z,.\n é]{0,3}",
    ) {
        match bake(&format!("{}{noise}{}", &SMALL[..at], &SMALL[SMALL.len().min(at + cut)..])) {
            Ok(kernels) => prop_assert!(!kernels.is_empty()),
            Err(error) => prop_assert!(error.starts_with("kernels.toml:"), "{}", error),
        }
    }

    #[test]
    fn any_shape_gets_kernels_on_any_arch(
        arch in prop::sample::select(&["sm75", "sm80", "sm86", "sm87", "sm90", "sm90a", "sm120"][..]),
        dtype in prop::sample::select(&["f16", "f16", "f32", "f64", "i8"][..]),
        epilogue in prop::sample::select(&["none", "none", "|a, b| a * b"][..]),
        layout in prop::sample::select(&["nn", "nt", "tn", "tt"][..]),
        ranges in prop::array::uniform4((0..31u32, 1..=u32::MAX, any::<bool>())),
        invariant in any::<bool>(),
    ) {
        let [m, n, k, batch] = ranges.map(|(bits, number, open)| {
            let most = 1 + number % (1 << bits);
            format!("'{}..={most}'", if open { 1 } else { most })
        });
        let manifest = format!(
            "[[gemm]]\narch = '{arch}'\ndtype = '{dtype}'\nepilogue = '{epilogue}'\nlayouts = '{layout}'\nbatch_invariant = {invariant}\n\
             shapes = {{ m = {m}, n = {n}, k = {k}, batch = {batch} }}"
        );
        prop_assert!((1..=10).contains(&bake(&manifest).unwrap().len()), "{}", manifest);
    }

    /// Following an error's advice, as often as it gives any, ends at a tile that can be built.
    #[test]
    fn the_way_out_leads_out(m in 1..=32u32, n in 1..=64u32, k in 1..=16u32) {
        let mut tile = format!("{}x{}x{}", 16 * m, 8 * n, 16 * k);
        for _ in 0..3 {
            match KernelSet::from_toml(&SMALL.replace("16x8x16", &tile), "") {
                Ok(_) => return Ok(()),
                Err(error) => {
                    let error = error.to_string();
                    tile = error.strip_suffix(" fits").expect(&error).rsplit(' ').next().unwrap().to_owned();
                }
            }
        }
        prop_assert!(false, "still stuck at {}", tile);
    }
}
