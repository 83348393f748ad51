//! Kernels that are baked for a product that the stock set lacks.

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed};
use tilebake::{Arch, DType, Device, Gemm, Layout, Math, Scaling};
use tilebake_cli::kernels::Kernels;

use crate::{explain, folder, tilebake};

#[test]
fn verify_bakes_and_runs_each_row_that_the_stock_set_lacks() {
    let list = "m,n,k,dtype,layout,output,epilogue,scales,column_major,indexed_rows\n\
                7,33,65,f32,tt,,,,,\n7,33,65,f64,nt,,,,,\n7,33,65,f64,tn,,,,,\n7,33,65,f64,tt,,,,,\n\
                7,33,65,i8,nt,f32,,row,,\n7,33,65,f16,nn,f32,bias+relu,,true,\n\
                7,33,65,f16,nt,,|x| x + 1.0,,,true\n7,33,65,f16,nt,,,,,\n";
    let folder = folder(&[("list.csv", list)]);
    for device in ["t4", "h100", "rtx5090"] {
        let (ok, text) = tilebake(&folder, &format!("verify --shapes list.csv --device {device}"));
        assert!(ok && text.ends_with("compared\n8 passed, 0 failed\n"), "{text}");
        assert_eq!(
            text.matches(", 231 outputs compared, baked on the spot\n").count(),
            7,
            "{text}"
        );
    }
}

#[test]
fn quantised_rows_are_explained_verified_and_tuned() {
    let manifest = "tuning = 'tuning.toml'\narch = 'sm80'\n\
                    gemm = { weights = 'int4', group = 64, shapes = '8x48x576' }\nlookup.weights = 'q8_0'";
    let folder = folder(&[("list.csv", "m,n,k,weights\n7,33,96,q5_0"), ("own.toml", manifest)]);
    let succeeds = |command: &str| {
        let (ok, text) = tilebake(&folder, &format!("{command} --device a100"));
        assert!(ok, "{command}: {text}");
        text
    };
    assert!(
        succeeds("verify --shapes list.csv").contains("231 outputs compared, baked on the spot")
    );
    succeeds("tune own.toml --rehearse --candidates 3");
    let pick = succeeds("explain 8x48x576 --weights int4/64 --manifest own.toml");
    assert!(pick.contains("_int4g64_") && pick.contains("it won a rehearsal"), "{pick}");
    assert!(succeeds("verify --manifest own.toml --kernel lookup").contains(" passed, 0 failed"));
}

#[test]
fn explain_ranks_what_declaring_the_product_would_bake() {
    let manifest = "[[gemm]]\nname = 'spot'\narch = 'sm90'\ndtype = 'bf16'\nepilogue = 'bias+gelu'";
    let folder = folder(&[("own.toml", manifest)]);
    let product = "4096x4096x4096 --dtype bf16 --epilogue bias+gelu --device h100";
    let baked = explain(product);
    let declared =
        explain(&format!("{product} --manifest {}", folder.path().join("own.toml").display()));
    assert_eq!(baked["candidates"], declared["candidates"]);
    assert!(baked["kernel"].as_str().unwrap().starts_with("spot_sm90a_bf16_nt_"), "{baked}");

    let stock = explain("8x8x8 --device h100");
    assert_eq!(
        [&baked, &declared, &stock].map(|own| &own["baked_on_the_spot"]),
        [true, false, false]
    );
    assert!(tilebake(&folder, &format!("explain {product}")).1.contains("\nBaked    on the spot"));
}

fn products() -> impl Strategy<Value = Gemm> {
    use DType::{Bf16, E4m3, E5m2, F16, F32, F64, I8};
    let epilogues = ["none", "relu", "swiglu", "row_bias+residual", "|x, s: Scalar| x * s"];
    let types = (select(vec![F16, Bf16, F32, F64, E4m3, E5m2, I8]), any::<Index>());
    let terms =
        (select(Layout::ALL), select(Math::ALL), select(Scaling::ALL), select(epilogues.to_vec()));
    let all = (prop::array::uniform3(1..9000usize), types, terms, any::<[bool; 3]>());
    all.prop_map(|([m, n, k], (dtype, output), (layout, math, scaling, epilogue), flags)| {
        // SiLU is not for integers.
        let outputs = &dtype.outputs()[usize::from(dtype == I8 && epilogue == "swiglu")..];
        let [column_major, batch_invariant, is_indexed] = flags;
        let gemm = Gemm::new(m, n, k, dtype, layout).with_output(*output.get(outputs));
        let epilogue = Kernels::stock().epilogues().find(epilogue, column_major).unwrap();
        let gemm = gemm.with_epilogue(epilogue).with_batch_invariance(batch_invariant);
        let changes: [&dyn Fn(Gemm) -> Gemm; _] =
            [&|gemm| gemm.with_math(math), &|gemm| gemm.with_scaling(scaling), &|gemm| {
                if is_indexed { gemm.with_indexed_rows(m) } else { gemm }
            }];
        let valid = |gemm: Gemm, change: &&dyn Fn(Gemm) -> Gemm| {
            Some(change(gemm)).filter(|changed| changed.validate().is_ok()).unwrap_or(gemm)
        };
        changes.iter().fold(gemm.with_column_major(column_major), valid)
    })
    .prop_filter("two products are row-major", |gemm| gemm.validate().is_ok())
}

proptest! {
    #![proptest_config(Config { cases: 48, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_product_has_a_kernel_wherever_the_gpu_has_its_type(gemm in products(), device in select(Device::DESCRIBED)) {
        let pick = Kernels::stock().pick(device, gemm).unwrap();
        let has_type = Arch::oldest_with(gemm.dtype(), gemm.math()).runs_on(device.capability());
        prop_assert!(pick.is_ok() || !has_type, "{:?}", pick.err());
    }
}
