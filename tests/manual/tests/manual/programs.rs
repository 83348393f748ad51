//! The pages' whole programs run. Each gets a process of its own, since a process has only one driver.

use std::env;
use std::error::Error;
use std::process::Command;

use tilebake_emulator::Model;

use crate::page;
use crate::pages::PROGRAMS;

pub type Main = fn() -> Result<(), Box<dyn Error>>;

/// The index of the program that a child is to run, and the GPU that it emulates, if any.
const PROGRAM: &str = "MANUAL_PROGRAM";
const GPU: &str = "MANUAL_GPU";

/// Runs a program in a child, and gives what it printed.
fn run(index: usize, gpu: Option<&str>) -> String {
    let mut child = Command::new(env::current_exe().unwrap());
    child.args(["--exact", "programs::every_program_runs_on_the_emulator", "--nocapture"]);
    // So that a machine with a GPU has none either.
    child.env("CUDA_VISIBLE_DEVICES", "").env(PROGRAM, index.to_string());
    let output = child.envs(gpu.map(|name| (GPU, name))).output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert!(output.status.success() && text.contains("1 passed"), "{}: {text}", PROGRAMS[index].0);
    text
}

fn run_as_child(main: Main) {
    let model = env::var(GPU).ok().map(|name| name.parse::<Model>().unwrap());
    let device = model.map(|model| tilebake_emulator::install(model).unwrap());
    main().unwrap();
    assert_eq!(device.and_then(|device| device.fault()), None);
}

#[test]
fn every_program_runs_on_the_emulator() {
    match env::var(PROGRAM) {
        Ok(index) => run_as_child(PROGRAMS[index.parse::<usize>().unwrap()].1),
        Err(_) => (0..PROGRAMS.len()).for_each(|index| _ = run(index, Some("h100"))),
    }
}

#[test]
fn the_readme_program_runs_with_a_gpu_and_without() {
    let index = PROGRAMS.iter().position(|&(page, _)| page == "README.md").unwrap();
    assert!(run(index, None).contains("y[0] = 64 on the CPU ("));
    assert!(run(index, Some("t4")).contains("y[0] = 64 on NVIDIA "));
}

/// The tests build that program with the `cpu` feature, and with more of our crates in reach.
#[test]
fn the_readme_shows_the_dependencies_of_its_program() {
    let readme = &page::all()[0];
    let [dependencies, program, ..] = &readme.blocks()[..] else { panic!("it has no program") };
    let tables: toml::Table = dependencies.lines.join("\n").parse().unwrap();
    let tilebake = &tables["dependencies"]["tilebake"];
    assert_eq!(tilebake["features"], vec!["cpu"].into());
    assert!(tilebake["path"].as_str().unwrap().ends_with("/runtime"));
    assert_eq!(tilebake.get("default-features"), None);
    assert!(program.lines.iter().all(|line| !line.contains("tilebake_")));
}
