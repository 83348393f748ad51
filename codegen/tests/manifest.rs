//! Reading manifests: defaults, spellings and mistakes.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use tilebake_build::internal::KernelSet;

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
    assert_eq!(tiles(""), ["128x256x64_s3", "128x128x32_s4", "64x64x64_s4", "16x32x128_s5"]);
    assert_eq!(tiles("arch = 'sm89'"), ["128x128x32_s3", "64x64x64_s3", "16x32x128_s4"]);
    assert_eq!(tiles("arch = 'sm89'\nstages = 8"), ["16x32x128_s8"]);
    assert_eq!(tiles("arch = 'sm86'\ntiles = '128x256x64'"), ["128x256x64_s2"]);
}

#[test]
fn spellings_give_the_same_bytes() {
    let expected = bake(SMALL);
    assert!(expected.is_ok());
    for manifest in [
        format!("\u{feff}{SMALL}"),
        SMALL.replace('\n', "\r\n"),
        SMALL.replace("\"sm80\"", "[\"SM_80\"]"),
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
        ("= 2", "= 2.5", "7:10: expected `stages` to be a whole number from 2 to 8, found `2.5`"),
        ("= 2", "= -3", "7:10: expected `stages` to be a whole number from 2 to 8, found `-3`"),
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
        "kernels.toml:1:1: no kernels are declared; add a `[[gemm]]` table"
    );
}

#[test]
fn what_is_far_too_large_is_refused() {
    let entries: String = (0..200).map(|index| format!("[[gemm]]\nname = 'e{index}'\n")).collect();
    assert!(bake(&format!("arch = 'sm80'\n{entries}")).unwrap_err().contains("past 2048 kernels"));
    let nested = format!("arch = {}", "[".repeat(100_000));
    assert!(bake(&nested).unwrap_err().starts_with("kernels.toml:1:"));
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
