//! The CPU target: its epilogues against the independent evaluator, its declarations and its commands.
//!
//! The kernels' own battery is in `cpu/tests`.

use std::fs;
use std::process::Command;

use tempfile::TempDir;
use tilebake::cpu::Isa;
use tilebake::{DType, Gemm, Math};
use tilebake_build::internal::KernelSet;
use tilebake_cli::ops::gemm::{Case, Elements, Fill, cpu};

#[tilebake::gemm_kernels(manifest = "tests/cpu.toml")]
mod kernels {}

const SPECIAL: [f64; 17] = [
    0.0,
    0.499_999_97,
    0.5,
    1.0,
    2.5,
    3.0,
    14.0,
    33.0,
    87.0,
    88.5,
    104.0,
    709.5,
    2_147_483_648.0,
    f32::MAX as f64,
    f64::MAX,
    f64::INFINITY,
    f64::NAN,
];

fn special(place: usize) -> f64 {
    SPECIAL[place / 2 % SPECIAL.len()] * [1.0, -1.0][place % 2]
}

/// From -1 to 1, and different at each place.
fn noise(i: usize, j: usize) -> f64 {
    2.0 * fastrand::Rng::with_seed((i * 4096 + j) as u64).fork().f64() - 1.0
}

#[test]
fn every_function_is_within_its_bound() {
    let modest: Elements = |i, j| 4.0 * noise(i, j + 99);
    let sweeps: [(_, usize, Elements, Elements); 5] = [
        ("up to 6", 256, |i, j| 6.0 * noise(i, j), modest),
        ("up to 1", 128, noise, modest),
        ("as far as exp goes", 256, |i, j| 110.0 * noise(i, j), |i, j| 40.0 * noise(i, j + 99)),
        (
            "all magnitudes",
            256,
            |i, j| (145.0 * noise(i, j)).exp2().copysign(noise(i, j + 50)),
            modest,
        ),
        (
            "special values",
            (2 * SPECIAL.len()).pow(2),
            |i, _| special(i),
            |i, _| special(i / (2 * SPECIAL.len())),
        ),
    ];
    let best = kernels::CPU_SET.load();
    // Both are compiled from the same text.
    for (cpu, sweeps) in
        [(best.clone(), &sweeps[..]), (best.with_isa(Isa::Portable).unwrap(), &sweeps[..1])]
    {
        for signature in tilebake::cpu::__private::signatures(&kernels::CPU_SET) {
            let functions = signature.epilogue.source().matches("else").count() + 1;
            for &(name, rows, x, y) in sweeps {
                let gemm = signature.product([rows, functions, 0]);
                let operand = |name| gemm.epilogue().operand(name).unwrap();
                let case = Case::new(name, gemm, Fill::Ones)
                    .holding(operand("x"), x)
                    .holding(operand("y"), y);
                let outcome = cpu::run(&cpu.plan(gemm).unwrap(), &case);
                let verdict = outcome
                    .unwrap_or_else(|error| panic!("{gemm}, {name}, {}: {error:#}", cpu.isa()));
                assert_eq!(verdict.compared, rows * functions);
            }
        }
    }
}

#[test]
fn one_manifest_serves_both_kinds_of_target() {
    let bake = |arch: &str| {
        let manifest =
            format!("arch = {arch}\n[[gemm]]\nlayouts = 'nt'\n[[spmv]]\narch = 'sm80'\n");
        let set = KernelSet::from_toml(&manifest, "").unwrap();
        (set.ptx(false).collect::<Vec<_>>(), set.cpu_rust())
    };
    let [gpu, cpu, both] = ["'sm80'", "'CPU'", "['cpu', 'sm80']"].map(bake);
    assert!(gpu.1.is_none() && cpu.1.is_some() && cpu.0.len() < gpu.0.len());
    assert!(both == (gpu.0, cpu.1));
}

#[test]
fn a_cpu_table_adds_to_the_cpus_kernels_alone() {
    let entry = "[[gemm]]\nname = 'a'\ndtype = 'bf16'\nlayouts = 'nt'\nweights = ['bf16', 'q4_0']\ntiles = '64x64x64'";
    let bake = |table: &str| {
        let manifest = format!("arch = ['sm80', 'cpu']\n{entry}\n{table}\n");
        KernelSet::from_toml(&manifest, "").unwrap()
    };
    let [plain, both] = ["", "cpu = { output = 'f32', math = 'int8' }"].map(bake);
    assert!(plain.ptx(false).eq(both.ptx(false)));
    let kinds = |set: &KernelSet| {
        let all = set.declared::<Gemm>().cpu_configs().iter();
        Vec::from_iter(all.map(|own| (own.output, own.math, own.weights.is_some())))
    };
    let added = [(DType::F32, Math::Full, false), (DType::F32, Math::Int8, true)];
    assert_eq!(kinds(&both), [&kinds(&plain)[..], &added].concat());
}

#[test]
fn what_the_cpu_lacks_is_a_mistake_in_the_manifest() {
    for (entry, cause) in [
        ("[[gemm]]\ndtype = 'i8'", "3:9: cpu has no i8"),
        ("[[gemm]]\narch = ['sm90', 'cpu']\ndtype = 'e4m3'", "4:9: cpu has no e4m3"),
        ("[[gemm]]\nepilogue = '|acc, x: Matrix<e5m2>| acc + x'", "3:12: cpu has no e5m2"),
        ("[[gemm]]\ntiles = '64x64x32'", "3:9: `tiles` is for GPUs"),
        ("[[gemm]]\narch = ['sm80', 'cpu']\noutput = 'bf16'", "f16 inputs cannot give bf16 output"),
        ("[[gemm]]\narch = ['cpu', 'CPU']", "already lists this value"),
        ("[[gemm]]\narch = 'cpus'", "did you mean `cpu`?"),
        ("[[gemm]]\nmath = 'int8'", "3:8: int8 math is for quantised weights"),
        (
            "[[gemm]]\narch = ['sm80', 'cpu']\nweights = 'q4_0'\nmath = 'int8'",
            "5:8: int8 math is for the CPU",
        ),
        ("[[gemm]]\narch = 'sm80'\ncpu = { dtype = 'f32' }", "4:7: `cpu` is for an entry that has"),
        ("[[gemm]]\ncpu = 'f32'", "3:7: expected a table with keys such as `dtype`"),
        ("[[gemm]]\ncpu = { dtype = 'i8' }", "3:17: cpu has no i8"),
        ("[[transform]]\ncpu = { math = 'int8' }", "3:9: unknown key `math`"),
        ("[[gemm]]\nname = 'cpu_set'", "is taken by the table, `CPU_SET`"),
        ("[[spmv]]\nlanes = 4", "3:9: `lanes` is for GPUs"),
        ("[[transform]]\nexpression = '|x| x'\nthreads = 64", "4:11: `threads` is for GPUs"),
        ("[[transform]]\nexpression = '|x| x'\ndtype = 'e4m3'", "4:9: cpu has no e4m3"),
        (
            &format!("[[transform]]\nexpression = '|x| x{}'", " + row_sum(x)".repeat(17)),
            "has 17 reductions",
        ),
    ] {
        let error = KernelSet::from_toml(&format!("arch = 'cpu'\n{entry}\n"), "").unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
}

#[test]
fn each_feature_leaves_out_the_others_code() {
    let tree = |features: &[&str]| {
        let output = Command::new(env!("CARGO"))
            .args([
                "tree",
                "--offline",
                "--package=tilebake",
                "--edges=normal",
                "--format={p} [{f}]",
            ])
            .args(features)
            .output()
            .unwrap();
        assert!(output.status.success(), "{output:?}");
        let tree = String::from_utf8(output.stdout).unwrap();
        ["cudarc", "tilebake-cpu", "[cpu]"].map(|word| tree.contains(word))
    };
    assert_eq!(tree(&[]), [true, false, false]);
    assert_eq!(tree(&["--no-default-features", "--features=cpu,macros"]), [false, true, true]);
}

const SHAPES: &str = "suite,name,m,n,k,batch,dtype,layout\n\
                      one,row,1,300,200,1,bf16,nt\none,\"=tall\",70,9,33,3,f64,tn\ntwo,bytes,8,8,8,1,i8,nt\n";

/// Whether it succeeded, all that it printed, and its folder.
fn tilebake(arguments: &str) -> (bool, String, TempDir) {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("shapes.csv"), SHAPES).unwrap();
    fs::write(
        folder.path().join("huge.csv"),
        "m,n,k,dtype\n3000000000,8,8,f32\n99999,99999,8,f32\n",
    )
    .unwrap();
    let quantised = "m,n,k,dtype,weights,math\n3,40,512,f32,q4_k,int8\n";
    fs::write(folder.path().join("quantised.csv"), quantised).unwrap();
    fs::write(folder.path().join("small.csv"), "m,n,k,dtype\n65,9,9,f32\n").unwrap();
    let output = Command::new(env!("CARGO_BIN_EXE_tilebake"))
        .args(arguments.split_whitespace())
        .env("TILEBAKE_OPENBLAS", "none.so")
        .current_dir(&folder)
        .output()
        .unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    (output.status.success(), text, folder)
}

#[test]
fn the_commands_take_the_cpu() {
    for (arguments, succeeds, words) in [
        ("verify --device cpu --kernel bf16_f32_nt_swiglu", true, "passed, 0 failed"),
        ("verify --device cpu --kernel f64_f64_tn", true, "passed, 0 failed"),
        ("verify --device cpu --kernel q5_k_int8", true, "passed, 0 failed"),
        ("verify --device cpu --kernel nvfp4_full", true, "passed, 0 failed"),
        ("verify --device cpu --kernel attention_bf16_8x1", true, "passed, 0 failed"),
        ("verify --device cpu --kernel rms_norm", true, "passed, 0 failed"),
        ("verify --device cpu --kernel spmv_f16_f32", true, "passed, 0 failed"),
        ("bench attention --device cpu --threads 2 --rehearse", true, "rehearsed"),
        ("bench transform --device cpu --threads 2 --rehearse", true, "rehearsed"),
        ("bench routing --device cpu --threads 2 --only mxfp4-t64 --rehearse", true, "rehearsed"),
        ("bench spmv --device cpu --threads 2 --rehearse", true, "rehearsed"),
        ("verify --device cpu --shapes shapes.csv", true, "1 skipped\n2 passed, 0 failed"),
        ("verify --device cpu --shapes huge.csv", false, "0 passed, 2 failed"),
        ("verify --device cpu --kernel nonesuch", false, "no stock kernel has `nonesuch`"),
        ("explain 1x4096x4096 --dtype bf16 --device cpu", true, "Pick     dot "),
        ("explain 8x8x8 --dtype i8 --device cpu", false, "the CPU has f32, f64, bf16 and f16"),
        ("bench --device cpu --shapes huge.csv --threads 1", false, "2 of the benchmarks failed"),
        ("bench --device cpu --shapes shapes.csv --threads 0", false, "0 is not in 1..=1024"),
        (
            "bench --device a100 --shapes shapes.csv --threads 2",
            false,
            "--threads is for --device cpu",
        ),
    ] {
        let (ok, text, _) = tilebake(arguments);
        assert!(ok == succeeds && text.contains(words), "{arguments}: {text}");
    }
}

fn bench(arguments: &str) -> (String, Vec<std::collections::HashMap<String, String>>) {
    let (ok, text, folder) = tilebake(&format!("bench --device cpu --out out.csv {arguments}"));
    assert!(ok, "{text}");
    let mut file = csv::Reader::from_path(folder.path().join("out.csv")).unwrap();
    (text, file.deserialize().map(Result::unwrap).collect())
}

#[test]
fn a_rehearsal_checks_each_contender_and_gives_no_figure() {
    let (text, rows) = bench("--shapes shapes.csv --threads 2 --rehearse");
    assert!(text.contains("Without OpenBLAS: cannot load TILEBAKE_OPENBLAS, `none.so`"), "{text}");
    assert_eq!(Vec::from_iter(rows.iter().map(|row| &*row["name"])), ["row", "'=tall", "bytes"]);
    assert!(rows.iter().all(|row| row["time_us"].is_empty() && row["speedup"].is_empty()));
    let peers = if cfg!(feature = "gemm") { ", gemm crate" } else { "" };
    assert_eq!(rows[1]["note"], format!("rehearsed: tilebake{peers}"));
    assert!(rows[2]["note"].starts_with("skipped: no CPU kernel"));
}

#[test]
fn quantised_weights_are_rehearsed_beside_ggml_where_there_is_one() {
    let (text, rows) = bench("--shapes quantised.csv --threads 2 --rehearse");
    assert_eq!([&*rows[0]["weights"], &*rows[0]["math"]], ["q4_k", "int8"]);
    if std::env::var_os("TILEBAKE_GGML").is_some() {
        assert!(rows[0]["note"].starts_with("rehearsed: tilebake, ggml CPU"), "{text}");
    } else {
        assert!(text.contains("Without ggml: set TILEBAKE_GGML"), "{text}");
        assert_eq!(rows[0]["note"], "rehearsed: tilebake");
        eprintln!("SKIPPED: ggml's half, since TILEBAKE_GGML is not set");
    }
}

/// Nothing here depends on how fast anything was.
#[test]
fn a_row_of_figures_agrees_with_itself() {
    let (_, rows) = bench("--shapes small.csv --threads 1");
    let figure = |column: &str| rows[0][column].parse::<f64>().ok();
    let time = figure("time_us").unwrap();
    assert_eq!(figure("gflops"), Some(2.0 * 65.0 * 81.0 / time / 1e3));
    assert_eq!(figure("peer_us").is_some(), cfg!(feature = "gemm"));
    assert_eq!(figure("speedup"), figure("gemm_crate_us").map(|peer| peer / time));
    assert!(figure("peak_gb_per_s").unwrap() > 0.0 && figure("openblas_us").is_none());
}
