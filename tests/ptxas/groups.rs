//! The machine code of grouped products.

use std::iter;

use tilebake_build::internal::KernelSet;

use crate::{check_all, count, disassemble, main_loop, random_entry};

fn modules(manifest: &str) -> Option<Vec<(String, String)>> {
    Some(KernelSet::from_toml(manifest, "").ok()?.ptx(false).collect())
}

/// A group's place takes 64 bits, but it is worked out once for a tile and not in each step.
#[test]
#[ignore = "needs ptxas and nvdisasm"]
fn groups_add_little_to_a_main_loop() {
    for (arch, tile, multiply) in [
        ("sm80", "tiles = '128x128x32'\nwarps = '2x4'", "HMMA"),
        ("sm90a", "tiles = '128x256x64'", "HGMMA"),
    ] {
        let [plain, grouped] = ["", "groups = 128"].map(|groups| {
            let keys = format!("arch = '{arch}'\ndtype = 'bf16'\nlayouts = 'nt'\n{tile}");
            main_loop(&disassemble(&modules(&format!("[[gemm]]\n{keys}\n{groups}")).unwrap()[0].1))
        });
        println!("{arch}: {} instructions, and {} with groups", plain.len(), grouped.len());
        assert_eq!(count(&grouped, multiply), count(&plain, multiply));
        assert!(grouped.len() <= plain.len() + plain.len() / 8, "{arch}: {grouped:#?}");
    }
}

#[test]
#[ignore = "needs ptxas"]
fn accepted_tiles_with_groups_do_not_spill() {
    let mut rng = fastrand::Rng::with_seed(2);
    let entries = iter::repeat_with(|| {
        format!("{}\ngroups = {}", random_entry(&mut rng), rng.choice([8, 128, 384]).unwrap())
    });
    check_all(&entries.filter_map(|entry| modules(&entry)).flatten().take(4).collect::<Vec<_>>());
}
