//! Generated code assumes nothing about the crate around it.

use std::fs;

use crate::{BAKE, MANIFEST, Project};

/// Every kind of item that a kernel module can have. Its closures leave a parameter unused.
const EVERYTHING: &str = "arch = ['sm80', 'cpu']
    gemm = { name = 'up', dtype = 'f32', shapes = '8x16x64', epilogue = '|x, r: Row| x * 2' }
    transform = { arch = 'sm80', expression = '|x| -x' }
    spmv = { arch = 'sm80', algorithm = 'scalar' }";
const KEYS: &str = "arch = sm80, layouts = nt, tiles = [32x32x32]";
const CHECKOUT: &str = env!("CARGO_MANIFEST_DIR");

/// Gives the project these dependencies, in place of tilebake under its own name.
fn depend_on(project: &Project, dependencies: &str) {
    let package = format!(
        "[package]\nname = '{}'\nedition = '2021'\n[dependencies]\n{dependencies}\n\
         [build-dependencies]\ntilebake-build = {{ path = '{CHECKOUT}/codegen', features = ['cpu'] }}\n",
        project.name
    );
    project.write("Cargo.toml", &package);
}

fn runtime() -> String {
    format!("{{ package = 'tilebake', path = '{CHECKOUT}/runtime', features = ['cpu'] }}")
}

fn builds_once_with_no_warning(project: &Project) {
    let (ok, log) = project.build();
    assert!(ok && !log.contains(&format!("`{}` (bin", project.name)), "{log}");
    assert!(!project.rebuilds());
}

#[test]
fn it_can_be_renamed_in_a_crate_that_forbids_lints() {
    let main = format!(
        "#![forbid(unsafe_code, unused_must_use, unused_variables, unused_imports, dead_code)]
        use tb::{{gemm_kernels, spmv_kernels}};
        tb::include_kernels!();
        mod nested {{ #![no_implicit_prelude] ::tb::include_kernels!(); }}
        #[tb::gemm_kernels(manifest = \"kernels.toml\")] mod named {{}}
        #[gemm_kernels({KEYS})] #[spmv_kernels(arch = sm80, algorithm = scalar)] mod imported {{}}
        #[tb::gemm_kernels({KEYS})] #[tb::spmv_kernels(arch = sm80, algorithm = scalar)] mod both {{}}
        fn main() {{ print!(\"{{}} {{}}\", UP.n(), imported::SET.kernels().len()) }}"
    );
    let project = Project::new("renamed", &main, Some(BAKE));
    depend_on(&project, &format!("tb = {}", runtime()));
    project.write("kernels.toml", EVERYTHING);
    builds_once_with_no_warning(&project);
    assert_eq!(project.run(), "16 1");
}

#[test]
fn it_can_come_through_another_crate() {
    let main = format!(
        "use engine::tilebake::{{self, gemm_kernels}};
        mod baked {{ engine::tilebake::include_kernels!(); }}
        #[engine::tilebake::gemm_kernels({KEYS})] mod whole {{}}
        #[tilebake::gemm_kernels({KEYS})] mod short {{}}
        #[gemm_kernels(crate = \"engine::tilebake\", manifest = \"kernels.toml\")] mod told {{}}
        fn main() {{
            print!(\"{{:?}}\", [baked::SET, whole::SET, short::SET, told::SET].map(|set| set.kernels().len()))
        }}"
    );
    let project = Project::new("re-exported", &main, Some(BAKE));
    depend_on(&project, "engine.path = 'engine'");
    fs::create_dir(project.root.join("member/engine")).unwrap();
    let package =
        "[package]\nname = 'engine'\nedition = '2021'\n[lib]\npath = 'lib.rs'\n[dependencies]";
    project.write("engine/Cargo.toml", &format!("{package}\ntilebake = {}", runtime()));
    project.write("engine/lib.rs", "pub use tilebake;");
    builds_once_with_no_warning(&project);
    assert_eq!(project.run(), "[2, 1, 1, 2]");

    project.write("src/main.rs", &main.replace("crate = \"engine::tilebake\",", ""));
    let (ok, log) = project.build();
    assert!(!ok && log.contains("does not depend on tilebake; give its path"), "{log}");
}

#[test]
fn a_script_can_write_its_manifest_and_tuning_results() {
    let script = |manifest: &str| {
        format!(
            "fn main() {{
                let out = std::path::PathBuf::from(std::env::var_os(\"OUT_DIR\").unwrap());
                std::fs::write(out.join(\"made.toml\"), \"tuning = 'tuning.toml'\n{manifest}\").unwrap();
                std::fs::write(out.join(\"tuning.toml\"), \"format = 1\n[end]\").unwrap();
                tilebake_build::bake(out.join(\"made.toml\"))
            }}"
        )
    };
    let main = "tilebake::include_kernels!(); fn main() { print!(\"{}\", SET.kernels().len()) }";
    let project = Project::new("written", main, Some(&script(MANIFEST)));
    builds_once_with_no_warning(&project);
    assert_eq!(project.run(), "2");

    project.write("build.rs", &script(&MANIFEST.replace(", '16x32x64'", "")));
    assert!(project.rebuilds());
    assert_eq!(project.run(), "1");
}
