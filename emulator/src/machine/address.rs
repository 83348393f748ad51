//! Finds what an address points at, and checks its bounds and alignment.

use super::execute::Executor;
use super::shared::{SHARED_BASE, in_block, rank_of};
use super::traffic::Footprint;
use super::{Result, Violation};
use crate::FaultKind;
use crate::memory::Allocation;
use crate::program::Address;
use crate::ptx::Space;

/// An offset that has been checked against the bounds of its memory.
#[derive(Clone, Copy)]
pub(super) enum Place<'a> {
    Global(&'a Allocation, usize),
    /// In the block of this rank.
    Shared(usize, usize),
    Local(usize),
    Param(usize),
}

impl Place<'_> {
    pub fn generic_address(self) -> u64 {
        match self {
            Self::Global(allocation, offset) => allocation.base + offset as u64,
            Self::Shared(rank, offset) => {
                Space::Shared.window() + in_block(SHARED_BASE + offset as u64, rank as u32)
            }
            Self::Local(offset) => Space::Local.window() + offset as u64,
            Self::Param(offset) => Space::Param.window() + offset as u64,
        }
    }
}

/// What the lanes of one instruction have touched so far.
#[derive(Default)]
pub(super) struct Touched<'a> {
    pub global: Footprint,
    pub shared: Footprint,
    /// Where the previous lane's address lay, and the next lane's probably does.
    allocation: Option<&'a Allocation>,
}

impl<'a> Executor<'a> {
    /// A lane's address, in the space that it really points into.
    pub fn evaluate(&self, address: &Address, lane: usize) -> (Space, u64) {
        let sum = self.warp[address.base][lane].wrapping_add_signed(address.offset);
        let value = address.width.truncate(sum);
        match address.space {
            Space::Generic => (Space::of(value), value - Space::of(value).window()),
            space => (space, value),
        }
    }

    #[inline]
    pub fn check_alignment(&self, address: &Address, lane: usize, align: usize) -> Result {
        let (space, at) = self.evaluate(address, lane);
        if at & (align as u64 - 1) == 0 {
            return Ok(());
        }
        Err(self.misaligned(space, at, lane, align))
    }

    #[cold]
    fn misaligned(&self, space: Space, at: u64, lane: usize, align: usize) -> Box<Violation> {
        let detail = format!("{align}-byte alignment is needed at {}", self.describe(space, at));
        self.site(lane).violation(FaultKind::Misaligned, detail)
    }

    /// Finds the `len` bytes that a lane addresses, which must be aligned to `align`.
    #[inline(always)]
    pub fn locate(
        &self,
        address: &Address,
        lane: usize,
        (len, align): (usize, usize),
        touched: &mut Touched<'a>,
    ) -> Result<Place<'a>> {
        let (space, at) = self.evaluate(address, lane);
        let within = |offset: u64, size: usize| {
            (offset.saturating_add(len as u64) <= size as u64).then_some(offset as usize)
        };
        let place = match space {
            Space::Shared | Space::Cluster => {
                let (rank, own) = (rank_of(at), self.warp.rank());
                if rank == own {
                    touched.shared.add(lane, at, len);
                }
                let block =
                    self.common.blocks.get(rank).filter(|_| rank == own || space == Space::Cluster);
                let offset = in_block(at, 0).wrapping_sub(SHARED_BASE);
                block
                    .and_then(|block| within(offset, block.shared.len()))
                    .map(|at| Place::Shared(rank, at))
            }
            Space::Local => within(at, self.launch.kernel.local_bytes).map(Place::Local),
            Space::Param => within(at, self.launch.parameters.len()).map(Place::Param),
            Space::Global | Space::Const | Space::Generic => {
                if space == Space::Global {
                    touched.global.add(lane, at, len);
                }
                let found = (touched
                    .allocation
                    .and_then(|last| Some((last, last.offset_of(at, len)?))))
                .or_else(|| self.launch.memory.find(at, len).map(|(found, at)| (&**found, at)));
                touched.allocation = found.map(|(allocation, _)| allocation);
                found.map(|(allocation, offset)| Place::Global(allocation, offset))
            }
        };
        let place = place.ok_or_else(|| {
            let detail = format!("{len} bytes at {}", self.describe(space, at));
            self.site(lane).violation(FaultKind::OutOfBounds, detail)
        })?;
        self.check_alignment(address, lane, align).map(|()| place)
    }

    /// Like [`Self::locate`], for an instruction that works only on the cluster's shared memory.
    /// Returns the rank of the block, and the offset.
    pub fn locate_in_cluster(
        &self,
        address: &Address,
        lane: usize,
        extent: (usize, usize),
        touched: &mut Touched<'a>,
    ) -> Result<(usize, usize)> {
        match self.locate(address, lane, extent, touched)? {
            Place::Shared(rank, offset) => Ok((rank, offset)),
            _ => Err(self.site(lane).violation(FaultKind::OutOfBounds, "not a shared address")),
        }
    }

    /// Like [`Self::locate`], for an instruction that works only on the block's shared memory.
    pub fn locate_shared(
        &self,
        address: &Address,
        lane: usize,
        extent: (usize, usize),
        touched: &mut Touched<'a>,
    ) -> Result<usize> {
        let (rank, offset) = self.locate_in_cluster(address, lane, extent, touched)?;
        if rank != self.warp.rank() {
            let detail = "this instruction cannot reach the shared memory of another block";
            return Err(self.site(lane).violation(FaultKind::OutOfBounds, detail));
        }
        Ok(offset)
    }

    #[cold]
    pub fn describe(&self, space: Space, address: u64) -> String {
        let (rank, blocks) = (rank_of(address), self.common.blocks.len());
        let (offset, size, space) = match space {
            Space::Shared | Space::Cluster => {
                let offset = in_block(address, 0).wrapping_sub(SHARED_BASE);
                let memory = match space {
                    _ if rank == self.warp.rank() => "shared memory".to_owned(),
                    Space::Shared => format!("shared memory of rank {rank}, not of this block"),
                    _ => format!("shared memory of rank {rank}, in a cluster of {blocks}"),
                };
                (offset, self.launch.shared_bytes() as usize, memory)
            }
            Space::Local => (address, self.launch.kernel.local_bytes, format!("{space} memory")),
            Space::Param => (address, self.launch.parameters.len(), format!("{space} memory")),
            _ => return self.launch.memory.describe(address),
        };
        format!("offset {} of the {size} bytes of {space}", offset as i64)
    }
}
