//! The keys for quantised weights, in a manifest and in a tuning file.

use tilebake::{Basis, DType, Device, Gemm, Group, Layout, Weights};
use tilebake_build::internal::{KernelSet, Tuning};
use tilebake_dispatch::internal::GENERATOR;

use crate::generate;

const TUNING: &str = r#"# tilebake's tuning results. To bake them, put `tuning = "tuning.toml"` in the manifest.
format = 1

[[gemm]]
device = { name = "A GPU", capability = "8.0", sms = 108, l2_mib = 40 }
problem = { dtype = "f16", output = "f16", layout = "nt", weights = "int4", group = "64", shape = { m = "9..=16", n = 128, k = 1024 } }
kernel = { arch = "sm80", form = "multistage", tile = "32x32x64", warps = "1x2", stages = 3, split = true, order = "rows" }
parts = 4
generator = "0.1.0"
clock = "offline"

[end]
"#;

#[test]
fn a_group_goes_to_the_formats_that_take_one_and_the_activations_type_stays_plain() {
    let keys =
        "weights = ['Q4_0', 'int4', 'i8', 'f16']\ngroup = 64\ntiles = '16x16x64'\nstages = 2";
    let kernels = generate(&format!("[[gemm]]\narch = 'sm80'\n{keys}"));
    let names = ["q4_0_", "int4g64_", "i8g64_", ""];
    let expected = names.map(|weights| format!("gemm_sm80_f16_{weights}nt_16x16x64_s2"));
    assert_eq!(Vec::from_iter(kernels.iter().map(|kernel| kernel.name())), expected);
    assert!((1..4).all(|nth| kernels[..nth].iter().all(|own| own.id() != kernels[nth].id())));
}

#[test]
fn a_mistake_says_what_to_write() {
    for (entry, expected) in [
        ("gemm = { weights = 'q4_k_m' }", "q4_k"),
        ("gemm = { weights = 'bf16' }", "unknown format of weights `bf16`"),
        ("gemm = { weights = 'int4', group = 48 }", "`group` is a power of two from 32 to 1024"),
        ("gemm = { weights = 'q4_0', group = 32 }", "`group` is for int4, i8 and e4m3 weights"),
        ("gemm = { group = 32 }", "`group` is for int4, i8 and e4m3 weights"),
        ("gemm = { weights = 'q4_0', dtype = 'f32' }", "take f16 or bf16 activations; set `dtype`"),
        ("gemm = { weights = 'q4_0', layouts = 'nn' }", "in a row-major nt product"),
        ("gemm = { weights = 'q4_k', shapes = '1x64x2880' }", "blocks of 256, which must divide k"),
        (
            "gemm = { weights = 'q4_0', arch = 'sm90a', form = 'pingpong', tiles = '64x64x64' }",
            "use swapped",
        ),
        ("lookup = { dtype = 'bf16' }", "`weights` is missing"),
        ("lookup = { weights = 'q4_0', dtype = 'f32' }", "one of f16, bf16"),
        ("lookup = { weights = 'q4_0', dtype = 'bf16', arch = 'sm75' }", "sm75 has no bf16"),
        ("lookup = { weights = 'q4_0', group = 64 }", "`group` is for int4"),
    ] {
        let outcome = KernelSet::from_toml(&format!("arch = 'sm80'\n{entry}"), "k.toml");
        let error = outcome.expect_err(entry).to_string();
        assert!(error.starts_with("k.toml:2:") && error.contains(expected), "{entry}: {error}");
    }
}

#[test]
fn a_range_of_k_is_tuned_at_whole_blocks() {
    let entry = "gemm = { arch = 'sm80', weights = 'q6_k', shapes = [{ m = 1, n = 64, k = '300..=1100' }] }";
    let workloads = KernelSet::from_toml(entry, "").unwrap().declared::<Gemm>().workloads();
    assert_eq!(Vec::from_iter(workloads.iter().map(|own| own.largest().k())), [512, 768, 1024]);
}

#[test]
fn a_tuned_entry_is_written_back_and_serves_only_its_own_format() {
    let text = TUNING.replace("0.1.0", GENERATOR);
    let tuning = Tuning::from_toml(&text, "").unwrap();
    assert_eq!(tuning.to_toml(), text);

    let entry = |group| {
        format!(
            "[[gemm]]\nname = 'g{group}'\nweights = 'int4'\ngroup = {group}\ntiles = '16x16x64'\n"
        )
    };
    let mut set =
        KernelSet::from_toml(&format!("arch = 'sm80'\n{}{}", entry(32), entry(64)), "").unwrap();
    set.tune(&tuning, "");
    assert_eq!(set.warnings(), [""; 0]);
    let table = set.leak::<Gemm>();
    let basis = |group| {
        let gemm =
            Gemm::new(12, 128, 1024, DType::F16, Layout::NT).with_weights(Weights::Int4(group));
        table.select(&Device::A100, &gemm).unwrap().basis
    };
    assert_eq!([Group::Of64, Group::Of32].map(basis), [Basis::Timed, Basis::Modelled]);
}
