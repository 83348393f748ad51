//! `tilebake report`, on made-up results in a scratch folder.

use std::fs;
use std::path::Path;

use clap::Parser;
use tempfile::TempDir;
use tilebake::{Device, Kernel, Pattern};
use tilebake_cli::commands::Cli;
use tilebake_cli::files::{from_cell, to_cell};
use tilebake_cli::harness::bench::Benchmark;
use tilebake_cli::measurements::{Origin, Row, folder_name, hash};
use tilebake_cli::report::{Report, overview};
use tilebake_cli::{ops, shapes, stock};

const SHAPES: &str = "suite,name,m,n,k\nthin,a,8,64,64\nthin,b,16,64,64\nthick,=<c>&|,512,64,64\nthick,d,900,64,64\n";
const TARGETS: &str = "
    [[target]]\nname = 'Thin'\ndevice = 'h100'\nrows = [{ suites = ['thin'] }]\ngeomean = 1.0
    [[target]]\nname = 'Thick'\ndevice = 'h100'\nrows = [{ m = [129, 600] }, { names = ['d'], weight_bytes = [8192, 8192] }]\ngeomean = 1.0\nfloor = 0.9
    [[target]]\nname = 'Elsewhere'\ndevice = 'a100'\nrows = [{ names = ['a'] }]\ngeomean = 1.0";
const BANDWIDTH_TARGETS: &str = "
    [[target]]\nname = 'Half'\ndevice = 'h100'\nrows = [{ suites = ['spmv'], dtypes = ['f16'] }]\ngeomean = 1.25
    [[target]]\nname = 'Skew'\ndevice = 'h100'\nrows = [{ suites = ['spmv'], names = ['full-row-f32'] }]\nfigure = 'even_share'\ngeomean = 0.8
    [[target]]\nname = 'Copy'\ndevice = 'h100'\nrows = [{ suites = ['transform'] }]\nfigure = 'copy_share'\ngeomean = 1.0";
const PAGE: &str = "before\n<!-- Written by `tilebake report --write` from here -->\nold\n<!-- to here. -->\nafter\n";

struct Checkout(TempDir);

impl Checkout {
    /// With a timing of each shape that has a speedup. `edit` sees each row first.
    fn new(speedups: [Option<f64>; 4], edit: impl Fn(&mut Row)) -> Self {
        let checkout = Self(TempDir::new().unwrap());
        checkout.write("benchmarks/shapes.csv", SHAPES);
        checkout.write("benchmarks/targets.toml", TARGETS);
        checkout.write("docs/performance.md", PAGE);
        let origin = Origin { folder: "h100".into(), gpu: "Made-up".into(), driver: "0".into() };
        let mut rows = csv::Writer::from_writer(Vec::new());
        for (shape, speedup) in shapes::parse(SHAPES)
            .unwrap()
            .iter()
            .zip(speedups)
            .filter(|(_, speedup)| speedup.is_some())
        {
            let kernel = stock::select(Device::H100, shape.gemm()).kernel();
            let mut row = Row {
                time_us: Some(10.0),
                spread: Some(0.02),
                speedup,
                kernel: kernel.name().into(),
                ptx_hash: hash(kernel.ptx()),
                peer: "a peer".into(),
                ..shape.row().on(&origin)
            };
            edit(&mut row);
            rows.serialize(row).unwrap();
        }
        checkout.write(
            "measurements/h100/gemm.csv",
            &String::from_utf8(rows.into_inner().unwrap()).unwrap(),
        );
        checkout
    }

    fn write(&self, file: &str, text: &str) {
        let path = self.0.path().join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    fn read(&self, file: &str) -> String {
        fs::read_to_string(self.0.path().join(file)).unwrap()
    }

    fn report(&self) -> Result<String, String> {
        let mut out = Vec::new();
        let cli = Cli::parse_from([
            "tilebake",
            "report",
            "--write",
            "--root",
            self.0.path().to_str().unwrap(),
        ]);
        cli.run(&mut out).map_err(|error| format!("{error:#}"))?;
        Ok(String::from_utf8(out).unwrap())
    }

    /// The name and state of each target, in the report's order.
    fn standings(&self) -> Vec<String> {
        let report = self.report().unwrap();
        let rows = report
            .lines()
            .filter(|line| line.contains("| geomean"))
            .map(|line| line.split(" | ").collect::<Vec<_>>());
        let standings: Vec<_> =
            rows.map(|cells| format!("{}: {}", &cells[0][2..], cells[2])).collect();
        assert!(!standings.is_empty(), "{report}");
        standings
    }
}

#[test]
fn targets_are_listed_worst_first() {
    let checkout = Checkout::new([Some(2.0), Some(0.72), Some(1.5), Some(0.81)], |_| {});
    assert_eq!(
        checkout.standings(),
        ["Thick: missed by 10.0%", "Elsewhere: unmeasured", "Thin: met"]
    );
    assert!(checkout.report().unwrap().contains("| 1.20 on 2 of 2 rows | b, 0.72 |"));
    let by_priority = Report::read(checkout.0.path()).unwrap().benchmarks_by_priority("h100");
    assert_eq!(by_priority[..5], [3, 2, 0, 1, 4]);

    let checkout = Checkout::new([Some(0.5), Some(0.5), Some(0.95), Some(0.95)], |_| {});
    assert_eq!(checkout.standings()[..2], ["Thin: missed by 50.0%", "Thick: missed by 5.0%"]);
}

#[test]
fn a_target_is_not_met_on_part_of_its_rows() {
    let checkout = Checkout::new([Some(2.0), None, Some(0.45), None], |_| {});
    assert_eq!(
        checkout.standings(),
        ["Thick: missed by 55.0%", "Elsewhere: unmeasured", "Thin: unmeasured"]
    );
}

#[test]
fn a_timing_of_other_ptx_or_another_shape_does_not_count() {
    let edits: [fn(&mut Row); 4] = [
        |row| row.ptx_hash = "0".repeat(16),
        |row| row.k += 1,
        |row| row.math = "fast".into(),
        |row| {
            let other =
                stock::SET.kernels().iter().find(|other| other.name() != row.kernel).unwrap();
            (row.kernel, row.ptx_hash) = (other.name().into(), hash(other.ptx()));
        },
    ];
    for edit in edits {
        let checkout = Checkout::new([Some(2.0); 4], edit);
        assert!(checkout.standings().iter().all(|standing| standing.ends_with("unmeasured")));
        assert!(checkout.report().unwrap().contains("4 of 4 shapes have no timing"));
    }
}

#[test]
fn a_row_that_the_peer_cannot_run_is_left_out_but_one_with_no_peer_is_wanting() {
    let without = |peer: &'static str| {
        let edit = |row: &mut Row| {
            if row.name == "b" {
                (row.speedup, row.peer) = (None, peer.into());
            }
        };
        Checkout::new([Some(2.0); 4], edit).standings()
    };
    assert!(without("a peer").contains(&"Thin: met".to_owned()));
    assert!(without("").contains(&"Thin: unmeasured".to_owned()));
}

#[test]
fn spmv_and_transforms_are_judged_by_their_own_figures_and_kernels() {
    let with = |edit: fn(&mut Row)| {
        let checkout = Checkout::new([None; 4], |_| {});
        checkout.write("benchmarks/targets.toml", BANDWIDTH_TARGETS);
        let origin = Origin { folder: "h100".into(), gpu: "Made-up".into(), driver: "0".into() };
        let (pattern, mut rows) =
            (Pattern::new(1 << 20, 1 << 20, 1 << 22), csv::Writer::from_writer(Vec::new()));
        for benchmark in ops::ALL.iter().flat_map(|operation| operation.benchmarks()) {
            let mut row = benchmark.row().on(&origin);
            row.set_pattern(pattern);
            let kernel = benchmark.stock_kernel(Device::H100, &row).unwrap().facts();
            row.set_kernel(kernel.name, kernel.ptx);
            (row.time_us, row.spread, row.peer) = (Some(10.0), Some(0.02), "a peer".into());
            (row.speedup, row.copy_share, row.even_share) = (Some(1.3), Some(0.9), Some(0.4));
            edit(&mut row);
            rows.serialize(row).unwrap();
        }
        let rows = String::from_utf8(rows.into_inner().unwrap()).unwrap();
        checkout.write("measurements/h100/spmv.csv", &rows);
        checkout
    };
    let checkout = with(|_| {});
    assert_eq!(
        checkout.standings(),
        ["Skew: missed by 50.0%", "Copy: missed by 10.0%", "Half: met"]
    );
    let report = checkout.report().unwrap();
    assert!(
        report.contains("| 1.30 on 3 of 3 rows |")
            && report.contains("| transform triad-f32 | triad")
    );

    let stale: [fn(&mut Row); 2] = [|row| row.ptx_hash = "0".into(), |row| row.size += 1];
    for edit in stale {
        assert!(with(edit).standings().iter().all(|standing| standing.ends_with("unmeasured")));
    }
    let of_another_kernel = with(|row| {
        let other =
            stock::SET.spmv_kernels().iter().find(|other| other.name() != row.kernel).unwrap();
        row.set_kernel(other.name(), other.ptx());
    });
    assert!(of_another_kernel.standings().iter().all(|standing| standing.ends_with("unmeasured")));
    assert!(with(|row| row.gpu = "emulated".into()).report().unwrap_err().contains("a rehearsal"));
}

#[test]
fn kernels_are_counted_by_state_and_only_failures_are_named() {
    let checkout = Checkout::new([None; 4], |_| {});
    let (mut kernels, specialised): (Vec<&Kernel>, Vec<_>) =
        stock::SET.kernels().iter().partition(|kernel| !kernel.is_specialised());
    kernels.retain(|kernel| kernel.can_split());
    kernels.insert(0, specialised[0]);
    let line = |index: usize, check, status, given: Option<&str>| {
        let hash = given.map_or_else(|| hash(kernels[index].ptx()), str::to_owned);
        format!("{},{check},{status},,{hash},Made-up,0\n", kernels[index].name())
    };
    let mut checks = "kernel,check,status,detail,ptx_hash,gpu,driver\n".to_owned();
    checks.extend(
        ["battery", "real-size", "races", "cubin"].map(|check| line(0, check, "passed", None)),
    );
    checks.extend([line(1, "battery", "passed", None), line(1, "wrap", "passed", Some("old"))]);
    checks.extend([line(2, "battery", "passed", None), line(2, "racecheck", "failed", None)]);
    checks.extend([line(3, "battery", "failed", Some("old")), line(4, "battery", "skipped", None)]);
    checkout.write("measurements/h100/checks.csv", &checks);

    let report = checkout.report().unwrap();
    let never_run = ops::kernels(stock::SET).len() - 4;
    let pending = "cubin: 1, races: 1, real-size: 1, streams: 1, tall: 1, wrap: 1";
    let counts = format!("| h100 | 2 | 1 | 1 | {never_run} | {pending} |\n");
    let failure = format!("\n- {} FAILED racecheck on h100.\n", kernels[2].name());
    assert!(report.ends_with(&(counts + &failure)), "{report}");
}

#[test]
fn the_overview_is_drawn_from_the_marked_tables_of_the_page() {
    let table =
        "| Case | Time | Gain |\n|---|---|---|\n| a & b | 9 | 4.00 (1.1) |\n| c | 7 | 2 |\n";
    let page = format!("{table}\n<!-- Chart \"Gain\" as: Ours -->\n\n{table}\n{table}{PAGE}");
    let checkout = Checkout::new([None; 4], |_| {});
    checkout.write("docs/performance.md", &page);
    checkout.report().unwrap();

    let svg = checkout.read("docs/overview.svg");
    let chart = roxmltree::Document::parse(&svg).unwrap();
    let texts = chart.descendants().filter(|node| node.has_tag_name("text"));
    let texts: Vec<_> = texts.skip(1).map(|node| node.text().unwrap()).collect();
    assert_eq!(texts, ["1", "2", "4", "Ours", "a & b", "4.00", "c", "2.00"]);
    assert!(svg.contains("M330.0 68H710.0") && svg.contains("M330.0 84H520.0"), "{svg}");

    for (right, wrong, error) in [
        ("\"Gain\"", "\"Loss\"", "line 6: no table with the column `Loss`"),
        (" as: ", " ", "line 6: expected <!-- Chart"),
        ("| 2 |", "| fast |", "line 6: the row `c` has no speedup"),
        ("| 2 |", "| -2 |", "line 6: the row `c` has no speedup"),
    ] {
        checkout.write("docs/performance.md", &page.replace(right, wrong));
        let refusal = checkout.report().unwrap_err();
        assert!(refusal.contains(error), "{refusal}");
        assert_eq!(checkout.read("docs/overview.svg"), svg);
    }
}

#[test]
fn the_page_and_chart_keep_names_as_text() {
    let checkout = Checkout::new([Some(2.0), Some(0.5), Some(1.5), Some(1.0)], |_| {});
    let report = checkout.report().unwrap();
    let page = checkout.read("docs/performance.md");
    assert!(
        page.starts_with("before\n") && page.ends_with("-->\nafter\n") && !page.contains("\nold\n")
    );
    assert!(
        page.contains(&report)
            && page.contains("(performance.svg)")
            && page.contains("| =\\<c>\\&\\| |")
    );
    assert!(checkout.read("measurements/h100/gemm.csv").contains(",'=<c>&|,"));

    let svg = checkout.read("docs/performance.svg");
    let chart = roxmltree::Document::parse(&svg).unwrap();
    assert!(chart.descendants().any(|node| node.text() == Some("h100: =<c>&|")));
    let bars = chart.descendants().filter(|node| node.has_attribute("stroke-width"));
    let ends: Vec<_> =
        bars.map(|bar| bar.attribute("d").unwrap().split_once('H').unwrap().1).collect();
    assert_eq!(ends, ["710.0", "330.0", "631.1", "520.0"]);

    fs::remove_dir_all(checkout.0.path().join("measurements")).unwrap();
    assert!(checkout.report().unwrap().starts_with("No kernel has run on a GPU"));
    assert!(!checkout.0.path().join("docs/performance.svg").exists());
}

#[test]
fn what_cannot_be_trusted_is_refused() {
    let refusal = |checkout: Checkout| {
        let error = checkout.report().unwrap_err();
        assert_eq!(checkout.read("docs/performance.md"), PAGE);
        error
    };
    let with_file = |file, text: &str| {
        let checkout = Checkout::new([Some(1.0); 4], |_| {});
        checkout.write(file, text);
        refusal(checkout)
    };
    assert!(
        refusal(Checkout::new([Some(1.0); 4], |row| row.gpu = "emulated".into()))
            .contains("holds a rehearsal")
    );
    assert!(refusal(Checkout::new([Some(0.0); 4], |_| {})).contains("a speedup of 0"));
    assert!(with_file("measurements/h100/gemm.csv", "suite,name\ns,a\n").contains("gemm.csv"));
    assert!(
        with_file("benchmarks/targets.toml", &TARGETS.replace("['thin']", "['tin']"))
            .contains("`Thin` covers no shape")
    );
    assert!(
        with_file("benchmarks/targets.toml", &TARGETS.replace("8192, 8192", "0, 8191"))
            .contains("one of the `rows` of `Thick` fits no shape")
    );
    assert!(
        with_file("benchmarks/targets.toml", &TARGETS.replace("floor", "flor"))
            .contains("unknown field `flor`")
    );
}

#[test]
fn cells_come_back_as_they_went() {
    for text in ["plain", "=1+1", "-2", "'quoted", "'=both", "@", "", "'"] {
        assert_eq!(from_cell(&to_cell(text)), text);
        assert!(!to_cell(text).starts_with(['=', '-', '@']));
    }
}

#[test]
fn a_folder_is_named_for_its_gpu() {
    for (gpu, sms, folder) in [
        ("NVIDIA H100 80GB HBM3", 132, "h100"),
        ("NVIDIA H100 PCIe", 114, "h100-pcie"),
        ("NVIDIA A100-SXM4-80GB", 108, "a100"),
        ("NVIDIA GeForce RTX 5090", 170, "rtx5090"),
        ("NVIDIA L40", 142, "l40"),
    ] {
        assert_eq!(folder_name(gpu, sms), folder);
    }
}

#[test]
fn our_own_page_is_up_to_date() {
    let report = Report::read(Path::new(".")).unwrap().to_string();
    let page = fs::read_to_string("docs/performance.md").unwrap();
    assert!(page.contains(&report), "run `cargo run -- report --write`");
    let is_drawn = overview::chart(&page).unwrap() == fs::read_to_string("docs/overview.svg").ok();
    assert!(is_drawn, "run `cargo run -- report --write`");
    let unmeasured = |text: &str| text.contains("No kernel has run on a GPU");
    assert_eq!(unmeasured(&fs::read_to_string("README.md").unwrap()), unmeasured(&report));
}

#[test]
fn the_model_is_set_beside_published_times_and_says_that_it_is_one() {
    let modelled = |m| {
        let gemm = tilebake::Gemm::new(m, 4096, 4096, tilebake::DType::Bf16, tilebake::Layout::NT);
        tilebake_cli::stock::select(tilebake::Device::H100, gemm).estimate().microseconds()
    };
    let folder = tempfile::tempdir().unwrap();
    let against = |rows: &str| {
        std::fs::write(folder.path().join("times.csv"), format!("m,n,k,us\n{rows}")).unwrap();
        let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_tilebake"));
        command.args(["report", "--device", "h100", "--against", "times.csv"]);
        let output = command.current_dir(&folder).output().unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };
    let rows = [(1, 1.0), (8, 4.0), (4096, 0.5)]
        .map(|(m, ratio)| format!("{m},4096,4096,{}\n", ratio * modelled(m)));
    let table = against(&(rows.concat() + "8,64,64,1000"));
    assert!(table.contains("modelled, not measured"), "{table}");
    assert!(
        table.ends_with(
            "| 1 to 8 | 2 | 2.00 | 1.00 | 4.00 |\n| 2048 up | 1 | 0.50 | 0.50 | 0.50 |\n"
        ),
        "{table}"
    );
    assert!(against("8,64,64,3").contains("no row with 16 MB"));
    assert!(against("8,4096,4096,0").contains("has a time of 0 us"));
    assert!(against("8,4096,4096,fast").contains("line: 2"));
}
