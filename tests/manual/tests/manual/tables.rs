//! Each block of TOML goes through the reader of the file that it is from.

use std::fs;

use tilebake::{Gemm, Spmv, Transform};
use tilebake_build::internal::{KernelSet, Operation, Tuning, operation_names};
use toml::{Table, Value};

use crate::page;

const DEPENDENCIES: [&str; 3] = ["dependencies", "dev-dependencies", "build-dependencies"];
const PACKAGES: [(&str, &str); 5] = [
    ("tilebake", "runtime"),
    ("tilebake-models", "models"),
    ("tilebake-build", "codegen"),
    ("tilebake-emulator", "emulator"),
    ("tilebake-candle", "candle"),
];

#[test]
fn every_block_of_toml_is_accepted() {
    let mut count = 0;
    for page in page::all() {
        for block in page.blocks().into_iter().filter(|block| block.language == "toml") {
            // So that a message has the page's own line.
            let text = "\n".repeat(block.line) + &block.lines.join("\n");
            let name = page.path.display().to_string();
            let table: Table = text.parse().unwrap_or_else(|error| panic!("{name}: {error}"));
            let mut of_cargo = DEPENDENCIES.iter().chain(&["package", "features", "profile"]);
            if of_cargo.any(|key| table.contains_key(*key)) {
                check_cargo(&table, &name);
            } else if table.contains_key("format") {
                check_tuning(&text, &name);
            } else {
                check_manifest(text, &table, &name);
            }
            count += 1;
        }
    }
    assert!(count > 0);
}

/// A fragment may leave out the top-level `arch`, or the entries.
fn check_manifest(mut text: String, table: &Table, name: &str) {
    if !table.contains_key("arch") {
        text.insert_str(0, "arch = 'sm80'");
    }
    if operation_names().all(|name| !table.contains_key(name)) {
        text += "\n[[gemm]]";
    }
    KernelSet::from_toml(&text, name).unwrap_or_else(|error| panic!("{error}"));
}

fn check_tuning(text: &str, name: &str) {
    let tuning = Tuning::from_toml(text, name).unwrap_or_else(|error| panic!("{error}"));
    let checked = check_kernels::<Gemm>(&tuning, name)
        + check_kernels::<Spmv>(&tuning, name)
        + check_kernels::<Transform>(&tuning, name);
    assert_eq!(checked, tuning.count(), "{name}");
}

fn check_kernels<O: Operation>(tuning: &Tuning, name: &str) -> usize {
    for record in tuning.records::<O>() {
        assert_eq!(record.kernel.config().err(), None, "{name}");
    }
    tuning.records::<O>().count()
}

/// Our packages and their features must exist.
fn check_cargo(table: &Table, name: &str) {
    let dependencies = DEPENDENCIES.iter().filter_map(|key| table.get(*key)?.as_table()).flatten();
    for (package, keys) in dependencies.filter(|(package, _)| package.starts_with("tilebake")) {
        let found = PACKAGES.iter().find(|(own, _)| own == package);
        let (_, folder) = found.unwrap_or_else(|| panic!("{name}: there is no `{package}`"));
        let own = fs::read_to_string(page::root().join(folder).join("Cargo.toml")).unwrap();
        let own: Table = own.parse().unwrap();
        for feature in keys.get("features").and_then(Value::as_array).into_iter().flatten() {
            let found = own.get("features").and_then(|all| all.get(feature.as_str()?));
            assert!(found.is_some(), "{name}: `{package}` has no feature {feature}");
        }
    }
}
