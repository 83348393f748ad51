//! Rounding, special values and the same bits.

use fastrand::Rng;
use tilebake::cpu::__private::ScheduleExt;
use tilebake::cpu::{Cpu, Plan, Weights};
use tilebake::{DType, Gemm, Layout, f16};

use super::{FORMS, cpus};
use crate::kernels;

fn each_form(cpu: &Cpu, gemm: Gemm, block: [usize; 3]) -> [Plan; 4] {
    let (first, [m, n, k]) = (cpu.plan(gemm).unwrap().schedule(), block);
    FORMS.map(|form| {
        cpu.plan_with(
            first.with_blocking(form, [3, 16, m, n, k, 1], false).with_threads(2, false),
            gemm,
        )
        .unwrap()
    })
}

fn product(cpu: &Cpu, plan: &Plan, a: &[f32], b: &impl Weights) -> Vec<f32> {
    let mut d = vec![f32::NAN; plan.gemm().m() * plan.gemm().n()];
    plan.run(&mut cpu.workspace(), a, b, &mut d).unwrap();
    d
}

fn random(len: usize) -> Vec<f32> {
    let mut rng = Rng::with_seed(len as u64).fork();
    (0..len).map(|_| 2.0 * rng.f32() - 1.0).collect()
}

#[test]
fn random_sums_are_within_their_bound() {
    let [m, n, k] = [5, 19, 203];
    let (a, b) = (random(m * k), random(n * k));
    for cpu in cpus() {
        for plan in each_form(&cpu, Gemm::new(m, n, k, DType::F32, Layout::NT), [4, 16, 64]) {
            for (at, got) in product(&cpu, &plan, &a, &b).into_iter().enumerate() {
                let terms = (0..k)
                    .map(|step| f64::from(a[at / n * k + step]) * f64::from(b[at % n * k + step]));
                let bound = k as f64 * f64::from(f32::EPSILON) / 2.0
                    * terms.clone().map(f64::abs).sum::<f64>();
                assert!(
                    (f64::from(got) - terms.sum::<f64>()).abs() <= bound,
                    "{}",
                    plan.schedule()
                );
            }
        }
    }
}

#[test]
fn in_batch_invariant_mode_a_row_has_the_same_bits_however_it_is_run() {
    let [n, k] = [21, 133];
    let (a, b) = (random(13 * k), random(n * k));
    for cpu in cpus() {
        let gemm = |m| Gemm::new(m, n, k, DType::F32, Layout::NT).with_batch_invariance(true);
        let alone = product(&cpu, &cpu.plan(gemm(1)).unwrap(), &a, &b);
        for (m, block) in [(1, [9, 9, 20]), (4, [99, 99, 999]), (13, [6, 16, 48])] {
            for plan in each_form(&cpu, gemm(m), block) {
                assert_eq!(product(&cpu, &plan, &a, &b)[..n], alone, "{}", plan.schedule());
                assert_eq!(product(&cpu, &plan, &a, &plan.pack(&b).unwrap())[..n], alone);
            }
        }
    }
}

#[test]
fn so_it_has_in_a_column_major_product() {
    let k = 133;
    let (a, b) = (random(40 * k), random(21 * k));
    for cpu in cpus() {
        let gemm = |m, n| {
            let gemm = Gemm::new(m, n, k, DType::F32, Layout::TN);
            gemm.with_column_major(true).with_batch_invariance(true)
        };
        let alone = product(&cpu, &cpu.plan(gemm(1, 1)).unwrap(), &a, &b);
        for (m, n) in [(1, 21), (40, 1), (40, 21)] {
            for plan in each_form(&cpu, gemm(m, n), [6, 16, 48]) {
                assert_eq!(product(&cpu, &plan, &a, &b)[..1], alone, "{}", plan.schedule());
            }
        }
    }
}

#[test]
fn blocks_of_k_are_summed_in_f32_whatever_the_output() {
    let k = 1024;
    let a = vec![f16::ONE; 2 * k];
    let b: Vec<_> =
        (0..5 * k).map(|at| f16::from_f32(if at % k < k / 2 { 256.0 } else { -256.0 })).collect();
    for cpu in cpus() {
        for plan in each_form(&cpu, Gemm::new(2, 5, k, DType::F16, Layout::NT), [9, 9, 128]) {
            let mut d = [f16::NAN; 10];
            plan.run(&mut cpu.workspace(), &a, &b, &mut d).unwrap();
            assert_eq!(d, [f16::ZERO; 10]);
        }
    }
}

#[test]
fn f32_activations_are_not_rounded_to_the_weights_type() {
    for cpu in cpus() {
        let gemm = Gemm::new(1, 1, 1, DType::F16, Layout::NT).with_output(DType::F32);
        assert_eq!(product(&cpu, &cpu.plan(gemm).unwrap(), &[1024.5], &[f16::ONE]), [1024.5]);
    }
}

#[test]
fn an_infinity_stays_in_its_own_column() {
    let [m, n, k] = [3, 7, 21];
    let mut b = vec![1.0; n * k];
    (b[2 * k + 20], b[6 * k]) = (f32::INFINITY, f32::NEG_INFINITY);
    let row = [21.0, 21.0, f32::INFINITY, 21.0, 21.0, 21.0, f32::NEG_INFINITY];
    for cpu in cpus() {
        for plan in each_form(&cpu, Gemm::new(m, n, k, DType::F32, Layout::NT), [9, 9, 99]) {
            assert_eq!(product(&cpu, &plan, &vec![1.0; m * k], &b), row.repeat(m));
        }
    }
}

#[test]
fn activations_are_finite_at_the_extremes_and_keep_a_nan() {
    let x = [-3e38, -100.0, -14.0, 11.0, 100.0, 3e38, f32::NAN];
    for cpu in cpus() {
        let plan = cpu.plan(kernels::ACTIVATIONS.with_m(x.len()).with_n(4).with_k(1)).unwrap();
        for (&x, row) in x.iter().zip(product(&cpu, &plan, &x, &[1.0f32; 4]).chunks(4)) {
            let is_right =
                |y: &f32| if x.is_nan() { y.is_nan() } else { (y - x.max(0.0)).abs() < 2e-4 };
            assert!(row.iter().all(is_right), "{x} gives {row:?}");
        }
    }
}
