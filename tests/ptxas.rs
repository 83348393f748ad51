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

        // `setmaxnreg` shares out what the block was launched with, which must be all that it can have.
        if ptx.contains("setmaxnreg") {
            let most = 65536 / directive(ptx, ".reqntid ").parse::<u32>().unwrap() / 8 * 8;
            assert!(log.contains(&format!("Used {most} registers")), "{name}: {log}");
        }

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

/// Each instruction without its predicate, by address.
fn disassemble(ptx: &str) -> Vec<(u32, String)> {
    let (folder, ok, log) = assemble(ptx);
    assert!(ok, "{log}");
    let output = Command::new("cuobjdump").args(["-sass", "k.cubin"]).current_dir(&folder).output();
    let sass = String::from_utf8(output.expect("cuobjdump is not on PATH").stdout).unwrap();

    let instruction = |line: &str| {
        let (address, rest) = line.trim().strip_prefix("/*")?.split_once("*/")?;
        let words: Vec<_> = rest
            .split_once(';')?
            .0
            .split_whitespace()
            .filter(|word| !word.starts_with('@'))
            .collect();
        Some((u32::from_str_radix(address, 16).ok()?, words.join(" ")))
    };
    sass.lines().filter_map(instruction).collect()
}

fn count(code: &[String], start: &str) -> usize {
    code.iter()
        .filter(|text| {
            text.split(['.', ' ']).next() == Some(start)
                || start.contains('.') && text.starts_with(start)
        })
        .count()
}

/// The shortest loop that multiplies: from a backward branch's target to the branch.
fn main_loop(code: &[(u32, String)]) -> Vec<String> {
    let loops =
        code.iter().filter(|(_, text)| text.starts_with("BRA")).filter_map(|(end, text)| {
            let start = u32::from_str_radix(text.rsplit_once("0x")?.1, 16).ok()?;
            let body = code.iter().filter(|(address, _)| (start..=*end).contains(address));
            Some(body.map(|(_, text)| text.clone()).collect::<Vec<_>>())
        });
    // A wait that is retried from the end of the kernel branches back over everything.
    let multiplies = |body: &Vec<String>| {
        count(body, "EXIT") == 0 && body.iter().any(|text| text.contains("MMA."))
    };
    loops.filter(multiplies).min_by_key(Vec::len).unwrap()
}

fn stock_code(name: &str) -> Vec<(u32, String)> {
    disassemble(
        stock::SET.kernels().iter().find(|kernel| kernel.name().contains(name)).expect(name).ptx(),
    )
}

#[test]
#[ignore = "needs ptxas"]
fn every_baked_kernel_assembles_cleanly() {
    let manifests = [
        include_str!("../kernels.toml"),
        include_str!("gemm/variants.toml"),
        include_str!("gemm/hopper.toml"),
        include_str!("../examples/build-script/kernels.toml"),
        "arch = ['sm86', 'sm87', 'sm89', 'sm90', 'sm90a', 'sm100', 'sm120', 'sm121']
         gemm = { dtype = 'bf16', layouts = 'nt' }",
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
        let (m, n, depth) = (rng.u32(1..=16), 8 * rng.u32(1..=32), rng.u32(0..4));
        let mut pick = |choices: &[&'static str]| choices[rng.usize(..choices.len())];
        let form = pick(&["multistage", "skinny", "cooperative", "pingpong"]);
        let (tile, keys) = match form {
            "multistage" => (
                [16 * m, n, 16 << depth],
                [
                    pick(&["sm80", "sm80", "sm86", "sm89", "sm90", "sm100", "sm120"]),
                    pick(&["f16", "bf16"]),
                    pick(&["nn", "nt", "tn", "tt"]),
                    pick(&[
                        "",
                        "",
                        "stages = 2",
                        "warps = '2x2'",
                        "warps = '4x2'",
                        "warps = '1x1'",
                    ]),
                ],
            ),
            "skinny" => (
                [8 * m.div_ceil(4), 16 * n.div_ceil(64), 512 * (1 + depth)],
                [
                    pick(&["sm80", "sm90a", "sm120"]),
                    pick(&["bf16", "e4m3"]),
                    "nt",
                    pick(&["", "scales = 'row'"]),
                ],
            ),
            _ => (
                [64 * m.div_ceil(4), n, 16 << depth],
                [
                    "sm90a",
                    pick(&["f16", "bf16", "e4m3", "e5m2", "tf32", "i8"]),
                    pick(&["nt", "nt", "nn", "tn", "tt"]),
                    pick(&[
                        "",
                        "cluster = '2x1'",
                        "cluster = '1x2'",
                        "scales = 'row'",
                        "scales = 'block'",
                    ]),
                ],
            ),
        };
        let ([m, n, k], [arch, dtype, layout, more]) = (tile, keys);
        let manifest = format!(
            "[[gemm]]\nform = '{form}'\ntiles = '{m}x{n}x{k}'\narch = '{arch}'\ndtype = '{dtype}'\n\
             layouts = '{layout}'\noutput = '{}'\nsplit = {}\n{more}",
            pick(&["same", "f32"]),
            pick(&["true", "false"]),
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
        let body = main_loop(&stock_code(&format!("general_sm80_bf16_nt_{tile}_")));
        println!("sm80 {tile}: {} instructions", body.len());
        assert_eq!(
            ["HMMA", "LDSM", "LDGSTS", "BAR"].map(|opcode| count(&body, opcode)),
            [multiplies, loads, copies, 1]
        );
        assert!(body.len() <= limit, "{tile}: {} instructions", body.len());
    }
}

/// The limits are CUTLASS's.
#[test]
#[ignore = "needs ptxas and cuobjdump"]
fn hopper_s_consumer_loops_have_the_length_and_form_of_the_yardsticks() {
    for (name, limit, multiply, pending, additions) in [
        ("general_sm90a_bf16_nt_128x256x64_", 48, "HGMMA", "0x1", 0),
        ("fp8_sm90a_e4m3_nt_128x128x128_s6_split", 126, "QGMMA", "0x0", 64),
    ] {
        let code = stock_code(name);
        let body = main_loop(&code);
        println!("{name}: {} instructions", body.len());
        assert!(body.len() <= limit, "{name}: {} instructions", body.len());
        assert_eq!(
            [multiply, "WARPGROUP.ARRIVE", "FADD", "BAR", "LDL", "STL"]
                .map(|opcode| count(&body, opcode)),
            [4, 1, additions, 0, 0, 0]
        );
        // Only the last multiply closes the batch, and one wait follows it.
        let batch: Vec<_> = body
            .iter()
            .filter(|text| text.starts_with(multiply) || text.contains("DEPBAR"))
            .collect();
        let closes = batch[..4].iter().map(|text| text.ends_with("gsb0"));
        assert!(closes.eq([false, false, false, true]), "{batch:?}");
        assert_eq!(batch[4..], [&format!("WARPGROUP.DEPBAR.LE gsb0, {pending}")]);
        assert_eq!(code.iter().filter(|(_, text)| text.starts_with("USETMAXREG")).count(), 2);
    }
}
