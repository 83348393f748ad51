//! The table that divides a grouped product's rows.

use std::ops::Range;
use std::sync::Arc;

use cudarc::driver::sys::CUdeviceptr;
use cudarc::driver::{CudaSlice, CudaStream, CudaView, CudaViewMut};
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
    pub(crate) memory: CudaSlice<u32>,
    pub(crate) table: GroupTable,
}

/// The address of a [`Groups`], for the raw calls that a graph can capture.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RawGroups {
    pub(crate) address: CUdeviceptr,
    pub(crate) table: GroupTable,
}

impl RawGroups {
    pub(crate) fn at(self, part: impl FnOnce(Layout) -> Range<usize>) -> CUdeviceptr {
        self.address + (part(Layout::of(&self.table)).start * size_of::<u32>()) as u64
    }
}

/// Where the parts of a table lie in its memory, in words.
pub(crate) struct Layout {
    pub(crate) status: Range<usize>,
    pub(crate) offsets: Range<usize>,
    /// The group that each slot has chosen.
    pub(crate) ids: Range<usize>,
    /// The slots, sorted by their groups.
    pub(crate) order: Range<usize>,
    /// An f32 for each slot.
    pub(crate) weights: Range<usize>,
}

impl Layout {
    pub(crate) fn of(table: &GroupTable) -> Self {
        let slots = table.routing.map_or(0, |routing| routing.tokens * routing.top_k);
        let part = |nth| nth * table.capacity..nth * table.capacity + slots;
        let offsets = 3 * table.capacity..3 * table.capacity + table.groups + 1;
        Self {
            weights: part(0),
            ids: part(1),
            order: part(2),
            status: offsets.end..offsets.end + 1,
            offsets,
        }
    }
}

impl Groups {
    /// For [`Self::from_ids`], the id of a slot that has no group here, such as a request with no adapter.
    pub const NONE: u32 = u32::MAX;

    /// For rows that are sorted already: group `g` has those from `offsets[g]` up to `offsets[g + 1]`.
    /// Rows that no group has are left as they are in D.
    ///
    /// # Errors
    ///
    /// If the stream is being captured, or memory has run out.
    #[inline]
    pub fn from_offsets(stream: &Arc<CudaStream>, offsets: &[u32]) -> Result<Self, Error> {
        let table =
            GroupTable { groups: offsets.len().saturating_sub(1), capacity: 0, routing: None };
        // A status, which has a place even if there are no offsets at all.
        Self::upload(stream, table, &[offsets, &[0; 2]].concat())
    }

    /// For tokens that have each chosen `top_k` of `groups` groups, such as requests their adapters. Slot
    /// `token * top_k + j` has a token's `j`-th choice, and a weight of 1. One with [`Self::NONE`] is not
    /// multiplied.
    ///
    /// # Errors
    ///
    /// As for [`Self::from_offsets`], or if `top_k` does not divide the ids, or another of them is
    /// `groups` or more.
    #[inline] // So that only a program that calls it compiles its sort.
    pub fn from_ids(
        stream: &Arc<CudaStream>,
        groups: usize,
        top_k: usize,
        ids: &[u32],
    ) -> Result<Self, Error> {
        let product = Gemm::new(ids.len(), 0, 0, DType::F32, crate::Layout::NT);
        product.with_groups(groups).with_gather(top_k).validate().map_err(Error::Routing)?;
        if ids.iter().any(|&id| id != Self::NONE && id as usize >= groups) {
            return Err(Error::BadGroups);
        }
        // To a kernel, such a slot has chosen one more group, which is on another device.
        let all = groups as u32 + u32::from(ids.contains(&Self::NONE));
        let ids = &Vec::from_iter(ids.iter().map(|&id| id.min(groups as u32)))[..];
        let mut order: Vec<u32> = (0..ids.len() as u32).collect();
        order.sort_by_key(|&slot| ids[slot as usize]);
        let offset = |group| order.partition_point(|&slot| ids[slot as usize] < group) as u32;
        let offsets: Vec<_> = (0..=groups as u32).map(offset).collect();
        let routing = RoutedRows { tokens: ids.len() / top_k, top_k, first: 0, all };
        let table = GroupTable { groups, capacity: ids.len(), routing: Some(routing) };
        Self::upload(
            stream,
            table,
            &[&vec![1f32.to_bits(); ids.len()], ids, &order, &offsets, &[0]].concat(),
        )
    }

    #[inline]
    pub(crate) fn upload(
        stream: &Arc<CudaStream>,
        table: GroupTable,
        words: &[u32],
    ) -> Result<Self, Error> {
        let action = "upload the table of groups";
        order::check_uncaptured(stream, action)?;
        Ok(Self { memory: stream.clone_htod(words).doing(action)?, table })
    }

    /// The offsets, for a copy or a kernel to write.
    pub fn offsets_mut(&mut self) -> CudaViewMut<'_, u32> {
        self.memory.slice_mut(Layout::of(&self.table).offsets)
    }

    /// The expert that each slot has chosen.
    pub fn ids(&self) -> CudaView<'_, u32> {
        self.memory.slice(Layout::of(&self.table).ids)
    }

    /// The same, for a router of the caller's own to write before [`RoutingPlan::sort`](crate::RoutingPlan::sort).
    pub fn ids_mut(&mut self) -> CudaViewMut<'_, u32> {
        self.memory.slice_mut(Layout::of(&self.table).ids)
    }

    /// The slots in the order of their groups, up to the last offset. A few slots are not sorted, and
    /// have neither.
    pub fn order(&self) -> CudaView<'_, u32> {
        self.memory.slice(Layout::of(&self.table).order)
    }

    /// The weight of each slot.
    pub fn weights(&self) -> CudaView<'_, f32> {
        let weights = Layout::of(&self.table).weights;
        // SAFETY: any bits are an f32, which is as large as a word.
        let all = unsafe { self.memory.transmute::<f32>(weights.end) };
        all.expect("the memory holds its layout")
    }

    /// The same, to write.
    pub fn weights_mut(&mut self) -> CudaViewMut<'_, f32> {
        let weights = Layout::of(&self.table).weights;
        // SAFETY: as above.
        let all = unsafe { self.memory.transmute_mut::<f32>(weights.end) };
        all.expect("the memory holds its layout")
    }

    /// Its address, for its present number of tokens. The stream first waits for its earlier uses, so take
    /// it before a capture begins.
    pub fn raw(&mut self, stream: &CudaStream) -> RawGroups {
        RawGroups { address: Use::write(&mut self.memory, stream).0, table: self.table }
    }

    /// Waits for the stream, and tells whether a kernel has met a bad offset or id since the last check.
    ///
    /// # Errors
    ///
    /// [`Error::BadGroups`] if one has.
    #[inline]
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
}

/// For a table that has been checked against `gemm`, which is `across` tiles wide.
pub(super) fn arguments(gemm: &Gemm, across: u32, groups: Option<RawGroups>) -> GroupArgs {
    let groups @ RawGroups { table, .. } = groups.unwrap_or(RawGroups {
        address: 0,
        table: GroupTable { groups: 0, capacity: 0, routing: None },
    });
    let has_order = table.is_sorted() && table.routing.is_some();
    let flags = [
        (GroupArgs::HAS_ORDER, has_order),
        (GroupArgs::GATHERS, has_order && gemm.gather().is_some()),
        (GroupArgs::SCATTERS, has_order && gemm.scatters()),
        (GroupArgs::UNSORTED, !table.is_sorted()),
    ];
    GroupArgs {
        table: groups.at(|layout| if table.is_sorted() { layout.offsets } else { layout.ids }),
        order: groups.at(|layout| layout.order),
        status: groups.at(|layout| layout.status),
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
