//! Manifests as earlier releases took them. `tuning/file.rs` and `transform_and_spmv.rs` keep
//! their `tuning.toml`.

use tilebake_build::internal::KernelSet;
use tilebake_dispatch::{Gemm, Spmv, Transform};

fn first() -> KernelSet {
    KernelSet::from_toml(include_str!("kernels-1.toml"), "kernels-1.toml").unwrap()
}

#[test]
fn its_settings_are_read() {
    let set = first();
    assert_eq!(set.tuning_file(), Some("tuning.toml"));
    assert!(set.needs_a_script().is_some() && set.warnings().is_empty());
}

/// Users keep ids, and these are the first release's.
#[test]
fn its_products_keep_their_names_and_ids() {
    let kernels = first().leak::<Gemm>().kernels;
    let declared: Vec<_> = kernels.iter().map(|kernel| (kernel.name(), kernel.id())).collect();
    assert_eq!(
        declared,
        [
            ("tiled_sm80_f16_f32_tn_64x32x32_s3_split", 0x6aca_2ffb_70de_ca57),
            ("tiled_sm80_bf16_f32_tn_64x32x32_s3_split", 0xea05_4aff_228a_4d1f),
            ("scaled_sm90a_e4m3_row_fast_nt_128x64x128_s4_c2x1", 0x046f_0a58_b913_4b96),
            ("shaped_sm80_f16_nt_32x32x32_s3_shape1", 0x078e_941b_b3f5_4b2f),
            ("shaped_sm80_f16_nt_32x32x32_s3_shape2", 0x910e_3375_d7ee_536e),
            ("shaped_sm80_f16_nt_32x32x32_s3", 0x47e1_3c45_5ed3_5ede)
        ]
    );
}

#[test]
fn its_transforms_and_spmvs_keep_their_knobs() {
    let (spmvs, transforms) = (first().leak::<Spmv>(), first().leak::<Transform>());
    assert_eq!(
        spmvs.kernels.iter().map(|kernel| kernel.name()).collect::<Vec<_>>(),
        ["sparse_sm75_bf16_f64_packed4", "sparse_sm75_bf16_f64_packed16"]
    );
    let [axpy, double] = transforms.kernels else { panic!("there are two entries") };
    assert_eq!([axpy.name(), double.name()], ["axpy_sm90_f32_prefetch", "double_sm80_f16_async"]);
    let (axpy, double) = (axpy.policy(), double.policy());
    assert_eq!((axpy.threads, axpy.items, axpy.prefetch_stride), (128, 8, 256));
    assert_eq!((double.threads, double.vector, double.unroll), (256, 4, 2));
}
