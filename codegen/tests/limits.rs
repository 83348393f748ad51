//! Each stated limit: what is within it is read, and what is past it is refused, on a small stack.

use std::path::Path;
use std::{fs, thread};

use tilebake_build::internal::{self, KernelSet, Tuning};

const SMALL: &str = "arch = 'sm80'\n[[gemm]]\nlayouts = 'nt'\ntiles = '16x8x16'\n";

/// A quarter less than a thread's usual 2 MiB, since its caller needs some.
fn on_a_small_stack<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    let builder = thread::Builder::new().stack_size(1536 << 10);
    thread::scope(|scope| builder.spawn_scoped(scope, work).unwrap().join().unwrap())
}

fn bake(manifest: &str) -> Result<(), String> {
    let generate = |set: KernelSet| drop(set.to_rust());
    on_a_small_stack(|| KernelSet::from_toml(manifest, "k").map(generate))
        .map_err(|e| e.to_string())
}

#[track_caller]
fn refuses(manifest: &str, cause: &str) {
    let error = bake(manifest).unwrap_err();
    assert!(error.starts_with("k:") && error.contains(cause) && error.len() < 500, "{error:.500}");
}

#[test]
fn a_file_has_a_greatest_size() {
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join("largest.toml");
    let write =
        |text: &str, bytes| fs::write(&path, text.to_owned() + &" ".repeat(bytes - text.len()));
    write(SMALL, 1 << 20).unwrap();
    assert!(internal::read(&path, "k").is_ok());
    write(SMALL, (1 << 20) + 1).unwrap();
    assert!(internal::read(&path, "k").unwrap_err().to_string().contains("limit of 1 MiB"));
    write("format = 1\n[end]", (16 << 20) + 1).unwrap();
    assert!(Tuning::read(&path, "t").unwrap_err().to_string().contains("limit of 16 MiB"));
}

#[test]
fn toml_is_refused_however_it_is_nested() {
    let key = ["a"; 79].join(".");
    // The parser limits brackets and the parts of a key, but not their product.
    let deepest = format!("{key} = {}1{}\n", format!("{{ {key} = ").repeat(79), "}".repeat(79));
    for (text, cause) in [
        (format!("arch = {}1{}", "[".repeat(16), "]".repeat(16)), "nested 16 deep"),
        (format!("arch = {}", "[".repeat(100_000)), "depth"),
        (format!("{} = 1", ["a"; 50_000].join(".")), "depth"),
        (format!("[{key}]\n{deepest}"), "nested 16 deep"),
        (deepest.repeat(2), "duplicate key"),
        (format!("{deepest}="), "unquoted keys cannot be empty"),
    ] {
        refuses(&text, cause);
        let error = on_a_small_stack(|| Tuning::from_toml(&text, "t").unwrap_err().to_string());
        assert!(error.contains(cause), "{error}");
    }
    refuses(&format!("arch = {}1{}", "[".repeat(15), "]".repeat(15)), "found a list");
}

#[test]
fn entries_values_and_kernels_are_counted() {
    let entries = |operation, keys, count| -> String {
        (0..count)
            .map(|index| format!("[[{operation}]]\narch = 'sm80'\nname = 'e{index}'\n{keys}\n"))
            .collect()
    };
    for operation in ["gemm", "spmv", "transform"] {
        refuses(&entries(operation, "", 2049), &format!("can have 2048 `[[{operation}]]` tables"));
    }
    refuses(&entries("gemm", "", 200), "past 2048 kernels");
    refuses(&entries("spmv", "", 200), "past 2048 such kernels");

    let shapes =
        |count| format!("shapes = {:?}", Vec::from_iter((1..=count).map(|m| format!("{m}x8x8"))));
    assert!(KernelSet::from_toml(&format!("{SMALL}{}", shapes(2048)), "").is_ok());
    refuses(&format!("{SMALL}{}", shapes(2049)), "can list at most 2048 values");
    refuses(&format!("{SMALL}dtype = ['f16', 'bf16']\n{}", shapes(1025)), "past 2048 kernels");
}

#[test]
fn a_message_quotes_only_the_start_of_a_long_value() {
    let long = "9x".repeat(50_000);
    for key in ["name", "arch", "dtype", "epilogue", "shapes", "stages", "cluster", "order", &long]
    {
        refuses(&format!("{SMALL}{key} = '{long}'"), "");
    }
    refuses(&format!("{SMALL}shapes = {{ m = '{long}' }}"), "`m` is `9x9x");
}

/// Each form is tried at the greatest size that the limits let through to syn.
#[test]
fn no_closure_overflows_the_stack() {
    let longest = |start: &str, open: &str, middle: &str, close: &str| {
        let outcome = |count: usize| {
            let body = format!("{start}{}{middle}{}", open.repeat(count), close.repeat(count));
            bake(&format!("{SMALL}epilogue = '''|a| {body} '''"))
        };
        let is_too_large = |count: &usize| {
            outcome(*count).is_err_and(|error| error.contains("an expression can have"))
        };
        let most = Vec::from_iter(0..600).partition_point(|count| !is_too_large(count)) - 1;
        assert!(is_too_large(&5000), "{open}{close}");
        outcome(most).ok().map(|()| most)
    };
    assert_eq!(longest("", "", "a", "+a"), Some(254));
    assert_eq!(longest("", "", "a", ".abs()"), Some(169));
    assert_eq!(longest("", "", "a", " as f32"), Some(254));
    assert_eq!(longest("", "abs(", "a", "+a)"), Some(46));
    assert_eq!(longest("", "if a < 1 {a} else ", "{a}", ""), Some(43));

    refuses(&format!("{SMALL}epilogue = \"|a| a as {}f32\"", "&'a ".repeat(165)), "lifetimes");
    for chain in ["?", "()", ".0", "[a]"] {
        assert_eq!(longest("", "", "a", chain), None);
    }
    for (open, close) in [("a & a + a * (", ")"), ("A { a: ", "}"), ("{ fn a() {", "}}")] {
        assert_eq!(longest("", open, "a", close), None, "{open}");
    }
    for (open, close) in [
        ("A<", ">"),
        ("A<A: ", ">"),
        ("A<(", ")>"),
        ("<", ">::A"),
        ("(", ",)"),
        ("[", "]"),
        ("&", ""),
        ("fn(", ")"),
        ("dyn A(", ")"),
        ("A::() -> ", ""),
    ] {
        assert_eq!(longest("a as ", open, "A", close), None, "{open}");
    }
}
