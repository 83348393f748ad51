//! The global side of a bulk copy: which bytes it covers, and where each goes in shared memory.

use std::ops::Range;
use std::sync::Arc;

use super::address::{Place, Touched};
use super::execute::Executor;
use super::race::Kind;
use super::shared::{SharedMemory, swizzle};
use super::{Launch, Result, Site};
use crate::FaultKind;
use crate::memory::{self, Allocation};
use crate::program::{Address, Reg, Region, Update};
use crate::ptx::{Space, Type};
use crate::tensor_map::{Encoded, MAP_ALIGN, MAP_BYTES, TensorMap};

pub(super) const CHUNK_BYTES: usize = 16;
const TENSOR_SHARED_ALIGN: usize = 128;

/// A box as rows that follow each other in shared memory. A plain range is one row.
pub(super) struct Layout {
    /// Absent if the whole box is out of bounds.
    allocation: Option<Arc<Allocation>>,
    /// For each row that is in bounds, the offset in the allocation of its first such byte.
    rows: Vec<Option<usize>>,
    row_bytes: usize,
    /// The bytes of each such row that are in bounds. They start at a chunk.
    inside: Range<usize>,
    swizzle_bytes: usize,
    /// A tensor's type.
    pub element: Option<Type>,
    pub starts_below_zero: bool,
}

/// Up to 16 bytes that are in bounds.
pub(super) struct Chunk {
    pub shared: usize,
    global: usize,
    pub len: usize,
}

impl Layout {
    /// The size of the whole box.
    pub fn bytes(&self) -> usize {
        self.rows.len() * self.row_bytes
    }

    /// The length and the alignment of its shared memory.
    pub fn extent(&self) -> (usize, usize) {
        (self.bytes(), if self.element.is_some() { TENSOR_SHARED_ALIGN } else { CHUNK_BYTES })
    }

    pub fn allocation(&self) -> Option<&Allocation> {
        self.allocation.as_deref()
    }

    /// The global addresses that it covers.
    pub fn ranges(&self) -> impl Iterator<Item = Range<u64>> {
        let (base, len) = (self.allocation().map_or(0, |all| all.base), self.inside.len() as u64);
        self.rows.iter().flatten().map(move |&at| base + at as u64..base + at as u64 + len)
    }

    /// The chunks in bounds, for a box at the shared offset `start`.
    pub fn chunks(&self, start: usize) -> impl Iterator<Item = Chunk> {
        let rows = self.rows.iter().enumerate().filter_map(|(row, at)| Some((row, (*at)?)));
        rows.flat_map(move |(row, global)| {
            self.inside.clone().step_by(CHUNK_BYTES).map(move |at| Chunk {
                shared: swizzle(start + row * self.row_bytes + at, self.swizzle_bytes, 0),
                global: global + at - self.inside.start,
                len: CHUNK_BYTES.min(self.inside.end - at),
            })
        })
    }

    /// Copies the box to the shared offset `start`, with zeros for what is out of bounds.
    pub fn load(
        &self,
        launch: &Launch<'_>,
        shared: &mut SharedMemory,
        start: usize,
        site: Site,
    ) -> Result {
        if self.inside.len() < self.row_bytes || self.rows.contains(&None) {
            (start..start + self.bytes())
                .step_by(CHUNK_BYTES)
                .for_each(|at| shared.set(at, CHUNK_BYTES, 0));
        }
        let Some(allocation) = self.allocation() else { return Ok(()) };
        self.chunks(start).try_for_each(|chunk| {
            check_written(launch, allocation, &chunk, site)?;
            shared.set(chunk.shared, CHUNK_BYTES, allocation.load(chunk.global, chunk.len));
            Ok(())
        })
    }

    /// Writes a value to each chunk in bounds, or combines it with elements of this many bytes.
    pub fn store(
        &self,
        launch: &Launch<'_>,
        values: &[u128],
        reduction: Option<(usize, &Update)>,
        site: Site,
    ) -> Result {
        let Some(allocation) = self.allocation() else { return Ok(()) };
        for (chunk, &value) in self.chunks(0).zip(values) {
            let Some((size, update)) = reduction else {
                match chunk.len {
                    CHUNK_BYTES => allocation.store(chunk.global, CHUNK_BYTES, value),
                    len => allocation.write(chunk.global, &value.to_le_bytes()[..len]),
                }
                continue;
            };
            check_written(launch, allocation, &chunk, site)?;
            for at in (0..chunk.len).step_by(size) {
                let operands = [(value >> (8 * at)) as u64, 0];
                allocation
                    .update(chunk.global + at, size, |old| update(old, operands, Space::Global));
            }
        }
        Ok(())
    }

    pub fn is_read_only(&self) -> bool {
        self.allocation().is_some_and(|allocation| allocation.kind == memory::Kind::Constant)
    }
}

#[inline]
fn check_written(
    launch: &Launch<'_>,
    allocation: &Allocation,
    chunk: &Chunk,
    site: Site,
) -> Result {
    if allocation.is_written(chunk.global, chunk.len) {
        return Ok(());
    }
    let place = launch.memory.describe(allocation.base + chunk.global as u64);
    let detail = format!("some of the {} bytes at {place} hold no value", chunk.len);
    Err(site.violation(FaultKind::Uninitialized, detail))
}

impl Executor<'_> {
    /// The size of a bulk copy.
    pub fn bulk_bytes(&self, bytes: Reg, lane: usize) -> Result<usize> {
        match self.warp[bytes][lane] as u32 as usize {
            bytes if bytes.is_multiple_of(CHUNK_BYTES) => Ok(bytes),
            bytes => {
                let detail = format!("a bulk copy moves a multiple of 16 bytes, not {bytes}");
                Err(self.site(lane).violation(FaultKind::Misaligned, detail))
            }
        }
    }

    pub fn layout(&mut self, region: &Region, lane: usize) -> Result<Layout> {
        match region {
            Region::Linear { address, bytes } => {
                let bytes = self.bulk_bytes(*bytes, lane)?;
                self.check_alignment(address, lane, CHUNK_BYTES)?;
                let row = Some(self.evaluate(address, lane).1.into());
                self.place_rows(&[row], bytes, 0..bytes, lane)
            }
            Region::Tensor { map, coordinates } => {
                let map = self.read_tensor_map(map, lane)?;
                let corner: Vec<_> =
                    coordinates.iter().map(|&reg| self.warp[reg][lane] as i32).collect();
                self.tensor_layout(&map, &corner, lane)
            }
        }
    }

    fn read_tensor_map(&mut self, address: &Address, lane: usize) -> Result<TensorMap> {
        let (mut words, site) = (Encoded::default(), self.site(lane));
        let start = self.locate(address, lane, (MAP_BYTES, MAP_ALIGN), &mut Touched::default())?;
        for (word, at) in words.iter_mut().zip((0..).step_by(8)) {
            let place = match start {
                Place::Param(offset) => Place::Param(offset + at),
                Place::Global(allocation, offset) => Place::Global(allocation, offset + at),
                _ => {
                    let detail = "a tensor map must be in parameter, constant or global memory";
                    return Err(site.violation(FaultKind::InvalidOperand, detail));
                }
            };
            *word = self.read(place, lane, 8, Kind::Read)? as u64;
        }
        TensorMap::decode(&words).ok_or_else(|| {
            site.violation(
                FaultKind::InvalidOperand,
                "these bytes are not from `cuTensorMapEncodeTiled`",
            )
        })
    }

    fn tensor_layout(&self, map: &TensorMap, corner: &[i32], lane: usize) -> Result<Layout> {
        if corner.len() != map.axes.len() {
            let detail =
                format!("{} coordinates for a tensor of rank {}", corner.len(), map.axes.len());
            return Err(self.site(lane).violation(FaultKind::InvalidOperand, detail));
        }
        let (size, inner) = (map.element().bytes() as i64, map.axes[0]);
        let (left, row_bytes) = (i64::from(corner[0]) * size, i64::from(inner.box_len) * size);
        if left % CHUNK_BYTES as i64 != 0 {
            let detail =
                format!("the box starts {left} bytes into a row, which is no multiple of 16");
            return Err(self.site(lane).violation(FaultKind::Misaligned, detail));
        }
        let clip = |at: i64| (at - left).clamp(0, row_bytes) as usize;
        let inside = clip(0)..clip(inner.len as i64 * size);
        // An address may be far beyond 64 bits before it is found to be in no allocation.
        let mut rows = vec![Some(u128::from(map.address) + left.max(0) as u128)];
        for (axis, &first) in map.axes.iter().zip(corner).skip(1) {
            let offsets = (0..i64::from(axis.box_len)).map(|index| {
                let index = u64::try_from(i64::from(first) + index * i64::from(axis.step)).ok()?;
                (index < axis.len).then(|| u128::from(index) * u128::from(axis.stride_bytes))
            });
            rows = offsets.flat_map(|by| rows.iter().map(move |&row| Some(row? + by?))).collect();
        }
        Ok(Layout {
            swizzle_bytes: map.swizzle_bytes.into(),
            element: Some(map.element()),
            starts_below_zero: corner.iter().any(|&coordinate| coordinate < 0),
            ..self.place_rows(&rows, row_bytes as usize, inside, lane)?
        })
    }

    /// Finds the one allocation that holds the `inside` bytes of every row, given their addresses.
    fn place_rows(
        &self,
        addresses: &[Option<u128>],
        row_bytes: usize,
        inside: Range<usize>,
        lane: usize,
    ) -> Result<Layout> {
        let (memory, len) = (self.launch.memory, inside.len());
        let mut allocation: Option<&Arc<Allocation>> = None;
        let mut place = |address: u128| {
            let address = u64::try_from(address).unwrap_or(u64::MAX);
            allocation = allocation.or_else(|| Some(memory.find(address, len)?.0));
            allocation.and_then(|allocation| allocation.offset_of(address, len)).ok_or_else(|| {
                let detail = format!("{len} bytes at {}", memory.describe(address));
                self.site(lane).violation(FaultKind::OutOfBounds, detail)
            })
        };
        let rows = addresses.iter().map(|row| row.filter(|_| len > 0).map(&mut place).transpose());
        Ok(Layout {
            rows: rows.collect::<Result<_>>()?,
            allocation: allocation.cloned(),
            row_bytes,
            inside,
            swizzle_bytes: CHUNK_BYTES,
            element: None,
            starts_below_zero: false,
        })
    }
}
