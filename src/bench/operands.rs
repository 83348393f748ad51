//! The data that the contenders multiply: several copies, so that none is still in L2 when its turn
//! comes again.

use std::sync::Arc;

use anyhow::{Result, ensure};
use cudarc::driver::{CudaSlice, CudaStream, DevicePtr};
use tilebake::{Gemm, Operand};

use crate::check::host::{HostMatrix, Number};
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
struct Arena<T> {
    host: HostMatrix<T>,
    device: CudaSlice<T>,
    address: u64,
    /// In elements.
    stride: usize,
}

impl<T: Number> Arena<T> {
    fn new(stream: &Arc<CudaStream>, case: &Case, operand: Operand, copies: usize) -> Result<Self> {
        let host = HostMatrix::new(case, operand)?;
        let stride = host.buffer.len().next_multiple_of(ALIGNMENT_BYTES / size_of::<T>());
        let mut device = stream.alloc_zeros(stride * copies)?;
        stream.memcpy_htod(&host.buffer, &mut device)?;
        let (first, mut others) = device.split_at_mut(stride);
        for copy in 0..copies - 1 {
            stream
                .memcpy_dtod(&first, &mut others.slice_mut(copy * stride..(copy + 1) * stride))?;
        }
        let address = device.device_ptr(stream).0;
        Ok(Self { host, device, address, stride })
    }

    fn address(&self, copy: usize) -> u64 {
        self.address + (copy * self.stride * size_of::<T>()) as u64
    }
}

pub struct Operands<T, U> {
    case: Case,
    copies: usize,
    a: Arena<T>,
    b: Arena<T>,
    d: Arena<U>,
}

impl<T: Number, U: Number> Operands<T, U> {
    pub fn new(stream: &Arc<CudaStream>, gemm: Gemm, copies: usize) -> Result<Self> {
        let case = Case::new("benchmark", gemm, Fill::Normal).without_margins();
        Ok(Self {
            a: Arena::new(stream, &case, Operand::A, copies)?,
            b: Arena::new(stream, &case, Operand::B, copies)?,
            d: Arena::new(stream, &case, Operand::D, copies)?,
            case,
            copies,
        })
    }

    /// The copy that launch number `turn` takes.
    pub fn addresses(&self, turn: usize) -> Addresses {
        let copy = turn % self.copies;
        Addresses { a: self.a.address(copy), b: self.b.address(copy), d: self.d.address(copy) }
    }

    /// Fills the last D with NaN, has `run` compute every copy, and checks that one.
    pub fn check(&mut self, run: impl FnOnce() -> Result<()>) -> Result<()> {
        let stream = Arc::clone(self.d.device.stream());
        let start = (self.copies - 1) * self.d.stride;
        let last = start..start + self.d.host.buffer.len();
        stream.memcpy_htod(&self.d.host.buffer, &mut self.d.device.slice_mut(last.clone()))?;
        run()?;
        let buffer = stream.clone_dtoh(&self.d.device.slice(last))?;
        stream.synchronize()?;

        let (a, b, c) = (&self.a.host, &self.b.host, &self.d.host);
        let reference = Reference { case: &self.case, a, b, c, budget: CHECK_BUDGET };
        let verdict = reference.compare(&c.with_buffer(buffer))?;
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
