//! The machine code that widens quantised weights.

use std::iter;

use tilebake::{Form, Gemm, Group, Weights};
use tilebake_build::internal::KernelSet;
use tilebake_dispatch::internal::Record;

use crate::{check_all, count, disassemble, loops};

/// At an H100's bandwidth an SM can issue about five instructions for each 4-bit weight of a lane.
#[test]
#[ignore = "needs ptxas and nvdisasm"]
fn a_decode_spends_few_instructions_on_each_weight() {
    for (weights, limit) in
        [("int4", 2.5), ("q4_0", 2.5), ("q4_k", 4.0), ("q5_k", 4.0), ("q6_k", 4.0)]
    {
        let manifest = format!(
            "gemm = {{ arch = 'sm90a', dtype = 'bf16', weights = '{weights}', shapes = '1x8192x8192' }}"
        );
        let kernel = KernelSet::from_toml(&manifest, "").unwrap().leak::<Gemm>().kernels[0];
        assert_eq!((kernel.form(), kernel.tile().m), (Form::Skinny, 8), "{}", kernel.name());
        // The other loop that multiplies gathers an unaligned A by its elements.
        let is_steady = |body: &Vec<String>| {
            count(body, "HMMA") > 0
                && !body.iter().any(|text| text.contains("LDG") && text.contains(".U16"))
        };
        let code = disassemble(kernel.ptx());
        let steady = loops(&code).filter(is_steady).min_by_key(Vec::len).unwrap();
        // A lane holds 8 weights of each multiply.
        let each = steady.len() as f64 / (8 * count(&steady, "HMMA")) as f64;
        println!("{}: {each:.2} instructions for each weight", kernel.name());
        assert!(each <= limit, "{}: {each}", kernel.name());
    }
}

/// An entry with any format, form and tile. Many are refused.
fn random_entry(rng: &mut fastrand::Rng) -> String {
    let usual = *rng.choice(Weights::ALL).unwrap();
    let group = rng.choice([Group::Of32, Group::Of64, Group::Of128, Group::Row]).unwrap();
    let weights = usual.with_group(group).unwrap_or(usual);
    let depth = Record::of(weights).depth;
    let mma = rng.choice(["sm75", "sm80", "sm86", "sm89", "sm90", "sm100", "sm120"]).unwrap();
    let (form, arch, [m, n, k]) = match rng.u32(..3) {
        0 => ("skinny", mma, [8 * rng.u32(1..=4), 16 * rng.u32(1..=4), 8 * depth * rng.u32(1..=4)]),
        1 => ("multistage", mma, [16 * rng.u32(1..=16), 16 * rng.u32(1..=16), depth]),
        _ => ("swapped", "sm90a", [16 * rng.u32(1..=16), 64 * rng.u32(1..=4), depth]),
    };
    let group = weights.group().map(|group| format!("group = '{}'", group.name()));
    format!(
        "[[gemm]]\nform = '{form}'\ntiles = '{m}x{n}x{k}'\narch = '{arch}'\ndtype = '{}'\n\
         weights = '{}'\nsplit = {}\nepilogue = '{}'\n{}",
        rng.choice(["f16", "bf16"]).unwrap(),
        weights.name(),
        rng.bool(),
        rng.choice(["none", "none", "bias+gelu", "swiglu"]).unwrap(),
        group.unwrap_or_default(),
    )
}

#[test]
#[ignore = "needs ptxas"]
fn accepted_tiles_of_quantised_weights_do_not_spill() {
    let mut rng = fastrand::Rng::with_seed(1);
    let accepted = iter::repeat_with(|| random_entry(&mut rng))
        .filter_map(|entry| KernelSet::from_toml(&entry, "").ok());
    let modules = accepted.flat_map(|set| set.ptx(false).collect::<Vec<_>>());
    check_all(&modules.take(3).collect::<Vec<_>>());
}
