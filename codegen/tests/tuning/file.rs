//! `tuning.toml`, and what a build makes of it.

use proptest::prelude::*;
use tilebake_build::internal::{KernelSet, Tuning};
use tilebake_dispatch::internal::{GENERATOR, KernelTable};
use tilebake_dispatch::{Basis, DType, Device, Gemm, Layout, Operand, Split};

const MANIFEST: &str = "arch = 'sm80'\n[[gemm]]\nlayouts = 'nt'\ntiles = ['64x64x32', '16x64x64']";

/// As the first release wrote it. It must open, and mean the same, in every later one.
const FORMAT_1: &str = r#"# tilebake's tuning results. To bake them, put `tuning = "tuning.toml"` in the manifest.
format = 1

[[gemm]]
device = { name = "A \"made-up\" GPU", capability = "8.0", sms = 108, l2_mib = 40 }
problem = { dtype = "f16", output = "f16", layout = "nt", shape = { m = "9..=16", n = 128, k = 1024 } }
kernel = { arch = "sm80", form = "multistage", tile = "32x32x64", warps = "2x2", stages = 3, split = true, order = "serpentine", band = 4, shape = { m = "9..=16", n = 128, k = 1024 } }
parts = 4
generator = "0.1.0"
clock = "offline"
time_us = 1.00

[[gemm]]
device = { name = "Another", capability = "9.0", sms = 132, l2_mib = 50 }
problem = { dtype = "e4m3", output = "bf16", layout = "nt", math = "fast", scales = "row", epilogue = "| acc , bias : PerColumn | acc + bias", indexed_rows = true, batch_invariant = true, shape = { m = 64, n = 64, k = 128, batch = "3..=4" } }
kernel = { arch = "sm90a", form = "cooperative", tile = "64x64x128", math = "fast", cluster = "1x1", stages = 4, split = false, order = "rows" }
parts = "stream"
generator = "0.1.0"
clock = "online"

[end]
"#;

const TUNED: Gemm = Gemm::new(12, 128, 1024, DType::F16, Layout::NT);

fn bake(tuning: &str) -> (KernelTable<tilebake_dispatch::Kernel>, Vec<String>) {
    let mut set = KernelSet::from_toml(MANIFEST, "").unwrap();
    set.tune(&Tuning::from_toml(&tuning.replace("0.1.0", GENERATOR), "t.toml").unwrap(), "t.toml");
    (set.leak::<Gemm>(), set.warnings().to_vec())
}

#[test]
fn the_first_format_is_read_and_written_back() {
    let spaced = format!("\u{feff}{}", FORMAT_1.replace('\n', " \r\n"));
    for text in [FORMAT_1, &spaced] {
        assert_eq!(Tuning::from_toml(text, "").unwrap().to_toml(), FORMAT_1);
    }
}

/// A kernel that cannot be built is kept, and with both keys it would be written as invalid TOML.
#[test]
fn a_key_has_any_letter_case_but_only_one_in_a_table() {
    let read = |to| Tuning::from_toml(&FORMAT_1.replace("stages = 3", to), "t");
    assert_eq!(read("Stages = 3").unwrap().to_toml(), FORMAT_1);
    let error = read("stages = 3, Stages = 4").unwrap_err().to_string();
    assert!(error.starts_with("t:7:") && error.contains("the same key as `stages`"), "{error}");
}

#[test]
fn an_entry_is_followed_only_where_it_holds() {
    let (table, warnings) = bake(FORMAT_1);
    assert_eq!((table.kernels.len(), table.tuned.len(), warnings.len()), (3, 1, 0));
    let pick = table.select(&Device::A100, &TUNED).unwrap();
    assert_eq!((pick.basis, pick.kernel.tile().m, pick.estimate.parts()), (Basis::Timed, 32, 4));
    assert_eq!(table.select(&Device::A100, &TUNED.mirrored()).unwrap().basis, Basis::Timed);
    let mut ranking = table.rank(&Device::A100, &TUNED).unwrap();
    let bases = [(); 4].map(|()| ranking.next_best().map(|pick| pick.basis));
    assert_eq!(bases, [Some(Basis::Timed), Some(Basis::Modelled), Some(Basis::Modelled), None]);

    let untuned = KernelTable::plain(&table.kernels[..2]);
    for (device, gemm) in [
        (Device::ORIN, TUNED),
        (Device::A100, TUNED.with_m(8)),
        (Device::A100, TUNED.with_m(17)),
        (Device::A100, TUNED.with_k(1022)),
        (Device::A100, TUNED.with_batch(2)),
        (Device::A100, TUNED.with_pitch(Operand::A, 1026)),
        (Device::A100, TUNED.with_workspace_limit(0)),
        (Device::A100, TUNED.with_split(Split::Parts(1))),
        (Device::A100, TUNED.with_batch_invariance(true)),
        (Device::A100, TUNED.with_sm_limit(50)),
    ] {
        let [own, modelled] = [table, untuned].map(|table| table.select(&device, &gemm).unwrap());
        assert_eq!(
            (own.basis, own.kernel.name()),
            (Basis::Modelled, modelled.kernel.name()),
            "{gemm:?}"
        );
    }
    assert!(table.select(&Device::A100, &TUNED.with_output(DType::F32)).is_err());
}

#[test]
fn a_set_s_workspace_holds_a_tuned_split_unless_that_is_vast() {
    for (n, basis) in [(128, Basis::Timed), (65536, Basis::Timed), (131_072, Basis::Modelled)] {
        let (table, _) = bake(&FORMAT_1.replace("n = 128", &format!("n = {n}")));
        let pick = table.select(&Device::A100, &TUNED.with_n(n)).unwrap();
        let room = table.workspace_bytes(&Device::A100);
        assert!(
            pick.basis == basis && pick.estimate.workspace_bytes() <= room && room <= 64 << 20,
            "{n}"
        );
    }
}

#[test]
fn a_kernel_that_cannot_be_built_is_a_warning_and_stays_in_the_file() {
    for (from, to, why) in [
        ("32x32x64", "512x512x256", "KiB of shared memory"),
        ("\"multistage\"", "\"warp-drive\"", "unknown form `warp-drive`"),
        ("band = 4", "band = 4, unroll = [2, { of = \"k\" }]", "unknown key `unroll`"),
        ("arch = \"sm80\"", "arch = \"sm89\"", "capability 8.0 does not run sm89"),
        ("warps = \"2x2\"", "math = \"tf32\", warps = \"2x2\"", "gives up precision"),
    ] {
        let text = FORMAT_1.replacen(from, to, 1);
        let (table, warnings) = bake(&text);
        assert!(table.tuned.is_empty() && warnings.len() == 1, "{warnings:?}");
        assert!(
            warnings[0].starts_with("t.toml:7: this entry is left out")
                && warnings[0].contains(why),
            "{warnings:?}"
        );
        assert_eq!(Tuning::from_toml(&text, "").unwrap().to_toml(), text);
    }
}

#[test]
fn another_generator_s_entry_and_a_simulated_one_are_baked_with_a_warning() {
    for (from, to, basis, why) in [
        ("0.1.0", "0.0.1", Basis::Timed, "won under another generator"),
        ("offline", "simulated", Basis::Simulated, "had a simulated clock"),
    ] {
        let (table, warnings) = bake(&FORMAT_1.replace(from, to));
        assert_eq!(table.select(&Device::A100, &TUNED).unwrap().basis, basis);
        assert!(warnings.len() == 1 && warnings[0].contains(why), "{warnings:?}");
    }
}

#[test]
fn a_simulated_entry_has_no_time_and_never_replaces_a_timed_one() {
    let read = |text: &str| Tuning::from_toml(text, "").unwrap();
    let (mut timed, mut simulated) =
        (read(FORMAT_1), read(&FORMAT_1.replace("offline", "simulated")));
    assert!(!simulated.to_toml().contains("time_us"));
    simulated.records::<Gemm>().cloned().for_each(|record| timed.insert(record));
    timed.records::<Gemm>().cloned().for_each(|record| simulated.insert(record));
    assert_eq!([timed.to_toml(), simulated.to_toml()], [FORMAT_1; 2]);
}

#[test]
fn a_damaged_file_is_an_error_with_its_line() {
    for (from, to, message) in [
        ("format = 1", "format = 2", "t.toml:2:10: format 2 is from a later tilebake"),
        ("format = 1", "", "t.toml:1:1: `format` is missing"),
        ("sms = 108", "sms = 0", "t.toml:5:66: expected `sms` to be a whole number"),
        ("\"8.0\"", "\"8.10\"", "t.toml:5:53: expected a compute capability"),
        ("n = 128", "n = \"1..=128\"", "t.toml:6:67: a tuned problem has one n and one k"),
        ("parts = 4", "parts = 0", "t.toml:8:9: expected `parts` to be"),
        ("parts = 4", "<<<<<<< HEAD", "t.toml:8:"),
        ("clock = \"offline\"\n", "", "t.toml:4:1: `clock` is missing"),
        ("time_us", "time", "t.toml:11:1: unknown key `time`"),
    ] {
        let error =
            Tuning::from_toml(&FORMAT_1.replacen(from, to, 1), "t.toml").unwrap_err().to_string();
        assert!(error.starts_with(message), "{error}");
    }
    for end in 0..FORMAT_1.trim_end().len() {
        assert!(
            Tuning::from_toml(&FORMAT_1[..end], "t.toml")
                .is_err_and(|error| error.to_string().starts_with("t.toml:"))
        );
    }
    let misplaced =
        KernelSet::from_toml(&format!("{MANIFEST}\ntuning = 't.toml'"), "k.toml").unwrap_err();
    assert!(misplaced.to_string().starts_with("k.toml:5:1: `tuning` is for the whole manifest"));
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn no_slip_in_the_file_causes_a_panic(at in 0..FORMAT_1.len(), slip in "[0-9a-z\"=,{}\n]?") {
        let text = [&FORMAT_1[..at], &slip, &FORMAT_1[at + 1..]].concat();
        match Tuning::from_toml(&text, "t.toml") {
            Ok(tuning) => {
                KernelSet::from_toml(MANIFEST, "").unwrap().tune(&tuning, "");
                prop_assert_eq!(Tuning::from_toml(&tuning.to_toml(), "").unwrap().to_toml(), tuning.to_toml());
            }
            Err(error) => prop_assert!(error.to_string().starts_with("t.toml:")),
        }
    }
}
