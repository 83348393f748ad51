//! Sums of any length, terms that are scaled by 0, and functions at the ends of their range.

use std::f64::consts::FRAC_PI_2;

use tilebake::{Csr, Element};
use tilebake_emulator::Model;

use crate::{emulate, try_bake};

#[tilebake::spmv_kernels(arch = "sm80", storage = f32)]
mod sparse {}

/// The closure's results for one row, from each kernel that it has.
fn apply<T: Element>(closure: &str, row: &[T]) -> Vec<Vec<T>> {
    let keys = format!("arch = 'sm75'\ndtype = '{}'\nexpression = '{closure}'", T::DTYPE);
    let set = try_bake(&format!("[[transform]]\n{keys}")).unwrap();
    let (_, target, gpu) = emulate(set, Model::T4);
    let stream = target.context.default_stream();
    let (x, mut y) = (stream.clone_htod(row).unwrap(), stream.alloc_zeros(row.len()).unwrap());
    let run = |&kernel: &&'static tilebake::TransformKernel| {
        let plan = gpu.plan_transform_with(kernel, kernel.transform().with_shape(1, row.len()));
        plan.unwrap().run(&stream, &x, &mut y).unwrap();
        stream.clone_dtoh(&y).unwrap()
    };
    set.transform_kernels().iter().map(run).collect()
}

#[test]
fn the_mean_of_a_long_row_is_within_a_few_ulp() {
    // The second length is not of whole vectors.
    for len in [1 << 20, (1 << 18) + 1] {
        for means in apply("|x| row_mean(x)", &vec![0.1f32; len]) {
            assert!(means[0].to_bits().abs_diff(0.1f32.to_bits()) <= 2, "{len}: {}", means[0]);
        }
    }
    for means in apply("|x| row_mean(x)", &vec![0.1f64; 1 << 17]) {
        assert!(means[0].to_bits().abs_diff(0.1f64.to_bits()) <= 2, "{}", means[0]);
    }
}

#[test]
fn a_sum_that_has_become_infinite_stays_so() {
    let infinite_first = [&[f32::NEG_INFINITY][..], &[1.0; 8191]].concat();
    for (row, want) in [(infinite_first, f32::NEG_INFINITY), (vec![5e37; 8192], f32::INFINITY)] {
        assert!(apply("|x| row_sum(x)", &row).iter().all(|sums| sums[0] == want));
    }
}

#[test]
fn a_long_row_of_a_sparse_matrix_is_within_a_few_ulp() {
    const LEN: usize = 1 << 18;
    let (_, target, gpu) = emulate(sparse::SET, Model::A100);
    let (stream, columns, values) = (target.context.default_stream(), vec![0; LEN], vec![1.0; LEN]);
    let offsets = [0, LEN];
    let matrix = Csr::new(1, 1, &offsets, &columns, &values).unwrap();
    let (x, mut y) = (stream.clone_htod(&[0.1f32]).unwrap(), stream.alloc_zeros::<f32>(1).unwrap());
    for &kernel in sparse::SET.spmv_kernels() {
        let plan = gpu.plan_spmv_with(kernel, &stream, &matrix).unwrap();
        plan.run(&stream, &mut plan.workspace(&stream).unwrap(), &x, &mut y).unwrap();
        let (got, want) = (stream.clone_dtoh(&y).unwrap()[0], 0.1 * LEN as f32);
        assert!(got.to_bits().abs_diff(want.to_bits()) <= 4, "{}: {got}", kernel.name());
        let bound = plan.error_bound(0.1f32.into(), 0.0) as f32;
        assert!((got - want).abs() <= bound && bound < 2e-6 * want, "{bound}");
    }
}

#[test]
fn with_an_alpha_of_0_a_sparse_product_is_beta_y() {
    let (_, target, gpu) = emulate(sparse::SET, Model::A100);
    let stream = target.context.default_stream();
    let matrix = Csr::new(2, 2, &[0, 1, 2], &[0, 1], &[1.0, f32::NAN]).unwrap();
    let x = stream.clone_htod(&[f32::NAN, 1.0]).unwrap();
    for &kernel in sparse::SET.spmv_kernels() {
        let plan = gpu.plan_spmv_with(kernel, &stream, &matrix).unwrap().scaled(0.0, 0.5);
        let mut y = stream.clone_htod(&[4.0f32, 6.0]).unwrap();
        plan.run(&stream, &mut plan.workspace(&stream).unwrap(), &x, &mut y).unwrap();
        assert_eq!(stream.clone_dtoh(&y).unwrap(), [2.0, 3.0], "{}", kernel.name());
        assert!(plan.error_bound(f64::NAN, 6.0) < 1e-6);
    }
}

/// Angles of every binade, and those that lie nearest to multiples of a right angle, where all the
/// leading bits cancel.
fn angles() -> Vec<f64> {
    let mut rng = fastrand::Rng::with_seed(27);
    let mut angles = vec![0.0, 1e10, 16_777_215.0, f32::MAX.into(), f64::MAX];
    // The nearest of all f32s, and of all f64s.
    angles.extend([16_367_173.0 * 72f64.exp2(), 6_381_956_970_095_103.0 * 797f64.exp2()]);
    for power in -150..1023 {
        let binade = f64::from(power).exp2();
        for _ in 0..if (0..128).contains(&power) { 16 } else { 2 } {
            let angle = (1.0 + rng.f64()) * binade;
            angles.extend([angle, (angle / FRAC_PI_2).round() * FRAC_PI_2]);
        }
        angles.extend([binade, binade.next_up(), (binade as f32).next_up().into()]);
    }
    angles.iter().flat_map(|&angle| [angle, -angle]).collect()
}

#[test]
fn sines_and_cosines_of_any_angle_keep_their_digits() {
    let doubles = angles();
    let singles: Vec<_> = doubles.iter().map(|&angle| angle as f32).collect();
    // glibc's cosine of the nearest f64 is 8 ulp off.
    for (closure, function) in [("|x| sin(x)", libm::sin as fn(_) -> _), ("|x| cos(x)", libm::cos)]
    {
        let check = |angle: f64, got: f64, share: f64| {
            let want = function(angle);
            let is_near = (got - want).abs() <= share * want.abs()
                && got.is_sign_negative() == want.is_sign_negative();
            assert!(is_near || (got.is_nan() && want.is_nan()), "{closure} at {angle:e}: {got:e}");
        };
        for (&angle, &got) in doubles.iter().zip(&apply(closure, &doubles)[0]) {
            check(angle, got, 3.0 * f64::EPSILON);
        }
        for (&angle, &got) in singles.iter().zip(&apply(closure, &singles)[0]) {
            check(angle.into(), got.into(), (3.0 * f32::EPSILON).into());
        }
    }
}

#[test]
fn subnormal_results_are_not_flushed() {
    assert_eq!(apply("|x| powf(x, 1)", &[1e-40f32])[0], [1e-40]);
    assert_eq!(apply("|x| exp2(x)", &[-140f32])[0], [(-140f32).exp2()]);
    for (closure, x, want) in [
        ("|x| exp(x)", -90.0, 8.194e-40),
        ("|x| sigmoid(x)", -90.0, 8.194e-40),
        ("|x| silu(x)", -90.0, -7.3746e-38),
        ("|x| gelu(x)", -13.25, -2.9892e-39f32),
    ] {
        let got = apply(closure, &[x as f32])[0][0];
        assert!((got / want - 1.0).abs() < 1e-4, "{closure}: {got:e}");
    }
}
