//! The descriptors through which TMA sees a matrix (driver API, "Tensor Map Object Management").

use std::ffi::c_uint;
use std::fmt;

use cudarc::driver::sys::CUresult;
use tilebake_dispatch::internal::TENSOR_MAP_BYTES;

use super::Region;
use crate::Error;
use crate::cuda::Doing;
use crate::cuda::driver::Symbol;

/// The maps that a workspace remembers: every weight and activation of a large model.
const CAPACITY: usize = 1792;
/// Over twice that, so that a search for a map soon meets a free slot.
const SLOTS: usize = 4096;
/// Of a map's address and strides.
pub(crate) const ALIGNMENT_BYTES: u64 = 16;
const MAX_STRIDE_BYTES: u64 = (1 << 40) - 1;
/// `CU_TENSOR_MAP_L2_PROMOTION_L2_256B`: a miss also fetches what the next K step will ask for.
const L2_PROMOTION: c_uint = 3;

#[derive(Clone, Copy)]
#[repr(C, align(128))]
pub(crate) struct TensorMap([u8; TENSOR_MAP_BYTES]);

impl TensorMap {
    pub(crate) const UNUSED: Self = Self([0; _]);
}

type EncodeTiled = unsafe extern "C" fn(
    map: *mut TensorMap,
    data_type: c_uint,
    rank: u32,
    address: u64,
    sizes: *const u64,
    stride_bytes: *const u64,
    box_sizes: *const u32,
    element_steps: *const u32,
    interleave: c_uint,
    swizzle: c_uint,
    l2_promotion: c_uint,
    fill: c_uint,
) -> CUresult;

/// All that a map is made from.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Tensor {
    address: u64,
    /// Of a row, and of the three dimensions that have strides.
    sizes: [u64; 4],
    stride_bytes: [u64; 3],
    element_bytes: u32,
    /// The rows and columns that one copy moves.
    sides: [u32; 2],
}

/// Maps that have been encoded, in a hash table. When it is full it starts again, so it never allocates.
pub(crate) struct TensorMaps {
    maps: Vec<(Tensor, [u8; TENSOR_MAP_BYTES])>,
    /// Places in `maps`. Each is in the first slot that was free, from its tensor's own slot on.
    slots: Box<[u16]>,
}

impl TensorMaps {
    const FREE: u16 = u16::MAX;

    pub(crate) fn new(needed: bool) -> Self {
        let (capacity, slots) = if needed { (CAPACITY, SLOTS) } else { (0, 0) };
        Self { maps: Vec::with_capacity(capacity), slots: vec![Self::FREE; slots].into() }
    }

    /// Gives `map` that of an operand that is not empty, or says that TMA cannot take it.
    pub(crate) fn write(
        &mut self,
        region: &Region,
        sides: [u32; 2],
        map: &mut TensorMap,
    ) -> Result<bool, Error> {
        if !can_map(region) {
            return Ok(false);
        }
        self.recall(Tensor::new(region, sides), map, Tensor::encode).map(|()| true)
    }

    /// Calls `encode` only for a tensor that it does not remember.
    fn recall(
        &mut self,
        tensor: Tensor,
        map: &mut TensorMap,
        encode: impl FnOnce(&Tensor, &mut TensorMap) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let mut slot = tensor.slot();
        while let Some((own, bytes)) = self.in_slot(slot) {
            if *own == tensor {
                map.0 = *bytes;
                return Ok(());
            }
            slot = (slot + 1) % SLOTS;
        }
        encode(&tensor, map)?;
        if self.maps.len() == CAPACITY {
            self.maps.clear();
            self.slots.fill(Self::FREE);
            slot = tensor.slot();
        }
        if let Some(free) = self.slots.get_mut(slot) {
            *free = self.maps.len() as u16;
            self.maps.push((tensor, map.0));
        }
        Ok(())
    }

    fn in_slot(&self, slot: usize) -> Option<&(Tensor, [u8; TENSOR_MAP_BYTES])> {
        self.maps.get(usize::from(*self.slots.get(slot)?))
    }
}

impl fmt::Debug for TensorMaps {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} tensor maps", self.maps.len())
    }
}

fn can_map(Region { address, storage }: &Region) -> bool {
    // The driver takes no stride that is shorter than a row.
    let allowed = storage.columns as u64..=storage.format.values(MAX_STRIDE_BYTES);
    let repeats_or_fits = |stride: &u64| *stride == 0 || allowed.contains(stride);
    address.is_multiple_of(ALIGNMENT_BYTES)
        && storage.row_alignment() >= ALIGNMENT_BYTES
        && (storage.pitch >= storage.columns || storage.rows == 1)
        && storage.effective_strides().iter().all(repeats_or_fits)
}

impl Tensor {
    /// A repeated matrix is a dimension of one, at which the kernel stays. The stride of such a dimension
    /// is never used, and is what a dense tensor would have.
    fn new(&Region { address, ref storage }: &Region, sides: [u32; 2]) -> Self {
        let bytes = storage.format.dtype().bytes() as u64;
        let (mut sizes, mut strides) = ([storage.columns as u64, 1, 1, 1], [0; 3]);
        let mut dense = (sizes[0] * bytes).next_multiple_of(ALIGNMENT_BYTES);
        for (index, (count, stride)) in storage.dimensions().into_iter().enumerate() {
            (sizes[index + 1], strides[index]) =
                if count > 1 && stride > 0 { (count, stride * bytes) } else { (1, dense) };
            let largest = MAX_STRIDE_BYTES / ALIGNMENT_BYTES * ALIGNMENT_BYTES;
            dense = strides[index].saturating_mul(sizes[index + 1]).min(largest);
        }
        Self { address, sizes, stride_bytes: strides, element_bytes: bytes as u32, sides }
    }

    /// One buffer is often seen with many sizes, such as activations at each m.
    #[inline(never)]
    fn slot(&self) -> usize {
        const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
        let mix = |hash: u64, word: &u64| (hash.rotate_left(32) ^ word).wrapping_mul(ODD);
        let hash = self.sizes.iter().chain(&self.stride_bytes).fold(self.address, mix);
        (hash >> (u64::BITS - SLOTS.ilog2())) as usize
    }

    fn encode(&self, map: &mut TensorMap) -> Result<(), Error> {
        // SAFETY: that is its signature since CUDA 12.0, which PTX for sm90a needs too.
        static ENCODE: Symbol<EncodeTiled> = unsafe { Symbol::new(c"cuTensorMapEncodeTiled") };
        let encode = ENCODE.get()?;

        let Self { address, sizes, stride_bytes, element_bytes, sides: [rows, columns] } = self;
        // Unsigned integers of 1, 2 and 4 bytes are types 0, 1 and 2. TMA moves their bits unchanged.
        let data_type = element_bytes.ilog2();
        // Rows of 16 bytes are not swizzled. Those of 32, 64 and 128 take modes 1, 2 and 3.
        let swizzle = (columns * element_bytes / 16).ilog2();
        let (sides, steps) = ([*columns, *rows, 1, 1], [1; 4]);
        // SAFETY: the map is aligned, and each array has the length that a rank of 4 calls for.
        let status = unsafe {
            let (sizes, strides, sides, steps) =
                (sizes.as_ptr(), stride_bytes.as_ptr(), sides.as_ptr(), steps.as_ptr());
            encode(
                map,
                data_type,
                4,
                *address,
                sizes,
                strides,
                sides,
                steps,
                0,
                swizzle,
                L2_PROMOTION,
                0,
            )
        };
        status.result().doing("encode a tensor map")
    }
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use super::*;

    /// Asks for the maps of these tensors, and counts those that had to be encoded.
    fn encoded(maps: &mut TensorMaps, numbers: Range<usize>) -> usize {
        let mut count = 0;
        for number in numbers {
            // Those that differ only in their sides start from the same slot.
            let (address, sides) = (256 * (number / 4) as u64, [8 << (number % 4), 64]);
            let tensor =
                Tensor { address, sizes: [64; _], stride_bytes: [128; _], element_bytes: 2, sides };
            let (mut map, mark) = (TensorMap::UNUSED, number.to_le_bytes());
            let encode = |_: &Tensor, map: &mut TensorMap| {
                count += 1;
                map.0[..mark.len()].copy_from_slice(&mark);
                Ok(())
            };
            maps.recall(tensor, &mut map, encode).unwrap();
            assert!(map.0.starts_with(&mark), "{number}");
        }
        count
    }

    #[test]
    fn each_map_is_encoded_once_until_the_table_is_full() {
        let mut maps = TensorMaps::new(true);
        let memory = maps.maps.as_ptr();
        assert_eq!(encoded(&mut maps, 0..CAPACITY), CAPACITY);
        assert_eq!(encoded(&mut maps, 0..CAPACITY), 0);
        assert_eq!(encoded(&mut maps, CAPACITY..CAPACITY + 1), 1);
        assert_eq!(encoded(&mut maps, CAPACITY..CAPACITY + 1), 0);
        assert_eq!(encoded(&mut maps, 0..10), 10);
        assert_eq!(maps.maps.as_ptr(), memory);
    }

    #[test]
    fn a_table_that_was_not_needed_remembers_nothing() {
        let mut maps = TensorMaps::new(false);
        assert_eq!([encoded(&mut maps, 0..3), encoded(&mut maps, 0..3)], [3, 3]);
        assert_eq!(maps.maps.capacity(), 0);
    }
}
