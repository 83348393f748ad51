//! What a program holds when it picks its kernels in constants, or uses only one operation.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::{ATTRIBUTE, Project};

fn contents(project: &Project) -> String {
    String::from_utf8_lossy(&fs::read(project.binary()).unwrap()).into_owned()
}

/// The names of the kernels in a binary, in order.
fn entries(binary: &str) -> Vec<&str> {
    let mut entries: Vec<_> = binary
        .split(".visible .entry ")
        .skip(1)
        .filter_map(|rest| rest.split('(').next())
        .collect();
    entries.sort_unstable();
    entries
}

#[test]
fn a_constant_pick_links_one_kernel_and_survives_having_no_driver() {
    let main = "
        use tilebake::{Choice, DType, Device, Gemm, Layout};
        const PICK: Choice = kernels::select(Device::ORIN, Gemm::new(8, 4096, 4096, DType::F16, Layout::NT));
        #[tilebake::transform_kernels(arch = [sm75, sm80], dtype = [f16, f32], expression = |x| -x)] mod negate {}
        #[tilebake::spmv_kernels(arch = sm80)] mod sparse {}
        const NEGATE: tilebake::TransformChoice = negate::select_transform(Device::ORIN, negate::TRANSFORM);
        const SPARSE: tilebake::SpmvChoice = sparse::select_spmv(Device::ORIN, sparse::SPMV.with_lanes(2), tilebake::Pattern::new(9, 9, 9));
        fn main() {
            std::hint::black_box((NEGATE, SPARSE));
            match tilebake::context(0).and_then(|ctx| PICK.load(&ctx)) {
                Ok(plan) => println!(\"loaded {}\", plan.kernel().name()),
                Err(error) => println!(\"{}: {error} {error:?}\", error.is_no_driver()),
            }
        }";
    let project = Project::new("constant", &[ATTRIBUTE, main].concat(), None);
    assert!(project.rebuilds());

    let said = project.run();
    if tilebake::context(0).is_err_and(|error| matches!(error, tilebake::Error::NoDriver { .. })) {
        assert!(said.starts_with("true: no NVIDIA driver was found: "), "{said}");
    }
    assert_eq!(
        entries(&contents(&project)),
        ["gemm_sm80_f16_nt_16x32x64_s6", "spmv_sm80_f32_f32_vector2", "transform_sm80_f16_vector"]
    );
}

#[test]
#[cfg(all(target_os = "linux", target_env = "gnu"))]
fn a_program_that_only_multiplies_links_no_other_operation() {
    let main = "
        use tilebake::{DType, Gemm, Layout, f16};
        fn main() -> Result<(), Box<dyn std::error::Error>> {
            let ctx = tilebake::context(0)?;
            let (stream, gpu) = (ctx.default_stream(), kernels::SET.load(&ctx)?);
            let plan = gpu.plan(Gemm::new(8, 8, 8, DType::F16, Layout::NT))?;
            let (a, mut d) = (stream.alloc_zeros::<f16>(64)?, stream.alloc_zeros::<f16>(64)?);
            Ok(plan.run(&stream, &mut gpu.workspace(&stream)?, &a, &a, &mut d)?)
        }";
    let project = Project::new("multiplies", &[ATTRIBUTE, main].concat(), None);
    assert!(project.rebuilds());

    let binary = contents(&project);
    // In a symbol, each part of a path follows its length.
    let holds = |path: &str| {
        let parts = path.split("::").map(|part| format!("{}{part}", part.len()));
        binary.contains(&parts.collect::<String>())
    };
    for used in ["NearestMiss::advise", "InvalidGemm::describe", "cuda::gemm"] {
        assert!(holds(used), "{used}");
    }
    for unused in [
        // The other operations' messages, which one error type can hold.
        "Variant::describe",
        "InvalidAttention::describe",
        "InvalidTransform::describe",
        "transform::advice",
        "Spmv::describe",
        "Routing::describe",
        "Lookup::describe",
        // Their plans, and the tuner.
        "cuda::attention",
        "cuda::transform",
        "cuda::spmv",
        "cuda::routing",
        "cuda::lookup",
        "cuda::tuner",
        // A baked kernel's profile is a constant.
        "Profile::new",
    ] {
        assert!(!holds(unused), "{unused}");
    }
}

#[test]
fn the_embedded_example_holds_its_picks_and_no_generator_or_cuda_library() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("examples/embedded");
    let read = |file| fs::read_to_string(folder.join(file)).unwrap();
    let project = Project::new("embedded", &read("src/main.rs"), Some(&read("build.rs")));
    project.write("kernels.toml", &read("kernels.toml"));
    assert!(project.rebuilds());

    let said = String::from_utf8(Command::new(project.binary()).output().unwrap().stdout).unwrap();
    let mut picks: Vec<_> = said.lines().take(3).collect();
    picks.sort_unstable();
    let binary = contents(&project);
    assert_eq!(entries(&binary), picks);
    let set = tilebake_build::internal::KernelSet::from_toml(&read("kernels.toml"), "").unwrap();
    assert!(picks.len() == 3 && set.ptx(false).count() > 3);

    if cfg!(all(target_os = "linux", target_env = "gnu")) {
        // The symbols are still there, and name every crate that has code in the binary.
        assert!(binary.contains("17tilebake_dispatch"));
        for generator in ["14tilebake_build", "15tilebake_macros", "11proc_macro2", "4toml"] {
            assert!(!binary.contains(generator), "{generator}");
        }
        let listed = Command::new(project.binary()).env("LD_TRACE_LOADED_OBJECTS", "1").output();
        let listed = String::from_utf8(listed.unwrap().stdout).unwrap();
        let names: Vec<_> =
            listed.lines().filter_map(|line| line.split_whitespace().next()).collect();
        assert!(names.contains(&"libc.so.6"), "{listed}");
        assert!(
            !names.iter().any(|name| name.contains("libcu") || name.contains("libnv")),
            "{listed}"
        );
    }
}
