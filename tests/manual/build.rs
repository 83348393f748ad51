//! Turns each page's Rust into modules, which the tests then compile.

mod page;

use std::path::{Path, PathBuf};
use std::{env, fs};

use page::{Block, Page};

/// The first line of a block that is a whole program, and the start of one that is a whole test.
const PROGRAM: &str = "// src/main.rs";
const TEST: &str = "// tests/";

fn main() {
    tilebake_build::bake("kernels.toml");
    for watched in ["../../README.md", "../../docs", "given"] {
        println!("cargo::rerun-if-changed={watched}");
    }
    let (mut modules, mut programs) = (String::new(), String::new());
    // The tutorial is a crate of its own, which tests/projects builds.
    let pages = page::all().into_iter().filter(|page| !page.path.ends_with("tutorial.md"));
    for (number, page) in pages.enumerate() {
        let rust = page.blocks().into_iter().filter(|block| block.language == "rust");
        let (files, fragments): (Vec<_>, Vec<_>) =
            rust.partition(|block| block.lines[0] == PROGRAM || block.lines[0].starts_with(TEST));
        for block in files {
            let name = format!("page_{number}_line_{}", block.line);
            modules += &format!("mod {name} {{\n{}}}\n", whole_file(&page, &block));
            if block.lines[0] == PROGRAM {
                programs += &format!("({:?}, {name}::MAIN),", page.path);
            }
        }
        if !fragments.is_empty() {
            modules += &format!("mod page_{number} {{\n{}}}\n", function(&page, fragments));
        }
    }
    modules += &format!("pub const PROGRAMS: &[(&str, crate::programs::Main)] = &[{programs}];");
    write(Path::new("pages.rs"), &modules);
}

/// The block as it stands. The empty module hides the tests' own cudarc, which a reader's crate lacks.
fn whole_file(page: &Page, block: &Block<'_>) -> String {
    let text = "\n".repeat(block.line) + &block.lines.join("\n");
    let path = write(&page.path.with_extension(format!("{}.md", block.line)), &text);
    let export = match block.lines[0] {
        PROGRAM => "pub const MAIN: crate::programs::Main = || main().map_err(Into::into);",
        _ => "",
    };
    format!("mod cudarc {{}}\ninclude!({path:?});\n{export}")
}

/// A function whose parameters are the names that the fragments take for granted.
fn function(page: &Page, fragments: Vec<Block<'_>>) -> String {
    let path = write(&page.path, &body(fragments));
    // A page can have names of its own, in a file that is called after it.
    let own = Path::new("given").join(page.path.file_name().unwrap()).with_extension("rs");
    let given = fs::read_to_string(if own.exists() { own } else { "given/gpu.rs".into() });
    given.unwrap().replace("the_page!()", &format!("include!({path:?})"))
}

/// One expression, in which each fragment has the lines that it has on its page, so that an error
/// gives its place there. Each is a block inside the one before, whose names it can use or shadow.
fn body(fragments: Vec<Block<'_>>) -> String {
    let (mut lines, depth) = (Vec::new(), fragments.len());
    for block in fragments {
        lines.resize(block.line - 1, "");
        lines.push("{");
        lines.extend(block.lines);
        lines.push(";");
    }
    lines.join("\n") + &"}".repeat(depth)
}

/// Writes a file under `OUT_DIR`, and gives its full path.
fn write(path: &Path, text: &str) -> PathBuf {
    let path = Path::new(&env::var_os("OUT_DIR").unwrap()).join(path);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(&path, text).unwrap();
    path
}
