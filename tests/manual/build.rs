//! Turns each page's Rust into the body of a function, which the tests then compile.

mod page;

use std::path::{Path, PathBuf};
use std::{env, fs};

use page::Page;

fn main() {
    tilebake_build::bake("kernels.toml");
    for watched in ["../../README.md", "../../docs", "given"] {
        println!("cargo::rerun-if-changed={watched}");
    }
    let out = PathBuf::from(env::var_os("OUT_DIR").unwrap());
    fs::create_dir_all(out.join("docs")).unwrap();

    let mut modules = String::new();
    // The tutorial is a crate of its own, which tests/projects builds.
    let pages = page::all().into_iter().filter(|page| !page.path.ends_with("tutorial.md"));
    for (number, page) in pages.enumerate() {
        let Some(body) = body(&page) else { continue };
        let path = out.join(&page.path);
        fs::write(&path, body).unwrap();
        // A page can have names of its own, in a file that is called after it.
        let own = Path::new("given").join(page.path.file_name().unwrap()).with_extension("rs");
        let given = fs::read_to_string(if own.exists() { own } else { "given/gpu.rs".into() });
        let function = given.unwrap().replace("the_page!()", &format!("include!({path:?})"));
        modules += &format!("mod page_{number} {{\n{function}}}\n");
    }
    fs::write(out.join("pages.rs"), modules).unwrap();
}

/// One expression, in which each snippet has the lines that it has on its page, so that an error
/// gives its place there. Each is a block inside the one before, whose names it can use or shadow.
fn body(page: &Page) -> Option<String> {
    let (mut lines, mut depth) = (Vec::new(), 0);
    for block in page.blocks().into_iter().filter(|block| block.language == "rust") {
        lines.resize(block.line - 1, "");
        lines.push("{");
        lines.extend(block.lines);
        lines.push(";");
        depth += 1;
    }
    (depth > 0).then(|| lines.join("\n") + &"}".repeat(depth))
}
