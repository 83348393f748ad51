//! Transforms against the same closures in Rust.

use fastrand::Rng;
use tilebake::cpu::__private::{Machine, with_machine};
use tilebake::cpu::{Cpu, Error};
use tilebake::{DType, InPlace, InvalidTransform, bf16, f16};

use super::buffer::{Buffer, with_element};
use super::cpus;
use crate::kernels::{
    self, AXPY, COUNT, EMBED, ROTATE, ROUND, SCATTER, SOFTMAX, SUMMARY, TALLY, UNSIGNED,
};

/// Three pieces, which threads share.
const LONG_ROW: usize = 33_001;

fn random(len: usize) -> Vec<f32> {
    let mut rng = Rng::with_seed(len as u64);
    (0..len).map(|_| 8.0 * rng.f32() - 4.0).collect()
}

#[test]
fn every_length_stays_inside_its_slices_also_in_place() {
    for cpu in cpus() {
        for dtype in [DType::F32, DType::F16, DType::Bf16] {
            for len in [0, 1, 32, 77, 600] {
                let [mut x, mut y] = [(); 2].map(|()| Buffer::new(dtype, len + 1));
                for at in 0..len {
                    x.set(at + 1, (at % 13) as f64);
                    y.set(at + 1, (at % 5) as f64);
                }
                let plan = cpu.plan_transform(AXPY.with_dtype(dtype).with_len(len)).unwrap();
                with_element!(dtype, T => {
                    plan.run((-2, &x.slice::<T>()[1..], InPlace(0)), &mut y.slice_mut::<T>()[1..]).unwrap();
                });
                assert!(y.get(0).is_nan());
                assert!(
                    (0..len).all(|at| y.get(at + 1) == (at % 5) as f64 - 2.0 * (at % 13) as f64)
                );
            }
        }
    }
}

/// With caches so small that outputs stream.
fn streaming_cpus() -> impl Iterator<Item = Cpu> {
    let machine = Machine { caches: [1 << 10; 3], ..Machine::detect().clone() };
    let machine = &*Box::leak(Box::new(machine));
    cpus().into_iter().map(move |cpu| with_machine(cpu, machine))
}

#[test]
fn streamed_rows_meet_anywhere_in_a_cache_line() {
    let mut rng = Rng::with_seed(7);
    for cpu in streaming_cpus() {
        for trial in 0..24 {
            let dtype = [DType::Bf16, DType::F32, DType::F64][trial % 3];
            // The last trials have enough rows for threads to share.
            let (rows, columns) = (if trial < 21 { 5 } else { 70 }, rng.usize(512..576));
            let pitch = columns + [0, 0, 1, 19][trial % 4];
            let [mut x, mut w, mut y] = [rows * columns, columns, rows * pitch + rng.usize(1..32)]
                .map(|len| Buffer::new(dtype, len));
            // Each row's greatest item is 3.
            (0..x.len)
                .for_each(|at| x.set(at, if at % 100 == 0 { 3 } else { rng.i8(-40..3) }.into()));
            (0..w.len).for_each(|at| w.set(at, rng.i8(-9..9).into()));
            let peaked = kernels::PEAKED.with_dtype(dtype).with_shape(rows, columns);
            let plan = cpu.plan_transform(peaked.with_output_pitch(0, pitch)).unwrap();
            with_element!(dtype, T => {
                plan.run((x.slice::<T>(), w.slice::<T>()), y.slice_mut::<T>()).unwrap();
            });
            for (at, row, column) in (0..y.len).map(|at| (at, at / pitch, at % pitch)) {
                match row < rows && column < columns {
                    true => {
                        assert_eq!(y.get(at), 3.0 * x.get(row * columns + column) + w.get(column))
                    }
                    false => assert!(y.get(at).is_nan(), "{columns} columns of {dtype}: item {at}"),
                }
            }
        }
    }
}

#[test]
fn every_bf16_rounds_to_nearest_even_in_its_own_place() {
    let x = Vec::from_iter((0..=u16::MAX).map(bf16::from_bits));
    for cpu in cpus() {
        let plan = cpu.plan_transform(AXPY.with_dtype(DType::Bf16).with_len(x.len())).unwrap();
        // Half of the first products are ties. The others lie just to either side of those.
        // Rounding the last as if it were a number would carry into the sign, and give zero.
        for a in [1.5, 1.5f32.next_down(), 1.5f32.next_up(), f32::from_bits(u32::MAX >> 1)] {
            let mut y = vec![bf16::NEG_ZERO; x.len()];
            plan.run((a, &x, InPlace(0)), &mut y).unwrap();
            for (x, y) in x.iter().zip(y) {
                let right = bf16::from_f32(a * x.to_f32());
                assert!(
                    y.to_bits() == right.to_bits() || y.is_nan() && right.is_nan(),
                    "{a} x {x}"
                );
            }
        }
    }
}

#[test]
fn outputs_round_to_nearest_even_also_when_they_stream() {
    let edges =
        [1.0 + 1.0 / 256.0, 1.0 + 3.0 / 256.0, 2.5, -3.5, 127.5, -1e9, 65520.0, 1e-7, f32::MAX];
    let nans = [u32::MAX >> 1, u32::MAX, f32::INFINITY.to_bits() + 1].map(f32::from_bits);
    let x = [&edges[..], &nans, &random(900), &nans].concat();
    for cpu in streaming_cpus() {
        let plan = cpu.plan_transform(ROUND.with_len(x.len())).unwrap();
        // Over these offsets the second output is sometimes aligned as the first is.
        for offset in (0..32).step_by(8) {
            let (mut a, mut b, mut c) = ([bf16::ONE; 1000], [f16::ONE; 1000], [1i8; 1000]);
            plan.run(&x, (&mut a, &mut b[offset..], &mut c)).unwrap();
            for (at, &x) in x.iter().enumerate() {
                let found = (a[at].to_bits(), b[offset + at].to_bits(), c[at]);
                let right = (
                    bf16::from_f32(x).to_bits(),
                    f16::from_f32(x).to_bits(),
                    x.round_ties_even() as i8,
                );
                assert_eq!(found, right, "{x}");
            }
            assert_eq!((a[x.len()], b[offset + x.len()], c[x.len()]), (bf16::ONE, f16::ONE, 1));
        }
    }
}

#[test]
fn unsigned_elements_are_read_whole_and_saturate_at_both_ends() {
    for cpu in cpus() {
        let (mut bytes, mut words) = ([1u8; 4], [1u32; 4]);
        let inputs = (&[0u8, 3, 131, 255], &[4, 5, 1 << 31, u32::MAX]);
        let plan = cpu.plan_transform(UNSIGNED.with_len(4)).unwrap();
        plan.run(inputs, (&mut bytes, &mut words)).unwrap();
        assert_eq!((bytes, words), ([0, 2, 194, 255], [0, 1, u32::MAX - 8, u32::MAX]));
    }
}

#[test]
fn unsigned_outputs_saturate() {
    for cpu in cpus() {
        let (mut bytes, mut words) = ([1u8; 3], [1u32; 3]);
        let plan = cpu.plan_transform(kernels::SATURATED.with_len(3)).unwrap();
        plan.run((&[0u8, 100, 200], &[0u32, 1 << 31, u32::MAX]), (&mut bytes, &mut words)).unwrap();
        assert_eq!((bytes, words), ([0, 190, 255], [0, u32::MAX - 4, u32::MAX]));
    }
}

#[test]
fn an_index_counts_through_every_thread() {
    let mut y = vec![0i64; LONG_ROW];
    let plan = cpus()[0].plan_transform(COUNT.with_shape(61, 541)).unwrap();
    plan.run(1i64 << 40, &mut y).unwrap();
    assert!((0..).zip(y).all(|(at, y)| y == ((1 << 40) + at) / 3));
}

#[test]
fn nested_reductions_have_the_same_bits_on_any_threads() {
    for [rows, columns] in [[3, 1], [5, 45], [2, 700], [1, LONG_ROW]] {
        let x = random(rows * columns);
        for cpu in cpus() {
            let [shared, alone] = [cpu.clone(), cpu.with_threads(1)].map(|cpu| {
                let mut y = vec![0f32; x.len()];
                cpu.plan_transform(SOFTMAX.with_shape(rows, columns))
                    .unwrap()
                    .run(&x, &mut y)
                    .unwrap();
                y
            });
            assert!(shared == alone);
            for (x, y) in x.chunks(columns).zip(shared.chunks(columns)) {
                let total: f64 = x.iter().map(|&x| f64::from(x).exp()).sum();
                let error =
                    |(&x, &y): (&f32, &f32)| f64::from(y) * total / f64::from(x).exp() - 1.0;
                assert!(x.iter().zip(y).map(error).all(|error| error.abs() < 3e-6));
            }
        }
    }
}

#[test]
fn a_row_gives_its_first_extreme_and_passes_over_nan() {
    for columns in [70, LONG_ROW] {
        let mut x = [vec![0.1; columns], vec![f64::NAN; columns], vec![f64::NEG_INFINITY; columns]];
        [x[0][columns - 37], x[0][columns - 6], x[0][columns - 1], x[0][40]] =
            [7.0, 7.0, -2.0, -2.0];
        [x[2][0], x[2][1]] = [f64::NAN; 2];
        let x = x.concat();
        let narrow = Vec::from_iter(x.iter().map(|&x| x as f32));
        let mean = (0.1 * (columns - 4) as f64 + 10.0) / columns as f64;
        for cpu in cpus() {
            let plan = |dtype| {
                cpu.plan_transform(SUMMARY.with_dtype(dtype).with_shape(3, columns)).unwrap()
            };
            let (mut most, mut least) = ([9i32; 3], [9i64; 3]);
            let ([mut means, mut minima], [mut narrow_means, mut spare]) =
                ([[0f64; 3]; 2], [[0f32; 3]; 2]);
            plan(DType::F64).run(&x, (&mut means, &mut minima, &mut most, &mut least)).unwrap();
            assert_eq!((most, least), ([columns as i32 - 37, 0, 2], [40, 0, 2]));
            assert!(minima[0] == -2.0 && minima[1].is_nan() && minima[2] == f64::NEG_INFINITY);
            assert!((means[0] / mean - 1.0).abs() < 10.0 * f64::EPSILON && means[1].is_nan());
            plan(DType::F32)
                .run(&narrow, (&mut narrow_means, &mut spare, &mut most, &mut least))
                .unwrap();
            assert_eq!((most, least), ([columns as i32 - 37, 0, 2], [40, 0, 2]));
            assert!((narrow_means[0] / mean as f32 - 1.0).abs() < 10.0 * f32::EPSILON);
        }
    }
}

#[test]
fn an_infinite_sum_stays_one_and_an_integer_one_wraps() {
    for cpu in cpus() {
        let ([mut mean, mut least], mut rest) = ([[0f64]; 2], ([0i32], [0i64]));
        let plan = cpu.plan_transform(SUMMARY.with_dtype(DType::F64).with_len(300)).unwrap();
        plan.run(&[f64::MAX; 300], (&mut mean, &mut least, &mut rest.0, &mut rest.1)).unwrap();
        assert_eq!(mean, [f64::INFINITY]);

        let [mut sum, mut first] = [[5]; 2];
        let plan = cpu.plan_transform(TALLY.with_len(301)).unwrap();
        plan.run(&[i32::MIN; 301], (&mut sum, &mut first)).unwrap();
        assert_eq!((sum, first), ([i32::MIN], [0]));
    }
}

#[test]
fn indexed_rows_skip_what_is_outside_and_keep_the_last_of_a_repeat() {
    let (rows, columns, slots_rows) = (500, 70, 400);
    let (x, w) = (random(rows * 75), random(columns));
    let slots = Vec::from_iter((0..rows as i32).map(|row| row * 7 % 420 - 10));
    let mut expected = [vec![0f32; slots_rows * 72], vec![0f32; rows * 71]];
    for (row, column) in (0..rows * columns).map(|at| (at / columns, at % columns)) {
        let x = x[row * 75 + column];
        expected[1][row * 71 + column] = x + row as f32;
        if let Some(slot) = usize::try_from(slots[row]).ok().filter(|&slot| slot < slots_rows) {
            expected[0][slot * 72 + column] = x * w[column];
        }
    }
    let scatter =
        SCATTER.with_shape(rows, columns).with_indexed_rows(slots_rows).with_pitch("x", 75);
    for cpu in cpus() {
        let plan =
            cpu.plan_transform(scatter.with_output_pitch(0, 72).with_output_pitch(1, 71)).unwrap();
        let [mut cache, mut other] = expected.each_ref().map(|own| vec![0f32; own.len()]);
        plan.run((&x, &w, &slots), (&mut cache, &mut other)).unwrap();
        assert!([cache, other] == expected);
    }
}

#[test]
fn a_table_gives_zero_past_either_end() {
    let (table, tokens) = (random(3 * 70 + 40), [2, -1, 0, 3, i32::MAX]);
    for cpu in cpus() {
        let mut y = [f32::NAN; 5 * 70];
        cpu.plan_transform(EMBED.with_shape(5, 70))
            .unwrap()
            .run((&table, &tokens, 70), &mut y)
            .unwrap();
        for (at, y) in y.into_iter().enumerate() {
            let index = usize::try_from(i64::from(tokens[at / 70]) * 70 + (at % 70) as i64).ok();
            assert_eq!(y, index.and_then(|index| table.get(index)).unwrap_or(&0.0) + table[at % 2]);
        }
    }
}

#[test]
fn a_table_can_be_read_on_either_side_of_an_item() {
    let x = random(100);
    let read = |at: usize| x.get(at).copied().unwrap_or(0.0);
    for cpu in cpus() {
        let mut y = [f32::NAN; 100];
        cpu.plan_transform(ROTATE.with_len(100)).unwrap().run(&x, &mut y).unwrap();
        for (at, y) in y.into_iter().enumerate() {
            let partner = bf16::from_f32(if at % 4 < 2 { -read(at + 2) } else { read(at - 2) });
            assert_eq!(y, partner.to_f32() + read(at + 1) + (at / 2).min(9) as f32);
        }
    }
}

#[test]
fn reads_in_a_pattern_are_those_of_each_item() {
    const COLUMNS: usize = 139;
    let table = Vec::from_iter(random(300).into_iter().map(f16::from_f32));
    let t = |at: i64| {
        usize::try_from(at).ok().and_then(|at| table.get(at)).map_or(0.0, |own| own.to_f32())
    };
    let starts = [0, 40, -9, 280, (1 << 32) - 3, i32::MAX.into(), i64::MAX - 7, i64::MIN];
    for cpu in cpus() {
        let plan = cpu.plan_transform(kernels::PATTERNS.with_shape(starts.len(), COLUMNS)).unwrap();
        let mut outputs = [(); 4].map(|()| vec![f32::NAN; starts.len() * COLUMNS]);
        let [a, b, c, d] = &mut outputs;
        plan.run((&table, &starts), (a, b, c, d)).unwrap();
        for at in 0..starts.len() * COLUMNS {
            let (past, c) = (|by| starts[at / COLUMNS].wrapping_add(by), (at % COLUMNS) as i64);
            let partner = if c % 2 == 0 { -t(past(c + 1)) } else { t(past(c - 1)) };
            let right = [
                t(past(c % 64 / 2)) + partner,
                t(past((c >> 6) - 3 * (c & 7))) + t(c % 48),
                t((past(c / 4) as i32).into()) + t(c / 3),
                t(past(9 * c)) + t((c + 1) % 32),
            ];
            assert_eq!(outputs.each_ref().map(|own| own[at]), right, "item {at}");
        }
    }
}

/// `exp`, `sigmoid`, `silu` and `gelu_tanh` of each.
fn exponentials(cpu: &Cpu, x: &[f32]) -> [Vec<f32>; 4] {
    let mut outputs = [(); 4].map(|()| vec![0f32; x.len()]);
    let [a, b, c, d] = &mut outputs;
    let plan = cpu.plan_transform(kernels::EXPONENTIALS.with_len(x.len())).unwrap();
    plan.run(x, (a, b, c, d)).unwrap();
    outputs
}

#[test]
fn functions_of_whole_groups_are_within_their_bounds() {
    let steps = (-12_000..8_800).map(|step| step as f32 / 100.0);
    let x = Vec::from_iter(steps.chain(random(5000)).chain([1e-30, -1e-30, -1e9, f32::MIN]));
    let sigmoid = |x: f64| x.min(0.0).exp() / (1.0 + (-x.abs()).exp());
    let least = f64::from(f32::from_bits(1));
    for cpu in cpus() {
        let found = exponentials(&cpu, &x);
        for (at, x) in x.iter().map(|&x| f64::from(x)).enumerate() {
            let u = (2.0 / std::f64::consts::PI).sqrt() * (x + 0.044715 * x.powi(3));
            // Each is a product, with the size of the exponent inside its second factor.
            let right = [
                (1.0, x.exp(), x.abs()),
                (1.0, sigmoid(x), -x),
                (x, sigmoid(x), -x),
                (x, sigmoid(2.0 * u), -4.0 * u),
            ];
            for (found, (scale, factor, size)) in found.iter().zip(right) {
                let share = 1e-6 + size.max(0.0) * f64::from(f32::EPSILON);
                let bound = scale.abs() * (factor * share + least) + least;
                assert!((f64::from(found[at]) - scale * factor).abs() <= bound, "{x}");
            }
        }
        let [exp, sigmoid, silu, gelu] = exponentials(&cpu, &[0.0, 89.0, f32::INFINITY, f32::NAN]);
        assert!([&exp, &sigmoid, &silu, &gelu].iter().all(|own| own[3].is_nan()));
        assert_eq!(exp[..3], [1.0, f32::INFINITY, f32::INFINITY]);
        assert_eq!(sigmoid[..3], [0.5, 1.0, 1.0]);
        assert_eq!([&silu[..3], &gelu[..3]], [[0.0, 89.0, f32::INFINITY]; 2]);
    }
}

#[test]
fn an_exponential_does_not_depend_on_its_neighbours() {
    let x = Vec::from_iter((-9_000..9_000).map(|step| step as f32 / 100.0));
    let beside_extremes = Vec::from_iter(x.iter().flat_map(|&x| [x, -1e9]));
    for cpu in cpus() {
        let [[alone, ..], [beside, ..]] = [&x, &beside_extremes].map(|x| exponentials(&cpu, x));
        assert!(alone.iter().eq(beside.iter().step_by(2)));
    }
}

#[test]
fn kept_values_are_those_that_a_pass_would_compute() {
    // The last two are the longest row that has room for an f32 and an f64, and the next.
    for columns in [1, 45, 4100, 5504, 5505] {
        let x = random(2 * columns);
        for cpu in cpus() {
            let mut y = x.clone();
            let plan = cpu.plan_transform(kernels::KEPT.with_shape(2, columns)).unwrap();
            plan.run(InPlace(0), &mut y).unwrap();
            for (x, y) in x.chunks(columns).zip(y.chunks(columns)) {
                let [e, ..] = exponentials(&cpu, x);
                let most = f64::from(e.iter().copied().fold(0.0, f32::max));
                let s = Vec::from_iter(x.iter().map(|&x| (f64::from(x) - most).sin()));
                let least = s.iter().copied().fold(1.0, f64::min);
                assert!((0..columns).all(|at| y[at] == e[at] + (s[at] - least) as f32));
            }
        }
    }
}

#[test]
fn a_long_call_looks_up_the_bits_that_a_short_one_computes() {
    let x = Vec::from_iter((0..(1 << 19) + 77).map(|at: u32| f16::from_bits((at * 77) as u16)));
    for cpu in cpus().into_iter().map(|cpu| cpu.with_threads(1)) {
        let [short, long] = [1 << 16, x.len()].map(|len| {
            let mut y = vec![bf16::ONE; len];
            let plan = cpu.plan_transform(kernels::TABULATED.with_len(len)).unwrap();
            plan.run((0.3, &x), &mut y).unwrap();
            Vec::from_iter(y.into_iter().map(bf16::to_bits))
        });
        assert!(long.chunks(short.len()).all(|part| short.starts_with(part)));
    }
}

#[test]
fn wrong_arguments_are_refused() {
    let cpu = kernels::CPU_SET.load();
    let (plan, x, mut y) = (cpu.plan_transform(AXPY.with_len(4)).unwrap(), [1f32; 4], [2f32; 4]);
    assert!(matches!(plan.run((1.0, &x), &mut y), Err(Error::ArgumentCount { .. })));
    assert!(matches!(plan.run((&x, &x, &x), &mut y), Err(Error::Argument { name: "a", .. })));
    assert!(matches!(
        plan.run((1.0, &x, InPlace(1)), &mut y),
        Err(Error::Argument { name: "y", .. })
    ));
    assert!(matches!(plan.run((1.0, &x[1..], &x), &mut y), Err(Error::ShortBuffer { .. })));
    assert!(matches!(plan.run((1.0, &x, &[0i32; 4]), &mut y), Err(Error::WrongType { .. })));
    assert_eq!(y, [2.0; 4]);
    assert_eq!(
        cpu.plan_transform(AXPY).unwrap_err(),
        Error::InvalidTransform(InvalidTransform::NoLength)
    );
    let undeclared = cpu.plan_transform(AXPY.with_len(1).with_dtype(DType::F64));
    assert!(matches!(undeclared, Err(Error::NoTransform(_))));
}
