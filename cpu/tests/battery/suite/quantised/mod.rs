//! Quantised weights in every format, on every instruction set and with each math.

mod calls;
pub(super) mod checkpoint;

use fastrand::Rng;
use tilebake::cpu::__private::{ScheduleExt, signatures, without_dot_products};
use tilebake::cpu::{Cpu, Isa, Packed, Plan};
use tilebake::{DType, Gemm, Layout, Math, Quantised, Weights};

use self::checkpoint::{Checkpoint, Range};
use super::buffer::Buffer;
use crate::kernels;

fn product([m, n, k]: [usize; 3], weights: Weights, math: Math) -> Gemm {
    Gemm::new(m, n, k, DType::F32, Layout::NT).with_weights(weights).with_math(math)
}

/// Each instruction set, and the best again as a processor without dot products would have it.
fn cpus() -> Vec<Cpu> {
    let mut cpus = super::cpus();
    // On NEON that would be the portable path again.
    if cpus[0].isa() != Isa::Neon {
        cpus.push(without_dot_products(cpus[0].clone()));
    }
    cpus
}

/// Each format with each math that the manifest gives it.
fn kinds() -> Vec<(Weights, Math)> {
    let plain = signatures(&kernels::CPU_SET)
        .filter(|own| own.dtype == DType::F32 && own.epilogue.is_none());
    let kinds: Vec<_> = plain.filter_map(|own| Some((own.weights?, own.math))).collect();
    let has =
        |&weights| kinds.contains(&(weights, Math::Full)) && kinds.contains(&(weights, Math::Int8));
    assert!(Weights::ALL.iter().all(has));
    kinds
}

/// D ends where readable memory does.
fn multiply(plan: &Plan, a: &[f32], b: &Packed) -> Vec<f32> {
    let mut d = Buffer::new(DType::F32, plan.gemm().m() * b.n());
    plan.run(&mut Default::default(), a, b, d.slice_mut::<f32>()).unwrap();
    d.slice().to_vec()
}

/// What the kernels multiply. Int8 math rounds blocks of the weights' own order of columns.
fn as_multiplied(row: &[f32], matrix: &Quantised<'_>, math: Math) -> Vec<f64> {
    let mut values = Vec::from_iter(row.iter().map(|&x| f64::from(x)));
    if math == Math::Int8 && !matches!(matrix.weights(), Weights::E4m3(_)) {
        let order = matrix.order().map_or_else(|| (0..row.len() as u32).collect(), <[_]>::to_vec);
        for block in order.chunks(32) {
            let most = block.iter().fold(1e-30, |most, &at| row[at as usize].abs().max(most));
            for at in block.iter().map(|&at| at as usize) {
                let code = (row[at] * (127.0 / most)).round_ties_even();
                values[at] = f64::from(code) * f64::from(most) / 127.0;
            }
        }
    }
    values
}

/// Each element of D, and how far from it a result may be.
fn expect(a: &[f32], checkpoint: &Checkpoint, math: Math) -> Vec<(f64, f64)> {
    let (matrix, weights) = (checkpoint.read(), checkpoint.rows());
    let largest = |row: &Vec<f32>| row.iter().fold(0.0, |most, w| w.abs().max(most));
    let largest: Vec<_> = weights.iter().map(largest).collect();
    let (roundings, mut elements) = ((weights[0].len() / 16 + 44) as f64, Vec::new());
    for row in a.chunks(weights[0].len()) {
        let x = as_multiplied(row, &matrix, math);
        let size: f64 = x.iter().map(|x| x.abs()).sum();
        for (w, &largest) in weights.iter().zip(&largest) {
            let (mut sum, mut at) = (0.0, 0);
            while at < x.len() {
                sum += x[at] * w[at] as f64;
                at += 1;
            }
            elements.push((sum, roundings * f64::from(f32::EPSILON / 2.0 * largest) * size));
        }
    }
    elements
}

fn assert_close(d: &[f32], expected: &[(f64, f64)], cpu: &Cpu, gemm: Gemm) {
    for (at, (&got, &(want, bound))) in d.iter().zip(expected).enumerate() {
        let isa = cpu.isa();
        assert!(
            (f64::from(got) - want).abs() <= bound,
            "{gemm}, {isa}: D[{at}] is {got}, not {want}"
        );
    }
}

fn random(len: usize, most: f32) -> Vec<f32> {
    let mut rng = Rng::with_seed(3);
    (0..len).map(|_| most * (2.0 * rng.f32() - 1.0)).collect()
}

/// Each has a tile of its own for one row, by which it can be told.
#[test]
fn the_best_kernels_are_taken() {
    let tile = |cpu: &Cpu| {
        let schedule = cpu.plan(product([1, 8, 32], Weights::Q4_0, Math::Int8)).unwrap().schedule();
        schedule.to_string().split([' ', ',']).nth(1).unwrap().to_owned()
    };
    let best = &cpus()[0];
    #[cfg(target_arch = "x86_64")]
    let has_dot_products = is_x86_feature_detected!("avx512vnni");
    #[cfg(target_arch = "aarch64")]
    let has_dot_products = std::arch::is_aarch64_feature_detected!("dotprod");
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    let has_dot_products = false;
    let [with, without] = match best.isa() {
        Isa::Avx512 => ["1x64", "1x32"],
        Isa::Avx2 => ["1x32", "1x32"],
        Isa::Neon => ["1x32", "1x16"],
        _ => ["1x16", "1x16"],
    };
    assert_eq!(tile(best), if has_dot_products { with } else { without });
    assert_eq!(tile(&without_dot_products(best.clone())), without);
}

/// The last panel and the last record are partial. A row has the same bits from every tile.
#[test]
fn every_micro_kernel() {
    for (weights, math) in kinds() {
        let k = 288usize.next_multiple_of(weights.block() as usize);
        let (checkpoint, a) =
            (Checkpoint::new(weights, [104, k], Range::Narrow), random(6 * k, 1.0));
        let b = Packed::new(&cpus()[0], &checkpoint.read()).unwrap();
        let expected = expect(&a, &checkpoint, math);
        for cpu in cpus() {
            let heights: &[_] = match (cpu.isa(), weights) {
                (Isa::Portable, Weights::Q5K) => &[5, 2, 1],
                // The portable tiles are one function for all formats.
                (Isa::Portable, _) => &[1],
                _ => &[6, 5, 4, 2, 1],
            };
            let mut first = None;
            for (&m, depth) in heights.iter().zip([256, k].into_iter().cycle()) {
                let gemm = product([m, 104, k], weights, math);
                let usual = cpu.plan(gemm).unwrap().schedule();
                let schedule = usual.with_blocking("decode", [m, 0, m, 104, depth, 1], true);
                let d = multiply(&cpu.plan_with(schedule, gemm).unwrap(), &a, &b);
                assert_close(&d, &expected, &cpu, gemm);
                assert_eq!(d, first.get_or_insert_with(|| d.clone())[..d.len()], "{gemm}");
            }
        }
    }
}

/// Rows of the identity pick out single weights, whose scales may be anything.
#[test]
fn packing_loses_nothing() {
    for (weights, _) in kinds().into_iter().filter(|&(_, math)| math == Math::Full) {
        let [m, n, k] = [16, 24, 256];
        let checkpoint = Checkpoint::new(weights, [n, k], Range::Whole);
        let (b, rows) = (Packed::new(&cpus()[0], &checkpoint.read()).unwrap(), checkpoint.rows());
        for row in [0, 15, n - 1] {
            let mut values = vec![f32::NAN; k];
            b.read_row(row, &mut values).unwrap();
            assert_eq!(values, rows[row], "{weights}");
        }
        let column = |row: usize| row * 37 % k;
        let a = Vec::from_iter((0..m * k).map(|at| f32::from(at % k == column(at / k))));
        let expected = Vec::from_iter((0..m * n).map(|at| rows[at % n][column(at / n)]));
        for cpu in cpus() {
            let d = multiply(&cpu.plan(product([m, n, k], weights, Math::Full)).unwrap(), &a, &b);
            assert_eq!(d, expected, "{weights}, {}", cpu.isa());
        }
    }
}

/// Other libraries have kept activations, their scales or their sums in f16.
#[test]
fn activations_and_their_sums_may_be_far_past_the_range_of_f16() {
    let k = 256;
    let rows = [vec![6e4; k], vec![-1e7; k], random(k, 1e25), random(k, 1e-25), vec![0.0; k]];
    let a = rows.concat();
    for (weights, math) in kinds() {
        let checkpoint = Checkpoint::new(weights, [8, k], Range::Narrow);
        let b = Packed::new(&cpus()[0], &checkpoint.read()).unwrap();
        let (gemm, expected) =
            (product([rows.len(), 8, k], weights, math), expect(&a, &checkpoint, math));
        for cpu in cpus() {
            assert_close(&multiply(&cpu.plan(gemm).unwrap(), &a, &b), &expected, &cpu, gemm);
        }
    }
}

/// Sums of 16 bits would saturate, with every code and every activation at an end of its range.
#[test]
fn the_largest_products_do_not_saturate() {
    let a = [[127.0; 256], [-127.0; 256]].concat();
    for (weights, _) in kinds().into_iter().filter(|&(_, math)| math == Math::Int8) {
        for code in [0x77, 0x80, 0xff] {
            let checkpoint = Checkpoint::new(weights, [8, 256], Range::Narrow).with_codes(code);
            let b = Packed::new(&cpus()[0], &checkpoint.read()).unwrap();
            let gemm = product([2, 8, 256], weights, Math::Int8);
            let expected = expect(&a, &checkpoint, Math::Int8);
            for cpu in cpus().iter().filter(|cpu| cpu.isa() != Isa::Portable) {
                assert_close(&multiply(&cpu.plan(gemm).unwrap(), &a, &b), &expected, cpu, gemm);
            }
        }
    }
}

#[test]
fn an_activation_that_is_not_finite_spoils_its_own_row_alone() {
    let checkpoint = Checkpoint::new(Weights::Q4_0, [8, 64], Range::Narrow);
    let b = Packed::new(&cpus()[0], &checkpoint.read()).unwrap();
    let mut a = random(3 * 64, 1.0);
    (a[40], a[2 * 64 + 5]) = (f32::NAN, f32::NEG_INFINITY);
    for (cpu, math) in cpus().iter().flat_map(|cpu| [(cpu, Math::Full), (cpu, Math::Int8)]) {
        let d = multiply(&cpu.plan(product([3, 8, 64], Weights::Q4_0, math)).unwrap(), &a, &b);
        let is_finite = Vec::from_iter(d.iter().map(|sum| sum.is_finite()));
        assert_eq!(
            is_finite,
            [[false; 8], [true; 8], [false; 8]].concat(),
            "{math}, {}",
            cpu.isa()
        );
    }
}

/// Models have these, and other libraries have refused them or given NaN.
#[test]
fn depths_that_no_large_block_divides() {
    for (weights, k) in [(Weights::Q5_0, 10944), (Weights::Mxfp4, 2880), (Weights::Q8_0, 896)] {
        let (checkpoint, a) = (Checkpoint::new(weights, [8, k], Range::Narrow), random(7 * k, 1.0));
        let cpu = &cpus()[0];
        let b = Packed::new(cpu, &checkpoint.read()).unwrap();
        for math in [Math::Full, Math::Int8] {
            let expected = expect(&a, &checkpoint, math);
            for gemm in [1, 7].map(|m| product([m, 8, k], weights, math)) {
                assert_close(&multiply(&cpu.plan(gemm).unwrap(), &a, &b), &expected, cpu, gemm);
            }
        }
    }
}
