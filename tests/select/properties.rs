//! What holds for any product.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use tilebake::{Arch, Choice, DType, Device, Gemm, Layout, Math, Operand, Split};
use tilebake_cli::stock;

fn extent() -> impl Strategy<Value = usize> {
    prop_oneof![4 => 0..5000usize, 2 => 0..=Gemm::MAX_EXTENT, 1 => any::<usize>(), 1 => Just(Gemm::MAX_EXTENT)]
}

prop_compose! {
    /// Of a stock kernel's types, and half of the time of its n and k.
    fn any_product()(
        kernel in prop::sample::select(stock::SET.kernels()),
        m in prop_oneof![1..200usize, extent()],
        sides in prop::option::of((extent(), extent())),
        pitch in prop::option::weighted(0.2, extent()),
        batches in prop_oneof![6 => Just([1, 1]), 1 => [1..9usize, 1..9usize], 1 => [extent(), extent()]],
        sms in prop_oneof![3 => Just(u32::MAX), 1 => 1..200u32],
        (beta, dependent, mirrored) in (0..2u8, any::<bool>(), prop::bool::weighted(0.1)),
    ) -> Gemm {
        let gemm = kernel.smallest_product().with_m(m).with_batches(batches).with_sm_limit(sms);
        let gemm = sides.map_or(gemm, |(n, k)| gemm.with_n(n).with_k(k));
        let gemm = pitch.map_or(gemm, |pitch| gemm.with_pitch(Operand::A, pitch));
        let gemm = gemm.with_beta(beta.into()).with_dependent_launch(dependent);
        if mirrored { gemm.mirrored() } else { gemm }
    }
}

proptest! {
    #![proptest_config(Config { cases: 4000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    /// The kernel finds its steps and a tile's pieces by these two functions.
    #[test]
    fn shares_cover_the_shared_steps_once_and_evenly(
        (tiles, steps, sms) in (1..200usize, 1..60usize, 1..140u32),
        split in prop_oneof![Just(Split::Auto), Just(Split::Stream), (1..9u32).prop_map(Split::Parts)],
    ) {
        let kernel = stock::SET.kernels().iter().find(|kernel| kernel.can_split()).unwrap();
        let size = [1, tiles * kernel.tile().n as usize, steps * kernel.tile().k as usize];
        let partition = kernel.estimate(Device::H100, kernel.product(size).with_split(split).with_sm_limit(sms)).unwrap().partition();
        prop_assert_eq!((partition.whole_tiles + partition.shared_tiles) as usize, tiles);
        prop_assert_eq!((partition.start_of(0), partition.start_of(partition.sharers)), (0, partition.shared_tiles * partition.span));
        for sharer in 0..partition.sharers {
            let (start, end) = (partition.start_of(sharer), partition.start_of(sharer + 1));
            prop_assert!(start % partition.span < partition.steps && (partition.share - 1..=partition.share).contains(&(end - start)));
            prop_assert_eq!([start, end - 1].map(|step| partition.sharer_of(step)), [sharer; 2]);
        }
        for start in (0..partition.shared_tiles).map(|tile| tile * partition.span) {
            prop_assert!(partition.sharer_of(start + partition.span - 1) - partition.sharer_of(start) < partition.pieces());
        }
    }

    #[test]
    fn no_aligned_product_of_16_bits_leaves_hopper_s_own_kernels(
        layout in prop::sample::select(&[Layout::NN, Layout::NT]),
        dtype in prop::sample::select(&[DType::F16, DType::Bf16]),
        m in prop_oneof![1..=16usize, 1..=128usize, 1..=10_000usize],
        [n, k] in [1..2000usize, 1..2000usize],
        narrower in prop::sample::select(&[1, 10, 100]),
    ) {
        let gemm = Gemm::new(m, 8 * n.div_ceil(narrower), 8 * k, dtype, layout);
        let kernel = stock::select(Device::H100, gemm).kernel();
        prop_assert_eq!(kernel.arch(), Arch::Sm90a, "{}: {:?}", gemm, kernel);
    }

    /// In NVIDIA's published timings of an H100, no product passes 816 TFLOP/s, and no plain launch
    /// reads faster than 3.18 TB/s after 2.8 us.
    #[test]
    fn no_estimate_beats_what_an_h100_has_been_seen_to_do(
        [m, n, k] in [0.0..15.0f64, 5.0..17.0, 8.0..16.0].map(|power| power.prop_map(|power| power.exp2() as usize)),
        dependent: bool,
    ) {
        let gemm = Gemm::new(m, n, k, DType::Bf16, Layout::NT).with_dependent_launch(dependent);
        let arithmetic_us = 2.0 * (m * n * k) as f64 / 816e6;
        let memory_us = 2.0 * (m * k + k * n + m * n) as f64 / 3.18e6 + if dependent { 0.0 } else { 2.8 };
        for choice in stock::SET.candidates(Device::H100, gemm).unwrap() {
            let time = choice.estimate().microseconds();
            prop_assert!(time >= arithmetic_us.max(memory_us), "{}: {:?} in {}", gemm, choice.kernel(), time);
        }
    }

    /// Selection uses an index and skips most estimates. This looks at every kernel.
    #[test]
    fn at_any_size_the_pick_can_run_and_nothing_is_cheaper(
        device in prop::sample::select(Device::DESCRIBED),
        gemm in any_product(),
    ) {
        let estimates: Vec<_> = stock::SET.kernels().iter().flat_map(|kernel| kernel.estimate(device, gemm)).collect();
        let Ok(choice) = stock::try_select(device, gemm) else {
            prop_assert!(estimates.is_empty());
            return Ok(());
        };
        let (kernel, estimate) = (choice.kernel(), choice.estimate());
        let layout = if gemm.is_column_major() { gemm.layout().mirrored() } else { gemm.layout() };
        prop_assert_eq!((kernel.dtype(), kernel.output(), kernel.layout()), (gemm.dtype(), gemm.output(), layout));
        prop_assert_eq!((kernel.scaling(), kernel.epilogue()), (gemm.scaling(), gemm.epilogue()));
        prop_assert!([Math::Full, gemm.math()].contains(&kernel.math()));
        prop_assert!(kernel.arch().runs_on(device.capability()));
        prop_assert!(kernel.shared_bytes() <= device.hardware().shared_bytes_per_block);
        prop_assert!(estimate.blocks() <= i32::MAX as u64 && estimate.microseconds().is_finite());
        prop_assert_eq!(kernel.estimate(device, gemm), Ok(estimate));
        let room = stock::SET.workspace_bytes(device);
        for other in &estimates {
            prop_assert!(!other.beats(&estimate) && other.workspace_bytes() <= room);
            prop_assert!((0.0..=1.0).contains(&other.share_of_peak()), "{:?}", other);
        }
    }
}

proptest! {
    #![proptest_config(Config { cases: 500, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn each_kernel_is_ranked_on_the_caller_s_terms_or_passed_over(
        device in prop::sample::select(Device::DESCRIBED),
        gemm in any_product(),
        limit in prop_oneof![Just(u64::MAX), Just(0), 0..4_000_000u64],
        batch_invariant in prop::bool::weighted(0.2),
    ) {
        let gemm = gemm.with_workspace_limit(limit).with_batch_invariance(batch_invariant);
        let pick = stock::try_select(device, gemm).map(|choice| choice.kernel().name());
        let Ok(candidates) = stock::SET.candidates(device, gemm) else {
            prop_assert!(pick.is_err());
            return Ok(());
        };
        let passed_over = candidates.passed_over().count();
        let ranked: Vec<_> = candidates.collect();
        prop_assert_eq!(pick, Ok(ranked[0].kernel().name()));
        prop_assert_eq!(ranked.len() + passed_over, stock::SET.kernels().len());
        prop_assert!(ranked.windows(2).all(|pair| !pair[1].estimate().beats(&pair[0].estimate())));
        for estimate in ranked.iter().map(Choice::estimate) {
            prop_assert!(estimate.workspace_bytes() <= limit && (estimate.parts() == 1 || !batch_invariant));
        }
    }
}
