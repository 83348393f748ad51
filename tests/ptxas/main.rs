//! What NVIDIA's assembler makes of the kernels.
//!
//! These need `ptxas` and `nvdisasm` on PATH, so they run only with `--ignored`.

mod broken;
mod corpus;
mod faults;
mod groups;
mod integers;
mod quantised;
mod targets;
mod tools;

use std::iter;

use rayon::prelude::*;
use tilebake_build::internal::KernelSet;
use tilebake_cli::stock;
use tilebake_dispatch::CudaVersion;
use tilebake_dispatch::internal::OlderPtx;

use crate::tools::{Sass, assemble, directive, machine_code};

/// Each module assembles with no spill, warning or silent slowdown, and not with an older version.
fn check_all(modules: &[(String, String)]) {
    let check = |(name, ptx): &(String, String)| {
        let target = directive(ptx, ".target ");
        let log = assemble(ptx, target).unwrap_or_else(|log| panic!("{name}: {log}")).log;
        let clean = log.contains(" 0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads");
        assert!(clean && !log.contains("warning") && !log.contains("(C75"), "{name}: {log}");

        // `setmaxnreg` shares out what the block was launched with, which must be all that it can have.
        if ptx.contains("setmaxnreg") {
            let most = 65536 / directive(ptx, ".reqntid ").parse::<u32>().unwrap() / 8 * 8;
            assert!(log.contains(&format!("Used {most} registers")), "{name}: {log}");
        }

        let version = directive(ptx, ".version ");
        let older = match version.split_once('.').unwrap() {
            ("7", "0") => "6.5".to_owned(),
            ("8", "0") => "7.8".to_owned(),
            (major, minor) => format!("{major}.{}", minor.parse::<u8>().unwrap() - 1),
        };
        let is_refused = assemble(&ptx.replacen(version, &older, 1), target).is_err();
        assert!(is_refused, "{name} declares PTX {version}, but {older} would do");

        if let Some(older) = OlderPtx::new(ptx, CudaVersion::new(12, 0)) {
            assemble(&older.to_string(), target).unwrap_or_else(|log| panic!("{name}: {log}"));
        }
    };
    modules.par_iter().for_each(check);
}

fn disassemble(ptx: &str) -> Sass {
    machine_code(ptx, directive(ptx, ".target "))
}

fn count(code: &[String], start: &str) -> usize {
    code.iter()
        .filter(|text| {
            text.split(['.', ' ']).next() == Some(start)
                || start.contains('.') && text.starts_with(start)
        })
        .count()
}

/// Each from a backward branch's target to the branch.
fn loops(code: &[(u32, String)]) -> impl Iterator<Item = Vec<String>> {
    code.iter().filter(|(_, text)| text.starts_with("BRA")).filter_map(|(end, text)| {
        let start = u32::from_str_radix(text.rsplit_once("0x")?.1, 16).ok()?;
        let body = code.iter().filter(|(address, _)| (start..=*end).contains(address));
        Some(body.map(|(_, text)| text.clone()).collect())
    })
}

/// The loop that multiplies with the fewest branches.
fn main_loop(code: &[(u32, String)]) -> Vec<String> {
    // A wait that is retried from the end of the kernel branches back over everything.
    let multiplies = |body: &Vec<String>| {
        count(body, "EXIT") == 0
            && (body.iter().any(|text| text.contains("MMA.")) || count(body, "FFMA") >= 256)
    };
    loops(code).filter(multiplies).min_by_key(|body| (count(body, "BRA"), body.len())).unwrap()
}

fn stock_code(name: &str) -> Vec<(u32, String)> {
    disassemble(
        stock::SET.kernels().iter().find(|kernel| kernel.name().contains(name)).expect(name).ptx(),
    )
}

#[test]
#[ignore = "needs ptxas"]
fn every_baked_kernel_assembles_cleanly() {
    let named = |module: &corpus::Module| (module.name.to_owned(), module.ptx.to_owned());
    check_all(&corpus::EVERYTHING.iter().map(named).collect::<Vec<_>>());
}

/// An entry with any tile, type, layout and epilogue. Many are refused.
fn random_entry(rng: &mut fastrand::Rng) -> String {
    let (m, n, depth) = (rng.u32(1..=16), 8 * rng.u32(1..=32), rng.u32(0..4));
    let types =
        [("f16", 2), ("bf16", 2), ("f32", 4), ("tf32", 4), ("f64", 8), ("i8", 1), ("e4m3", 1)];
    let (dtype, bytes) = rng.choice(types).unwrap();
    let mut pick = |choices: &[&'static str]| rng.choice(choices).copied().unwrap();
    let form = pick(&["multistage", "multistage", "skinny", "cooperative", "pingpong", "swapped"]);
    let arch = pick(&["sm75", "sm80", "sm86", "sm87", "sm89", "sm90", "sm100", "sm120", "sm121"]);
    let layout = pick(&["nn", "nt", "tn", "tt"]);
    let ([m, n, depth_bytes], arch, layout, knob) = match form {
        "multistage" => {
            let knob =
                pick(&["", "", "stages = 2", "warps = '2x2'", "warps = '4x2'", "warps = '1x1'"]);
            ([16 * m, n, 32 << depth], arch, layout, knob)
        }
        "skinny" => ([8 * m.div_ceil(4), 16 * n.div_ceil(64), 512 * (1 + depth)], arch, "nt", ""),
        _ => {
            let knob = pick(&["", "cluster = '2x1'", "cluster = '1x2'"]);
            let [m, n] = match form {
                "swapped" => [16 * m, n.next_multiple_of(64)],
                _ if m < 3 => [16 * m, n],
                _ => [64 * m.div_ceil(4), n],
            };
            ([m, n, 32 << depth], "sm90a", if bytes == 2 { layout } else { "nt" }, knob)
        }
    };
    format!(
        "[[gemm]]\nform = '{form}'\ntiles = '{m}x{n}x{}'\narch = '{arch}'\ndtype = '{dtype}'\n\
         layouts = '{layout}'\noutput = '{}'\nsplit = {}\nscales = '{}'\nepilogue = '{}'\n{knob}",
        depth_bytes / bytes,
        pick(&["same", "same", "f32"]),
        pick(&["true", "false"]),
        if bytes == 1 { pick(&["none", "row", "block"]) } else { "none" },
        pick(&["none", "none", "bias+gelu", "row_scale+relu+residual", "swiglu"]),
    )
}

/// The generator's count of registers is an estimate. A tile that it accepts must not spill.
#[test]
#[ignore = "needs ptxas"]
fn accepted_tiles_do_not_spill() {
    let mut rng = fastrand::Rng::with_seed(1);
    let accepted = iter::repeat_with(|| random_entry(&mut rng))
        .filter_map(|entry| KernelSet::from_toml(&entry, "").ok());
    let modules = accepted.flat_map(|set| set.ptx(false).collect::<Vec<_>>());
    check_all(&modules.take(100).collect::<Vec<_>>());
}

/// The limits are Triton's and CUTLASS's counts for the same tiles; see docs/performance.md.
#[test]
#[ignore = "needs ptxas and nvdisasm"]
fn main_loops_are_within_the_yardsticks() {
    let check = |name: &str, code: &[(u32, String)], limit, mix: &[(&str, usize)]| {
        let body = main_loop(code);
        println!("{name}: {} instructions", body.len());
        assert!(body.len() <= limit, "{name}: {} instructions", body.len());
        for &(opcode, expected) in mix.iter().chain(&[("BAR", 1)]) {
            assert_eq!(count(&body, opcode), expected, "{name}: {opcode}");
        }
    };
    let stock = |name, limit, mix| check(name, &stock_code(name), limit, mix);
    stock("general_sm80_bf16_nt_128x128x32_", 128, &[("HMMA", 64), ("LDSM", 16), ("LDGSTS", 8)]);
    stock("general_sm80_bf16_nt_128x256x64_", 233, &[("HMMA", 128), ("LDSM", 32), ("LDGSTS", 12)]);
    stock(
        "turing_sm75_f16_nt_128x256x32_",
        220,
        &[("HMMA", 128), ("LDSM", 16), ("LDG", 6), ("STS", 6)],
    );
    stock("double_sm90_f64_nn_128x128x16_", 331, &[("DMMA", 64), ("LDS.64", 48), ("LDGSTS", 8)]);
    // The stock tiles have half as many warps as CUTLASS's, so two of its steps stand for one.
    stock("single_sm80_f32_nn_128x128x8_", 2 * 630, &[("FFMA", 1024), ("LDS.128", 48)]);
    stock("single_sm80_f32_nt_128x128x8_", 2 * 630, &[("FFMA", 1024), ("LDS.128", 48)]);

    let alike = "gemm = { arch = 'sm80', dtype = 'f32', layouts = 'tn', tiles = '128x128x8', warps = '2x4' }";
    let (name, ptx) = KernelSet::from_toml(alike, "").unwrap().ptx(false).next().unwrap();
    check(&name, &disassemble(&ptx), 630, &[("FFMA", 512), ("LDS.128", 32)]);
}

/// The limits are CUTLASS's.
#[test]
#[ignore = "needs ptxas and nvdisasm"]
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

/// An SM of an H100 has about 110 cycles for a step of a stencil in f16, and issues four in each.
#[test]
#[ignore = "needs ptxas and nvdisasm"]
fn a_kernel_for_8_rows_loads_a_whole_step_before_it_multiplies_and_shares_its_sm() {
    let decoders = stock::SET
        .kernels()
        .iter()
        .filter(|kernel| kernel.name().starts_with("llama3_8b_sm90a") && kernel.tile().m == 8);
    assert!(decoders.clone().count() >= 5);
    for kernel in decoders {
        let (tile, schedule) = (kernel.tile(), kernel.config().schedule);
        let step_loads = (tile.m + tile.n) * tile.k * 2 / 16 / schedule.threads;
        let is_wide_load = |text: &str| text.contains("LDG") && text.contains(".128");
        let code = disassemble(kernel.ptx());
        let from_first_load =
            code.iter().map(|(_, text)| text).skip_while(|text| !is_wide_load(text));
        let before = from_first_load.take_while(|text| !text.contains("HMMA"));
        let loads = before.filter(|text| is_wide_load(text)).count();
        assert!(loads >= step_loads as usize, "{}: {loads} of {step_loads}", kernel.name());
        assert!(schedule.blocks_per_sm >= 2, "{}", kernel.name());
    }
}

#[test]
#[ignore = "needs ptxas"]
fn a_step_of_the_balanced_spmv_stays_short() {
    let set = KernelSet::from_toml(
        "spmv = { arch = 'sm90', storage = 'f16', algorithm = 'balanced' }",
        "",
    )
    .unwrap();
    let code = disassemble(&set.ptx(false).next().unwrap().1);
    let step = loops(&code).find(|body| count(body, "VOTE") == 1).unwrap();
    println!(
        "a step of the balanced SpMV has {} instructions, with both forms of columns",
        step.len()
    );
    assert!(step.len() <= 270 && count(&step, "LDG.E.EF.128") == 4, "{step:#?}");
}

/// ptxas is free to move the second wait above the softmax, which would then hide under nothing.
#[test]
#[ignore = "needs ptxas and nvdisasm"]
fn hopper_s_softmax_runs_under_the_multiply_of_the_values() {
    let mut kernels = stock::SET.attention_kernels().iter();
    let kernel = kernels.find(|own| own.name().starts_with("attention_sm90a_bf16_wgmma")).unwrap();
    let code = disassemble(kernel.ptx());
    let texts = code.iter().map(|(_, text)| text);
    let after_scores = texts.skip_while(|text| !text.ends_with("DEPBAR.LE gsb0, 0x1")).skip(1);
    let between = Vec::from_iter(after_scores.take_while(|text| !text.contains("DEPBAR")).cloned());
    assert!(count(&between, "MUFU.EX2") >= 64);
    // The multiply still reads the registers that the rounded weights go to.
    assert_eq!(count(&between, "F2FP"), 0);
}
