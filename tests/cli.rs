//! The `tilebake` command, as a user runs it.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;
use tilebake_cli::stock;

/// Whether it succeeded, and all that it printed.
fn tilebake(folder: &TempDir, arguments: &str) -> (bool, String) {
    let output = Command::new(env!("CARGO_BIN_EXE_tilebake"))
        .args(arguments.split_whitespace())
        .current_dir(folder)
        .output()
        .unwrap();
    assert!(matches!(output.status.code(), Some(0..=2)), "{output:?}");
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

fn folder(files: &[(&str, &str)]) -> TempDir {
    let folder = TempDir::new().unwrap();
    files.iter().for_each(|(name, text)| fs::write(folder.path().join(name), text).unwrap());
    folder
}

#[test]
fn the_bare_command_runs_the_projection_and_says_where() {
    let (ok, text) = tilebake(&folder(&[]), "");
    assert!(ok, "{text}");
    assert!(
        text.contains("Device   the emulator, playing h100") || text.contains("Device   cuda:0")
    );
    assert!(
        text.contains("8x4096x4096 bf16 nt") && text.contains("passed: 32768 outputs"),
        "{text}"
    );
}

#[test]
fn emit_writes_the_text_that_was_baked() {
    let folder = folder(&[]);
    assert!(
        tilebake(&folder, "emit --out plain").0
            && tilebake(&folder, "emit --out noted --annotate").0
    );
    assert_eq!(
        fs::read_dir(folder.path().join("plain")).unwrap().count(),
        stock::SET.kernels().len()
    );
    for kernel in stock::SET.kernels() {
        let read = |dir| {
            fs::read_to_string(folder.path().join(format!("{dir}/{}.ptx", kernel.name()))).unwrap()
        };
        assert!(read("plain") == kernel.ptx() && kernel.ptx().is_ascii(), "{}", kernel.name());
        let noted = read("noted");
        assert!(
            noted.lines().map(|line| line.split(" // ").next().unwrap()).eq(kernel.ptx().lines())
        );
        let barrier = noted.lines().find(|line| line.contains("bar.sync")).unwrap();
        assert!(barrier.contains("// gemm/sm80/ring.rs:"), "{barrier}");
    }
}

#[test]
fn emit_takes_a_manifest() {
    let manifest =
        "arch = 'sm89'\n[[gemm]]\nname = 'one'\nlayouts = 'tn'\ntiles = '64x64x32'\nstages = 3\n";
    let folder =
        folder(&[("good.toml", manifest), ("bad.toml", &manifest.replace("stages", "stage"))]);
    assert!(tilebake(&folder, "emit good.toml --out ptx").0);
    let ptx =
        fs::read_to_string(folder.path().join("ptx/one_sm89_f16_tn_64x64x32_s3.ptx")).unwrap();
    assert!(ptx.contains(".version 7.8\n.target sm_89\n"));

    let (ok, text) = tilebake(&folder, "emit bad.toml --out none");
    assert!(
        !ok && text.starts_with("error: bad.toml:6:1: unknown key `stage`; did you mean `stages`?")
    );
    assert!(!folder.path().join("none").exists());
}

#[test]
fn explain_gives_the_pick_and_its_rivals() {
    let (ok, text) =
        tilebake(&folder(&[]), "explain 8x4096x4096 --dtype bf16 --layout nt --device l4 --json");
    assert!(ok, "{text}");
    let report: Value = serde_json::from_str(&text).unwrap();
    assert_eq!(report["kernel"], "decode_sm80_bf16_nt_16x32x128_s5");
    assert_eq!((&report["tile"], &report["blocks"]), (&json!([16, 32, 128]), &json!(128)));
    assert_eq!(report["candidates"].as_array().unwrap().len(), 4);
    assert_eq!(report["candidates"][0]["kernel"], report["kernel"]);
    assert_eq!(report["passed_over"][0]["kernel"], "large_sm80_bf16_nt_128x256x64_s3");
}

#[test]
fn verify_runs_the_battery() {
    let (ok, text) = tilebake(&folder(&[]), "verify --device orin --kernel bf16_nt_16x32");
    assert!(ok && text.starts_with("Verifying on the emulator, playing orin\n"), "{text}");
    let cases = tilebake_cli::check::battery(stock::SET.kernels()[0]).len();
    assert!(text.ends_with(&format!("\n{cases} passed, 0 failed\n")), "{text}");
}

#[test]
fn verify_runs_a_list_of_shapes_and_samples_the_large() {
    let list = "name,m,n,k,dtype,layout\nodd,7,33,129,f16,tn\nlarge,2000,2000,1024,bf16,nn\nfp8,8,8,8,e4m3,nt\n";
    let (ok, text) =
        tilebake(&folder(&[("shapes.csv", list)]), "verify --shapes shapes.csv --device a100");
    assert!(ok && text.ends_with("1 skipped\n2 passed, 0 failed\n"), "{text}");
    assert!(text.contains("231 outputs compared") && text.contains("blocks run"), "{text}");
}

#[test]
fn a_failure_names_its_cause() {
    let folder = folder(&[
        ("huge.csv", "m,n,k\n3000000000,8,8\n2000000000,8,2000000000\n"),
        ("bad.csv", "m,n,k\n8,8,8\n8,eight,8\n"),
        ("file", ""),
    ]);
    for (arguments, cause) in [
        ("--device t4", "tilebake's kernels need sm80 or later"),
        ("--device cpu", "there are no CPU kernels"),
        ("--device h101", "cuda:N for a GPU"),
        ("--device cuda:4096", "error: "),
        ("emit none.toml --out ptx", "cannot read the manifest `none.toml`"),
        ("emit --out file", "cannot create the folder `file`"),
        ("explain 8x4096", "three whole numbers"),
        ("explain 8x8x8 --dtype f32 --device h100", "no kernel fits 8x8x8 f32 nt on h100"),
        ("explain 8x8x9999999999 --device h100", "at most 2147483647"),
        ("verify --device t4", "nothing could be checked"),
        ("verify --device a100 --kernel nonesuch", "no stock kernel has `nonesuch`"),
        ("verify --device a100 --shapes none.csv", "cannot read `none.csv`"),
        ("verify --device a100 --shapes bad.csv", "bad.csv: line 3: n is `eight`"),
        ("verify --device a100 --shapes huge.csv", "0 passed, 2 failed"),
    ] {
        let (ok, text) = tilebake(&folder, arguments);
        assert!(!ok && text.contains(cause), "{arguments}: {text}");
    }
}
