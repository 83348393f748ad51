//! `tilebake bench`, rehearsed on the emulator against stand-ins for its peers.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;
use tilebake::Arch;
use tilebake_cli::measurements::{self, Row};
use tilebake_cli::{shapes, stock};

const LIST: &str = "suite,name,m,n,k,batch,dtype,layout\n\
                    s,nn,5,4096,1001,1,f16,nn\n\
                    s,nt,8,4096,4096,1,bf16,nt\n\
                    s,tn,777,35,4096,1,bf16,tn\n\
                    s,heads,333,64,333,96,f16,nn\n\
                    s,fp8,4096,4096,4096,3,e4m3,nt\n\
                    s,tf32,4096,4096,4096,1,tf32,nt\n\
                    s,int8,4096,4096,4096,1,i8,nt\n\
                    s,f32,512,512,512,1,f32,nn\n\
                    s,f32-tn,7435,3072,1024,1,f32,tn\n\
                    s,f64,2048,2048,2048,2,f64,nn\n\
                    s,f32-nt,8457,35,1760,1,f32,nt\n\
                    s,=1+1,4096,4096,4096,1,f16,tt\n";

fn stand_in() -> PathBuf {
    std::env::current_exe().unwrap().with_file_name("libcublaslt_stand_in.so")
}

struct Bench {
    folder: TempDir,
    command: Command,
}

impl Bench {
    fn new(list: &str) -> Self {
        Self::of(&[("--shapes", "shapes.csv", list)])
    }

    /// Each option with the name and text of its file.
    fn of(files: &[(&str, &str, &str)]) -> Self {
        let (folder, mut command) =
            (TempDir::new().unwrap(), Command::new(env!("CARGO_BIN_EXE_tilebake")));
        command.args(["bench", "--device", "h100"]);
        for &(option, name, text) in files {
            fs::write(folder.path().join(name), text).unwrap();
            command.args([option, name]);
        }
        command.current_dir(&folder).env("TILEBAKE_CUBLASLT", stand_in());
        Self { folder, command }
    }

    fn rehearse(mut self) -> Vec<Row> {
        let output = self.command.args(["--rehearse", "--out", "out.csv"]).output().unwrap();
        // In a pipe, nothing of ours goes to stderr.
        let quiet = String::from_utf8_lossy(&output.stderr)
            .lines()
            .all(|line| line.starts_with("cublaslt-stand-in:"));
        assert!(output.status.success() && quiet, "{output:?}");
        measurements::read(&self.folder.path().join("out.csv")).unwrap()
    }

    fn refusal(&mut self, arguments: &[&str]) -> String {
        let output = self.command.args(arguments).output().unwrap();
        assert_eq!(output.status.code(), Some(1));
        String::from_utf8(output.stderr).unwrap()
    }
}

fn note_with(variable: &str, value: &str) -> String {
    let mut bench = Bench::new("m,n,k,dtype,layout\n8,64,64,f64,nn");
    bench.command.env(variable, value);
    bench.rehearse().remove(0).note
}

#[test]
fn an_emulated_device_is_not_timed() {
    let mut bench = Bench::new(LIST);
    assert!(bench.refusal(&["--out", "out.csv"]).contains("says nothing about speed"));
    assert!(!bench.folder.path().join("out.csv").exists());
}

#[test]
fn the_list_is_not_overwritten() {
    let mut bench = Bench::new(LIST);
    assert!(bench.refusal(&["--rehearse", "--out", "./shapes.csv"]).contains("would overwrite"));
    assert_eq!(fs::read_to_string(bench.folder.path().join("shapes.csv")).unwrap(), LIST);
}

#[test]
fn both_sides_agree_with_the_reference_in_every_layout_and_type_and_nothing_is_timed() {
    let rows = Bench::new(LIST).rehearse();
    let names: Vec<_> = rows.iter().map(|row| &row.name).collect();
    assert_eq!((names.len(), names[0].as_str(), names[11].as_str()), (12, "nn", "'=1+1"));
    for row in rows {
        let kernel = stock::SET.kernels().iter().find(|own| own.name() == row.kernel).unwrap();
        assert_eq!((kernel.layout().name(), row.ptx_hash.len()), (row.layout.as_str(), 16));
        // A kernel with a shape leaves the small product to another.
        let dependent = row.note == "with dependent launch too; rehearsed on both sides";
        assert!(dependent || row.note == "rehearsed on both sides", "{row:?}");
        assert!(kernel.is_specialised() || dependent == (kernel.arch() >= Arch::Sm90), "{row:?}");
        assert_eq!([row.time_us, row.peer_us, row.speedup, row.plain_us, row.tflops], [None; 5]);
        assert_eq!((row.peak_tflops, row.gpu.as_str()), (None, "emulated"));
    }
}

#[test]
fn quantised_weights_meet_the_peer_in_the_type_of_the_activations() {
    let list = "m,n,k,dtype,weights,epilogue,batch\n8,8192,8192,bf16,q4_k,,\n9,32,64,bf16,int4/32,swiglu,\n\
                9,32,64,f16,nvfp4,,2\n";
    let rows = Bench::new(list).rehearse();
    assert_eq!(Vec::from_iter(rows.iter().map(|row| &row.weights)), ["q4_k", "int4/32", "nvfp4"]);
    assert!(rows.iter().all(|row| row.note.ends_with("rehearsed on both sides")), "{rows:?}");
}

#[test]
fn a_row_that_the_stock_set_lacks_is_baked_and_has_a_peer_if_that_can_run_it() {
    let list = "m,n,k,dtype,layout,output,epilogue,scales,column_major,indexed_rows\n\
                9,24,40,f32,tt,f32,,,,\n9,24,40,f64,tn,f64,,,true,\n9,32,48,e4m3,nt,f32,,,,\n\
                9,32,48,f16,nt,f16,bias+residual+gelu,,,\n9,32,48,f16,nt,f16,\"|x, s: Scalar| x * s\",,,\n\
                9,32,48,f16,nt,f16,,,,true\n9,32,48,i8,nt,bf16,geglu,row,,\n9,32,48,e5m2,nt,e5m2,,,,\n\
                9,32,48,i8,nt,bf16,,,,\n";
    let (outputs, rows) =
        (list.lines().skip(1).map(|line| line.split(',').nth(5)), Bench::new(list).rehearse());
    assert!(rows.iter().map(|row| Some(&*row.output)).eq(outputs), "{rows:?}");
    let (epilogue, both) = ("the peer's only epilogue", "rehearsed on both sides");
    let notes = [
        both,
        both,
        both,
        epilogue,
        epilogue,
        "no indexed rows",
        epilogue,
        "no algorithm",
        "no algorithm",
    ];
    for (row, note) in rows.iter().zip(notes) {
        assert!(
            row.kernel.starts_with("spot_") && row.note.starts_with("baked on the spot; "),
            "{row:?}"
        );
        assert!(
            row.note.contains(note) && (note == both || row.note.ends_with("on our side")),
            "{row:?}"
        );
    }
}

const MANIFEST: &str = "arch = 'sm80'\n\
    [[gemm]]\nname = 'up'\ntiles = '16x32x32'\nshapes = [{ m = '1..=16', n = 32, k = 48 }]\n\
    [[gemm]]\nname = 'square'\noutput = 'f32'\nepilogue = '|x| x * x'\nshapes = '8x4096x4096'";

#[test]
fn a_manifest_s_own_shapes_run_on_its_own_kernels() {
    let rows = Bench::of(&[("--manifest", "own.toml", MANIFEST)]).rehearse();
    let found =
        rows.iter().map(|row| (&*row.suite, [row.m, row.n, row.k], &*row.output, &*row.epilogue));
    let expected = [
        ("up", [8, 32, 48], "f16", "none"),
        ("up", [16, 32, 48], "f16", "none"),
        ("square", [8, 4096, 4096], "f32", "square"),
    ];
    assert_eq!(Vec::from_iter(found), expected);
    for (row, sides) in rows.iter().zip(["both sides", "both sides", "our side"]) {
        assert!(row.kernel.starts_with(&row.suite) && row.note.ends_with(sides), "{row:?}");
    }
}

#[test]
fn results_can_be_read_as_the_list_that_they_are_of() {
    let list = "m,n,k,dtype,output,scales,epilogue,column_major,indexed_rows,batch_invariant\n\
                9,32,48,e4m3,f16,row,bias,true,,true\n9,32,48,tf32,,,,,true,";
    let mut results = csv::Writer::from_writer(Vec::new());
    Bench::new(list).rehearse().iter().for_each(|row| results.serialize(row).unwrap());
    let results = String::from_utf8(results.into_inner().unwrap()).unwrap();
    assert_eq!(shapes::parse(&results).unwrap(), shapes::parse(list).unwrap());
}

#[test]
fn a_list_runs_on_a_manifest_s_kernels_and_on_no_others() {
    let list = ("--shapes", "shapes.csv", "m,n,k\n3,32,48\n17,32,48");
    let rows = Bench::of(&[("--manifest", "own.toml", MANIFEST), list]).rehearse();
    assert!(rows[0].kernel.starts_with("up_sm80_") && rows[0].note == "rehearsed on both sides");
    assert!(rows[1].kernel.is_empty() && rows[1].note.contains("add it to `shapes`"), "{rows:?}");
}

#[test]
fn a_manifest_needs_shapes_and_is_not_overwritten() {
    let refusal =
        |manifest, arguments| Bench::of(&[("--manifest", "own.toml", manifest)]).refusal(arguments);
    assert!(
        refusal("arch = 'sm80'\n[[gemm]]\nlayouts = 'nt'", &[]).contains("declares no `shapes`")
    );
    assert!(refusal(MANIFEST, &["--out", "own.toml"]).contains("would overwrite the manifest"));
}

#[test]
fn the_peer_accumulates_fast_only_where_we_may() {
    let mut bench = Bench::new("m,n,k,dtype,math\n8,64,64,e4m3,full\n8,64,64,e4m3,fast");
    bench.command.env("CUBLASLT_STAND_IN", "fast-wrong");
    let rows = bench.rehearse();
    assert!(rows[0].note.ends_with("both sides"), "{}", rows[0].note);
    assert!(rows[1].note.contains("left out: D[") && rows[1].note.ends_with("our side"));
}

#[test]
fn swiglu_is_set_against_stacked_weights_and_a_pass() {
    let list = "m,n,k,dtype,epilogue\n3,14336,4096,bf16,swiglu\n333,4872,896,bf16,swiglu\n\
                8,4099,64,bf16,swiglu";
    let rows = Bench::new(list).rehearse();
    assert!(rows.iter().all(|row| row.kernel.starts_with("swiglu")), "{rows:?}");
    assert!(rows[..2].iter().all(|row| row.note.ends_with("both sides")), "{rows:?}");
    assert!(rows[2].note.contains("n a multiple of 8") && rows[2].note.ends_with("our side"));

    let mut bench = Bench::new(list);
    bench.command.env("CUBLASLT_STAND_IN", "all-wrong");
    let note = &bench.rehearse()[0].note;
    assert!(note.contains("left out: D[") && note.ends_with("our side"), "{note}");
}

#[test]
fn a_row_that_cannot_be_timed_says_why() {
    let list = "m,n,k,dtype,layout\n8,8,8,i32,tt\n8,8,8,i8,nn\n8,0,8,f16,nt";
    let reasons = ["no kernel fits", "cuBLASLt has no algorithm for it", "the product is empty"];
    for (row, reason) in Bench::new(list).rehearse().iter().zip(reasons) {
        assert!(row.note.starts_with(reason), "{}", row.note);
    }
}

#[test]
fn a_peer_that_misbehaves_is_left_out_with_the_reason() {
    for (behaviour, reason, sides) in [
        ("no-algorithm", "cuBLASLt has no algorithm for it", "our side"),
        ("first-wrong", "cuBLASLt's algorithm 1 is left out: D[", "both sides"),
        (
            "first-fails",
            "cuBLASLt's algorithm 1 is left out: cublasLtMatmul returned CUBLAS_STATUS_",
            "both sides",
        ),
        ("all-wrong", "cuBLASLt's algorithm 1 is left out: D[", "our side"),
    ] {
        let note = note_with("CUBLASLT_STAND_IN", behaviour);
        assert!(note.starts_with(reason) && note.ends_with(sides), "{behaviour}: {note}");
    }
}

#[test]
fn without_the_peer_our_side_still_runs() {
    for (library, reason) in [
        ("./absent.so", "cannot load TILEBAKE_CUBLASLT"),
        ("libm.so.6", "the library is not cuBLASLt"),
    ] {
        let note = note_with("TILEBAKE_CUBLASLT", library);
        assert!(note.starts_with(reason) && note.ends_with("our side"), "{note}");
    }
}

#[test]
fn the_peer_is_found_in_a_toolkit() {
    let mut bench = Bench::new("m,n,k\n8,64,64");
    let toolkit = bench.folder.path().join("cuda");
    fs::create_dir_all(toolkit.join("lib64")).unwrap();
    fs::copy(stand_in(), toolkit.join("lib64/libcublasLt.so.13")).unwrap();
    bench.command.env_remove("TILEBAKE_CUBLASLT").env("CUDA_HOME", toolkit);
    assert_eq!(bench.rehearse()[0].peer, "cuBLASLt 0.0.0");
}

/// Rehearses `bench spmv` or `bench transform`, with a variable set.
fn rehearse_suite(suite: &str, only: &str, [variable, value]: [&str; 2]) -> Vec<Row> {
    let folder = TempDir::new().unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_tilebake"));
    command.args([
        "bench",
        "--device",
        "h100",
        suite,
        "--only",
        only,
        "--rehearse",
        "--out",
        "out.csv",
    ]);
    command.envs(["TILEBAKE_CUSPARSE", "TILEBAKE_CUB"].map(|setting| (setting, stand_in())));
    let output = command.env(variable, value).current_dir(&folder).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    measurements::read(&folder.path().join("out.csv")).unwrap()
}

#[test]
fn spmv_and_transforms_agree_with_the_reference_on_both_sides_and_nothing_is_timed() {
    let [spmvs, transforms] =
        ["spmv", "transform"].map(|suite| rehearse_suite(suite, "", ["UNUSED", ""]));
    assert_eq!((spmvs.len(), transforms.len()), (13, 14));
    for row in spmvs.iter().chain(&transforms) {
        // The stand-in for CUB has one benchmark.
        let has_peer = row.suite == "spmv" || row.name == "triad-f32";
        assert_eq!(row.note == "rehearsed on both sides", has_peer, "{row:?}");
        assert_eq!(
            [row.time_us, row.peer_us, row.speedup, row.copy_share, row.gb_per_s],
            [None; 5]
        );
        assert_eq!((row.ptx_hash.len(), row.pattern().is_some()), (16, row.suite == "spmv"));
    }
    assert_eq!([&spmvs[0].peer, &transforms[0].peer], ["cuSPARSE 0.0.0", "CUB 0.0.0"]);
}

#[test]
fn a_layer_of_experts_and_its_products_agree_with_the_reference() {
    for (only, names) in
        [("t1", &["layer-t1"][..]), ("t4096", &["layer-t4096", "gate-up-t4096", "down-t4096"])]
    {
        let rows = rehearse_suite("routing", only, ["TILEBAKE_PYTHON", "./absent"]);
        assert_eq!(Vec::from_iter(rows.iter().map(|row| &row.name)), names);
        let note = "baked on the spot; with dependent launch too; rehearsed on our side";
        assert!(rows.iter().all(|row| row.note == note && row.read_share.is_none()), "{rows:?}");
    }
}

#[test]
fn a_grouped_row_is_timed_on_our_side() {
    let manifest = "gemm = { arch = 'sm80', groups = 5, weights = 'q8_0', tiles = '16x32x64', shapes = '16x32x32' }";
    let row = Bench::of(&[("--manifest", "own.toml", manifest)]).rehearse().remove(0);
    assert_eq!(
        (row.groups, &*row.note),
        (Some(5), "the peer has no groups; rehearsed on our side")
    );
    let row = Bench::new("m,n,k,dtype,groups\n16,32,48,f64,3").rehearse().remove(0);
    assert!(row.kernel.starts_with("spot_") && row.note.ends_with("on our side"), "{row:?}");
}

#[test]
fn their_peers_are_left_out_with_the_reason() {
    let told = |behaviour| ["CUBLASLT_STAND_IN", behaviour];
    for (suite, setting, reason, sides) in [
        ("spmv", told("first-wrong"), "cuSPARSE's CSR_ALG1 is left out: y[", "both sides"),
        (
            "spmv",
            told("first-fails"),
            "cusparseSpMV returned CUSPARSE_STATUS_EXECUTION",
            "both sides",
        ),
        ("spmv", told("all-wrong"), "cuSPARSE's CSR_ALG2 is left out: y[", "our side"),
        ("spmv", told("no-algorithm"), "bufferSize returned CUSPARSE_STATUS_NOT_SUPP", "our side"),
        ("spmv", ["TILEBAKE_CUSPARSE", "libm.so.6"], "not cuSPARSE of CUDA 12.4", "our side"),
        ("transform", told("all-wrong"), "CUB is left out: byte 20008 of the output", "our side"),
        ("transform", ["TILEBAKE_CUB", "./absent.so"], "cannot load TILEBAKE_CUB", "our side"),
    ] {
        let only = if suite == "spmv" { "stencil-f16" } else { "triad-f32" };
        let note = rehearse_suite(suite, only, setting).remove(0).note;
        assert!(note.contains(reason) && note.ends_with(sides), "{setting:?}: {note}");
    }
}

#[test]
fn a_suite_refuses_the_emulator_an_unknown_name_and_a_list_of_shapes() {
    for (arguments, reason) in [
        ("bench spmv", "says nothing about speed"),
        ("bench transform --rehearse --only spmv", "matches none of fill-f32, "),
        ("bench --shapes a.csv spmv", "either --shapes or --manifest, or"),
    ] {
        let mut command = Command::new(env!("CARGO_BIN_EXE_tilebake"));
        let output =
            command.args(arguments.split(' ')).args(["--device", "h100"]).output().unwrap();
        let error = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && error.contains(reason), "{arguments}: {error}");
    }
}

fn compared(bench: &mut Bench) -> String {
    let output = bench.command.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

const TWO_ROWS: &str = "name,m,n,k,dtype\nkept,8,64,512,bf16\nother,8,64,256,bf16";

#[test]
fn kernels_are_forced_by_name_or_by_every_combination_of_knobs_that_fits() {
    let mut bench = Bench::new(TWO_ROWS);
    let knobs = "form=skinny tile=8x16x256,8x24x256 parts=1,2";
    bench.command.args(["--rehearse", "--only", "kept", "--kernel", knobs]);
    bench.command.args(["--kernel", "general_sm80_bf16_nt_8x16"]);
    let text = compared(&mut bench);
    for line in [
        "the peer: algorithm 0, tile 8x64, split 1",
        "4      1  form=skinny tile=8x16x256 parts=1 (checked)",
        "8      2  form=skinny tile=8x16x256 parts=2 (checked)",
        "general_sm80_bf16_nt_8x16x1024_skinny_split (checked)",
    ] {
        assert!(text.contains(line), "{line} is not in {text}");
    }
    assert!(!text.contains("8x24") && !text.contains("other"), "{text}");

    bench.command.arg("--once");
    assert_eq!(compared(&mut bench).matches("  launched ").count(), 4);
}

#[test]
fn a_request_that_gives_no_kernel_says_why() {
    for (kernel, reason) in [
        ("nothing", "no kernel's name contains `nothing`"),
        ("turing", "cannot run it"),
        ("form=skinny tile=8x24x256", "the nearest that can is 8x32x256"),
        ("form=skinny tile=8x16x256 parts=0", "parts is `0`"),
        ("form=skinny tile=8x16x256 stage=2", "`stage`"),
    ] {
        let refusal = Bench::new(TWO_ROWS).refusal(&["--rehearse", "--kernel", kernel]);
        assert!(refusal.contains(reason), "{refusal}");
    }
}

#[test]
fn an_edited_file_is_a_contender_and_is_checked() {
    let mut bench = Bench::new(TWO_ROWS);
    bench.command.args(["--rehearse", "--only", "kept", "--ptx", "ptx"]);
    assert!(!compared(&mut bench).contains("edited"));
    let path =
        fs::read_dir(bench.folder.path().join("ptx")).unwrap().next().unwrap().unwrap().path();
    let ptx = fs::read_to_string(&path).unwrap();

    fs::write(&path, format!("// A remark.\n{ptx}")).unwrap();
    assert!(compared(&mut bench).contains(", edited (checked)"));
    fs::write(&path, ptx.replace("mul.rn.f32", "add.rn.f32")).unwrap();
    let refusal = bench.refusal(&[]);
    assert!(refusal.contains("edited") && refusal.contains("but should be"), "{refusal}");
}
