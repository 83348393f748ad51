//! `tilebake spmv`, on the emulator.

use std::collections::HashMap;
use std::fs;
use std::io::{Write, stderr};
use std::path::Path;

use clap::Parser;
use serde_json::{Value, json};
use tempfile::TempDir;
use tilebake::{DType, Spmv};
use tilebake_cli::commands::Cli;
use tilebake_cli::harness::bench::Bench;
use tilebake_cli::target::Scale;
use tilebake_cli::target::Target;
use tilebake_cli::{matrices, stock};
use tilebake_emulator::{Device, Model};
use tilebake_host::sparse::generate::Structure;

/// [2 -1 0; -1 0 0.5; 0 0.5 4], so that with x = [-3 -2 -1], y = [-4 2.5 -5].
const SYMMETRIC: &str = "coordinate real symmetric\n3 3 4\n1 1 2\n2 1 -1\n3 2 .5\n3 3 4";

fn spmv(file: &Path, options: &str) -> Result<String, String> {
    let start = ["tilebake", "--device", "h100", "spmv", file.to_str().unwrap()];
    let cli = Cli::try_parse_from(start.into_iter().chain(options.split_whitespace()));
    let mut out = Vec::new();
    cli.map_err(|error| error.to_string())?.run(&mut out).map_err(|error| format!("{error:#}"))?;
    Ok(String::from_utf8(out).unwrap())
}

struct Files(TempDir);

impl Files {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn write(&self, name: &str, text: &str) -> String {
        let path = self.0.path().join(name);
        fs::write(&path, format!("%%MatrixMarket matrix {text}\n")).unwrap();
        path.to_str().unwrap().to_owned()
    }

    fn run(&self, matrix: &str, options: &str) -> Result<String, String> {
        spmv(self.write("a.mtx", matrix).as_ref(), options)
    }

    fn json(&self, matrix: &str, options: &str) -> Value {
        serde_json::from_str(&self.run(matrix, &format!("{options} --json")).unwrap()).unwrap()
    }
}

#[test]
fn it_reports_the_product_and_the_plan_and_no_time() {
    let files = Files::new();
    let found = files.json(SYMMETRIC, "--storage FP16 --algorithm vector --lanes 8");
    let expected = json!({
        "file": "a.mtx", "rows": 3, "cols": 3, "nnz": 6, "sum_y": -6.5, "max_abs_value": 4.0,
        "overflows_f16": false, "storage": "f16", "compute": "f32", "algorithm": "vector", "lanes": 8,
        "flushed": 0, "max_error": 0.0, "time_us": null, "gflops": null, "gb_per_s": null,
    });
    for (key, value) in expected.as_object().unwrap() {
        assert_eq!(found.get(key), Some(value), "{key}");
    }
    assert!((found["norm2_y"].as_f64().unwrap() - 47.25_f64.sqrt()).abs() < 1e-14);

    let text = files.run(SYMMETRIC, "--algorithm auto").unwrap();
    for part in ["3 by 3, with 6 entries", "f64 values", "playing h100", "sum -6.5", "not measured"]
    {
        assert!(text.contains(part), "{part}: {text}");
    }
}

#[test]
fn x_can_come_from_a_file_and_y_go_to_one() {
    let files = Files::new();
    let y = files.write("y.mtx", "");
    for x in ["array real general\n3 1\n1\n0\n8", "coordinate real general\n1 3 2\n1 3 8\n1 1 1"] {
        let x = files.write("x.mtx", x);
        files.run(SYMMETRIC, &format!("--x {x} --out {y}")).unwrap();
        assert_eq!(matrices::read(&y).unwrap().values, [2.0, 3.0, 32.0]);
        assert!(
            files.run(SYMMETRIC, &format!("--x {x} --out {x}")).unwrap_err().contains("an input")
        );
    }
    let error = files.run("coordinate real general\n3 4 0", &format!("--x {y}")).unwrap_err();
    assert!(error.contains("x must be 4 by 1"), "{error}");
}

#[test]
fn an_empty_matrix_gives_zeros() {
    for sizes in ["0 0 0", "4 4 0", "3 0 0", "0 3 0"] {
        let found = Files::new().json(&format!("coordinate real general\n{sizes}"), "");
        assert_eq!([&found["nnz"], &found["norm2_y"]], [&json!(0), &json!(0.0)]);
    }
}

#[test]
fn what_a_type_cannot_hold_is_reported() {
    let (files, pair) = (Files::new(), |a, b| format!("array real general\n1 2\n{a}\n{b}"));
    let tiny = files.run(&pair("1e-9", "65519"), "--storage f16").unwrap();
    assert!(tiny.contains("Flushed  1 of the values"), "{tiny}");
    assert_eq!(files.json(&pair("1", "65519"), "")["overflows_f16"], false);
    assert_eq!(files.json(&pair("1", "-65520"), "")["overflows_f16"], true);
    for (values, options, cause) in [
        (
            pair("1e5", "-65520"),
            "--storage f16",
            "2 of the values would overflow f16; store them as",
        ),
        (pair("3e38", "1"), "--storage f32", "row 1 overflows f32; use --compute f64"),
        (pair("1e308", "1"), "", "row 1 overflows f64; scale"),
    ] {
        let error = files.run(&values, options).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_bad_request_names_its_cause() {
    for (matrix, options, cause) in [
        (SYMMETRIC, "--storage i8", "use f16, bf16, f32, f64"),
        (SYMMETRIC, "--compute f16", "use f32, f64"),
        (SYMMETRIC, "--algorithm merge", "use auto, scalar"),
        (SYMMETRIC, "--lanes 3", "one of [1, 2, 4, 8, 16, 32]"),
        (SYMMETRIC, "--algorithm balanced --lanes 4", "leave out --lanes"),
        ("coordinate real general\n2 2 1\n0 1 1", "", "a.mtx: line 3: the row is 0"),
    ] {
        let error = Files::new().run(matrix, options).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
    assert!(spmv("absent.mtx".as_ref(), "").unwrap_err().contains("cannot read `absent.mtx`"));
}

#[test]
fn the_timing_replays_the_product_and_reads_no_clock_in_a_rehearsal() {
    let target = Target::emulate(Device::builder(Model::H100).install().unwrap()).unwrap();
    let (matrix, stream) = (Structure::Even.generate(40, 1), target.context.default_stream());
    let (gpu, spmv) =
        (stock::SET.load(&target.context).unwrap(), Spmv::new(DType::F16, DType::F32));
    let plan = gpu.plan_spmv(spmv, &stream, &matrix.csr().unwrap()).unwrap();
    let bench = Bench::new(&target, Scale::Rehearsal).unwrap();
    let timing = tilebake_cli::ops::spmv::time(&bench, matrix.into(), &plan, &[1.0; 10]).unwrap();
    assert!(timing.microseconds.is_nan());
    // One to warm up, and a graph of two both untimed and timed.
    assert_eq!(target.emulated.unwrap().take_counters().launches(), 5);
}

/// The matrices are not ours to keep, so this needs a folder of them beside the checkout.
#[test]
fn published_matrices_match_their_expected_figures_through_every_kernel() {
    let folder = Path::new("../shared/workloads/matrices");
    if !folder.exists() {
        // The test harness would swallow `eprintln!`.
        return writeln!(stderr(), "SKIPPED: there is no {}", folder.display()).unwrap();
    }
    let mut expected = csv::Reader::from_path(folder.join("expected.csv")).unwrap();
    let rows: Vec<HashMap<String, String>> = expected.deserialize().map(Result::unwrap).collect();
    assert!(!rows.is_empty() && !stock::SET.spmv_kernels().is_empty());
    for (row, kernel) in rows
        .iter()
        .flat_map(|row| stock::SET.spmv_kernels().iter().map(move |kernel| (row, kernel)))
    {
        let (storage, compute, algorithm) =
            (kernel.storage(), kernel.compute(), kernel.algorithm());
        let lanes = kernel.lanes().map(|lanes| format!("--lanes {lanes}")).unwrap_or_default();
        let device = if kernel.arch() == tilebake::Arch::Sm75 { "a100" } else { "h100" };
        let options = format!(
            "--device {device} --json --storage {storage} --compute {compute} --algorithm {algorithm} {lanes}"
        );
        let (outcome, overflows) =
            (spmv(&folder.join(&row["file"]), &options), row["overflows_f16"] == "yes");
        if overflows && storage == DType::F16 {
            assert!(outcome.unwrap_err().contains("of the values would overflow f16"));
            continue;
        }
        let found: Value = serde_json::from_str(&outcome.unwrap()).unwrap();
        assert_eq!(
            (&found["kernel"], &found["overflows_f16"]),
            (&json!(kernel.name()), &json!(overflows))
        );
        let (wanted, own) = (
            |key: &str| row[key].parse::<f64>().unwrap(),
            |key: &str| found[key].as_f64().unwrap(),
        );
        for key in ["rows", "cols", "nnz"] {
            assert_eq!(own(key), wanted(key), "{key} in {found}");
        }
        // Each element of y is within the bound, and the expected figures were rounded too.
        let (bound, rounding) = (own("error_bound"), 1e-13 * wanted("norm2_y"));
        for (key, allowed) in [
            ("sum_y", wanted("rows") * bound + rounding),
            ("norm2_y", wanted("rows").sqrt() * bound + rounding),
            ("max_abs_value", f64::EPSILON * wanted("max_abs_value")),
        ] {
            assert!((own(key) - wanted(key)).abs() <= allowed, "{key} in {found}");
        }
    }
}
