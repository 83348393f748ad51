//! The kernels that the generator thinks of, when a declaration names no tiles.

use tilebake_dispatch::internal::{Arch, DType, Form, Operand, Schedule, Shape, Signature, Tile};

use super::forms::{Overrides, fit, has_wgmma, skinny};

/// A tile whose depth is in bytes of A, and the choices that go with it.
#[derive(Clone, Copy)]
struct Tiling {
    form: Form,
    sides: [u32; 3],
    cluster: [u32; 2],
    splits: bool,
}

const fn tiling(form: Form, sides: [u32; 3], splits: bool) -> Tiling {
    Tiling { form, sides, cluster: [1, 1], splits }
}

impl Tiling {
    /// Nothing, if it does not fit or the user has asked for another form. The other overrides change it.
    fn build(self, arch: Arch, signature: Signature, overrides: &Overrides) -> Option<Schedule> {
        let [m, n, depth_bytes] = self.sides;
        let tile = Tile { m, n, k: signature.format(Operand::A).values(depth_bytes.into()) as u32 };
        let own = Overrides {
            form: Some(self.form),
            cluster: overrides.cluster.or(Some(self.cluster)),
            splits: overrides.splits.or(Some(self.splits)),
            ..*overrides
        };
        let schedule = fit(arch, signature, tile, &own).ok()?;
        // Two stages leave no time for an asynchronous load, unless that is what the user wants.
        let deep_enough = self.form == Form::Skinny
            || arch == Arch::Sm75
            || schedule.stages > 2
            || overrides.stages.is_some();
        (deep_enough && overrides.form.is_none_or(|form| form == self.form)).then_some(schedule)
    }
}

/// A few kernels for any shape, from large products down to decoding. Of each row, the first tiling
/// that fits is taken.
pub(crate) fn general(arch: Arch, signature: Signature, overrides: &Overrides) -> Vec<Schedule> {
    use Form::{Cooperative, Multistage, PingPong, Skinny};
    let paired = |tiling| Tiling { cluster: [2, 1], ..tiling };
    let abreast = |tiling| Tiling { cluster: [1, 2], ..tiling };
    let gemv: &[Tiling] = &[tiling(Skinny, [8, 16, 2048], true)];
    let rows: &[&[Tiling]] = if has_wgmma(arch, signature) && overrides.form != Some(Multistage) {
        &[
            &[[128, 256, 128], [256, 128, 128], [128, 160, 128]]
                .map(|sides| paired(tiling(Cooperative, sides, true))),
            // With a short K, the stores are most of the work.
            &[tiling(PingPong, [128, 128, 128], false)],
            &[tiling(Cooperative, [128, 128, 128], true)],
            &[tiling(Cooperative, [64, 128, 128], true)],
            &[tiling(Cooperative, [64, 32, 128], true)],
            gemv,
            // Between decoding and large products, these fill the SMs without splitting K.
            &[abreast(tiling(Cooperative, [128, 192, 128], false))],
            &[paired(tiling(Cooperative, [64, 256, 128], false))],
            &[paired(tiling(Cooperative, [64, 192, 128], false))],
            &[abreast(tiling(Cooperative, [128, 64, 128], false))],
            &[paired(tiling(Cooperative, [64, 64, 128], true))],
            // For a small D with a long K.
            &[tiling(Multistage, [128, 64, 128], true)],
            &[tiling(Multistage, [32, 64, 256], true)],
            // For a few more rows than the GEMV takes.
            &[tiling(Cooperative, [32, 32, 256], true)],
            &[tiling(Skinny, [16, 32, 1024], true)],
        ]
    } else if !signature.uses_tensor_cores(arch) {
        let depth = signature.format(Operand::A).bytes(8) as u32;
        &[
            &[[128, 128, depth], [128, 64, depth]].map(|sides| tiling(Multistage, sides, false)),
            &[tiling(Multistage, [64, 64, 2 * depth], true)],
            &[tiling(Multistage, [16, 128, 2 * depth], true)],
        ]
    } else if signature.dtype == DType::F64 {
        &[
            &[tiling(Multistage, [128, 128, 128], false)],
            &[tiling(Multistage, [64, 64, 128], true)],
            &[tiling(Multistage, [16, 64, 256], true)],
            gemv,
        ]
    } else if signature.promotes() {
        &[
            &[tiling(Multistage, [128, 128, 128], false)],
            &[tiling(Multistage, [64, 64, 128], true)],
            &[tiling(Multistage, [16, 64, 128], true)],
            gemv,
        ]
    } else if arch == Arch::Sm75 {
        &[
            &[tiling(Multistage, [128, 256, 64], false)],
            &[tiling(Multistage, [128, 64, 64], true)],
            &[tiling(Multistage, [32, 64, 128], true)],
            gemv,
        ]
    } else {
        &[
            &[tiling(Multistage, [128, 256, 128], false)],
            &[tiling(Multistage, [128, 128, 64], false)],
            &[tiling(Multistage, [128, 64, 128], true)],
            &[tiling(Multistage, [32, 64, 256], true)],
            gemv,
        ]
    };
    // Two products share the columns that one would have.
    let narrowed = |&tiling: &Tiling| {
        let [m, n, depth_bytes] = tiling.sides;
        Tiling { sides: [m, (n / signature.products()).max(16), depth_bytes], ..tiling }
    };
    let first_fit = |tilings: &[Tiling]| {
        tilings.iter().map(narrowed).find_map(|tiling| tiling.build(arch, signature, overrides))
    };
    let mut schedules = Vec::new();
    for schedule in rows.iter().copied().filter_map(first_fit) {
        // Overrides and narrowing can make two tilings into one.
        if !schedules.contains(&schedule) {
            schedules.push(schedule);
        }
    }
    schedules
}

/// Every kernel that could be the best for some size of `shape`. Those that can split K do.
pub(crate) fn for_shape(
    arch: Arch,
    signature: Signature,
    shape: Shape,
    overrides: &Overrides,
) -> Vec<Schedule> {
    // The sides that do not overshoot the shape, and the first that does.
    let useful = |sides: &[u32], [_, most]: [u32; 2]| -> Vec<u32> {
        let count =
            sides.iter().position(|&side| side >= most).map_or(sides.len(), |last| last + 1);
        sides[..count].to_vec()
    };
    let mut tilings = Vec::new();
    let mut add = |form, ms: &[u32], ns: &[u32], depths_bytes: &[u32], clusters: &[[u32; 2]]| {
        for &m in &useful(ms, shape.m) {
            for &n in &useful(ns, shape.n) {
                for &depth_bytes in depths_bytes {
                    let sides = [m, n, depth_bytes];
                    tilings.extend(clusters.iter().map(|&cluster| Tiling {
                        form,
                        sides,
                        cluster,
                        splits: true,
                    }));
                }
            }
        }
    };

    let single = &[[1, 1]];
    add(
        Form::Skinny,
        &[8, 16, 32],
        &[8, 16, 32],
        &[1, 2, 3, 4, 6].map(|chunks| chunks * skinny::STEP_BYTES),
        single,
    );
    // A step of FMAs takes long, and one through registers needs many, so both are shallower.
    let depth = if signature.uses_tensor_cores(arch) && arch != Arch::Sm75 { 64 } else { 32 };
    add(Form::Multistage, &[16, 32], &[16, 32, 64, 128], &[2 * depth, 4 * depth], single);
    if has_wgmma(arch, signature) && overrides.form != Some(Form::Multistage) {
        let widths: Vec<_> = (8..=256).step_by(8).collect();
        let clusters: &[_] =
            if shape.m[1] > 128 { &[[1, 1], [2, 1], [1, 2]] } else { &[[1, 1], [1, 2]] };
        add(Form::Cooperative, &[64, 128, 256], &widths, &[128], clusters);
        let narrow = &widths[..8];
        add(Form::Cooperative, &[64], narrow, &[256], clusters);
        add(Form::Cooperative, &[16, 32, 48], narrow, &[256], single);
        add(Form::Cooperative, &[16, 32, 48], &widths[8..], &[128], single);
        let heights: Vec<_> = (16..=256).step_by(16).collect();
        add(Form::Swapped, &heights, &[64, 128, 192, 256], &[128], clusters);
        add(Form::PingPong, &[64, 128], &[64, 96, 128, 160, 192, 256], &[128], clusters);
    } else {
        add(
            Form::Multistage,
            &[64, 128, 256],
            &[32, 64, 96, 128, 160, 192, 224, 256],
            &[depth, 2 * depth],
            single,
        );
    }

    // Splitting takes registers, so it may not fit, or may cost a resident block.
    let mut schedules: Vec<Schedule> = Vec::new();
    for tiling in tilings {
        let [splitting, plain] = [true, false]
            .map(|splits| Tiling { splits, ..tiling }.build(arch, signature, overrides));
        let alike = |plain: &Schedule| {
            splitting.is_some_and(|other| Schedule { splits: plain.splits, ..other } == *plain)
        };
        schedules.extend(splitting.into_iter().chain(plain.filter(|plain| !alike(plain))));
    }
    schedules
}
