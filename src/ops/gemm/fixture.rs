//! The data that the contenders multiply: several copies, so that none is still in L2 when its turn
//! comes again.

use std::sync::Arc;

use anyhow::{Result, ensure};
use cudarc::driver::{CudaSlice, CudaStream, DevicePtr};
use tilebake::{DType, Gemm, Math, Operand, Pointers, RowIndices, Scaling};

use super::{Case, Fill};
use crate::reference::gemm::Reference;
use crate::reference::gemm::operands::HostOperands;
use crate::stock;

/// What cuBLASLt's heuristic assumes of every pointer.
const ALIGNMENT_BYTES: usize = 256;
/// The multiplies that one check spends on the host.
const CHECK_BUDGET: usize = 1 << 25;

/// One copy of the operands.
#[derive(Clone, Copy)]
pub struct Addresses {
    pub a: u64,
    pub b: u64,
    /// A second B, directly after the first.
    pub second: Option<u64>,
    pub d: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Ours,
    Peer,
}

/// The copies of one operand, end to end.
pub struct Arena {
    pub device: CudaSlice<u8>,
    address: u64,
    stride_bytes: usize,
}

impl Arena {
    pub fn new(stream: &Arc<CudaStream>, bytes: &[u8], copies: usize) -> Result<Self> {
        let stride = bytes.len().max(1).next_multiple_of(ALIGNMENT_BYTES);
        let mut device = stream.alloc_zeros(stride * copies)?;
        stream.memcpy_htod(bytes, &mut device)?;
        let (first, mut others) = device.split_at_mut(stride);
        for copy in 0..copies - 1 {
            stream
                .memcpy_dtod(&first, &mut others.slice_mut(copy * stride..(copy + 1) * stride))?;
        }
        let address = device.device_ptr(stream).0;
        Ok(Self { device, address, stride_bytes: stride })
    }

    pub fn address(&self, copy: usize) -> u64 {
        self.address + (copy * self.stride_bytes) as u64
    }

    /// Sets the last copy to `before`, and returns what it holds after `run`.
    pub fn last_after(
        &mut self,
        before: &[u8],
        run: impl FnOnce() -> Result<()>,
    ) -> Result<Vec<u8>> {
        let stream = Arc::clone(self.device.stream());
        let start = self.device.len() - self.stride_bytes;
        let last = start..start + before.len();
        stream.memcpy_htod(before, &mut self.device.slice_mut(last.clone()))?;
        run()?;
        let after = stream.clone_dtoh(&self.device.slice(last))?;
        stream.synchronize()?;
        Ok(after)
    }
}

pub struct Operands {
    case: Case,
    host: HostOperands,
    copies: usize,
    a: Arena,
    b: Arena,
    d: Arena,
    /// Scales and the epilogue's buffers, which the peer never takes.
    others: Vec<(Operand, Arena)>,
    /// With its address, taken once: asking again would break a capture.
    table: Option<(RowIndices, u64)>,
}

impl Operands {
    pub fn new(stream: &Arc<CudaStream>, gemm: Gemm, copies: usize) -> Result<Self> {
        let case = Case::new("benchmark", gemm, Fill::Normal).without_margins();
        let host = HostOperands::new(&case)?;
        let b = &host.matrix(Operand::B).buffer;
        let stacked = host.input(Operand::SecondB).map(|second| [&b[..], &second.buffer].concat());
        let is_factor = |operand| matches!(operand, Operand::A | Operand::B | Operand::SecondB);
        let others = host.inputs.iter().filter(|&&(operand, _)| !is_factor(operand));
        let others =
            others.map(|(operand, own)| Ok((*operand, Arena::new(stream, &own.buffer, copies)?)));
        let table = |rows: &Vec<u32>| {
            let table = RowIndices::new(stream, &rows[..gemm.m()], rows.len())?;
            let address = table.address(stream);
            anyhow::Ok((table, address))
        };
        Ok(Self {
            others: others.collect::<Result<_>>()?,
            table: host.rows.as_ref().map(table).transpose()?,
            a: Arena::new(stream, &host.matrix(Operand::A).buffer, copies)?,
            b: Arena::new(stream, stacked.as_ref().unwrap_or(b), copies)?,
            d: Arena::new(stream, &host.d.buffer, copies)?,
            case,
            host,
            copies,
        })
    }

    /// The copy that launch number `turn` takes.
    pub fn addresses(&self, turn: usize) -> Addresses {
        let copy = turn % self.copies;
        let [a, b, d] = [&self.a, &self.b, &self.d].map(|arena| arena.address(copy));
        let second = self.host.input(Operand::SecondB).map(|second| b + second.buffer.len() as u64);
        Addresses { a, b, second, d }
    }

    /// The same with all else that our kernel takes.
    pub fn pointers(&self, turn: usize) -> Pointers {
        let of = |operand| match operand {
            Operand::A => self.addresses(turn).a,
            Operand::B => self.addresses(turn).b,
            Operand::SecondB => self.addresses(turn).second.unwrap_or_default(),
            Operand::D => self.addresses(turn).d,
            Operand::RowIndices => self.table.as_ref().map_or(0, |&(_, address)| address),
            _ => {
                let found = self.others.iter().find(|(own, _)| *own == operand);
                found.map_or(0, |(_, arena)| arena.address(turn % self.copies))
            }
        };
        self.host.pointers(of)
    }

    /// Fills the last D with poison, has `run` compute every copy, and checks that one.
    pub fn check(&mut self, side: Side, run: impl FnOnce() -> Result<()>) -> Result<()> {
        let buffer = self.d.last_after(&self.host.d.buffer, run)?;
        let case = &Case { unfused: side == Side::Peer, ..self.case.clone() };
        let reference = Reference { case, operands: &self.host, budget: CHECK_BUDGET };
        let error = reference.compare(&self.host.d.with_buffer(buffer))?.largest_error;
        let Some((typical, share)) = typical_output(&case.gemm) else { return Ok(()) };
        ensure!(
            error <= typical * share,
            "an output is off by {error:.1e}, where most are about {typical:.1}"
        );
        Ok(())
    }
}

/// The size of an output, and a share of it that rounding alone stays below, even for k = 1.
///
/// The worst-case bound grows with k squared. For a deep product it would pass anything, such as
/// tf32 in place of f32. It is all that there is where the size of an output is not known.
fn typical_output(gemm: &Gemm) -> Option<(f64, f64)> {
    let (sum, epilogue) = ((gemm.k() as f64).sqrt(), gemm.epilogue());
    Some(match (gemm.dtype(), gemm.math()) {
        _ if gemm.scaling() != Scaling::None || gemm.output().bytes() == 1 => return None,
        (DType::I8, _) if gemm.output() != DType::I32 => return None,
        _ if epilogue == stock::SWIGLU.epilogue() => (sum * sum, 0.5),
        _ if !epilogue.is_none() => return None,
        // Each of k additions moves a partial sum by a random share of an ulp.
        (DType::F64, _) => (sum, 16.0 * sum * f64::EPSILON),
        (DType::F32, Math::Full) => (sum, 16.0 * sum * f64::from(f32::EPSILON)),
        _ => (sum, 0.1),
    })
}
