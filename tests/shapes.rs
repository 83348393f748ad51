//! Shape lists are read as people save them, or refused with the line and cause.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use tilebake::Layout;
use tilebake_cli::shapes::{self, Shape};

fn shape(name: &str, size: [usize; 3], dtype: &'static str, layout: Layout) -> Shape {
    Shape { suite: String::new(), name: name.to_owned(), size, dtype, layout, batch: 1 }
}

fn read(bytes: &[u8]) -> Result<Vec<Shape>, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    shapes::read(file.path()).map_err(|error| format!("{error:#}"))
}

#[test]
fn every_way_of_saving_gives_the_same_row() {
    let plain = "name,m,n,k,dtype,layout\nqkv,8,6144,4096,bf16,tn\n";
    let utf16: Vec<_> =
        format!("\u{feff}{plain}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let texts = [
        plain.to_owned(),
        format!("\u{feff}{plain}"),
        plain.replace('\n', "\r\n"),
        plain.replace('\n', "\r"),
        plain.replace(',', ";"),
        plain.replace(',', "\t"),
        plain.replace(',', " , "),
        plain.replace("4096", "\"4096.0\""),
        plain.to_uppercase().replace("QKV", "qkv"),
        format!("Our shapes, by layer\n\n{}\n,,,,,\n", plain.replace('\n', "\n\n")),
        "layout,k,note,n,m,dtype,name\ntn,4096,\"fused, of three\",6144,8,bfloat16,qkv".to_owned(),
    ];

    for bytes in texts.iter().map(String::as_bytes).chain([&utf16[..]]) {
        let expected = shape("qkv", [8, 6144, 4096], "bf16", Layout::TN);
        assert_eq!(read(bytes), Ok(vec![expected]), "{}", String::from_utf8_lossy(bytes));
    }
}

#[test]
fn only_the_sizes_are_required() {
    assert_eq!(read(b"m,n,k\n1,2,3"), Ok(vec![shape("1x2x3", [1, 2, 3], "f16", Layout::NT)]));
}

#[test]
fn a_mistake_has_its_line_and_cause() {
    for (text, cause) in [
        ("", "no line names the columns m, n and k"),
        ("m,n\n1,2", "no line names the columns m, n and k"),
        ("m,n,k\n", "there are no shapes under the header"),
        ("m,n,k\n\n\n1,2,-3", "line 4: k is `-3`"),
        ("m;n;k\n1;2;4.096", "line 2: k is `4.096`"),
        ("m,n,k\n1,2,4,096", "line 2: it has 4 fields, and the header 3"),
        ("name,m,n,k\na,1,2,3\nTotal,1,2,3", "line 3: it looks like a total"),
        ("m,n,k\n1,,3", "line 2: n is empty"),
        ("m,n,k,dtype\n1,2,3", "line 2: it ends before `dtype`"),
        ("m,n,k,M\n1,2,3,4", "two columns are named `m`"),
        ("m,n,k,dtype\n1,2,3,bf17", "line 2: unknown type `bf17`"),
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
