//! What `auto` picks. All times here are the model's.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use tilebake::{Csr, DType, Device, Pattern, Spmv, SpmvAlgorithm};
use tilebake_cli::ops::spmv::{self, Case};
use tilebake_cli::stock;
use tilebake_dispatch::internal::steps;
use tilebake_emulator::Model;
use tilebake_host::sparse::generate::Structure;

use crate::emulate;

const SINGLE: Spmv = Spmv::new(DType::F32, DType::F32);

#[test]
fn the_same_mean_gets_another_kernel_when_one_row_is_full() {
    let even = Pattern::new(1_000_000, 1_000_000, 4_000_000);
    let skewed = even.with_longest_row(1_000_000).with_deviation(1000.0);
    for &device in Device::DESCRIBED {
        let [even, skewed] =
            [even, skewed].map(|pattern| stock::select_spmv(device, SINGLE, pattern));
        assert_eq!(skewed.kernel().algorithm(), SpmvAlgorithm::Balanced, "{device}");
        assert!(
            skewed.estimate().microseconds() < 1.25 * even.estimate().microseconds(),
            "{device}"
        );
    }
}

#[test]
fn longer_rows_and_a_wider_spread_get_more_lanes() {
    let lanes = |mean: usize, deviation: usize| {
        let pattern = Pattern::new(1 << 18, 1 << 18, mean << 18)
            .with_deviation(deviation as f64)
            .with_longest_row(mean + 4 * deviation);
        let choice =
            stock::select_spmv(Device::H100, SINGLE.with_algorithm(SpmvAlgorithm::Vector), pattern);
        choice.kernel().lanes().unwrap()
    };
    let by_mean = [3, 16, 64, 1000].map(|mean| lanes(mean, 0));
    assert!(by_mean.is_sorted() && by_mean[0] == 2 && by_mean[3] == 32, "{by_mean:?}");
    assert!(lanes(8, 40) > lanes(8, 0));
}

/// Counted by the emulator: no warp is left with the full row to itself.
#[test]
fn a_full_row_costs_the_pick_no_more_instructions_than_an_even_matrix() {
    let (device, target, gpu) = emulate(stock::SET, Model::H100);
    let [skewed, even] = [Structure::FullRow, Structure::Even].map(|structure| {
        let case = Case::on_pattern(structure.generate(80_000, 0));
        let matrix = &case.matrix;
        let csr =
            Csr::new(matrix.rows, matrix.columns, &matrix.offsets, &matrix.indices, &matrix.values)
                .unwrap();
        let pick = stock::select_spmv(gpu.device(), SINGLE, csr.pattern()).kernel();
        spmv::run(&target, &gpu, crate::spmv::kernel("_f32_f32_balanced"), &case).unwrap();
        (pick.algorithm(), device.take_counters().instructions() as f64)
    });
    assert_eq!(skewed.0, SpmvAlgorithm::Balanced);
    assert!(skewed.1 < 1.1 * even.1, "{skewed:?} and {even:?}");
}

fn size() -> impl Strategy<Value = usize> {
    (any::<usize>(), 0..64).prop_map(|(bits, shift)| bits >> shift)
}

proptest! {
    #![proptest_config(Config { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn nothing_overflows_for_any_pattern(sizes in [size(), size(), size(), size(), size()], deviation: f64, local: bool) {
        let [rows, columns, entries, longest, empty] = sizes;
        let pattern = Pattern::new(rows, columns, entries).with_longest_row(longest).with_empty_rows(empty).with_deviation(deviation).with_locality(local);
        let _ = pattern.class();
        match stock::SET.select_spmv(Device::H100, SINGLE, pattern) {
            Ok(choice) => {
                prop_assert!(choice.estimate().microseconds().is_finite() && choice.estimate().share_of_peak() <= 1.0);
                // Every task has a counter, however much of it is padding.
                let least_filled = steps::steps_per_task(&pattern) * 240;
                prop_assert!(steps::slots(&pattern) / least_filled < steps::MAX_TASKS);
            }
            Err(_) => prop_assert!(sizes[..4].iter().any(|&size| size > Pattern::MAX_EXTENT)),
        }
    }
}
