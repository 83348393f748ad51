//! Random declarations: whatever the generator accepts must give right answers.

use fastrand::Rng;
use tilebake::{Gemm, Kernel};
use tilebake_build::internal::KernelSet;

use crate::battery::pass_cases;
use crate::model_for;

/// Exact, and with every operand in another part.
const EPILOGUES: [&str; 4] = [
    "bias+relu+residual",
    "|acc, r: PerRow<f32>, x: Matrix<i8>, j: Column| acc * r as WORKING + (x + j) as WORKING",
    "|first, second| first - 2 * second",
    "|first, second, x: Matrix, i: Row| first * x - second + i as WORKING",
];

fn declaration(rng: &mut Rng) -> String {
    let mut pick = |words: &'static str| rng.choice(words.split(' ').collect::<Vec<_>>()).unwrap();
    let form = pick("multistage multistage multistage skinny cooperative pingpong");
    let (arch, m, n, k) = match form {
        "multistage" => (
            pick("sm75 sm80 sm86 sm89 sm90 sm100 sm120"),
            pick("16 32 48 64 96"),
            pick("8 16 24 32 40 64 96"),
            pick("8 16 32 48 64 128"),
        ),
        "skinny" => (
            pick("sm75 sm80 sm89 sm90a sm121"),
            pick("8 16 24"),
            pick("8 16 32"),
            pick("128 256 512"),
        ),
        _ => ("sm90a", pick("64 128"), pick("8 16 24 48 80"), pick("16 32 64 128")),
    };
    let (dtype, output) = match pick("f16 bf16 f32 tf32 f64 i8 i8 e4m3 e5m2") {
        "i8" => ("i8", pick("i32 i8 f16 bf16 f32")),
        fp8 @ ("e4m3" | "e5m2") => (fp8, pick("same f16 bf16 f32")),
        half @ ("f16" | "bf16") => (half, pick("same f32")),
        wide => (wide, "same"),
    };
    let working = if dtype == "f64" {
        dtype
    } else if output == "i32" {
        output
    } else {
        "f32"
    };
    let mut keys = vec![
        format!("arch = '{arch}'\nform = '{form}'\ntiles = '{m}x{n}x{k}'"),
        format!("dtype = '{dtype}'\noutput = '{output}'\nlayouts = '{}'", pick("nt nt nn tn tt")),
    ];
    let optional = [
        format!("scales = '{}'", pick("tensor row block")),
        format!("stages = {}", pick("2 3 5")),
        format!("cluster = '{}'", pick("2x1 1x2")),
        format!("warps = '{}'", pick("1x1 2x1 1x2 2x2")),
        format!(
            "shapes = [{{ m = '1..=70', n = {}, k = {} }}]",
            pick("40 64 101"),
            pick("75 256 520")
        ),
        "split = true".to_owned(),
        "indexed_rows = true".to_owned(),
        "column_major = true".to_owned(),
    ];
    keys.extend(optional.into_iter().filter(|_| rng.u32(..3) == 0));
    if let Some(epilogue) = EPILOGUES.get(rng.usize(..6)) {
        keys.push(format!("epilogue = '{}'", epilogue.replace("WORKING", working)));
    }
    format!("[[gemm]]\n{}", keys.join("\n"))
}

/// Each seed's first declaration that is accepted, with its first kernel.
fn accepted(seed: u64) -> (String, &'static Kernel) {
    let mut rng = Rng::with_seed(seed).fork();
    let mut attempts = std::iter::repeat_with(|| declaration(&mut rng));
    let kernel = |text: String| {
        Some((text.clone(), KernelSet::from_toml(&text, "").ok()?.leak::<Gemm>().kernels[0]))
    };
    attempts.find_map(kernel).unwrap()
}

fn pass(seeds: std::ops::Range<u64>) {
    for seed in seeds {
        let (text, kernel) = accepted(seed);
        println!("seed {seed}: {}", text.replace('\n', "; "));
        pass_cases(kernel, model_for(kernel.arch()), seed, |turn, _| {
            (turn as u64 + seed).is_multiple_of(5)
        });
    }
}

#[test]
fn a_few_pass_a_fifth_of_the_battery_each() {
    pass(0..40);
}

#[test]
#[ignore = "takes minutes"]
fn so_do_many_more() {
    pass(40..1500);
}
