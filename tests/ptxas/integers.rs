//! The i32 arithmetic that ptxas gets wrong, however a closure spells it.

use crate::corpus::{Module, bake};
use crate::faults::{self, Fault};
use crate::tools::machine_code;

/// The targets that have a minimum or maximum of three.
const TARGETS: [&str; 2] = ["sm_90", "sm_100"];

/// Each stands for `N` in a chain.
const NEGATIONS: [&str; 12] = [
    "-x",
    "0 - x",
    "x * -1",
    "x * (2 - 3)",
    "(1 - 1) - x",
    "x / -1",
    "z - (x + z)",
    "!x + 1",
    "-x.abs()",
    "(-(x as i64)) as i32",
    "-s",
    "x.abs()",
];

/// ptxas joins each of these, if nothing stops it.
const CHAINS: [&str; 8] = [
    "N.max(y).max(z)",
    "y.max(N).max(z)",
    "z.min(y.min(N))",
    "x.max(N).max(y)",
    "N.relu().max(y)",
    "{ let m = if N < y { y } else { N }; if m < z { z } else { m } }",
    "row_max(N)",
    "row_min(y.min(N))",
];

const NEGATED_SHIFT: &str = "(-((x as i64 * x as i64) as i32) >> 17) + y";

fn transform(name: &str, body: &str) -> String {
    let algorithm = if body.contains("row_") { "warp" } else { "prefetch" };
    format!(
        "[[transform]]\nname = '{name}'\narch = 'sm80'\nalgorithm = '{algorithm}'\nunroll = 1\n\
         expression = '|x: i32, y: i32, z: i32, s: Scalar<i32>| -> i32 {{ {body} }}'\n"
    )
}

/// A transform for each negation in each chain, and an epilogue in each form of GEMM.
pub fn kernels() -> Vec<Module> {
    let mut manifest = transform("signs_shift", NEGATED_SHIFT);
    for (row, chain) in CHAINS.iter().chain(&["y.clamp(N, z).max(x)"]).enumerate() {
        for (column, negation) in NEGATIONS.iter().enumerate() {
            let body = chain.replace('N', &format!("({negation})"));
            manifest += &transform(&format!("signs_{row}_{column}"), &body);
        }
    }
    for (form, arch, tile) in [
        ("multistage", "sm80", "32x32x64"),
        ("skinny", "sm80", "8x16x1024"),
        ("cooperative", "sm90a", "64x32x128"),
    ] {
        manifest += &format!(
            "[[gemm]]\nname = 'signs_{form}'\nform = '{form}'\narch = '{arch}'\ntiles = '{tile}'\n\
             dtype = 'i8'\nlayouts = 'nt'\nepilogue = '|acc, r: PerRow| acc.max(-acc).max(r)'\n"
        );
    }
    bake(&manifest)
}

/// The module as it would be if the builder did nothing about the fault.
fn unguarded(ptx: &str) -> String {
    let plain = |line: &str| match line.strip_suffix(",0,0x3210;") {
        Some(copy) => copy.replace("prmt", "mov") + ";\n",
        None => format!("{line}\n"),
    };
    ptx.lines().map(plain).collect()
}

#[test]
#[ignore = "needs ptxas and nvdisasm"]
fn no_spelling_is_joined_wrongly() {
    let kernels = kernels();
    for target in TARGETS.into_iter().chain(["sm_90a"]) {
        let suits = |kernel: &&Module| kernel.name.contains("sm90a") == (target == "sm_90a");
        let (names, texts): (Vec<_>, Vec<_>) =
            kernels.iter().filter(suits).map(|kernel| (kernel.name, kernel.ptx)).unzip();
        assert!(!names.is_empty());
        for (name, faults) in names.iter().zip(faults::find(&texts, target)) {
            assert_eq!(faults, [], "{name} on {target}");
        }
    }
}

#[test]
#[ignore = "needs ptxas 13.0 and nvdisasm"]
fn without_the_guard_each_chain_is_joined_and_the_checker_says_so() {
    let manifest: String = (0..)
        .zip(CHAINS)
        .map(|(row, chain)| transform(&format!("chain_{row}"), &chain.replace('N', "(-x)")))
        .collect();
    let texts: Vec<_> = bake(&manifest).iter().map(|kernel| unguarded(kernel.ptx)).collect();
    for target in TARGETS {
        let found = faults::find(&texts, target);
        for (chain, faults) in CHAINS.iter().zip(found) {
            assert!(matches!(faults[..], [Fault::JoinedExtrema(_)]), "{chain}: {faults:?}");
        }
    }
}

/// A sign is lost if the machine code is that of the same chain without it.
#[test]
#[ignore = "needs ptxas 13.0 and nvdisasm"]
fn the_sign_is_lost_without_the_guard_and_kept_with_it() {
    let [signed, unsigned] =
        ["y.max(-x).max(z)", "y.max(x).max(z)"].map(|body| bake(&transform("chain", body))[0].ptx);
    for target in TARGETS {
        let negations = |ptx: &str| {
            machine_code(ptx, target).iter().filter(|(_, text)| text.contains(" -R")).count()
        };
        assert_eq!(negations(&unguarded(signed)), negations(&unguarded(unsigned)), "{target}");
        assert_eq!(negations(signed), negations(unsigned) + signed.matches("neg.s32").count());
    }
}

#[test]
#[ignore = "needs ptxas 13.0 and nvdisasm"]
fn without_the_guard_a_shift_takes_the_negation_and_the_checker_says_so() {
    let ptx = unguarded(bake(&transform("shift", NEGATED_SHIFT))[0].ptx);
    let faults = faults::find(&[&ptx], "sm_90").remove(0);
    assert!(matches!(faults[..], [Fault::NegatedShift(_)]), "{faults:?}");
}

/// The product is a multiple of 2^32, so the right result is 0.
#[test]
#[ignore = "needs ptxas 13.0 and nvdisasm"]
fn a_product_of_even_numbers_is_odd_only_without_the_guard() {
    let [product, one] = ["((x << 17 | 65536) * (y << 17 | 65536)) & 1", "1"]
        .map(|body| bake(&transform("even", body))[0].ptx);
    let code = |ptx: &str| machine_code(ptx, "sm_90");
    let reads_its_inputs = |ptx: &str| code(ptx).iter().any(|(_, text)| text.starts_with("LDG"));
    assert_eq!(code(&unguarded(product)), code(one));
    assert!(reads_its_inputs(product) && !reads_its_inputs(one));
}
