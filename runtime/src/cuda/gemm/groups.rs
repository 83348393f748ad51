//! The table that divides a grouped product's rows.

use std::ops::Range;
use std::sync::Arc;

use cudarc::driver::sys::CUdeviceptr;
use cudarc::driver::{CudaSlice, CudaStream, CudaViewMut};
use tilebake_dispatch::internal::{Contents, Divisor, GroupArgs, GroupTable, RoutedRows};

use crate::cuda::error::Doing;
use crate::cuda::memory::buffer::sealed::Buffer;
use crate::cuda::memory::order::{self, Use};
use crate::{DType, Error, Gemm};

/// Which rows of a grouped product belong to which group. It lives on the device, where other kernels
/// can fill it, so one captured graph serves every routing.
///
/// A kernel skips the rows of a bad id, and the groups from a bad offset on, and leaves word of it for [`Self::check`].
#[derive(Debug)]
pub struct Groups {
    memory: CudaSlice<u32>,
    table: GroupTable,
}

/// Where the parts of a table lie in its memory, in words.
pub(crate) struct Layout {
    pub(crate) status: Range<usize>,
    pub(crate) offsets: Range<usize>,
    /// The group that each slot has chosen.
    pub(crate) ids: Range<usize>,
    /// The slots, sorted by their groups.
    pub(crate) order: Range<usize>,
}

impl Layout {
    pub(crate) fn of(table: &GroupTable) -> Self {
        let slots = table.routing.map_or(0, |routing| routing.tokens * routing.top_k);
        let offsets = 1..table.groups + 2;
        let ids = offsets.end..offsets.end + slots;
        Self { status: 0..1, offsets, order: ids.end..ids.end + slots, ids }
    }
}

impl Groups {
    /// For rows that are sorted already: group `g` has those from `offsets[g]` up to `offsets[g + 1]`.
    /// Rows that no group has are left as they are in D.
    ///
    /// # Errors
    ///
    /// If the stream is being captured, or memory has run out.
    pub fn from_offsets(stream: &Arc<CudaStream>, offsets: &[u32]) -> Result<Self, Error> {
        let table = GroupTable { groups: offsets.len().saturating_sub(1), routing: None };
        Self::upload(stream, table, &[&[0], offsets].concat())
    }

    /// For tokens that have each chosen `top_k` of `groups` groups, such as requests their adapters. Slot
    /// `token * top_k + j` has a token's `j`-th choice.
    ///
    /// # Errors
    ///
    /// As for [`Self::from_offsets`], or if `top_k` does not divide the ids, or one of them is `groups`
    /// or more.
    pub fn from_ids(
        stream: &Arc<CudaStream>,
        groups: usize,
        top_k: usize,
        ids: &[u32],
    ) -> Result<Self, Error> {
        let product = Gemm::new(ids.len(), 0, 0, DType::F32, crate::Layout::NT);
        product.with_groups(groups).with_gather(top_k).validate().map_err(Error::Routing)?;
        if ids.iter().any(|&id| id as usize >= groups) {
            return Err(Error::BadGroups);
        }
        let mut order: Vec<u32> = (0..ids.len() as u32).collect();
        order.sort_by_key(|&slot| ids[slot as usize]);
        let offset = |group| order.partition_point(|&slot| ids[slot as usize] < group) as u32;
        let offsets: Vec<_> = (0..=groups as u32).map(offset).collect();
        let routing = RoutedRows { tokens: ids.len() / top_k, top_k, first: 0, all: groups as u32 };
        let table = GroupTable { groups, routing: Some(routing) };
        Self::upload(stream, table, &[&[0], &offsets[..], ids, &order].concat())
    }

    fn upload(stream: &Arc<CudaStream>, table: GroupTable, words: &[u32]) -> Result<Self, Error> {
        let action = "upload the table of groups";
        order::check_uncaptured(stream, action)?;
        Ok(Self { memory: stream.clone_htod(words).doing(action)?, table })
    }

    /// The offsets, for a copy or a kernel to write.
    pub fn offsets_mut(&mut self) -> CudaViewMut<'_, u32> {
        self.memory.slice_mut(Layout::of(&self.table).offsets)
    }

    /// Waits for the stream, and tells whether a kernel has met a bad offset or id since the last check.
    ///
    /// # Errors
    ///
    /// [`Error::BadGroups`] if one has.
    pub fn check(&mut self, stream: &Arc<CudaStream>) -> Result<(), Error> {
        let action = "check the table of groups";
        order::check_uncaptured(stream, action)?;
        let mut status = self.memory.slice_mut(Layout::of(&self.table).status);
        // Products only borrow the table, so nothing but a write waits for all of them.
        drop(Use::write(&mut status, stream));
        let is_bad = stream.clone_dtoh(&status).doing(action)? != [0];
        stream.memset_zeros(&mut status).doing(action)?;
        if is_bad { Err(Error::BadGroups) } else { Ok(()) }
    }

    pub(super) fn table(&self) -> GroupTable {
        self.table
    }
}

/// For a table at `address` that has been checked against `gemm`, which is `across` tiles wide.
pub(super) fn arguments(
    gemm: &Gemm,
    across: u32,
    table: Option<(GroupTable, CUdeviceptr)>,
) -> GroupArgs {
    let (table, address) = table.unwrap_or((GroupTable { groups: 0, routing: None }, 0));
    let layout = Layout::of(&table);
    let at = |part: Range<usize>| address + (part.start * size_of::<u32>()) as u64;
    let has_order = table.is_sorted() && table.routing.is_some();
    let flags = [
        (GroupArgs::HAS_ORDER, has_order),
        (GroupArgs::GATHERS, has_order && gemm.gather().is_some()),
        (GroupArgs::SCATTERS, has_order && gemm.scatters()),
        (GroupArgs::UNSORTED, !table.is_sorted()),
    ];
    GroupArgs {
        table: at(if table.is_sorted() { layout.offsets } else { layout.ids }),
        order: at(layout.order),
        status: at(layout.status),
        across: Divisor::new(across),
        top_k: Divisor::new(gemm.gather().unwrap_or(1) as u32),
        first: table.routing.map_or(0, |routing| routing.first),
        all: table.routing.map_or(0, |routing| routing.all),
        flags: flags.into_iter().map(|(flag, is_set)| flag * u32::from(is_set)).sum(),
        padding: 0,
    }
}

impl Buffer for Groups {
    fn dtype(&self) -> DType {
        DType::I32
    }

    fn elements(&self) -> usize {
        self.memory.len()
    }

    fn contents(&self) -> Contents {
        Contents::Groups(self.table)
    }

    fn home(&self) -> &CudaStream {
        self.memory.stream()
    }

    fn read_on<'a>(&'a self, stream: &'a CudaStream) -> (CUdeviceptr, Use<'a>) {
        Use::read(&self.memory, stream)
    }
}
