//! What surrounds the micro-kernels: types, epilogues, batches, threads and refusals.

use fastrand::Rng;
use tilebake::cpu::__private::{ScheduleExt, signatures};
use tilebake::cpu::{Error, Inputs, Packed};
use tilebake::{DType, Gemm, Group, InvalidGemm, Layout, Math, Operand, Weights, bf16};

use super::checkpoint::{Checkpoint, Range};
use super::{multiply, product, random};
use crate::kernels;
use crate::suite::cpus;
use crate::suite::trial::Trial;

fn packed(weights: Weights, sides: [usize; 2]) -> Packed {
    Packed::new(&cpus()[0], &Checkpoint::new(weights, sides, Range::Narrow).read()).unwrap()
}

/// Every entry for q8_0, with any sizes, batch, pitches and blocks.
#[test]
fn random_products_are_exact() {
    let (mut rng, cpus) = (Rng::with_seed(5), cpus());
    let entries = signatures(&kernels::CPU_SET)
        .filter(|own| own.groups.is_none())
        .filter(|own| own.weights == Some(Weights::Q8_0) && own.math == Math::Full);
    let entries: Vec<_> = entries.collect();
    assert!(entries.len() >= 6);
    for (round, entry) in (0..4 * entries.len()).zip(entries.iter().cycle()) {
        let [m, n, k] = [rng.usize(1..20), rng.usize(1..80), 32 * rng.usize(0..11)];
        let mut gemm = entry.product([m, n, k]).with_alpha([1.0, -2.0, 1.0, 0.0][rng.usize(..4)]);
        if entry.indexed_rows {
            gemm = gemm.with_indexed_rows(m + 3);
        }
        if rng.bool() {
            gemm = gemm.with_batch(2).with_pitch(Operand::A, k + 3).with_pitch(Operand::D, n + 1);
        }
        if entry.products() == 1 && rng.bool() {
            gemm = gemm.with_beta(2.0);
        }
        let cpu = &cpus[round % cpus.len()];
        let usual = cpu.plan(gemm).unwrap();
        let sizes = [rng.usize(1..14), 0, rng.usize(1..20), rng.usize(1..80), 256, 1];
        let other = usual.schedule().with_blocking("decode", sizes, true).with_threads(3, false);
        let plans = [usual, cpu.plan_with(other, gemm).unwrap()];
        Trial::new(gemm).run(&plans, &mut cpu.workspace());
    }
}

#[test]
fn every_schedule_and_count_of_threads_gives_the_same_bits() {
    let (size @ [m, n, k], cpu) = ([29, 200, 768], &cpus()[0]);
    let (a, b) = (random(m * k, 1.0), packed(Weights::Q4K, [n, k]));
    for gemm in [Math::Full, Math::Int8].map(|math| product(size, Weights::Q4K, math)) {
        let alone = multiply(&cpu.clone().with_threads(1).plan(gemm).unwrap(), &a, &b);
        let schedules = cpu.candidates(gemm).unwrap();
        assert!(schedules.len() > 3);
        for schedule in schedules {
            let d = multiply(&cpu.plan_with(schedule, gemm).unwrap(), &a, &b);
            assert!(d == alone, "{gemm}: {schedule}");
        }
    }
}

/// They are widened in pieces, and gathered if GPTQ has sorted the columns.
#[test]
fn narrow_activations_give_what_their_values_do() {
    let size @ [m, n, k] = [3, 8, 1280];
    let narrow = Vec::from_iter(random(m * k, 1.0).into_iter().map(bf16::from_f32));
    let wide = Vec::from_iter(narrow.iter().map(|x| x.to_f32()));
    for (weights, cpu) in [Weights::Q4K, Weights::Int4(Group::Of128)].into_iter().zip(cpus()) {
        let (b, mut d) = (packed(weights, [n, k]), vec![0.0f32; m * n]);
        let gemm = product(size, weights, Math::Int8);
        let plan = cpu.plan(gemm.with_dtype(DType::Bf16).with_output(DType::F32)).unwrap();
        plan.run(&mut cpu.workspace(), &narrow, &b, &mut d).unwrap();
        assert_eq!(d, multiply(&cpu.plan(gemm).unwrap(), &wide, &b), "{weights}");
    }
}

#[test]
fn packed_weights_are_little_larger_than_stored_ones() {
    let bits = [8.5, 4.5, 5.0, 5.5, 6.0, 4.5, 5.5, 6.5625, 4.25, 4.5, 4.125, 8.0, 8.0];
    let usual = Weights::ALL.iter().copied().zip(bits);
    for (weights, bits) in usual.chain([(Weights::Int4(Group::Of32), 4.5)]) {
        let k = 576usize.next_multiple_of(weights.block() as usize);
        // GPTQ's order of columns is stored too.
        let order = if matches!(weights, Weights::Int4(_)) { 4 * k } else { 0 };
        let bytes = packed(weights, [16, k]).bytes() - order;
        assert!(bytes as f64 <= 1.15 * bits * (2 * k) as f64, "{weights} takes {bytes} bytes");
    }
}

#[test]
fn int8_math_is_taken_only_where_it_is_allowed_and_declared() {
    let (cpu, weights) = (&cpus()[0], Weights::Int4(Group::Of32));
    let (a, b) = (random(64, 1.0), packed(weights, [8, 64]));
    let [full, allowed] = [Math::Full, Math::Int8].map(|math| product([1, 8, 64], weights, math));
    let run = |gemm| multiply(&cpu.plan(gemm).unwrap(), &a, &b);
    assert_eq!(run(allowed), run(full));

    let message = cpu.plan(full.with_required_math(Math::Int8)).unwrap_err().to_string();
    assert!(
        message.ends_with("`weights = \"int4\"`, `group = \"32\"`, `math = \"int8\"`"),
        "{message}"
    );
    let only_rounded = product([1, 8, 256], Weights::Q4K, Math::Full).with_dtype(DType::Bf16);
    assert!(matches!(cpu.plan(only_rounded.with_output(DType::F32)), Err(Error::NoKernel(_))));
    let dense = Gemm::new(1, 8, 64, DType::F32, Layout::NT).with_math(Math::Int8);
    assert_eq!(cpu.plan(dense).unwrap_err(), Error::Invalid(InvalidGemm::Math));
}

#[test]
fn wrong_weights_are_refused() {
    let (cpu, a) = (&cpus()[0], [0.0f32; 96]);
    let plan = cpu.plan(product([1, 8, 64], Weights::Q4_0, Math::Full)).unwrap();
    let dense = cpu.plan(Gemm::new(1, 8, 64, DType::F32, Layout::NT)).unwrap();
    let run = |plan: &tilebake::cpu::Plan, inputs| {
        plan.run_with(&mut cpu.workspace(), inputs, &mut [0.0f32; 8]).unwrap_err()
    };
    let (floats, b) = ([0.0f32; 512], packed(Weights::Q4_0, [8, 64]));
    let [other_format, other_k] = [packed(Weights::Q5_0, [8, 64]), packed(Weights::Q4_0, [8, 96])];
    let packed_floats = dense.pack(&floats).unwrap();
    assert!(matches!(run(&plan, Inputs::new(&a, &other_format)), Error::WrongWeights { .. }));
    assert!(matches!(run(&plan, Inputs::new(&a, &floats)), Error::WrongWeights { .. }));
    assert!(matches!(run(&plan, Inputs::new(&a, &packed_floats)), Error::WrongWeights { .. }));
    assert!(matches!(run(&dense, Inputs::new(&a, &b)), Error::WrongWeights { .. }));
    assert!(matches!(run(&plan, Inputs::new(&a, &other_k)), Error::WrongSides { .. }));
    assert!(matches!(plan.pack(&floats), Err(Error::WrongWeights { .. })));

    assert!(matches!(b.read_row(8, &mut [0.0; 64]), Err(Error::NoSuchRow { row: 8, rows: 8, .. })));
    assert!(matches!(b.read_row(7, &mut [0.0; 63]), Err(Error::ShortBuffer { .. })));
    assert_eq!(packed_floats.read_row(0, &mut [0.0; 64]), Err(Error::NotQuantised));
}
