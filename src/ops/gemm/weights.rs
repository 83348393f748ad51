//! A case's quantised weights on the device.

use std::sync::Arc;

use anyhow::Result;
use cudarc::driver::CudaStream;
use tilebake::{Operand, Packed, Pointers};
use tilebake_host::reference::gemm::{HostGroups, HostOperands};
use tilebake_host::reference::quantised::Checkpoint;

/// Each copy has an allocation of its own, so the emulator sees any access past it.
pub struct UploadedWeights {
    copies: Vec<Packed>,
    stream: Arc<CudaStream>,
}

impl UploadedWeights {
    pub fn new(
        stream: &Arc<CudaStream>,
        host: &HostOperands,
        operand: Operand,
        count: usize,
    ) -> Result<Self> {
        let each =
            host.checkpoints(operand).take(host.groups.as_ref().map_or(1, HostGroups::count));
        let each = each.map(Checkpoint::quantised).collect::<Result<Vec<_>>>()?;
        let mut copies = vec![match host.groups {
            Some(_) => Packed::of_groups(stream, &each)?,
            None => Packed::new(stream, &each[0])?,
        }];
        for _ in 1..count {
            copies.push(copies[0].try_clone()?);
        }
        Ok(Self { copies, stream: Arc::clone(stream) })
    }

    /// The copy that launch number `turn` takes.
    pub fn packed(&self, turn: usize) -> &Packed {
        &self.copies[turn % self.copies.len()]
    }

    /// Not during a capture.
    pub fn address(&self, turn: usize) -> u64 {
        self.packed(turn).address(&self.stream)
    }

    /// With these weights as B. Not during a capture.
    pub fn pointers(&self, turn: usize, a: u64, d: u64) -> Pointers {
        Pointers::packed(&self.stream, a, self.packed(turn), d)
    }
}
