//! The descriptors through which TMA sees a matrix (driver API, "Tensor Map Object Management").

use std::collections::HashMap;
use std::ffi::c_uint;
use std::fmt;
use std::hash::{BuildHasherDefault, DefaultHasher};
use std::sync::OnceLock;

use cudarc::driver::sys::CUresult;
use tilebake_dispatch::internal::{Storage, TENSOR_MAP_BYTES};

use super::Region;
use crate::Error;
use crate::cuda::{Doing, driver};

/// The maps that a workspace remembers: every weight and activation of a large model.
const CAPACITY: usize = 1792;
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

/// An operand, and the rows and columns of it that one copy moves.
type Key = (Region, [u32; 2]);

/// Maps that have been encoded. When it is full it starts again, so it never allocates.
pub(crate) struct TensorMaps(
    HashMap<Key, [u8; TENSOR_MAP_BYTES], BuildHasherDefault<DefaultHasher>>,
);

impl TensorMaps {
    pub(crate) fn new(needed: bool) -> Self {
        let capacity = if needed { CAPACITY } else { 0 };
        Self(HashMap::with_capacity_and_hasher(capacity, BuildHasherDefault::new()))
    }

    /// The map of an operand that is not empty, or nothing if TMA cannot take it.
    pub(crate) fn get(
        &mut self,
        region: Region,
        sides: [u32; 2],
    ) -> Result<Option<TensorMap>, Error> {
        if let Some(&bytes) = self.0.get(&(region, sides)) {
            return Ok(Some(TensorMap(bytes)));
        }
        if !can_map(region) {
            return Ok(None);
        }
        let map = encode(region, sides)?;
        if self.0.len() == self.0.capacity() {
            self.0.clear();
        }
        if self.0.capacity() > 0 {
            self.0.insert((region, sides), map.0);
        }
        Ok(Some(map))
    }
}

impl fmt::Debug for TensorMaps {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} tensor maps", self.0.len())
    }
}

fn can_map(Region { address, storage }: Region) -> bool {
    // The driver takes no stride that is shorter than a row.
    let allowed = storage.columns as u64..=storage.format.values(MAX_STRIDE_BYTES);
    let repeats_or_fits = |stride: &u64| *stride == 0 || allowed.contains(stride);
    address.is_multiple_of(ALIGNMENT_BYTES)
        && storage.row_alignment() >= ALIGNMENT_BYTES
        && (storage.pitch >= storage.columns || storage.rows == 1)
        && storage.effective_strides().iter().all(repeats_or_fits)
}

/// The sizes and strides of the rows and both batch dimensions.
///
/// A repeated matrix is a dimension of one, at which the kernel stays. The stride of such a dimension
/// is never used, and is what a dense tensor would have.
fn dimensions(storage: Storage) -> ([u64; 4], [u64; 3]) {
    let bytes = storage.format.dtype().bytes() as u64;
    let (mut sizes, mut strides) = ([storage.columns as u64, 1, 1, 1], [0; 3]);
    let mut dense = (sizes[0] * bytes).next_multiple_of(ALIGNMENT_BYTES);
    for (index, (count, stride)) in storage.dimensions().into_iter().enumerate() {
        (sizes[index + 1], strides[index]) =
            if count > 1 && stride > 0 { (count, stride * bytes) } else { (1, dense) };
        let largest = MAX_STRIDE_BYTES / ALIGNMENT_BYTES * ALIGNMENT_BYTES;
        dense = strides[index].saturating_mul(sizes[index + 1]).min(largest);
    }
    (sizes, strides)
}

fn encode(
    Region { address, storage }: Region,
    [rows, columns]: [u32; 2],
) -> Result<TensorMap, Error> {
    static ENCODE: OnceLock<EncodeTiled> = OnceLock::new();
    // SAFETY: that is its signature since CUDA 12.0, which PTX for sm90a needs too.
    let encode = unsafe { driver::function(&ENCODE, c"cuTensorMapEncodeTiled") }?;

    let element_bytes = storage.format.dtype().bytes() as u32;
    // Unsigned integers of 1, 2 and 4 bytes are types 0, 1 and 2. TMA moves their bits unchanged.
    let data_type = element_bytes.ilog2();
    // Rows of 16 bytes are not swizzled. Those of 32, 64 and 128 take modes 1, 2 and 3.
    let swizzle = (columns * element_bytes / 16).ilog2();
    let ((sizes, strides), sides, steps) = (dimensions(storage), [columns, rows, 1, 1], [1; 4]);
    let mut map = TensorMap::UNUSED;
    // SAFETY: the map is aligned, and each array has the length that a rank of 4 calls for.
    let status = unsafe {
        let (sizes, strides, sides, steps) =
            (sizes.as_ptr(), strides.as_ptr(), sides.as_ptr(), steps.as_ptr());
        encode(
            &raw mut map,
            data_type,
            4,
            address,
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
    status.result().doing("encode a tensor map")?;
    Ok(map)
}
