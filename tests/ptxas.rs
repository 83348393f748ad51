//! What NVIDIA's assembler makes of the kernels.
//!
//! These need `ptxas`, `cuobjdump` and `nvdisasm` on PATH, so they run only with `--ignored`.

use std::process::Command;
use std::{fs, thread};

use tempfile::TempDir;
use tilebake_build::internal::KernelSet;
use tilebake_cli::stock;

/// Runs ptxas, and returns its folder, whether it succeeded, and its log.
fn assemble(ptx: &str) -> (TempDir, bool, String) {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("k.ptx"), ptx).unwrap();
    let output = Command::new("ptxas")
        .args(["-v", "-arch", directive(ptx, ".target "), "k.ptx", "-o", "k.cubin"])
        .current_dir(&folder)
        .output()
        .expect("ptxas is not on PATH");
    (folder, output.status.success(), String::from_utf8(output.stderr).unwrap())
}

fn directive<'a>(ptx: &'a str, name: &str) -> &'a str {
    ptx.lines().find_map(|line| line.strip_prefix(name)).unwrap()
}

/// Each module assembles with no spill, warning or silent slowdown, and not with an older version.
fn check_all(modules: &[(String, String)]) {
    let check = |(name, ptx): &(String, String)| {
        let (_, ok, log) = assemble(ptx);
        let clean = log.contains(" 0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads");
        assert!(ok && clean && !log.contains("warning") && !log.contains("(C75"), "{name}: {log}");

        let version = directive(ptx, ".version ");
        let older = match version.split_once('.').unwrap() {
            ("8", "0") => "7.8".to_owned(),
            (major, minor) => format!("{major}.{}", minor.parse::<u8>().unwrap() - 1),
        };
        let (_, ok, _) = assemble(&ptx.replacen(version, &older, 1));
        assert!(!ok, "{name} declares PTX {version}, but {older} would do");
    };
    let workers = thread::available_parallelism().map_or(1, usize::from);
    thread::scope(|scope| {
        for share in modules.chunks(modules.len().div_ceil(workers)) {
            scope.spawn(|| share.iter().for_each(check));
        }
    });
}

/// The opcodes of the shortest loop that multiplies: from a backward branch's target to the branch.
fn main_loop(ptx: &str) -> Vec<String> {
    let (folder, ok, log) = assemble(ptx);
    assert!(ok, "{log}");
    let output = Command::new("cuobjdump").args(["-sass", "k.cubin"]).current_dir(&folder).output();
    let sass = String::from_utf8(output.expect("cuobjdump is not on PATH").stdout).unwrap();

    let hex = |digits: &str| u32::from_str_radix(digits, 16).ok();
    let code: Vec<(u32, &str, &str)> = sass
        .lines()
        .filter_map(|line| {
            let (address, rest) = line.trim().strip_prefix("/*")?.split_once("*/")?;
            let text = rest.split_once(';')?.0;
            let opcode = text.split_whitespace().find(|word| !word.starts_with('@'))?;
            Some((hex(address)?, opcode.split('.').next()?, text))
        })
        .collect();
    let loops =
        code.iter().filter(|(_, opcode, _)| *opcode == "BRA").filter_map(|&(end, _, text)| {
            let start = hex(text.rsplit_once("0x")?.1.trim())?;
            let body = code.iter().filter(|(address, ..)| (start..=end).contains(address));
            Some(body.map(|(_, opcode, _)| (*opcode).to_owned()).collect::<Vec<_>>())
        });
    loops.filter(|body| body.iter().any(|opcode| opcode == "HMMA")).min_by_key(Vec::len).unwrap()
}

#[test]
#[ignore = "needs ptxas"]
fn every_baked_kernel_assembles_cleanly() {
    let manifests = [
        include_str!("../kernels.toml"),
        include_str!("gemm/variants.toml"),
        include_str!("../examples/build-script/kernels.toml"),
        "arch = ['sm86', 'sm87', 'sm89', 'sm90', 'sm90a', 'sm100', 'sm120', 'sm121']
         gemm = { dtype = 'bf16', layouts = ['nn', 'nt'] }",
    ];
    let modules = |text| KernelSet::from_toml(text, "").unwrap().ptx(false).collect::<Vec<_>>();
    check_all(&manifests.map(modules).concat());
}

/// The generator's count of registers is an estimate. A tile that it accepts must not spill.
#[test]
#[ignore = "needs ptxas"]
fn accepted_tiles_do_not_spill() {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut modules = Vec::new();
    while modules.len() < 100 {
        let (m, n, k) = (16 * rng.u32(1..=16), 8 * rng.u32(1..=32), 16 << rng.u32(0..4));
        let mut pick = |choices: &[&'static str]| choices[rng.usize(..choices.len())];
        let manifest = format!(
            "[[gemm]]\ntiles = '{m}x{n}x{k}'\narch = '{}'\ndtype = '{}'\noutput = '{}'\nlayouts = '{}'\n{}",
            pick(&["sm80", "sm80", "sm86", "sm89", "sm90", "sm100", "sm120"]),
            pick(&["f16", "bf16"]),
            pick(&["same", "f32"]),
            pick(&["nn", "nt", "tn", "tt"]),
            pick(&["", "", "stages = 2", "warps = '2x2'", "warps = '4x2'", "warps = '1x1'"]),
        );
        if let Ok(set) = KernelSet::from_toml(&manifest, "") {
            modules.extend(set.ptx(false));
        }
    }
    check_all(&modules);
}

/// The limits are Triton's and CUTLASS's counts for the same tiles; see docs/performance.md.
#[test]
#[ignore = "needs ptxas and cuobjdump"]
fn main_loops_are_within_the_yardsticks() {
    for (tile, limit, multiplies, loads, copies) in
        [("128x128x32", 128, 64, 16, 8), ("128x256x64", 233, 128, 32, 12)]
    {
        let wanted = format!("_bf16_nt_{tile}_");
        let kernel =
            stock::SET.kernels().iter().find(|kernel| kernel.name().contains(&wanted)).unwrap();
        let body = main_loop(kernel.ptx());
        let count = |opcode: &str| body.iter().filter(|other| *other == opcode).count();
        println!("{}: {} instructions", kernel.name(), body.len());
        assert_eq!(
            [count("HMMA"), count("LDSM"), count("LDGSTS"), count("BAR")],
            [multiplies, loads, copies, 1]
        );
        assert!(body.len() <= limit, "{}: {} instructions", kernel.name(), body.len());
    }
}
