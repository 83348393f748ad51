//! Each mistake in a declaration is one compile error, on the token at fault.

#[test]
fn one_message_for_one_mistake() {
    // With no case that must pass, trybuild only checks its dependencies and does not build them.
    trybuild::TestCases::new().compile_fail("tests/ui/*.rs");
}

#[test]
fn each_expected_output_has_one_error() {
    let paths = std::fs::read_dir("tests/ui").unwrap().map(|entry| entry.unwrap().path());
    for source in paths.filter(|path| path.extension().is_some_and(|extension| extension == "rs")) {
        let output = std::fs::read_to_string(source.with_extension("stderr")).unwrap();
        let messages =
            output.lines().filter(|line| line.starts_with("error") || line.starts_with("warning"));
        assert_eq!(messages.count(), 1, "{}", source.display());
    }
}
