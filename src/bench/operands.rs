//! The data that the contenders multiply: several copies, so that none is still in L2 when its turn
//! comes again.

use std::sync::Arc;

use anyhow::{Result, ensure};
use cudarc::driver::{CudaSlice, CudaStream, DevicePtr};
use tilebake::Gemm;

use crate::check::host::{HostMatrix, HostOperands};
use crate::check::reference::Reference;
use crate::check::{Case, Fill};

/// What cuBLASLt's heuristic assumes of every pointer.
const ALIGNMENT_BYTES: usize = 256;
/// The multiplies that one check spends on the host.
const CHECK_BUDGET: usize = 1 << 25;

/// One copy of the operands.
#[derive(Clone, Copy)]
pub struct Addresses {
    pub a: u64,
    pub b: u64,
    pub d: u64,
}

/// The copies of one operand, end to end.
struct Arena {
    device: CudaSlice<u8>,
    address: u64,
    stride_bytes: usize,
}

impl Arena {
    fn new(stream: &Arc<CudaStream>, host: &HostMatrix, copies: usize) -> Result<Self> {
        let stride = host.buffer.len().next_multiple_of(ALIGNMENT_BYTES);
        let mut device = stream.alloc_zeros(stride * copies)?;
        stream.memcpy_htod(&host.buffer, &mut device)?;
        let (first, mut others) = device.split_at_mut(stride);
        for copy in 0..copies - 1 {
            stream
                .memcpy_dtod(&first, &mut others.slice_mut(copy * stride..(copy + 1) * stride))?;
        }
        let address = device.device_ptr(stream).0;
        Ok(Self { device, address, stride_bytes: stride })
    }

    fn address(&self, copy: usize) -> u64 {
        self.address + (copy * self.stride_bytes) as u64
    }
}

pub struct Operands {
    case: Case,
    host: HostOperands,
    copies: usize,
    a: Arena,
    b: Arena,
    d: Arena,
}

impl Operands {
    pub fn new(stream: &Arc<CudaStream>, gemm: Gemm, copies: usize) -> Result<Self> {
        let case = Case::new("benchmark", gemm, Fill::Normal).without_margins();
        let host = HostOperands::new(&case)?;
        Ok(Self {
            a: Arena::new(stream, &host.a, copies)?,
            b: Arena::new(stream, &host.b, copies)?,
            d: Arena::new(stream, &host.d, copies)?,
            case,
            host,
            copies,
        })
    }

    /// The copy that launch number `turn` takes.
    pub fn addresses(&self, turn: usize) -> Addresses {
        let copy = turn % self.copies;
        Addresses { a: self.a.address(copy), b: self.b.address(copy), d: self.d.address(copy) }
    }

    /// Fills the last D with poison, has `run` compute every copy, and checks that one.
    pub fn check(&mut self, run: impl FnOnce() -> Result<()>) -> Result<()> {
        let stream = Arc::clone(self.d.device.stream());
        let start = (self.copies - 1) * self.d.stride_bytes;
        let last = start..start + self.host.d.buffer.len();
        stream.memcpy_htod(&self.host.d.buffer, &mut self.d.device.slice_mut(last.clone()))?;
        run()?;
        let buffer = stream.clone_dtoh(&self.d.device.slice(last))?;
        stream.synchronize()?;

        let reference = Reference { case: &self.case, operands: &self.host, budget: CHECK_BUDGET };
        let verdict = reference.compare(&self.host.d.with_buffer(buffer))?;
        // The worst-case bound grows with k squared, and for a deep product would pass anything.
        // An output is about sqrt(k), and rounding alone stays below a tenth of that, even for k = 1.
        let typical = (self.case.gemm.k() as f64).sqrt();
        let error = verdict.largest_error;
        ensure!(
            error <= typical / 10.0,
            "an output is off by {error:.3}, where most are about {typical:.1}"
        );
        Ok(())
    }
}
