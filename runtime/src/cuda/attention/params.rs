//! From a plan and its addresses to the kernel's parameters.

use std::ffi::c_void;

use cudarc::driver::sys::CUdeviceptr;
use tilebake_dispatch::internal::{AttentionArgs, AttentionOperand, Divisor, Format, Storage};

use super::inputs::Given;
use super::{AttentionPlan, AttentionPointers};
use crate::cuda::memory::region::Region;
use crate::cuda::memory::span::{BufferSpec, Span};
use crate::cuda::memory::tensor_map::TensorMap;
use crate::{ArgumentError, Attention, AttentionKernel, CacheStrides, Error, Workspace};

pub(super) struct Params {
    args: AttentionArgs,
    /// Those of K and V. Only Hopper's kernel takes this second parameter.
    maps: [TensorMap; 2],
}

impl Params {
    /// For an attention that has sequences and tokens, and addresses that have been checked.
    #[inline]
    pub(super) fn new(
        plan: &AttentionPlan,
        AttentionPointers(addresses): AttentionPointers,
        workspace: &mut Workspace,
    ) -> Result<Self, Error> {
        let attention = plan.attention();
        let blocking = plan.kernel().blocking();
        let tiles_per_sequence = blocking.tiles_per_sequence(&attention);
        let slots = match addresses[AttentionOperand::QueryStarts as usize] {
            Some(_) => blocking.slots(&attention),
            None => tiles_per_sequence * attention.sequences() as u64,
        };
        let addresses = addresses.map(Option::unwrap_or_default);
        let mut maps = [TensorMap::UNUSED; 2];
        let mut is_mapped = true;
        for (operand, map) in [AttentionOperand::K, AttentionOperand::V].into_iter().zip(&mut maps)
        {
            is_mapped &= write_map(plan, addresses[operand as usize], workspace, map)?;
        }

        let CacheStrides { page, key, head } = attention.cache_strides();
        // Only the stride of a dimension of one can be large enough to wrap, and it is never used.
        let bytes = |stride: usize| (stride as u64).wrapping_mul(attention.dtype().bytes() as u64);
        // Selection has checked that all the rest fit.
        let args = AttentionArgs {
            addresses,
            workspace: workspace.address(),
            faults: workspace.faults_address()?,
            page_bytes: bytes(page),
            head_bytes: bytes(head),
            key_bytes: bytes(key) as u32,
            q_pitch: attention.q_pitch() as u32,
            out_pitch: attention.out_pitch() as u32,
            table_pitch: attention.table_pitch() as u32,
            sequences: attention.sequences() as u32,
            tokens: attention.tokens() as u32,
            max_keys: attention.max_keys() as u32,
            pages: attention.pages() as u32,
            slots: slots as u32,
            queries: attention.mean_queries() as u32,
            tiles_per_sequence: Divisor::new(tiles_per_sequence as u32),
            parts: Divisor::new(plan.estimate().parts()),
            scale: attention.scale(),
            is_mapped: is_mapped.into(),
        };
        Ok(Self { args, maps })
    }

    pub(super) fn blocks(&self, attention: &Attention) -> u32 {
        self.args.slots * attention.kv_heads() as u32 * self.args.parts.value
    }

    /// The driver reads as many of these as the kernel declares.
    pub(super) fn parameters(&mut self) -> [*mut c_void; 2] {
        [(&raw mut self.args).cast(), (&raw mut self.maps).cast()]
    }
}

/// K or V as a tensor of columns, keys, heads and pages, if the kernel and TMA can take it so.
#[inline]
fn write_map(
    plan: &AttentionPlan,
    address: CUdeviceptr,
    workspace: &mut Workspace,
    map: &mut TensorMap,
) -> Result<bool, Error> {
    let attention = plan.attention();
    let CacheStrides { page, key, head } = attention.cache_strides();
    let Some(keys) = plan.kernel().blocking().box_keys(&attention.variant()) else {
        return Ok(false);
    };
    // A map leaves out a dimension whose stride is 0, and the kernel would not.
    if [page, key, head].contains(&0) || attention.page_size() < keys as usize {
        return Ok(false);
    }
    let storage = Storage {
        rows: attention.page_size(),
        columns: attention.head_dim(),
        pitch: key,
        batches: [attention.pages(), attention.kv_heads()],
        strides: [page as u64, head as u64],
        format: Format::Plain(attention.dtype()),
    };
    // A panel of the kernel's tiles: the greatest power of two that divides a head, up to 128 bytes.
    let columns = 64.min(1 << attention.head_dim().trailing_zeros());
    workspace.tensor_maps.write(&Region { address, storage }, [keys, columns], map)
}

/// Refuses the addresses that can be seen to be wrong without knowing their allocations.
#[inline]
pub(super) fn check(attention: &Attention, pointers: AttentionPointers) -> Result<(), Error> {
    use AttentionOperand::{K, Lse, Out, Q, V};
    let mut spans: Given<Span> = [None; _];
    for (operand, address) in AttentionOperand::ALL.into_iter().zip(pointers.0) {
        attention.check_presence(operand, address.is_some())?;
        let Some(address) = address else { continue };
        let spec = BufferSpec {
            parameter: operand.parameter(),
            dtype: attention.operand_dtype(operand),
            len: attention.span(operand) as usize,
        };
        spans[operand as usize] = Some(spec.at(address)?);
        let alignment = AttentionKernel::ALIGNMENT_BYTES;
        if [Q, K, V, Out].contains(&operand) && !address.is_multiple_of(alignment as u64) {
            return spec.refuse(ArgumentError::Misaligned(alignment));
        }
    }
    for output in [Out, Lse].map(|output| output as usize) {
        // The outputs come last, so this compares every pair that has one.
        let mut earlier = spans[..output].iter().flatten();
        spans[output]
            .map_or(Ok(()), |own| earlier.try_for_each(|&other| own.check_apart(other)))?;
    }
    Ok(())
}
