//! `--manifest`: the commands on a user's own kernels.

use tilebake::{DType, Device, Gemm, Layout};
use tilebake_cli::kernels::Kernels;
use tilebake_cli::ops::{gemm, spmv, transform};

use crate::{folder, tilebake};

const EVERY_OPERATION: &str = r#"
arch = "sm80"

[[gemm]]
name = "leaky"
epilogue = "|acc, bias: PerColumn, slope: Scalar| { let y = acc + bias; max(y, y * slope) }"
tiles = "16x16x32"
shapes = "8x16x64"

[[gemm]]
name = "hopper"
arch = "sm90a"
layouts = "nt"
tiles = "64x32x64"

[[spmv]]
name = "sparse"
algorithm = "scalar"

[[transform]]
name = "halve"
expression = "|x: f32| -> f16 { x * 0.5 }"
algorithm = "vector"
"#;

#[test]
fn verify_runs_the_cases_of_every_operation() {
    let folder = folder(&[("own.toml", EVERY_OPERATION)]);
    let set = Kernels::open(Some(&folder.path().join("own.toml"))).unwrap().set();
    let gemm = set.kernels()[0];
    let mut batteries = vec![(gemm.name(), gemm::battery(gemm).len())];
    batteries.extend(set.spmv_kernels().iter().map(|own| (own.name(), spmv::battery(own).len())));
    batteries.extend(
        set.transform_kernels().iter().map(|own| (own.name(), transform::battery(own).len())),
    );

    let (ok, text) = tilebake(&folder, "verify --manifest own.toml --device a100");
    let total: usize = batteries.iter().map(|(_, cases)| cases).sum();
    assert!(ok && text.ends_with(&format!("\n1 skipped\n{total} passed, 0 failed\n")), "{text}");
    for (name, cases) in batteries {
        assert!(cases > 1 && text.contains(&format!("ok       {name}: {cases} cases\n")), "{text}");
    }
    for start in ["ok       leaky_", "ok       sparse_", "ok       halve_", "skipped  hopper_"] {
        assert!(text.contains(start), "{start}: {text}");
    }
}

#[test]
fn a_list_runs_on_the_manifest_s_kernels_and_on_no_others() {
    let list = "name,m,n,k,epilogue\ndeclared,8,16,64,leaky\nlonger,9,16,64,leaky\n";
    let folder = folder(&[("own.toml", EVERY_OPERATION), ("list.csv", list)]);
    let (ok, text) =
        tilebake(&folder, "verify --manifest own.toml --shapes list.csv --device a100");
    assert!(ok && text.ends_with("\n1 skipped\n1 passed, 0 failed\n"), "{text}");
    assert!(
        text.contains("epilogue leaky on leaky_sm80_") && text.contains("128 outputs"),
        "{text}"
    );
    assert!(text.contains("skipped  longer: ") && text.contains("add it to `shapes`"), "{text}");
}

#[test]
fn verify_runs_what_tuning_has_added() {
    let manifest =
        "arch = 'sm80'\ntuning = 'tuning.toml'\n[[gemm]]\ntiles = '128x128x32'\nshapes = '8x16x64'";
    let folder = folder(&[("kernels.toml", manifest), ("list.csv", "m,n,k\n8,16,64")]);
    let (ok, text) =
        tilebake(&folder, "tune --rehearse --candidates 2 --favour tuned_ --device a100");
    assert!(ok, "{text}");
    for (option, line) in
        [("--kernel tuned_", "ok       tuned_"), ("--shapes list.csv", " on tuned_")]
    {
        let (ok, text) =
            tilebake(&folder, &format!("verify --manifest kernels.toml {option} --device a100"));
        assert!(ok && text.contains(line) && text.contains(" passed, 0 failed\n"), "{text}");
    }
}

#[test]
fn a_pick_keeps_the_split_that_was_tuned() {
    let manifest = "arch = 'sm80'\ntuning = 'tuning.toml'\n[[gemm]]\nshapes = '8x16x1024'";
    let tuning = r#"format = 1
        [[gemm]]
        device = { name = "A100", capability = "8.0", sms = 108, l2_mib = 40 }
        problem = { dtype = "f16", output = "f16", layout = "nt", shape = "8x16x1024" }
        kernel = { arch = "sm80", form = "multistage", tile = "32x32x64", split = true, order = "rows" }
        parts = 3
        generator = "VERSION"
        clock = "offline"
        [end]"#
        .replace("VERSION", env!("CARGO_PKG_VERSION"));
    let folder = folder(&[("kernels.toml", manifest), ("tuning.toml", &tuning)]);
    let kernels = Kernels::open(Some(&folder.path().join("kernels.toml"))).unwrap();
    let gemm = Gemm::new(8, 16, 1024, DType::F16, Layout::NT);
    let pick = kernels.pick(Device::A100, gemm).unwrap().unwrap();
    let parts = |gemm| pick.choice.kernel().estimate(Device::A100, gemm).unwrap().parts();
    assert!(parts(pick.forced()) == 3 && parts(gemm) != 3);
}

#[test]
fn on_the_cpu_verify_runs_what_it_can_and_names_the_rest() {
    let manifest = "arch = 'cpu'\n[[gemm]]\nname = 'plain'\ndtype = 'f32'\nlayouts = 'nt'\n\
                    [[gemm]]\nname = 'fused'\ndtype = 'f32'\nlayouts = 'nt'\nepilogue = 'relu'";
    let list = "m,n,k,dtype\n2,3,4,f32\n2,3,4,f64";
    let folder = folder(&[("cpu.toml", manifest), ("list.csv", list)]);
    let (ok, text) = tilebake(&folder, "verify --manifest cpu.toml --device cpu");
    assert!(
        ok && text.contains("ok       portable_f32_f32_nt_none") && !text.contains("f64"),
        "{text}"
    );
    assert!(text.contains("skipped  portable_f32_f32_nt_relu: a kernel for the CPU is compiled"));

    let (ok, text) = tilebake(&folder, "verify --manifest cpu.toml --device cpu --shapes list.csv");
    assert!(ok && text.ends_with("\n1 skipped\n1 passed, 0 failed\n"), "{text}");
    assert!(text.contains("`cpu.toml` declares no kernel for 2x3x4 f64 nt"), "{text}");
}

#[test]
fn a_failure_names_its_cause() {
    let folder = folder(&[
        ("own.toml", EVERY_OPERATION),
        ("bad.toml", "arch = 'sm80'\n[[gemm]]\ntile = '64x64x32'"),
        ("cpu.toml", "arch = 'cpu'\n[[gemm]]"),
        ("list.csv", "m,n,k,epilogue\n8,16,64,swiglu"),
    ]);
    for (arguments, cause) in [
        ("verify --manifest none.toml", "cannot read the manifest `none.toml`"),
        ("verify --manifest bad.toml", "bad.toml:3:1: unknown key `tile`"),
        (
            "verify --manifest own.toml --kernel x1y --device a100",
            "no kernel of `own.toml` has `x1y`",
        ),
        ("verify --manifest own.toml --device t4", "nothing could be checked"),
        ("verify --manifest own.toml --device cpu", "`own.toml` has no kernels for the CPU"),
        ("verify --manifest cpu.toml --device a100", "`cpu.toml` has no kernels for a GPU"),
        ("verify --manifest own.toml --shapes list.csv", "no epilogue `swiglu`; use leaky, none"),
        ("explain 8x8x8 --manifest own.toml --dtype f32 --device a100", "add \"f32\" to `dtype`"),
    ] {
        let (ok, text) = tilebake(&folder, arguments);
        assert!(!ok && text.contains(cause), "{arguments}: {text}");
    }
}
