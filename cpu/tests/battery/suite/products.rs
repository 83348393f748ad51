//! Exact products on every instruction set, form and micro-kernel.

use fastrand::Rng;
use tilebake::cpu::__private::{ScheduleExt, signatures};
use tilebake::cpu::{Cpu, Isa};
use tilebake::{DType, Gemm, Layout, Operand, Role};

use super::trial::Trial;
use super::{FORMS, cpus};
use crate::kernels;

const FLOATS: [DType; 4] = [DType::F32, DType::F64, DType::Bf16, DType::F16];

/// The columns of this processor's widest tile.
fn widest() -> usize {
    match cpus()[0].isa() {
        Isa::Avx512 => 64,
        Isa::Avx2 => 24,
        _ => 16,
    }
}

/// Blocks of every width up to the widest tile's, for each height, with a main loop and its tails.
#[test]
fn every_micro_kernel() {
    for dtype in FLOATS {
        for (m, layout) in (1..=6).flat_map(|m| [(m, Layout::NN), (m, Layout::NT)]) {
            let gemm = Gemm::new(m, widest() + 11, 43, dtype, layout).with_output(dtype.sum_type());
            let mut plans = Vec::new();
            for cpu in cpus() {
                let first = cpu.plan(gemm).unwrap().schedule();
                let form = if layout == Layout::NN { "stream" } else { "dot" };
                let widths: &[_] =
                    if layout == Layout::NN { &[2, 4, 6, 8, 12, 16, 24, 32, 48, 64] } else { &[4] };
                let mut schedules: Vec<_> = widths
                    .iter()
                    .map(|&width| first.with_blocking(form, [6, width, 6, 99, 99, 1], false))
                    .collect();
                schedules.push(first.with_blocking("swap", [6, 16, 6, 99, 99, 1], false));
                plans.extend(
                    schedules.into_iter().map(|schedule| cpu.plan_with(schedule, gemm).unwrap()),
                );
            }
            plans.dedup_by_key(|plan| plan.schedule());
            Trial::new(gemm).run(&plans, &mut cpus()[0].workspace());
        }
    }
}

/// Both factors are copied and transposed, in whole squares of lanes and with edges.
#[test]
fn every_way_to_pack() {
    for (dtype, layout) in FLOATS.into_iter().flat_map(|own| [(own, Layout::TT), (own, Layout::NN)])
    {
        let gemm = Gemm::new(19, widest() + 3, 35, dtype, layout).with_output(dtype.sum_type());
        let plan = |cpu: &Cpu| {
            let first = cpu.plan(gemm).unwrap().schedule();
            cpu.plan_with(first.with_blocking("pack", [6, 64, 99, 99, 99, 1], true), gemm).unwrap()
        };
        Trial::new(gemm).run(&Vec::from_iter(cpus().iter().map(plan)), &mut cpus()[0].workspace());
    }
}

#[test]
fn every_candidate_of_the_tuner() {
    let cpu = &cpus()[0];
    for (size, layout) in [
        ([1, 150, 300], Layout::NT),
        ([5, 70, 530], Layout::NN),
        ([17, 50, 530], Layout::NT),
        ([40, 70, 33], Layout::TN),
    ] {
        let gemm = Gemm::new(size[0], size[1], size[2], DType::F32, layout);
        let schedules = cpu.candidates(gemm).unwrap();
        assert!(schedules.len() > 3 && schedules[0] == cpu.plan(gemm).unwrap().schedule());
        let plans: Vec<_> =
            schedules.into_iter().map(|own| cpu.plan_with(own, gemm).unwrap()).collect();
        Trial::new(gemm).run(&plans, &mut cpu.workspace());
    }
}

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    *rng.choice(choices).unwrap()
}

/// One of the declared kinds of product, with any sizes, scales, pitches and strides.
fn random_trial(rng: &mut Rng) -> Trial {
    let mut side = |most| if rng.u8(..16) == 0 { rng.usize(..2) } else { rng.usize(1..=most) };
    let size = [side(20), side(widest() + 24), side(50)];
    let signatures = signatures(&kernels::CPU_SET)
        .filter(|own| own.groups.is_none())
        .filter(|own| own.weights.is_none() && own.epilogue != kernels::ACTIVATIONS.epilogue());
    let signature = pick(rng, &signatures.collect::<Vec<_>>());
    let mut gemm = signature
        .product(size)
        .with_batches(pick(rng, &[[1, 1], [1, 1], [1, 1], [1, 3], [2, 2], [0, 2]]));
    if signature.indexed_rows {
        gemm = gemm.with_indexed_rows(gemm.m() + rng.usize(..4));
    } else if signature.epilogue.is_none() && rng.u8(..4) == 0 {
        gemm = gemm.with_column_major(true);
    }
    let betas: &[_] =
        if signature.epilogue.products() > 1 { &[0.0] } else { &[0.0, 0.0, 0.0, 1.0, -2.0] };
    gemm = gemm.with_alpha(pick(rng, &[1.0, 1.0, 1.0, 1.0, 0.5, 0.0])).with_beta(pick(rng, betas));

    let separate_c = rng.bool();
    for operand in gemm.operands() {
        let is_output = operand == Operand::D || (operand == Operand::C && !separate_c);
        let is_matrix = match operand {
            Operand::Extra(own) => own.role() == Role::Matrix,
            Operand::C => separate_c,
            _ => matches!(operand, Operand::A | Operand::B | Operand::SecondB | Operand::D),
        };
        match rng.u8(..8) {
            _ if !is_matrix => {}
            0..3 => {
                gemm = gemm.with_pitch(operand, gemm.storage(operand).columns + rng.usize(1..9))
            }
            3 if !is_output => gemm = gemm.with_pitch(operand, 0),
            4 if !is_output => gemm = gemm.with_strides(operand, [gemm.strides(operand)[1], 0]),
            5 if !is_output || gemm.storage(operand).rows == 1 => {
                gemm = gemm.with_pitch(operand, rng.usize(..=gemm.storage(operand).columns))
            }
            6 if !is_output => gemm = gemm.with_stride(operand, rng.usize(1..9)),
            _ => {}
        }
    }
    let own = gemm.dtype();
    let activations =
        if own.bytes() == 2 { pick(rng, &[own, DType::F32, DType::Bf16]) } else { own };
    let packs = [(); 2].map(|()| !gemm.is_column_major() && rng.u8(..4) == 0);
    Trial { gemm, activations, packs, separate_c }
}

/// The workspace is kept, so each call finds what others have left in it.
fn random_products(cpu: &Cpu, count: u64) {
    let mut scratch = cpu.workspace();
    for seed in 0..count {
        let rng = &mut Rng::with_seed(seed).fork();
        let trial = random_trial(rng);
        let mut plans = vec![cpu.plan(trial.gemm).unwrap()];
        for form in FORMS {
            let sizes = [1..7, 1..widest() + 17, 1..30, 1..widest() + 44, 1..70, 1..4]
                .map(|range| rng.usize(range));
            let schedule = plans[0]
                .schedule()
                .with_blocking(form, sizes, rng.bool())
                .with_threads(rng.usize(1..4), false);
            plans.push(cpu.plan_with(schedule, trial.gemm).unwrap());
        }
        trial.run(&plans, &mut scratch);
    }
}

#[test]
fn random_products_on_each_kind_of_vector() {
    if cpus().iter().all(|cpu| cpu.isa() == Isa::Portable) {
        let note = b"SKIPPED: this processor has no vector kernels\n";
        std::io::Write::write_all(&mut std::io::stderr(), note).unwrap();
    }
    for cpu in cpus().iter().filter(|cpu| cpu.isa() != Isa::Portable) {
        random_products(cpu, 400);
    }
}

#[test]
fn random_products_in_plain_rust() {
    // It is the same code everywhere, and slow under an emulator.
    random_products(cpus().last().unwrap(), if cfg!(target_arch = "x86_64") { 150 } else { 10 });
}

/// More rows than a piece of A has, and more steps than are widened at once.
#[test]
fn long_sides() {
    let cpu = &cpus()[0];
    for (size, dtype, layout) in
        [([203, 9, 19], DType::F32, Layout::TT), ([9, 13, 1100], DType::Bf16, Layout::NT)]
    {
        let gemm = Gemm::new(size[0], size[1], size[2], dtype, layout);
        let first = cpu.plan(gemm).unwrap().schedule();
        let whole = |form| {
            cpu.plan_with(first.with_blocking(form, [6, 16, 999, 999, 9999, 1], true), gemm)
                .unwrap()
        };
        Trial::new(gemm).run(&FORMS.map(whole), &mut cpu.workspace());
    }
}

#[test]
fn every_valid_product_has_schedules() {
    let (rng, most) = (&mut Rng::with_seed(1), Gemm::MAX_EXTENT);
    let sides = [0, 1, 2, 7, 8, 33, 1000, 1 << 16, 1 << 24, most];
    for cpu in cpus() {
        for _ in 0..500 {
            let cpu = cpu.clone().with_threads(pick(rng, &[1, 2, 7, 1024]));
            let [m, n, k, batch] = [(); 4].map(|()| pick(rng, &sides));
            let gemm =
                Gemm::new(m, n, k, pick(rng, &FLOATS), pick(rng, Layout::ALL)).with_batch(batch);
            match cpu.candidates(gemm) {
                Ok(schedules) => assert!((1..=20).contains(&schedules.len()), "{gemm}"),
                Err(error) => {
                    assert!(error.to_string().contains("spans more than"), "{gemm}: {error}")
                }
            }
        }
    }
}
