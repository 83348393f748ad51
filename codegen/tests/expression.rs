//! Reading epilogues: what each spelling means, and what each mistake is told.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use tilebake_build::internal::KernelSet;
use tilebake_dispatch::{DType, Epilogue, Gemm, Role};

fn declare(keys: &str, epilogue: &str) -> Result<Epilogue, String> {
    let manifest = format!(
        "arch = 'sm80'\n[[gemm]]\nepilogue = '''{epilogue}'''\nlayouts = 'nt'\ntiles = '16x8x32'\n{keys}"
    );
    let set = KernelSet::from_toml(&manifest, "k").map_err(|error| error.to_string())?;
    Ok(set.leak::<Gemm>().kernels[0].epilogue())
}

fn epilogue(text: &str) -> Epilogue {
    declare("", text).unwrap()
}

#[test]
fn a_chain_is_the_closure_that_it_stands_for() {
    let chain = epilogue(" Bias + GELU-tanh ");
    assert_eq!(chain.name(), "bias+gelu_tanh");
    assert_eq!(chain, epilogue(chain.source()));
    assert_eq!(epilogue("relu"), epilogue("|acc|\n  relu(acc) // at zero"));
    assert_eq!(epilogue("|a,b:PerRow<f32>|a*-b"), epilogue("| a, b: PerRow<f32> | a * -b"));
    assert_ne!(epilogue("relu+bias"), epilogue("bias+relu"));
    assert_eq!(epilogue("swiglu+residual").products(), 2);
    assert!(epilogue("None").is_none());
}

/// Users keep tuning files and kernel ids that depend on this text.
#[test]
fn what_each_word_stands_for_never_changes() {
    for (chain, closure) in [
        (
            "bias+row_bias+relu",
            "|acc, bias: PerColumn, row_bias: PerRow| relu(((acc + bias) + row_bias))",
        ),
        (
            "column_scale+row_scale",
            "|acc, column_scale: PerColumn, row_scale: PerRow| ((acc * column_scale) * row_scale)",
        ),
        (
            "gelu+gelu_tanh+silu+residual",
            "|acc, residual: Matrix| (silu(gelu_tanh(gelu(acc))) + residual)",
        ),
        ("swiglu", "|acc, second| (silu(acc) * second)"),
        ("geglu", "|acc, second| (gelu(acc) * second)"),
        ("geglu_tanh", "|acc, second| (gelu_tanh(acc) * second)"),
    ] {
        assert_eq!(epilogue(chain), epilogue(closure), "{chain}");
    }
    assert_eq!(epilogue("bias").source(), "| acc , bias : PerColumn | (acc + bias)");
}

#[test]
fn parameters_have_the_type_of_the_output_unless_they_name_one() {
    let closure = "|acc, a: PerRow, i: Row, b: Matrix<i8>, c: Scalar| acc * a * c + (b + i) as f32";
    let parameters = |output| -> Vec<_> {
        let all = epilogue(closure).parameters().iter();
        all.map(|each| (each.name(), each.role(), each.dtype(output))).collect()
    };
    let expected = |a| {
        [("a", Role::PerRow, a), ("b", Role::Matrix, DType::I8), ("c", Role::Scalar, DType::F32)]
    };
    assert_eq!(parameters(DType::F16), expected(DType::F16));
    assert_eq!(parameters(DType::I8), expected(DType::F32));
}

#[test]
fn only_an_epilogue_that_tells_rows_from_columns_depends_on_the_order_of_storage() {
    let is_same = |text| declare("column_major = true", text) == declare("", text);
    assert_eq!(
        ["relu", "residual", "bias", "|a, i: Row| i as f32"].map(is_same),
        [true, true, false, false]
    );
}

#[test]
fn a_mistake_is_quoted_with_a_way_out() {
    for (keys, text, message) in [
        ("", "bias+bias", "`bias` can stand once"),
        ("", "bias+swiglu", "`swiglu` combines two products, so it comes first"),
        ("", "", "unknown epilogue ``"),
        ("", "acc * 2.0", "or write a closure such as"),
        ("", "|| 1.0", "first parameter is the product"),
        ("", "|acc: f32| acc", "at `f32` in the expression: the first parameter is the product"),
        ("", "|a, a| a", "two parameters are named `a`"),
        ("", "|a, _: Scalar| a", "so it needs one"),
        ("", "|a, b: Matrix<f17>| a", "unknown type `f17`; did you mean `f16`?"),
        ("", "|a, b: Scalar<f16>| a", "expected one of f32, f64, i32"),
        ("", "|a, b: Row<f32>| a", "an index is an i32"),
        (
            "",
            "|a, b: Matrix<e4m3>| a + b",
            "sm80 has no e4m3; give it an entry whose `arch` is among sm89,",
        ),
        ("arch = 'sm75'", "|a| a as bf16", "sm75 has no bf16"),
        ("", "|a| -> f32 { a }", "the kernel decides the result's type"),
        (
            "",
            "|a| a as f64",
            "at `a as f64` in the expression: expected `f32`, found `f64`; convert it",
        ),
        ("", "|a| a % 2.0", "at `a` in the expression: expected an integer, found `f32`"),
        ("", "|a| (a as i64) as f32", "an epilogue has no i64"),
        ("", "|a| a - row_max(a)", "reduce in a transform"),
        ("", "|a, y: C<f32>| a + y", "C has the type of the output"),
        ("", "|a, y: C, z: C| a + y", "an earlier parameter is C already"),
        ("", "|a| (a, a)", "expected one value"),
        ("", "|a| if a { a } else { a }", "expected `bool`, found `f32`"),
        ("", "|a| if a > 0.0 { a } else { true }", "at `true` in the expression: expected `f32`"),
        (
            "",
            "|a| { let x = 1; a * x + (x << 1) as f32 }",
            "at `x` in the expression: expected an integer",
        ),
        ("", "|a| { let mut x = a; x }", "nothing can change"),
        ("", "|a| { a; }", "a block must end with its value"),
        ("", "|a| { { let x = a; x } ; x }", "expected `let name = value;`"),
        ("", "|a| { let y = { let x = a; x }; x }", "unknown name `x`"),
        ("", "|a, b: PerRow| a + b[0]", "remove the index"),
        ("", "|a| a * 1e39", "at `1e39` in the expression: this number is out of range"),
        ("", "|a| a * 2147483648 as f32", "out of range"),
        (
            "",
            "|a| a * !u8::max(1, 2) as f32",
            "at `u8` in the expression: an expression computes in",
        ),
        ("", "|a| f64::powi(a, 2)", "expected `f64`, found `f32`"),
        ("", "|a| a * 2u8", "suffix can be f32, f64, i32 or i64"),
        ("", "|a| a.powi(a as i32)", "a literal exponent"),
        ("", "|a| clamp(a, 0.0)", "`clamp` works on three values, and is given 2"),
        ("", "|a| (a", "in the expression: a bracket, quote or comment is not closed"),
        ("", "|a| a − 1.0", "in the expression: `−` is U+2212, so retype it in ASCII"),
        ("", "|a| { #[cfg(test)] let a = 0.0; a }", "has no attributes"),
        ("", "|a| 'b: { a }", "has no labels"),
        ("dtype = 'i8'", "gelu", "at `acc` in the expression: expected a float, found `i32`"),
        ("column_major = true", "swiglu", "cannot have block scales, two products or indexed rows"),
    ] {
        let error = declare(keys, text).expect_err(text);
        assert!(error.starts_with("k:") && error.contains(message), "{text}: {error}");
    }
}

#[test]
fn what_is_too_large_is_refused_and_what_is_not_fits_the_stack() {
    let scalars = |count| (0..count).map(|index| format!("s{index}: Scalar,")).collect::<String>();
    assert_eq!(epilogue(&format!("|a, {}| a", scalars(8))).parameters().len(), 8);
    assert!(declare("", &format!("|a, {}| a", scalars(9))).unwrap_err().contains("can take 8"));
    assert!(declare("", &format!("|a| a{}", "+a".repeat(250))).is_ok());
    assert!(declare("", &format!("|a| {}a{}", "(".repeat(30), ")".repeat(30))).is_ok());
    assert!(declare("", &format!("|a| {}{{a}}", "if a <= 1 {a} else ".repeat(40))).is_ok());
    let error = declare("", &format!("|a| a * {}.0", "0".repeat(300))).unwrap_err();
    assert!(error.ends_with("a name or a number can have 256 bytes"), "{error}");

    let openers = [
        "(",
        "{",
        "-",
        "a=",
        "|a|",
        "return ",
        "if ",
        "match ",
        "a..",
        "&mut ",
        "let a=",
        "a as A<",
        "A<",
        "A<a,",
        "if a {a} else {",
    ];
    for opener in openers {
        for count in [15, 22, 44, 100, 250, 500, 4000, 100_000] {
            let closers = match opener.chars().last() {
                Some('(') => ")".repeat(count),
                Some('{') => "}".repeat(count),
                _ => String::new(),
            };
            let text = format!("|a| {}a{closers}", opener.repeat(count));
            let is_valid = count < 48 && ["(", "{", "-"].contains(&opener);
            assert_eq!(declare("", &text).is_ok(), is_valid, "{opener} {count}");
        }
    }
}

proptest! {
    #![proptest_config(Config { cases: 1000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_damaged_closure_bakes_or_is_refused_with_a_place(
        at in 0..110usize,
        cut in 0..4usize,
        noise in "[(){}<>|=!&^%*/+.,;:'\"#ai0-9 é-]{0,3}",
    ) {
        let whole = "|a, b: PerColumn<f32>, i: Row| { let x = a + b; if x < 0.5 && i != 3 { x.max(-1e3) } else { (i >> 1) as f32 / 2.0 } }";
        let text = format!("{}{noise}{}", &whole[..at], &whole[at + cut..]);
        match declare("", &text) {
            Ok(baked) => prop_assert_eq!(epilogue(baked.source()), baked),
            Err(error) => prop_assert!(error.starts_with("k:"), "{}", error),
        }
    }
}
