//! The numbers that attention kernels give, and the memory that they read.

use std::sync::LazyLock;

use fastrand::Rng;
use tilebake::__private::{AttentionOperand, Variant};
use tilebake::{AttentionAlgorithm, AttentionKernel, KernelSet};
use tilebake_cli::harness::Fixture;
use tilebake_cli::harness::verify::Trial;
use tilebake_cli::ops::attention::{AttentionFixture, Case, battery, run};
use tilebake_cli::target::Scale;
use tilebake_emulator::{Counters, Model, Schedule};
use tilebake_host::reference::attention::{Batch, Spacing};

use crate::{emulate, model_for, try_bake};

static SET: LazyLock<KernelSet> =
    LazyLock::new(|| try_bake(include_str!("attention.toml")).unwrap());

fn kernels(start: &str) -> impl Iterator<Item = &'static AttentionKernel> {
    SET.attention_kernels().iter().copied().filter(move |kernel| kernel.name().starts_with(start))
}

/// It has a case for each of these known bugs: NaN in a page's tail and in stale pages, a sink that
/// empty parts count twice or never, an empty sequence that writes its neighbour's lse, a window one key
/// too wide or ignored where no mask seems needed, a window with parts and no causal mask, and sums of
/// f16 that overflow.
#[test]
fn every_code_path_passes_the_battery() {
    assert_eq!(kernels("").count(), 18);
    let distinct = kernels("").filter(|kernel| !kernel.name().starts_with("everything_sm90a_bf16"));
    for (seed, kernel) in (0..).zip(distinct) {
        let (device, target, gpu) = emulate(*SET, model_for(kernel.arch()));
        device.set_schedule(Schedule::seeded(seed));
        let outcome = Trial::Battery.run(&target, &gpu, kernel, Scale::Full);
        outcome.unwrap_or_else(|error| panic!("{}: {error:#}", kernel.name()));
    }
}

#[test]
fn the_trials_of_a_gpu_pass_at_small_sizes() {
    let (_, target, gpu) = emulate(*SET, Model::H100);
    for kernel in kernels("everything_sm90a_f16") {
        for trial in Trial::of(kernel, Scale::Rehearsal)
            .filter(|&trial| ![Trial::Battery, Trial::Cubin].contains(&trial))
        {
            let outcome = trial.run(&target, &gpu, kernel, Scale::Rehearsal);
            outcome.unwrap_or_else(|error| panic!("{} {trial:?}: {error:#}", kernel.name()));
        }
    }
}

#[test]
fn any_batch_of_any_entry_agrees_with_the_reference() {
    let (device, target, gpu) = emulate(*SET, Model::H100);
    let mut rng = Rng::with_seed(20);
    for seed in 0..12 {
        let kv_heads = rng.u32(1..=2);
        let mut entry = format!(
            "[[attention]]\narch = 'sm90'\ndtype = 'f16'\nkv_heads = {kv_heads}\nheads = {}\nhead_dim = {}\n\
             causal = {}\nsinks = {}\nalgorithm = '{}'\n",
            kv_heads * rng.u32(1..=7),
            16 * rng.u32(1..=5),
            rng.bool(),
            rng.bool(),
            AttentionAlgorithm::ALL[seed % 3],
        );
        for (key, choices) in [("page_size", [1, 8, 12, 256]), ("window", [1, 16, 65, 130])] {
            entry.extend(rng.bool().then(|| format!("{key} = {}\n", choices[rng.usize(..4)])));
        }
        let kernel = try_bake(&entry).unwrap().attention_kernels()[0];
        let lengths =
            Vec::from_iter((0..rng.usize(1..=3)).map(|_| [rng.usize(..12), rng.usize(..400)]));
        let spacing = [Spacing::Dense, Spacing::Padded, Spacing::HeadsFirst][rng.usize(..3)];
        let case = Case::new("random", Batch::new(lengths).spaced(spacing));
        device.set_schedule(Schedule::seeded(seed as u64));
        run(&target, &gpu, kernel, &case)
            .unwrap_or_else(|error| panic!("{entry}{case:?}: {error:#}"));
    }
}

#[test]
fn the_battery_catches_a_kernel_that_is_slightly_wrong() {
    let (_, target, gpu) = emulate(*SET, Model::A100);
    let kernel = kernels("everything_sm80_f16_decode").next().unwrap();
    let own = kernel.variant();
    for claimed in [Variant { window: Some(38), ..own }, Variant { soft_cap: Some(31.0), ..own }] {
        // SAFETY: it reads no more than a kernel of that variant may.
        let wrong =
            unsafe { AttentionKernel::from_parts(kernel.code(), claimed, kernel.blocking()) };
        let wrong = &*Box::leak(Box::new(wrong));
        let failure = battery(wrong).iter().find_map(|case| run(&target, &gpu, wrong, case).err());
        assert!(
            failure.is_some_and(|error| error.to_string().contains("but should be")),
            "{claimed:?}"
        );
    }
}

/// The counters of one launch, and the bytes that it read of K and V.
fn count(kernel: &'static AttentionKernel, case: &Case) -> (Counters, u64) {
    let (device, _, gpu) = emulate(*SET, model_for(kernel.arch()));
    let stream = gpu.context().default_stream();
    let mut fixture = AttentionFixture::new(&stream, kernel.attention(), case, 1).unwrap();
    // SAFETY: the closure is dropped before the fixture.
    let mut launch = unsafe { fixture.ours(&gpu, &kernel) }.unwrap();
    device.take_counters();
    let outputs = fixture.outputs_after(|| launch(0)).unwrap();
    fixture.compare(&outputs).unwrap();
    let counters = device.take_counters();
    let read = [AttentionOperand::K, AttentionOperand::V]
        .map(|own| counters.bytes_read_from(fixture.address(own)));
    (counters, read.iter().sum())
}

#[test]
fn a_decode_reads_only_the_live_keys_and_each_once_for_its_group() {
    let case = Case::new("decode", Batch::new([[1, 300], [1, 17], [1, 1]]).spaced(Spacing::Padded))
        .in_parts(2);
    for (name, live_keys) in [("paged", 318), ("encoder", 318), ("everything", 37 + 17 + 1)] {
        let kernel = kernels(name).next().unwrap();
        let Variant { kv_heads, head_dim, .. } = kernel.variant();
        let live = u64::from(live_keys * kv_heads * head_dim * 2 * 2);
        let (_, read) = count(kernel, &case);
        assert!((live..=live * 105 / 100).contains(&read), "{name} read {read} bytes of {live}");
    }
}

#[test]
fn causal_prefill_skips_the_masked_half() {
    let entry = |causal| {
        let keys = "arch = 'sm90'\ndtype = 'bf16'\nheads = 1\nhead_dim = 16\nalgorithm = ['prefill', 'wgmma']";
        try_bake(&format!("[[attention]]\n{keys}\ncausal = {causal}")).unwrap().attention_kernels()
    };
    // Eight tiles see 1 to 8 blocks of 128 keys: 36 of 64.
    let case = Case::timed(1, 1024, 1024);
    for (causal, whole) in entry(true).iter().zip(entry(false)) {
        let [(half, half_read), (all, all_read)] =
            [causal, whole].map(|kernel| count(kernel, &case));
        assert_eq!(
            half.matrix_instructions() * 64,
            all.matrix_instructions() * 36,
            "{}",
            causal.name()
        );
        assert_eq!(half_read * 64, all_read * 36, "{}", causal.name());
        assert_eq!(half.bank_conflicts(), 0, "{}", causal.name());
    }
}
