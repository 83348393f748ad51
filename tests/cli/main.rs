//! The `tilebake` command, as a user runs it.

#[cfg(target_os = "linux")]
mod files;
mod manifests;
#[cfg(target_os = "linux")]
mod memory;
mod on_the_spot;

use std::fs;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;
use tilebake::{DType, Device, Form, Gemm, Kernel, Layout, Math, Operand, Scaling};
use tilebake_cli::ops::gemm;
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

/// Runs a script that has the command on its `PATH`.
#[cfg(target_os = "linux")]
fn in_shell(folder: &TempDir, script: &str) -> std::process::Output {
    let script = format!("PATH=${{0%/*}}:$PATH; {script}");
    let mut shell = Command::new("sh");
    shell
        .args(["-c", &script, env!("CARGO_BIN_EXE_tilebake")])
        .current_dir(folder)
        .output()
        .unwrap()
}

fn folder(files: &[(&str, &str)]) -> TempDir {
    let folder = TempDir::new().unwrap();
    files.iter().for_each(|(name, text)| fs::write(folder.path().join(name), text).unwrap());
    folder
}

#[test]
fn a_declared_model_can_be_baked() {
    let config = json!({
        "model_type": "qwen3", "hidden_size": 64, "intermediate_size": 96, "vocab_size": 100,
        "num_attention_heads": 2, "head_dim": 16,
    });
    let folder = folder(&[("config.json", &config.to_string())]);
    let (ok, manifest) =
        tilebake(&folder, "declare . --arch sm80,cpu --max-tokens 4 --page-size 16");
    assert!(ok && manifest.contains("m = \"1..=4\", n = 96, k = 64"), "{manifest}");
    fs::write(folder.path().join("kernels.toml"), manifest).unwrap();
    let (ok, files) = tilebake(&folder, "emit kernels.toml --out baked");
    let wanted = ["qkv_sm80", "attention_sm80", "rotate_sm80", "cpu.rs"];
    assert!(ok && wanted.iter().all(|name| files.contains(name)), "{files}");
}

#[test]
fn the_bare_command_runs_the_projection_and_says_where() {
    let folder = folder(&[]);
    let (ok, text) = tilebake(&folder, "");
    assert!(ok, "{text}");
    let kernels = tilebake(&folder, "emit --out all").1.matches(".ptx").count();
    assert!(text.starts_with(&format!("Stock set: {kernels} kernels")), "{text}");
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
    let spmvs = stock::SET.spmv_kernels().iter().map(|kernel| kernel.code());
    let spmvs = spmvs.chain(stock::SET.lookup_kernels().iter().map(|kernel| kernel.code()));
    let spmvs = spmvs.chain(stock::SET.routing_kernels().iter().map(|kernel| kernel.code()));
    let attentions = stock::SET.attention_kernels().iter().map(|kernel| kernel.code());
    let others: Vec<_> = spmvs
        .chain(attentions)
        .chain(stock::SET.transform_kernels().iter().map(|kernel| kernel.code()))
        .collect();
    assert_eq!(
        fs::read_dir(folder.path().join("plain")).unwrap().count(),
        stock::SET.kernels().len() + others.len() + 1
    );
    for code in others {
        assert!(
            fs::read_to_string(folder.path().join(format!("plain/{}.ptx", code.name))).unwrap()
                + "\0"
                == code.ptx,
            "{}",
            code.name
        );
    }
    for kernel in stock::SET.kernels() {
        let read = |dir| {
            fs::read_to_string(folder.path().join(format!("{dir}/{}.ptx", kernel.name()))).unwrap()
        };
        assert!(read("plain") == kernel.ptx() && kernel.ptx().is_ascii(), "{}", kernel.name());
        let noted = read("noted");
        assert!(
            noted.lines().map(|line| line.split(" // ").next().unwrap()).eq(kernel.ptx().lines())
        );
        let words: &[_] =
            if kernel.uses_tensor_cores() { &["mma.sync", "mma_async"] } else { &["fma.rn"] };
        let multiply = noted.lines().find(|line| words.iter().any(|word| line.contains(word)));
        let multiply = multiply.unwrap();
        let is_noted = [" // ops/gemm/", " // tiles/"].iter().any(|note| multiply.contains(note));
        assert!(is_noted && multiply.contains(".rs:"), "{multiply}");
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

fn explain(arguments: &str) -> Value {
    let (ok, text) = tilebake(&folder(&[]), &format!("explain {arguments} --json"));
    assert!(ok, "{text}");
    serde_json::from_str(&text).unwrap()
}

#[test]
fn explain_gives_the_selector_s_pick_first() {
    let decode = |dtype| Gemm::new(8, 4096, 4096, dtype, Layout::NT);
    let scaled = decode(DType::E4m3).with_scaling(Scaling::Row);
    for (flags, device, gemm) in [
        ("--dtype bf16", Device::L4, decode(DType::Bf16)),
        (
            "--dtype bf16 --batch-invariant",
            Device::H100,
            decode(DType::Bf16).with_batch_invariance(true),
        ),
        ("--batch 6", Device::A100, decode(DType::F16).with_batch(6)),
        ("--dtype tf32", Device::H100, decode(DType::F32).with_math(Math::Tf32)),
        ("--dtype i8", Device::H100, decode(DType::I8)),
        (
            "--layout nn --workspace-limit 0",
            Device::A100,
            Gemm::new(8, 4096, 4096, DType::F16, Layout::NN).with_workspace_limit(0),
        ),
        (
            "--dtype bf16 --epilogue swiglu",
            Device::A100,
            stock::SWIGLU.with_m(8).with_n(4096).with_k(4096),
        ),
        (
            "--dtype e4m3 --scales row --math fast",
            Device::H100,
            scaled.with_math(Math::FastAccumulation),
        ),
    ] {
        let report = explain(&format!("8x4096x4096 {flags} --device {}", device.name().unwrap()));
        let pick = stock::select(device, gemm);
        let (tile, estimate) = (pick.kernel().tile(), pick.estimate());
        for row in [&report, &report["candidates"][0]] {
            assert_eq!(row["kernel"], pick.kernel().name(), "{flags}");
            assert_eq!(
                json!([row["tile"], row["blocks"], row["parts"], row["workspace_bytes"]]),
                json!([
                    [tile.m, tile.n, tile.k],
                    estimate.blocks(),
                    estimate.parts(),
                    estimate.workspace_bytes()
                ])
            );
        }
        assert_eq!(report["id"], format!("{:#018x}", pick.kernel().id()));
        assert_eq!(
            json!([report["basis"], report["share_of_peak"].is_f64()]),
            json!(["modelled", true])
        );
        assert_eq!(report["problem"], gemm.to_string());
    }
}

#[test]
fn explain_counts_the_kernels_of_other_shapes_and_names_the_rest() {
    let report = explain("8x1000x1000 --dtype bf16 --device l4");
    let mut alike = stock::SET.kernels().to_vec();
    alike.retain(|own| {
        (own.dtype(), own.output(), own.layout()) == (DType::Bf16, DType::Bf16, Layout::NT)
            && own.epilogue().is_none()
            && own.weights().is_none()
    });
    let specialised = alike.iter().filter(|kernel| kernel.is_specialised()).count();
    let [candidates, passed_over] =
        ["candidates", "passed_over"].map(|key| report[key].as_array().unwrap().len());
    assert!(
        specialised > 0 && passed_over > 0 && report["other_shapes"] == specialised,
        "{report}"
    );
    assert_eq!(candidates + passed_over + specialised, alike.len());
}

#[test]
fn verify_runs_the_battery_and_samples_a_declared_shape() {
    let mut kernels = stock::SET.kernels().to_vec();
    kernels.retain(|kernel| kernel.estimate(Device::ORIN, kernel.smallest_product()).is_ok());
    let verify = |name: &str| {
        let (ok, text) = tilebake(&folder(&[]), &format!("verify --device orin --kernel {name}"));
        assert!(ok && text.starts_with("Verifying on the emulator, playing orin\n"), "{text}");
        text
    };

    let general = kernels.iter().find(|own| own.form() == Form::Skinny && !own.is_specialised());
    let (name, cases) = (general.unwrap().name(), gemm::battery(general.unwrap()).len());
    let text = verify(name);
    assert!(text.contains(&format!("{name}: {cases} cases\n")) && text.ends_with(" 0 failed\n"));

    let weights = |kernel: &Kernel| kernel.smallest_product().elements(Operand::B);
    kernels.retain(|kernel| weights(kernel) * kernel.tile().m as usize > 1 << 30);
    let large = kernels.iter().min_by_key(|kernel| weights(kernel)).unwrap();
    let text = verify(large.name());
    assert!(text.contains("on a sample of the blocks"), "{text}");
}

#[test]
fn verify_runs_a_list_of_shapes_and_samples_the_large() {
    let list = "name,m,n,k,batch,dtype,layout\nodd,7,33,129,3,f16,tn\nlarge,1000,1000,512,2,bf16,nn\n\
                fp8,8,8,8,1,e4m3,nt\ntf32,8,8,8,1,tf32,nt\nint8,8,8,8,1,i8,nt\nf32,8,8,8,1,f32,nt\n";
    let folder = folder(&[("shapes.csv", list)]);
    for (device, reason, ending) in [
        ("a100", "e4m3 needs sm89 or later", "1 skipped\n5 passed, 0 failed\n"),
        ("h100", "playing h100", "\n6 passed, 0 failed\n"),
    ] {
        let (ok, text) =
            tilebake(&folder, &format!("verify --shapes shapes.csv --device {device}"));
        assert!(ok && text.contains(reason) && text.ends_with(ending), "{text}");
        assert!(text.contains("693 outputs compared") && text.contains("blocks run"), "{text}");
    }
}

#[test]
fn each_command_that_reads_a_list_says_which_columns_it_ignored() {
    let folder = folder(&[
        ("list.csv", "m,n,k,layouts,type,remark,output\n8,16,64,nn,bf16,new,f32\n"),
        ("kernels.toml", "arch = 'sm80'\n[[gemm]]\noutput = 'f32'\ntiles = '32x32x32'"),
    ]);
    let warning = "warning: list.csv: ignored the columns `layouts` (did you mean `layout`?), \
                   `type` (did you mean `dtype`?), `remark`\n";
    for command in [
        "verify --device a100",
        "bench --rehearse --device a100",
        "bench --rehearse --device cpu --threads 1",
        "tune --rehearse --candidates 1 --device a100",
    ] {
        let (ok, text) = tilebake(&folder, &format!("{command} --shapes list.csv"));
        assert!(ok && text.matches(warning).count() == 1, "{command}: {text}");
    }
}

#[test]
fn a_failure_names_its_cause() {
    let folder = folder(&[
        ("huge.csv", "m,n,k\n3000000000,8,8\n2000000000,8,2000000000\n"),
        ("bad.csv", "m,n,k\n8,8,8\n8,eight,8\n"),
        ("file", ""),
    ]);
    for (arguments, cause) in [
        ("explain 8x8x8 --dtype bf16 --device t4", "bf16 needs sm80 or later"),
        ("--device cpu", "this needs a GPU"),
        ("--device h101", "cuda:N for a GPU"),
        ("--device cuda:4096", "error: "),
        ("emit none.toml --out ptx", "cannot read the manifest `none.toml`"),
        ("emit --out file", "cannot create the folder `file`"),
        ("explain 8x4096", "three whole numbers"),
        ("explain 8x8x8 --dtype i32 --device h100", "there are no kernels for i32 inputs"),
        ("explain 8x8x8 --output f64 --device h100", "f16 inputs cannot give f64 output"),
        ("explain 8x8x8 --epilogue rellu", "unknown epilogue `rellu`; did you mean `relu`?"),
        ("explain 8x8x8 --dtype tf32 --math fast", "the type tf32 cannot have `fast` math"),
        ("explain 8x8x8 --math fast --device h100", "fast accumulation for fp8"),
        ("explain 8x8x8 --scales column", "use none, tensor, row or block"),
        ("explain 8x8x9999999999 --device h100", "at most 2147483647"),
        ("verify --device t4 --kernel sm90a", "nothing could be checked"),
        ("verify --device a100 --kernel nonesuch", "no stock kernel has `nonesuch`"),
        ("verify --device a100 --shapes none.csv", "cannot read `none.csv`"),
        ("verify --device a100 --shapes bad.csv", "bad.csv: line 3: n is `eight`"),
        ("verify --device a100 --shapes huge.csv", "0 passed, 2 failed"),
    ] {
        let (ok, text) = tilebake(&folder, arguments);
        assert!(!ok && text.contains(cause), "{arguments}: {text}");
    }
}
