//! Anything that is timed, and which of its timings still hold.

use tilebake::Device;

use super::Results;
use crate::harness::bench::benchable;
use crate::harness::bench::figures::Workload;
use crate::harness::verify::AnyKernel;
use crate::measurements::{GemmRow, StreamingRow, hash};
use crate::shapes::Shape;

#[derive(Clone, Copy)]
pub enum Subject<'a> {
    Gemm(&'a Shape),
    Streaming(&'a Workload),
}

impl<'a> Subject<'a> {
    pub fn name(self) -> &'a str {
        match self {
            Self::Gemm(shape) => &shape.name,
            Self::Streaming(workload) => &workload.name,
        }
    }
}

impl Results {
    /// The timing of a shape, if it is of the very PTX that would run it today.
    pub(super) fn current(&self, shape: &Shape) -> Option<&GemmRow> {
        let row = self.timings.iter().find(|row| row.is_for(shape) && row.time_us.is_some())?;
        let pick = |device| Some(AnyKernel::Gemm(benchable(shape, device).ok()?.ok()?.kernel()));
        self.is_current(&row.kernel, &row.ptx_hash, pick).then_some(row)
    }

    /// The same for a workload.
    pub(super) fn current_streaming(&self, workload: &Workload) -> Option<&StreamingRow> {
        let row =
            self.streaming.iter().find(|row| row.is_for(workload) && row.time_us.is_some())?;
        let pick = |device| workload.pick(device, row.pattern());
        self.is_current(&row.kernel, &row.ptx_hash, pick).then_some(row)
    }

    /// What a GPU with no description would pick is not known, so there any stock kernel will do.
    fn is_current(
        &self,
        name: &str,
        ptx_hash: &str,
        pick: impl Fn(Device) -> Option<AnyKernel>,
    ) -> bool {
        let kernel = match Device::from_name(&self.name) {
            Some(device) => pick(device),
            None => AnyKernel::stock().find(|kernel| kernel.name() == name),
        };
        kernel.is_some_and(|kernel| kernel.name() == name && hash(kernel.ptx()) == ptx_hash)
    }
}
