//! Attention under `--device cpu`.

mod bench;

use anyhow::ensure;
use tilebake::Attention;
use tilebake::cpu::Cpu;
use tilebake_dispatch::internal::Variant;
use tilebake_host::cpu::attention::Fixture;
use tilebake_host::reference::attention::{Batch, Fill, Spacing};

pub use self::bench::benchmarks;
use crate::harness::cpu::Battery;
use crate::kernels::Kernels;
use crate::stock;

/// Panels have up to 48 rows and blocks of 128 keys. Up to 16 rows go in quads, in splits of 256 keys.
fn cases(variant: Variant) -> Vec<(&'static str, Batch)> {
    // One query more than a panel holds.
    let tall = 48 / variant.group() as usize + 2;
    let mixed = [[tall, tall], [0, 5], [1, 97], [2, 0], [3, 1], [0, 0], [tall, 3]];
    let overflowing =
        Batch::new([[2, 64], [tall, 128]]).spaced(Spacing::HeadsFirst).filled(Fill::Flat);
    let mut cases = vec![
        ("equal sequences with no lengths", Batch::new([[1, 3]; 2])),
        ("prompts, decodes and empty sequences", Batch::new(mixed).spaced(Spacing::Padded)),
        ("sums that overflow f16, with heads first", overflowing),
        (
            "steep logits over blocks and splits",
            Batch::new([[tall, 137], [1, 1030]]).filled(Fill::Steep),
        ),
    ];
    // A window that is far longer would only make the case slow.
    if let Some(window) = variant.window.map(|keys| keys as usize).filter(|&keys| keys <= 1 << 16) {
        let stale = Batch::new([[2, window + 64], [1, window + 21]]).filled(Fill::Flat);
        cases.push(("the width of the window, after stale pages", stale));
        cases.push((
            "a window that moves through a prompt",
            Batch::new([[tall, window + 120 + tall]]),
        ));
    }
    cases
}

/// The kernels depend on the type alone, so the stock set's run any manifest's entries.
pub fn batteries(kernels: &Kernels) -> Vec<Battery> {
    let in_stock = tilebake::cpu::__private::tables(&stock::CPU_SET).attentions.entries;
    let battery = |&variant: &Variant| {
        let run = move |cpu: &Cpu, batch: &Batch| {
            let fixture = Fixture::new(Attention::from_variant(variant), batch.clone(), 1);
            let shared = fixture.checked_outputs(&cpu.clone().with_threads(3))?;
            let alone = fixture.outputs(&cpu.clone().with_threads(1))?;
            ensure!(shared == alone, "one thread gave other bits than three");
            Ok(())
        };
        Battery::new(name(variant), cases(variant), run)
    };
    kernels.cpu_configs::<Attention>().unwrap_or(in_stock).iter().map(battery).collect()
}

/// Such as `attention_bf16_32x8x128_paged_window`.
fn name(variant: Variant) -> String {
    let Variant { dtype, heads, kv_heads, head_dim, .. } = variant;
    let options = [
        (variant.page_size.is_some(), "_paged"),
        (variant.window.is_some(), "_window"),
        (variant.soft_cap.is_some(), "_capped"),
        (variant.sinks, "_sinks"),
        (!variant.causal, "_full"),
    ];
    let options =
        String::from_iter(options.into_iter().filter_map(|(is, word)| is.then_some(word)));
    format!("attention_{dtype}_{heads}x{kv_heads}x{head_dim}{options}")
}
