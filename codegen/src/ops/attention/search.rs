//! The kernels that the tuner tries.

use tilebake_dispatch::{Attention, AttentionAlgorithm, Device, SelectError};

use super::{AttentionConfig, AttentionWorkload, blockings};
use crate::operation::Declared;
use crate::operation::search::{Candidate, Search};

impl Search for Attention {
    /// The selected algorithm's other sizes come before those of the other algorithms.
    fn candidates(
        declared: &Declared<Self>,
        device: Device,
        workload: AttentionWorkload,
        count: usize,
    ) -> Result<Vec<Candidate<Self>>, SelectError> {
        let selection = declared.without_code().select(&device, &workload.attention())?;
        let selected = (selection.kernel.name(), selection.estimate);
        Ok(Candidate::unranked(declared, device, workload, count, selected, |first, arch| {
            let mut algorithms = AttentionAlgorithm::ALL.to_vec();
            algorithms.sort_by_key(|&own| own != first.blocking.algorithm);
            let of_algorithm = |algorithm| blockings::all(arch, workload.variant, algorithm);
            let fits = |own: &AttentionConfig| {
                own.shared_bytes() <= device.hardware().shared_bytes_per_block
            };
            algorithms.into_iter().flat_map(of_algorithm).filter(fits).collect()
        }))
    }
}
