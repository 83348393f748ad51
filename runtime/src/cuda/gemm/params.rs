//! From a plan and its addresses to the kernel's parameters.

use std::ffi::c_void;

use cudarc::driver::sys::CUdeviceptr;
use tilebake_dispatch::internal::{
    Binding, Divisors, GemmArgs, LAST_ROWS_MAP, MAPPED_OPERANDS, MatrixArgs, Operands,
};

use tilebake_weights::internal::packed_bytes;

use super::groups;
use crate::cuda::memory::{ALIGNMENT_BYTES, Region, TensorMap};
use crate::{Error, Estimate, Gemm, Kernel, Operand, RawGroups, Workspace};

pub(super) struct Params {
    gemm: GemmArgs,
    /// Only Hopper's kernels take this second parameter.
    maps: [TensorMap; MAPPED_OPERANDS.len()],
}

impl Params {
    /// For a product that is not empty. Its addresses are checked here.
    pub(super) fn new(
        kernel: &Kernel,
        asked: &Gemm,
        estimate: &Estimate,
        addresses: &Operands<CUdeviceptr>,
        workspace: &mut Workspace,
    ) -> Result<Self, Error> {
        let mut regions = [None; Operand::COUNT];
        let mut matrices = [MatrixArgs::default(); _];
        for operand in asked.operands() {
            // The kernel of a column-major product multiplies B by A.
            let index = if asked.is_column_major() { operand.mirrored() } else { operand }.index();
            if let Some(Binding::Scalar(value)) = addresses.get(operand) {
                matrices[index].address = asked.format(operand).dtype().bits_of(value);
            } else if let Some(region) = locate(asked, operand, addresses)? {
                (regions[index], matrices[index]) = (Some(region), region.arguments());
            }
        }

        let gemm = &asked.row_major();
        let partition = estimate.partition();
        // The larger factor of a product that is one tile high or wide passes through L2 just once.
        let (larger, tiles): (&[_], _) = if let Some(groups) = gemm.groups() {
            // A group seldom has a second tile while there are more groups than rows.
            (&[Operand::B, Operand::SecondB], gemm.m().div_ceil(groups) as u32)
        } else if gemm.m() <= gemm.n() {
            (&[Operand::B, Operand::SecondB], partition.down)
        } else {
            (&[Operand::A], partition.across)
        };
        for operand in larger {
            if tiles == 1 && regions[operand.index()].as_ref().is_some_and(|own| !own.repeats()) {
                matrices[operand.index()].flags |= MatrixArgs::READ_ONCE;
            }
        }

        if estimate.starts_early() && gemm.multiplies() {
            matrices[Operand::B.index()].flags |= MatrixArgs::PREFETCH;
        }

        if addresses.has_sorted_weights {
            matrices[Operand::B.index()].flags |= MatrixArgs::SORTED;
        }
        if addresses.has_sorted_weights || gemm.gather().is_some() {
            // TMA cannot gather.
            regions[Operand::A.index()] = None;
        }

        if let (Some(weights), Some(_)) = (gemm.weights(), gemm.groups()) {
            let stride = packed_bytes(weights, [gemm.n(), gemm.k()], addresses.has_sorted_weights);
            for operand in [Operand::B, Operand::SecondB] {
                matrices[operand.index()].stride_bytes = [0, stride as u64];
            }
        }

        let mut maps = [TensorMap::UNUSED; _];
        for (place, (&operand, map)) in MAPPED_OPERANDS.iter().zip(&mut maps).enumerate() {
            let sides = match kernel.boxes()[place] {
                Some([rows, columns]) if place == LAST_ROWS_MAP => {
                    Some([gemm.m() as u32 % rows, columns]).filter(|&[rows, _]| rows > 0)
                }
                sides => sides,
            };
            if let (Some(region), Some(sides)) = (&regions[operand.index()], sides)
                && (operand != Operand::D || tma_can_store(gemm))
                && workspace.tensor_maps.write(region, sides, map)?
            {
                matrices[operand.index()].flags |= MatrixArgs::MAPPED;
            }
        }

        let table = addresses.groups.zip(addresses.buffer(Operand::Groups));
        let working_type = gemm.output().working_type();
        let gemm = GemmArgs {
            workspace: workspace.address(),
            alpha: if gemm.multiplies() { working_type.bits_of(gemm.alpha()) } else { 0 },
            beta: working_type.bits_of(gemm.beta()),
            m: gemm.m() as u32,
            n: gemm.n() as u32,
            k: if gemm.multiplies() { gemm.k() as u32 } else { 0 },
            partition,
            divisors: Divisors::new(kernel.order(), &partition, gemm.batches()[1] as u32),
            indexed_rows: gemm.indexed_rows().unwrap_or(0) as u32,
            matrices,
            groups: groups::arguments(
                gemm,
                partition.across,
                table.map(|(table, address)| RawGroups { address, table }),
            ),
        };
        Ok(Self { gemm, maps })
    }

    /// The driver reads as many of these, and as much of each, as the kernel declares.
    pub(super) fn parameters(&mut self) -> [*mut c_void; 2] {
        [(&raw mut self.gemm).cast(), (&raw mut self.maps).cast()]
    }
}

/// TMA stores only a D that C has no part in, and whose rows end on a whole 16-byte chunk.
fn tma_can_store(gemm: &Gemm) -> bool {
    let row_bytes = gemm.format(Operand::D).bytes(gemm.n() as u64);
    !gemm.reads_c() && row_bytes.is_multiple_of(ALIGNMENT_BYTES)
}

/// An operand at its address, if the kernel uses it. It must look right, and keep clear of D.
fn locate(
    gemm: &Gemm,
    operand: Operand,
    addresses: &Operands<CUdeviceptr>,
) -> Result<Option<Region>, Error> {
    let Some(address) = addresses.buffer(Operand::D).filter(|_| gemm.uses(operand)) else {
        return Ok(None);
    };
    let d = Region { address, storage: gemm.storage(Operand::D) };
    // Only C is ever left out.
    let Some(address) = addresses.buffer(operand) else { return Ok(Some(d)) };
    let input = Region { address, storage: gemm.storage(operand) };
    input.check_address(operand)?;

    if !(gemm.may_be_d(operand) && input.coincides(&d)) && input.overlaps(&d) {
        return Err(Error::Overlap { operand });
    }
    Ok(Some(input))
}
