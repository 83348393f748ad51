//! The kernels that the tuner tries.

use tilebake_dispatch::internal::Method;
use tilebake_dispatch::{Device, SelectError, Spmv, SpmvAlgorithm};

use super::{SpmvConfig, SpmvWorkload};
use crate::operation::Declared;
use crate::operation::search::{Candidate, Search};

impl Search for Spmv {
    fn candidates(
        declared: &Declared<Self>,
        device: Device,
        workload: SpmvWorkload,
        count: usize,
    ) -> Result<Vec<Candidate<Self>>, SelectError> {
        let SpmvWorkload { spmv, pattern } = workload;
        let selection = declared.without_code().select(&device, spmv, pattern)?;
        let selected = (selection.kernel.name(), selection.estimate);
        Ok(Candidate::unranked(declared, device, workload, count, selected, |_, arch| {
            let methods = SpmvAlgorithm::ALL.iter().copied().flat_map(Method::all);
            methods.map(|method| SpmvConfig { arch, spmv, method }).collect()
        }))
    }
}
