//! Which kernels a run takes, and which first, since its budget may end before it does.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use tilebake::{Arch, Kernel};

use crate::harness::verify::AnyKernel;
use crate::ops::gemm::Scale;

/// Its kind and its main loop, which is where a kernel hangs.
pub fn form(kernel: AnyKernel) -> String {
    match kernel {
        AnyKernel::Gemm(kernel) => format!("gemm {}", kernel.form()),
        AnyKernel::Spmv(kernel) => format!("spmv {}", kernel.algorithm().name()),
        AnyKernel::Transform(kernel) => format!("transform {}", kernel.algorithm().name()),
    }
}

/// Kernels of one family differ in sizes and layout, and not in the instructions that they rely on.
pub fn family(kernel: AnyKernel) -> String {
    match kernel {
        AnyKernel::Gemm(kernel) => gemm_family(kernel),
        AnyKernel::Spmv(kernel) => {
            let width = 8 * kernel.storage().bytes();
            format!("{} SpMV, {} sums of {width} bits", kernel.algorithm(), kernel.compute())
        }
        AnyKernel::Transform(kernel) => {
            format!("{} transform, {}", kernel.algorithm(), kernel.arch())
        }
    }
}

fn gemm_family(kernel: &Kernel) -> String {
    let (form, width, sums) =
        (kernel.form(), 8 * kernel.dtype().bytes(), kernel.dtype().sum_type());
    let (output, math, scales) = (8 * kernel.output().bytes(), kernel.math(), kernel.scaling());
    let (cluster, splits) = (kernel.config().schedule.cluster_size(), kernel.can_split());
    let (epilogue, table) = (kernel.epilogue(), kernel.has_indexed_rows());
    // An sm75 kernel loads through registers, and f64 takes FMAs or tensor cores by its arch.
    let (copies, tensor_cores) = (kernel.arch() >= Arch::Sm80, kernel.uses_tensor_cores());
    format!(
        "{form}, {sums} sums of {width} to {output} bits, {math}, {scales}, cluster {cluster}, \
         split {splits}, epilogue {epilogue}, table {table}, async {copies}, mma {tensor_cores}"
    )
}

/// One of each family, then a second of each, and so on. In each round the kernels for the newest
/// architecture lead, and general ones come before those with a shape.
pub fn most_telling_first(mut kernels: Vec<AnyKernel>) -> Vec<AnyKernel> {
    kernels.sort_by_key(|kernel| (Reverse(kernel.arch()), kernel.is_specialised()));
    let mut taken = HashMap::new();
    let with_round = |kernel: AnyKernel| {
        let count = taken.entry((family(kernel), kernel.is_specialised())).or_insert(0);
        *count += 1;
        (*count, kernel)
    };
    let mut rounds: Vec<_> = kernels.into_iter().map(with_round).collect();
    rounds.sort_by_key(|&(round, _)| round);
    rounds.into_iter().map(|(_, kernel)| kernel).collect()
}

/// A rehearsal is of the run and not of the kernels, so it takes a few. Of SpMV and of transforms, that
/// is the first of each algorithm to have the most trials.
pub fn rehearsed(kernels: &[AnyKernel]) -> Vec<AnyKernel> {
    let (mut others, mut seen) = (kernels.to_vec(), HashSet::new());
    others.sort_by_key(|kernel| Reverse(kernel.trials(Scale::Rehearsal).count()));
    others.retain(|&kernel| match kernel {
        AnyKernel::Gemm(_) => false,
        AnyKernel::Spmv(kernel) => seen.insert(("spmv", kernel.algorithm().name())),
        AnyKernel::Transform(kernel) => seen.insert(("transform", kernel.algorithm().name())),
    });
    let gemms = kernels.iter().filter_map(|kernel| kernel.as_gemm()).collect();
    smallest(gemms).into_iter().map(AnyKernel::Gemm).chain(others).collect()
}

/// The smallest general kernel of each form and input size, and the smallest with a shape.
fn smallest(mut kernels: Vec<&'static Kernel>) -> Vec<&'static Kernel> {
    kernels.sort_by_key(|kernel| {
        let (least, tile) = (kernel.smallest_product(), kernel.tile());
        let blocks = kernel.config().schedule.cluster_size();
        (least.n() * least.k(), least.m(), tile.m * tile.n * blocks)
    });
    let mut seen = HashSet::new();
    kernels.retain(|kernel| {
        seen.insert((!kernel.is_specialised()).then(|| (kernel.form(), kernel.dtype().bytes())))
    });
    kernels
}
