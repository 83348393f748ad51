//! Shape lists are read as people save them, or refused with the line and cause.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use tilebake::{DType, Gemm, Group, Layout, Math, Scaling, Weights};
use tilebake_cli::shapes::Epilogues;
use tilebake_cli::shapes::{self, Shape};

fn shape(name: &str, size: [usize; 3], dtype: &'static str, layout: Layout) -> Shape {
    let ([m, n, k], dtype) = (size, DType::from_name(dtype).unwrap());
    Shape::new(String::new(), name.to_owned(), Gemm::new(m, n, k, dtype, layout))
}

fn ignored(list: &str) -> Vec<String> {
    let mut all = Vec::new();
    shapes::parse_with(list, &Epilogues::stock(), |ignored| all = ignored.to_vec()).unwrap();
    all
}

fn read(bytes: &[u8]) -> Result<Vec<Shape>, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    shapes::read(file.path()).map_err(|error| format!("{error:#}"))
}

#[test]
fn every_way_of_saving_gives_the_same_row() {
    let plain = "name,m,n,k,dtype,layout\nqkv,8,6144,4096,bf16,tn\n";
    let texts = [
        plain.to_owned(),
        format!("\u{feff}{plain}"),
        plain.replace('\n', "\r\n"),
        plain.replace('\n', "\r"),
        plain.replace(',', ";"),
        plain.replace(',', "\t"),
        plain.replace(',', " , "),
        plain.replace("4096", "\"4096.0\""),
        plain.replace("8,6144,4096", "8e+00,6.144E+03,4.09600e3"),
        plain.to_uppercase().replace("QKV", "qkv"),
        format!("Our shapes, by layer\n\n{}\n,,,,,\n", plain.replace('\n', "\n\n")),
        "layout,k,note,n,m,dtype,name\ntn,4096,\"fused, of three\",6144,8,bfloat16,qkv".to_owned(),
    ];

    for bytes in texts.iter().map(String::as_bytes) {
        let expected = shape("qkv", [8, 6144, 4096], "bf16", Layout::TN);
        assert_eq!(read(bytes), Ok(vec![expected]), "{}", String::from_utf8_lossy(bytes));
    }
}

#[test]
fn only_the_sizes_are_required() {
    assert_eq!(read(b"m,n,k\n1,2,3"), Ok(vec![shape("1x2x3", [1, 2, 3], "f16", Layout::NT)]));
}

#[test]
fn a_row_gives_its_type_math_and_batch_to_the_product() {
    let list = "m,n,k,batch,dtype,math\n1,2,3,4,TF32,\n1,2,3,4,f32,tf32\n1,2,3,4,fp8_e4m3,fast\n\
                1,2,3,4,int8,\n1,2,3,4,f32,\n1,2,3,4,f64,";
    let rows = shapes::parse(list).unwrap();
    let gemm = |dtype, math| Gemm::new(1, 2, 3, dtype, Layout::NT).with_math(math).with_batch(4);
    let (tf32, fast) = (gemm(DType::F32, Math::Tf32), gemm(DType::E4m3, Math::FastAccumulation));
    let products: Vec<_> = rows.iter().map(Shape::gemm).collect();
    let [int8, single, double] =
        [DType::I8, DType::F32, DType::F64].map(|own| gemm(own, Math::Full));
    assert_eq!(products, [tf32, tf32, fast, int8, single, double]);
    assert_eq!(rows[0], rows[1]);
    assert_eq!(rows.iter().map(Shape::weight_bytes).collect::<Vec<_>>(), [24, 24, 6, 6, 24, 48]);
}

#[test]
fn a_row_gives_its_output_scales_and_flags_to_the_product() {
    let list = "m,n,k,dtype,output,scales,Column major,indexed-rows,batch_invariant\n\
                1,2,3,e4m3,float32,Row,TRUE,,0\n1,2,3,e4m3,same,,false,yes,1\n1,2,3,e4m3,,,,,";
    let plain = Gemm::new(1, 2, 3, DType::E4m3, Layout::NT);
    let expected = [
        plain.with_output(DType::F32).with_scaling(Scaling::Row).with_column_major(true),
        plain.with_indexed_rows(1).with_batch_invariance(true),
        plain,
    ];
    assert_eq!(Vec::from_iter(shapes::parse(list).unwrap().iter().map(Shape::gemm)), expected);
    assert_eq!(ignored(list), [""; 0]);
}

#[test]
fn a_row_gives_its_weights_to_the_product() {
    let list = "m,n,k,weights\n1,2,256,Q4_K\n1,2,256,int4\n1,2,256,i8/32\n1,2,256,f16\n1,2,256,";
    let rows = shapes::parse(list).unwrap();
    let [int4, i8] = [Weights::Int4(Group::Of128), Weights::I8(Group::Of32)];
    let expected = [Some(Weights::Q4K), Some(int4), Some(i8), None, None];
    assert_eq!(Vec::from_iter(rows.iter().map(|row| row.gemm().weights())), expected);
    assert_eq!(Vec::from_iter(rows.iter().map(Shape::weight_bytes)), [304, 272, 576, 1024, 1024]);
}

#[test]
fn an_ignored_column_has_a_hint_only_if_it_is_near_one_that_is_missing() {
    for (title, meant) in [
        ("layouts", Some("layout")),
        ("transA", Some("layout")),
        ("Data Type", Some("dtype")),
        ("dtpye", Some("dtype")),
        ("out_dtype", Some("output")),
        ("output dtype", Some("output")),
        ("batch_size", Some("batch")),
        ("BatchCount", Some("batch")),
        ("batch_invariance", Some("batch_invariant")),
        ("scale", Some("scales")),
        ("epilouge", Some("epilogue")),
        ("note", None),
        ("time_us", None),
        ("kernel", None),
        ("x", None),
    ] {
        let hint = meant.map(|name| format!(" (did you mean `{name}`?)")).unwrap_or_default();
        assert_eq!(ignored(&format!("m,n,k,{title}\n1,2,3,4")), [format!("`{title}`{hint}")]);
    }
    assert_eq!(ignored("m,n,k,dtype,type\n1,2,3,f16,decode"), ["`type`"]);
    assert_eq!(ignored(",m,n,k,,\n0,1,2,3,,"), ["1 (it has no name)"]);
}

#[test]
fn a_row_can_name_any_epilogue() {
    let list =
        "m,n,k,epilogue\n1,2,3,SwiGLU\n1,2,3,none\n1,2,3,\n1,2,3,Bias + ReLU\n1,2,3,|x| x * x";
    let rows = shapes::parse(list).unwrap();
    let names: Vec<_> = rows.iter().map(|row| row.gemm().epilogue().name()).collect();
    assert_eq!(names, ["swiglu", "none", "none", "bias+relu", "closure"]);
}

#[test]
fn a_mistake_has_its_line_and_cause() {
    for (text, cause) in [
        ("", "no line names the columns m, n and k"),
        ("m,n\n1,2", "no line names the columns m, n and k"),
        ("m,n,k\n", "there are no shapes under the header"),
        ("m,n,k\n\n\n1,2,-3", "line 4: k is `-3`"),
        ("m;n;k\n1;2;4.096", "line 2: k is `4.096`"),
        ("m,n,k\n1,1.28E+05,3", "line 2: n is `1.28E+05`"),
        ("m,n,k\n1,2,4,096", "line 2: it has 4 fields, and the header 3"),
        ("name,m,n,k\na,1,2,3\nTotal,1,2,3", "line 3: it looks like a total"),
        ("m,n,k\n1,,3", "line 2: n is empty"),
        ("m,n,k,dtype\n1,2,3", "line 2: it ends before `dtype`"),
        ("m,n,k,M\n1,2,3,4", "two columns are named `m`"),
        ("m,n,k,dtype\n1,2,3,bf17", "line 2: unknown type `bf17`"),
        ("m,n,k,weights\n1,2,3,q4_k_m", "line 2: unknown weights `q4_k_m`; use q8_0, "),
        ("m,n,k,weights\n1,2,3,int4/48", "line 2: unknown group `48`"),
        ("m,n,k,weights\n1,2,3,q4_0/64", "line 2: q4_0 weights fix their own groups"),
        ("m,n,k,math\n1,2,3,quick", "line 2: unknown math `quick`"),
        ("m,n,k,dtype,math\n1,2,3,tf32,fast", "line 2: the type tf32 cannot have `fast` math"),
        ("m,n,k,epilogue\n1,2,3,swish", "line 2: unknown epilogue `swish`"),
        ("m,n,k,output\n1,2,3,f33", "line 2: unknown type `f33`"),
        ("m,n,k,scales\n1,2,3,column", "line 2: unknown scales `column`"),
        ("m,n,k,indexed_rows\n1,2,3,2", "line 2: indexed_rows is `2`; write true or false"),
        ("m,n,k,layout\n1,2,3,row", "line 2: unknown layout `row`"),
    ] {
        let error = read(text.as_bytes()).unwrap_err();
        assert!(error.contains(cause), "{text:?}: {error}");
    }
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn noise_is_rows_or_an_error_with_a_cause(noise in "[0-9,;\"\r\n .é-]{0,40}") {
        match shapes::parse(&format!("m,n,k\n{noise}")) {
            Ok(rows) => prop_assert!(!rows.is_empty()),
            Err(error) => prop_assert!(error.to_string().starts_with("line ") || error.to_string().contains("no shapes")),
        }
    }
}
