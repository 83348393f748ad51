//! `tilebake tune`, as a user runs it.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use tempfile::TempDir;
use tilebake::{Basis, DType, Gemm, Layout, Operand};
use tilebake_cli::harness::tune::log::{Log, Outcome};

use crate::{a100, bake};

/// Three problems.
const MANIFEST: &str =
    "arch = 'sm80'\n[[gemm]]\ntiles = '32x32x32'\nshapes = [{ m = '1..=32', n = 16, k = 64 }]";

pub struct Folder(TempDir);

impl Folder {
    pub fn new(manifest: &str) -> Self {
        let folder = Self(TempDir::new().unwrap());
        folder.write("kernels.toml", manifest);
        folder
    }

    pub fn path(&self) -> &std::path::Path {
        self.0.path()
    }

    pub fn write(&self, file: &str, text: &str) {
        fs::write(self.0.path().join(file), text).unwrap();
    }

    pub fn read(&self, file: &str) -> String {
        fs::read_to_string(self.0.path().join(file)).unwrap()
    }

    fn list(&self, folder: &str) -> Vec<std::path::PathBuf> {
        self.0.path().join(folder).read_dir().unwrap().map(|entry| entry.unwrap().path()).collect()
    }

    fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_tilebake"));
        command.args(arguments.split_whitespace()).args(["--device", "a100"]).current_dir(&self.0);
        command
    }

    /// Whether it succeeded, and all that it printed.
    pub fn run(&self, arguments: &str) -> (bool, String) {
        let output = self.command(arguments).output().unwrap();
        assert!(matches!(output.status.code(), Some(0..=2)), "{output:?}");
        (
            output.status.success(),
            String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
        )
    }

    pub fn rehearse(&self, arguments: &str) -> String {
        let (ok, text) = self.run(&format!("tune --rehearse --candidates 3 {arguments}"));
        assert!(ok, "{text}");
        text
    }
}

#[test]
fn a_tuned_choice_is_not_reused_where_it_is_not_valid() {
    let manifest = "arch = 'sm80'\n[[gemm]]\ndtype = 'f32'\ntiles = '64x64x8'\ngeneral = true\nshapes = '512x128x128'";
    let folder = Folder::new(manifest);
    assert!(folder.run("tune --rehearse --candidates 2 --favour tuned_").0);
    let (_device, context) = a100();
    let gpu = bake(manifest, Some(&folder.read("tuning.toml"))).load(&context).unwrap();
    let stream = context.default_stream();
    let mut scratch = gpu.workspace(&stream).unwrap();

    for (k, pitch, basis) in
        [(128, 128, Basis::Simulated), (126, 126, Basis::Modelled), (128, 130, Basis::Modelled)]
    {
        let gemm = Gemm::new(512, 128, k, DType::F32, Layout::NT).with_pitch(Operand::A, pitch);
        let plan = gpu.plan(gemm).unwrap();
        assert_eq!(
            (plan.basis(), plan.kernel().name().starts_with("tuned_")),
            (basis, basis == Basis::Simulated)
        );

        let fill = |count| (0..count).map(|at| (at % 7) as f32).collect::<Vec<_>>();
        let (a, b) = (fill(512 * pitch), fill(128 * k));
        let mut d = stream.alloc_zeros::<f32>(512 * 128).unwrap();
        let (on_a, on_b) = (stream.clone_htod(&a).unwrap(), stream.clone_htod(&b).unwrap());
        plan.run(&stream, &mut scratch, &on_a, &on_b, &mut d).unwrap();
        let dot =
            |row: &[f32], column: &[f32]| row.iter().zip(column).map(|(x, y)| x * y).sum::<f32>();
        let expected =
            a.chunks(pitch).flat_map(|row| b.chunks(k).map(move |column| dot(row, column)));
        assert!(stream.clone_dtoh(&d).unwrap().into_iter().eq(expected), "k {k}, pitch {pitch}");
    }
}

#[test]
fn candidates_that_hang_fault_or_are_fast_but_wrong_are_dropped() {
    let folder = Folder::new(&MANIFEST.replace("'1..=32'", "8"));
    let text = folder.rehearse("--plant");
    assert!(text.contains("planted_hang failed: no result in 0.4 s"), "{text}");
    assert!(text.contains("planted_wrong failed: D["), "{text}");
    let log = Log::read(&folder.list("target/rehearsal/sweep")[0]).unwrap();
    for trial in &log.contenders {
        assert_eq!(
            trial.outcome == Outcome::Failed,
            trial.name.starts_with("planted_"),
            "{trial:?}"
        );
    }
    assert!(log.contenders.len() == 6 && log.winner().is_some());
}

#[test]
fn a_rehearsal_cannot_pass_for_a_measurement() {
    let manifest = format!(
        "tuning = 'tuning.toml'\n{MANIFEST}\ndtype = 'bf16'\nepilogue = 'bias+relu'\nindexed_rows = true"
    );
    let folder = Folder::new(&manifest.replace("'1..=32'", "8"));
    let (ok, text) = folder.run("tune");
    assert!(!ok && text.contains("`tune` needs a GPU") && folder.list("").len() == 1, "{text}");

    assert!(!folder.rehearse("--measurements measurements").contains(" us"));
    let log = &folder.list("measurements/rehearsal/sweep")[0];
    for text in [folder.read("tuning.toml"), fs::read_to_string(log).unwrap()] {
        assert!(text.contains("\"emulated\"") && !text.contains("time"), "{text}");
    }
    let (ok, text) = folder.run(
        "explain 8x16x64 --dtype bf16 --epilogue bias+relu --indexed-rows --manifest kernels.toml",
    );
    assert!(
        ok && text.contains("it won a rehearsal") && text.contains("warning: tuning.toml:7:"),
        "{text}"
    );

    fs::create_dir(folder.0.path().join("benchmarks")).unwrap();
    folder.write("benchmarks/shapes.csv", include_str!("../../benchmarks/shapes.csv"));
    folder.write("benchmarks/targets.toml", include_str!("../../benchmarks/targets.toml"));
    let (ok, text) = folder.run("report");
    assert!(!ok && text.contains("holds a rehearsal, which measures nothing"), "{text}");
}

#[test]
fn a_killed_run_resumes_and_shards_merge_to_the_same_file() {
    let folder = Folder::new(MANIFEST);
    let mut command = folder.command("tune --rehearse --candidates 3");
    let mut killed = command.stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(killed.stdout.take().unwrap()).lines();
    assert!(lines.nth(1).unwrap().unwrap().starts_with("8x16x64 f16 nt: "));
    killed.kill().and_then(|()| killed.wait()).unwrap();
    let text = folder.rehearse("");
    assert!(!text.contains("8x16x64") && !text.contains(" 0 from an earlier run"), "{text}");
    let whole = folder.read("tuning.toml");
    assert_eq!(whole.matches("[[gemm]]").count(), 3);

    let shards = Folder::new(MANIFEST);
    assert!(
        shards.rehearse("--shard 1/2").contains("1 tuned")
            && shards.rehearse("--shard 2/2").contains("2 tuned")
    );
    assert!(shards.run("tune --merge tuning.2-of-2.toml tuning.1-of-2.toml").0);
    assert_eq!(shards.read("tuning.toml"), whole);
}

#[test]
fn a_failure_names_its_cause_and_changes_no_file() {
    let folder = Folder::new(MANIFEST);
    let cut_off = "format = 1\n\n[[gemm]]\ndevice = { name = \"A";
    folder.write("cut.toml", cut_off);
    folder.write("general.toml", "arch = 'sm80'\n[[gemm]]");
    folder.write("hopper.toml", &MANIFEST.replace("sm80", "sm90a"));
    folder.write("empty.csv", "m,n,k\n0,8,8");
    folder.write("huge.csv", "m,n,k\n2000000,2000000,64");
    for (arguments, cause) in [
        ("tune none.toml", "cannot read the manifest `none.toml`"),
        ("tune general.toml", "`general.toml` declares no `shapes`"),
        ("tune hopper.toml --rehearse", "has no kernel for any of these problems"),
        ("tune --rehearse --shapes empty.csv", "`0x8x8` is empty"),
        ("tune general.toml --rehearse --shapes huge.csv --candidates 1", "do not fit the GPU"),
        ("tune --rehearse --out cut.toml", "cut.toml:4:"),
        ("tune --merge cut.toml", "cut.toml:4:"),
        ("tune --rehearse --budget 0.001s", "the budget is too short"),
        ("tune --budget soon", "such as 90s, 8m or 2h"),
        ("tune --candidates 0", "from 1, or `all`"),
        ("tune --shard 3/2", "such as 3/8"),
    ] {
        let (ok, text) = folder.run(arguments);
        assert!(!ok && text.contains(cause), "{arguments}: {text}");
    }
    assert!(folder.read("cut.toml") == cut_off && !folder.0.path().join("tuning.toml").exists());
}

#[test]
fn a_transform_with_rows_is_tuned_for_their_length() {
    let manifest = "arch = 'sm80'\n[[transform]]\nexpression = '|x, t: Table, c: Column| row_sum(x) * t[c]'\nlen = '3x100'";
    let folder = Folder::new(manifest);
    folder.rehearse("--favour transform_t");
    let set = bake(manifest, Some(&folder.read("tuning.toml")));
    let basis = |rows, columns| {
        set.select_transform(
            tilebake::Device::A100,
            set.transform_kernels()[0].transform().with_shape(rows, columns),
        )
        .unwrap()
        .basis()
    };
    assert_eq!([basis(4, 90), basis(30, 10)], [Basis::Simulated, Basis::Modelled]);
}

#[test]
fn transforms_and_spmv_are_tuned_resumed_and_baked() {
    let manifest = "arch = 'sm80'\n[[transform]]\nexpression = '|x| -x'\nlen = [3000, 3001, 100_000_000]\n[[spmv]]\nalgorithm = 'scalar'";
    let folder = Folder::new(manifest);
    folder
        .write("a.mtx", "%%MatrixMarket matrix coordinate real general\n2 2 2\n1 1 1e300\n2 1 1\n");
    let said = folder.rehearse("--matrix a.mtx --favour async");
    assert!(said.contains("3 tuned, 0 from an earlier run"), "{said}");
    let said = folder.rehearse("--matrix a.mtx --only spmv --fresh --favour vector4");
    assert!(said.contains("1 tuned, 0 from an earlier run"), "{said}");
    assert!(folder.rehearse("").contains("0 tuned, 2 from an earlier run"));

    let (_device, context) = a100();
    let (set, stream) =
        (bake(manifest, Some(&folder.read("tuning.toml"))), context.default_stream());
    let gpu = set.load(&context).unwrap();
    let plan =
        gpu.plan_transform(set.transform_kernels()[0].transform().with_len(1 << 30)).unwrap();
    assert_eq!((plan.basis(), plan.kernel().algorithm().name()), (Basis::Simulated, "async"));
    let matrix = tilebake::Csr::new(2, 2, &[0, 1, 2], &[0, 1], &[1.0; 2]).unwrap();
    let plan = gpu.plan_spmv(set.spmv_kernels()[0].spmv(), &stream, &matrix).unwrap();
    assert_eq!((plan.basis(), plan.kernel().lanes()), (Basis::Simulated, Some(4)));

    let (ok, said) = folder.run("tune --rehearse --only spmv");
    assert!(!ok && said.contains("--matrix FILE"), "{said}");
}

#[test]
fn a_list_takes_the_manifest_s_own_epilogues_outputs_and_order() {
    let folder = Folder::new(
        "arch = 'sm80'\ntuning = 'tuning.toml'\n\
         [[gemm]]\nname = 'chain'\ntiles = '32x32x32'\nlayouts = 'nt'\nepilogue = 'bias+relu'\n\
         [[gemm]]\nname = 'square'\ntiles = '32x32x32'\nlayouts = 'nt'\nepilogue = '|x| x * x'\n\
         [[gemm]]\nname = 'wide'\ntiles = '32x32x32'\nlayouts = 'nt'\noutput = 'f32'\n\
         [[gemm]]\nname = 'blas'\ntiles = '32x32x32'\nlayouts = 'tn'\nepilogue = 'bias'\ncolumn_major = true",
    );
    folder.write(
        "list.csv",
        "m,n,k,epilogue,output,layout,column_major\n8,16,64,bias + relu,,,\n8,16,64,Square,,,\n\
         8,16,64,,f32,,\n40,16,64,bias,,tn,true\n",
    );
    let text = folder.rehearse("--shapes list.csv");
    assert!(text.contains("4 tuned, 0 from an earlier run, 0 skipped, 0 failed"), "{text}");
    for product in [
        "8x16x64 --epilogue bias+relu",
        "8x16x64 --epilogue square",
        "8x16x64 --output f32",
        "40x16x64 --epilogue bias --layout tn --column-major",
    ] {
        let (ok, text) = folder.run(&format!("explain {product} --manifest kernels.toml"));
        assert!(ok && text.contains("it won a rehearsal of tuning"), "{text}");
    }

    folder.write("list.csv", "m,n,k,epilogue\n8,16,64,swiglu\n");
    let (ok, text) = folder.run("tune --rehearse --shapes list.csv");
    let cause = "line 2: the manifest has no epilogue `swiglu`; use bias, bias+relu, none, square";
    assert!(!ok && text.contains(cause), "{text}");
}
