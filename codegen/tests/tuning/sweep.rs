//! What the offline tuner tries.

use proptest::prelude::*;
use tilebake_build::internal::{KernelSet, Record, Tuning, Winner, parse_config, parse_workload};
use tilebake_dispatch::internal::{Clock, GENERATOR, GpuKey, m_bucket, rounding_class};
use tilebake_dispatch::{Basis, Device, Gemm, Split};

fn set(entry: &str) -> KernelSet {
    KernelSet::from_toml(&format!("arch = ['sm80', 'sm90']\n[[gemm]]\n{entry}"), "").unwrap()
}

#[test]
fn the_workloads_cover_a_declared_range_once() {
    let workloads =
        set("tiles = '64x64x64'\nshapes = [{ m = '3..=300', n = 64, k = 64, batch = '1..=3' }]")
            .declared::<Gemm>()
            .workloads();
    let ms: Vec<_> =
        workloads.iter().filter(|own| own.shape.batch == [3, 3]).map(|own| own.shape.m).collect();
    assert_eq!(
        ms,
        [[3, 8], [9, 16], [17, 32], [33, 64], [65, 128], [129, 192], [193, 256], [257, 300]]
    );
    assert_eq!(workloads.len(), 3 * ms.len());
}

#[test]
fn a_sweep_turns_every_knob_and_each_candidate_survives_the_file() {
    let set = set("tiles = '128x128x64'\nepilogue = 'bias+relu'\nshapes = '256x512x4096'");
    let sweep = set.declared::<Gemm>();
    let workload = sweep.workloads()[0];
    assert_eq!(parse_workload::<Gemm>(&workload.to_string()).unwrap(), workload);
    for device in [Device::RTX3090, Device::H100] {
        let candidates = sweep.candidates(device, workload, 40).unwrap();
        assert!(candidates.len() == 40 && candidates[0].is_declared);
        for candidate in &candidates {
            let config = candidate.config;
            assert_eq!(parse_config::<Gemm>(&config.to_string(), &workload).unwrap(), config);
            assert!(config.schedule.shared_bytes <= device.hardware().shared_bytes_per_block);
        }
        let texts: Vec<_> = candidates.iter().map(|own| own.config.to_string()).collect();
        let own_knob = if device == Device::H100 { "cluster" } else { "warps" };
        for knob in ["tile", "stages", "split", "order", "band", own_knob] {
            let setting = |text: &String| {
                Some(text.split_once(&format!("{knob} = "))?.1.split(',').next()?.to_owned())
            };
            let mut settings = texts.iter().filter_map(setting);
            let first = settings.next();
            assert!(settings.any(|other| Some(other) != first), "{knob} on {device}");
        }
        assert!(candidates.iter().any(|own| matches!(own.split, Split::Parts(2..))));
    }
}

#[test]
fn tuning_keeps_a_batch_invariant_product_s_bits() {
    let text = "arch = 'sm90'\n[[gemm]]\nbatch_invariant = true\ntiles = '64x64x64'\nshapes = '8x256x8192'";
    let mut set = KernelSet::from_toml(text, "").unwrap();
    let sweep = set.declared::<Gemm>();
    let workload = sweep.workloads()[0];
    let candidates = sweep.candidates(Device::H100, workload, 40).unwrap();
    let class = rounding_class(&candidates[0].config);
    assert!(
        candidates
            .iter()
            .all(|own| rounding_class(&own.config) == class && own.estimate.parts() == 1)
    );

    // Even if the file says otherwise.
    let skinny = "{ arch = 'sm90a', form = 'skinny', tile = '8x16x256', order = 'rows' }";
    let mut tuning = Tuning::default();
    tuning.insert(Record::<Gemm> {
        gpu: GpuKey::of(&Device::H100.hardware()),
        gpu_name: String::new(),
        workload,
        kernel: Winner::new(parse_config::<Gemm>(skinny, &workload).unwrap()),
        split: Split::Auto,
        generator: GENERATOR.to_owned(),
        clock: Clock::Simulated,
        microseconds: None,
    });
    set.tune(&tuning, "");
    let table = set.leak::<Gemm>();
    assert_eq!(
        (table.tuned.len(), table.select(&Device::H100, &workload.largest()).unwrap().basis),
        (1, Basis::Modelled)
    );
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn buckets_tile_all_sizes(m in prop_oneof![1..1000u32, 1..=i32::MAX as u32, Just(i32::MAX as u32)]) {
        let [least, most] = m_bucket(m);
        prop_assert!((least..=most).contains(&m) && [m_bucket(least), m_bucket(most)] == [[least, most]; 2]);
    }
}
