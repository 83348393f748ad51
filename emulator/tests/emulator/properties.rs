//! Seeded property tests.

use cudarc::driver::sys::CUresult;
use half::{bf16, f16};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed};
use tilebake_emulator::Model;

use crate::gemm;
use crate::harness::{Gpu, module};

fn config(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// Maps each pair of words in `%r0` and `%r1` through `code`, which leaves its results there.
fn map(code: &str, pairs: &[[u32; 2]]) -> Vec<[u32; 2]> {
    let ptx = module(&format!(
        "mov.u32 %r0, %ctaid.x; mad.lo.u32 %r0, %r0, 256, %t; mad.wide.u32 %mine, %r0, 8, %out;
        ld.global.v2.u32 {{%r0, %r1}}, [%mine];
        {code}
        st.global.v2.u32 [%mine], {{%r0, %r1}};"
    ));
    let gpu = Gpu::new(Model::H100);
    let words = gpu.run(gpu.function(&ptx), pairs.len() as u32 / 256, 256, pairs.as_flattened());
    words.unwrap().as_chunks().0.to_vec()
}

fn same(a: f32, b: f32) -> bool {
    a.to_bits() == b.to_bits() || a.is_nan() && b.is_nan()
}

/// Any f32, but often one with a short significand, so that ties are common.
fn single() -> impl Strategy<Value = u32> {
    (any::<u32>(), 0..24u32).prop_map(|(bits, zeros)| bits >> zeros << zeros)
}

#[test]
fn every_half_widens_exactly() {
    let all: Vec<_> = (0..1 << 16).map(|bits| [bits, 0]).collect();
    let found = map("cvt.u16.u32 %h0, %r0; cvt.f32.f16 %r0, %h0; cvt.f32.bf16 %r1, %h0;", &all);
    for (bits, [from_f16, from_bf16]) in (0..=u16::MAX).zip(found) {
        assert!(same(f32::from_bits(from_f16), f16::from_bits(bits).to_f32()), "{bits:#x}");
        assert!(same(f32::from_bits(from_bf16), bf16::from_bits(bits).to_f32()), "{bits:#x}");
    }
}

proptest! {
    #![proptest_config(config(24))]

    #[test]
    fn narrowing_agrees_with_half(inputs in vec(single().prop_map(|bits| [bits; 2]), 1024)) {
        let found = map("cvt.rn.f16x2.f32 %r0, 0.0, %r0; cvt.rn.bf16x2.f32 %r1, 0.0, %r1;", &inputs);
        for ([input, _], [to_f16, to_bf16]) in inputs.into_iter().zip(found) {
            let input = f32::from_bits(input);
            prop_assert!(same(f16::from_bits(to_f16 as u16).into(), f16::from_f32(input).into()));
            prop_assert!(same(bf16::from_bits(to_bf16 as u16).into(), bf16::from_f32(input).into()));
        }
    }

    #[test]
    fn directed_roundings_bracket_the_nearest(
        inputs in vec([single(), single()], 1024),
        (opcode, host) in select(vec![
            ("add", std::ops::Add::add as fn(f32, f32) -> f32),
            ("mul", std::ops::Mul::mul),
            ("div", std::ops::Div::div),
        ]),
    ) {
        let code = format!("{opcode}.rm.f32 %r2, %r0, %r1; {opcode}.rp.f32 %r1, %r0, %r1; mov.b32 %r0, %r2;");
        for (operands, bounds) in inputs.iter().zip(map(&code, &inputs)) {
            let ([a, b], [down, up]) = (operands.map(f32::from_bits), bounds.map(f32::from_bits));
            let nearest = host(a, b);
            prop_assert!(same(down, nearest) || same(up, nearest), "{a:e} {opcode} {b:e}");
            prop_assert!(nearest.is_nan() || up == down || up == down.next_up(), "{a:e} {opcode} {b:e}");
        }
    }
}

const SPLINTERS: &[&str] = &[
    "",
    " ",
    "\n",
    "{",
    "}",
    "[",
    "]",
    "(",
    ")",
    "<",
    ">",
    ",",
    ";",
    ":",
    ".",
    "|",
    "!",
    "@",
    "-",
    "/*",
    "\"",
    "é",
    "0",
    "9999999999999999999",
    "0f",
    "1e",
    "%p",
    "%x",
    "_",
    ".v4",
    ".v8",
    ".b8",
    ".pred",
    ".f16x2",
    ".u64",
    ".m0n8k0",
    ".reg",
    ".shared",
    ".param",
    ".align",
    "call",
];

#[test]
fn a_mutated_module_loads_or_gets_a_log() {
    let gpu = Gpu::new(Model::H100);
    let edits = vec((any::<Index>(), 0..12usize, select(SPLINTERS)), 1..4);
    let modules = vec![gemm::PTX.to_owned(), crate::pipeline::ptx(64)];
    proptest!(config(4000), |(mut ptx in select(modules), edits in edits)| {
        for (at, len, splinter) in edits {
            let start = ptx.floor_char_boundary(at.index(ptx.len()));
            ptx.replace_range(start..ptx.floor_char_boundary(start + len), splinter);
        }
        // A panic inside the driver would come back as CUDA_ERROR_UNKNOWN.
        if let Err((status, log)) = gpu.load(&ptx) {
            prop_assert_ne!(status, CUresult::CUDA_ERROR_UNKNOWN);
            prop_assert!(log.starts_with("line "), "{log}");
        }
    });
}
