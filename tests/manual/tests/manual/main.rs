//! The README and the manual: their Rust compiles, their programs run, their TOML is accepted, their
//! links lead somewhere, and they list every error.

mod errors;
mod links;
#[path = "../../page.rs"]
mod page;
mod programs;
mod tables;

/// That this builds is the test. Lints would only expand its attributes once more.
#[cfg(not(clippy))]
#[allow(unused, redundant_semicolons)]
mod pages {
    mod kernels {
        tilebake::include_kernels!();
    }

    include!(concat!(env!("OUT_DIR"), "/pages.rs"));
}

#[cfg(clippy)]
mod pages {
    pub const PROGRAMS: &[(&str, crate::programs::Main)] = &[];
}

/// So that no tag, and no lack of one, hides a snippet from the checks.
#[test]
fn every_block_names_a_known_language() {
    for page in page::all() {
        for page::Block { language, line, .. } in page.blocks() {
            let is_known = ["rust", "toml", "sh", "text", "csv", "json"].contains(&language);
            assert!(is_known, "{}:{line}: `{language}`", page.path.display());
        }
    }
}
