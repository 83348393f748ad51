mod attention;
mod buffer;
mod experts;
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
mod float_mode;
mod groups;
mod numerics;
mod products;
mod quantised;
mod refusals;
mod routing;
mod spmv;
mod threads;
mod transforms;
mod trial;
mod tuner;

use tilebake::cpu::{Cpu, Isa};

use crate::kernels;

const FORMS: [&str; 4] = ["dot", "pack", "stream", "swap"];

/// One for each instruction set that this processor has.
fn cpus() -> Vec<Cpu> {
    let cpu = kernels::CPU_SET.load().with_threads(3);
    let all = [Isa::Avx512, Isa::Avx2, Isa::Neon, Isa::Portable];
    all.into_iter().filter_map(|isa| cpu.clone().with_isa(isa).ok()).collect()
}

#[test]
fn the_best_instructions_are_found() {
    #[cfg(target_arch = "x86_64")]
    let best = match (is_x86_feature_detected!("avx512vl"), is_x86_feature_detected!("avx2")) {
        (true, _) => Isa::Avx512,
        (_, true) => Isa::Avx2,
        _ => Isa::Portable,
    };
    #[cfg(not(target_arch = "x86_64"))]
    let best = if cfg!(target_arch = "aarch64") { Isa::Neon } else { Isa::Portable };
    assert_eq!((kernels::CPU_SET.load().isa(), cpus()[0].isa()), (best, best));
}
