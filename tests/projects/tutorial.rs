//! The tutorial, followed as a newcomer would.

use super::Project;

fn block(language: &str) -> &'static str {
    let page = include_str!("../../docs/tutorial.md");
    let (_, rest) = page.split_once(&format!("```{language}\n")).unwrap();
    rest.split_once("```").unwrap().0
}

#[test]
fn its_crate_builds_without_a_warning_and_passes_its_test() {
    let project = Project::new("layer", block("rust"), None);
    let tables = block("toml").replace("../tilebake", env!("CARGO_MANIFEST_DIR"));
    project.write("Cargo.toml", &format!("[package]\nname = 'layer'\nedition = '2024'\n{tables}"));
    let output = project.cargo("test");
    let [results, log] =
        [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
    assert!(results.contains("ok. 1 passed") && !log.contains("warning"), "{results}{log}");
}
