//! The kernels that the tuner tries.

use tilebake_dispatch::internal::{Policy, TransformOverrides};
use tilebake_dispatch::{Arch, Device, SelectError, Transform, TransformAlgorithm};

use super::{TransformConfig, TransformWorkload, limits};
use crate::operation::Declared;
use crate::operation::search::{Candidate, Search};

impl Search for Transform {
    fn candidates(
        declared: &Declared<Self>,
        device: Device,
        workload: TransformWorkload,
        count: usize,
    ) -> Result<Vec<Candidate<Self>>, SelectError> {
        let selection = declared.without_code().select(&device, workload.0)?;
        let selected = (selection.kernel.name(), selection.estimate);
        Ok(Candidate::unranked(declared, device, workload, count, selected, |own, arch| {
            let config = |policy| TransformConfig { arch, policy, ..own };
            policies(arch, own.transform).map(config).collect()
        }))
    }
}

/// Every combination of the settings that can be built, those that change the fewest first.
fn policies(arch: Arch, transform: Transform) -> impl Iterator<Item = Policy> {
    let usual = arch.bytes_in_flight();
    let widest = transform.footprint().widest_vector();
    // With how many settings each has changed.
    let mut all = vec![(0, TransformOverrides::NONE)];
    let mut vary = |values: &[u32], setting: fn(&mut TransformOverrides) -> &mut Option<u32>| {
        for (changes, mut overrides) in all.clone() {
            for &value in values {
                *setting(&mut overrides) = Some(value);
                all.push((changes + 1, overrides));
            }
        }
    };
    vary(&[2 * usual, usual / 2, 4 * usual], |overrides| &mut overrides.bytes_in_flight);
    vary(&[128, 256, 512], |overrides| &mut overrides.threads);
    vary(&[1, 2, 4, 8], |overrides| &mut overrides.unroll);
    vary(&[widest.div_ceil(2)], |overrides| &mut overrides.vector);
    vary(&[64, 256], |overrides| &mut overrides.prefetch_stride);
    all.sort_by_key(|&(changes, _)| changes);

    let with_algorithms = |(_, overrides): (u32, TransformOverrides)| {
        // The others prefetch only at their edges.
        let is_felt = move |&&algorithm: &&_| {
            overrides.prefetch_stride.is_none() || algorithm == TransformAlgorithm::Prefetch
        };
        let with = move |&algorithm| TransformOverrides { algorithm: Some(algorithm), ..overrides };
        TransformAlgorithm::ALL.iter().filter(is_felt).map(with)
    };
    let fit = move |overrides| limits::fit(arch, transform, &overrides).ok();
    all.into_iter().flat_map(with_algorithms).filter_map(fit)
}
