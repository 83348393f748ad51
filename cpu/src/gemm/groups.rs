//! The table that divides a grouped product's rows.

use std::ops::Range;

use tilebake_dispatch::internal::{GroupTable, RoutedRows};
use tilebake_dispatch::{DType, Gemm, Layout};

use crate::Error;

/// Which rows of a grouped product belong to which group.
///
/// Every call checks it before it writes anything, so a bad offset or id is that call's error.
#[derive(Clone, Debug)]
pub struct Groups {
    pub(crate) table: GroupTable,
    offsets: Vec<u32>,
    /// These three have an item for each slot of the capacity.
    ids: Vec<u32>,
    weights: Vec<f32>,
    /// It starts with each of the routing's slots once: by their groups, and then those that have none.
    order: Vec<u32>,
    /// Whether the ids may have changed since they were sorted.
    is_stale: bool,
}

fn filled<T>(len: usize, value: impl Fn(usize) -> T) -> Result<Vec<T>, Error> {
    let mut all = Vec::new();
    let bytes = len.saturating_mul(size_of::<T>());
    all.try_reserve_exact(len).map_err(|_| Error::OutOfMemory { bytes })?;
    all.extend((0..len).map(value));
    Ok(all)
}

impl Groups {
    /// For [`Self::from_ids`], the id of a slot that has no group here, such as a request with no adapter.
    pub const NONE: u32 = u32::MAX;

    /// For rows that are sorted already: group `g` has those from `offsets[g]` up to `offsets[g + 1]`.
    /// Rows that no group has are left as they are in D.
    ///
    /// # Errors
    ///
    /// If an offset is less than the one before it.
    pub fn from_offsets(offsets: &[u32]) -> Result<Self, Error> {
        let groups = offsets.len().saturating_sub(1);
        let mut own = Self::empty(GroupTable { groups, capacity: 0, routing: None })?;
        own.offsets[..offsets.len()].copy_from_slice(offsets);
        own.check(usize::MAX).map(|()| own)
    }

    /// For tokens that have each chosen `top_k` of `groups` groups, such as requests their adapters. Slot
    /// `token * top_k + j` has a token's `j`-th choice, and a weight of 1. One with [`Self::NONE`] is not
    /// multiplied.
    ///
    /// # Errors
    ///
    /// If `top_k` does not divide the ids, or any other is `groups` or more.
    pub fn from_ids(groups: usize, top_k: usize, ids: &[u32]) -> Result<Self, Error> {
        let product = Gemm::new(ids.len(), 0, 0, DType::F32, Layout::NT);
        product.with_groups(groups).with_gather(top_k).validate().map_err(Error::Invalid)?;
        if let Some(slot) = ids.iter().position(|&id| id != Self::NONE && id as usize >= groups) {
            return Err(Error::BadId { slot, id: ids[slot], experts: groups });
        }
        // Such a slot has chosen one more group, which is on another device.
        let all = groups as u32 + u32::from(ids.contains(&Self::NONE));
        let routing = RoutedRows { tokens: ids.len() / top_k, top_k, first: 0, all };
        let mut own =
            Self::empty(GroupTable { groups, capacity: ids.len(), routing: Some(routing) })?;
        own.ids.iter_mut().zip(ids).for_each(|(own, &id)| *own = id.min(groups as u32));
        own.weights.fill(1.0);
        own.sort().map(|()| own)
    }

    /// No group has a row yet.
    pub(crate) fn empty(table: GroupTable) -> Result<Self, Error> {
        Ok(Self {
            table,
            offsets: filled(table.groups + 1, |_| 0)?,
            ids: filled(table.capacity, |_| 0)?,
            weights: filled(table.capacity, |_| 0.0)?,
            order: filled(table.capacity, |slot| slot as u32)?,
            is_stale: false,
        })
    }

    /// Where each group's rows start, and then where the last one's end.
    pub fn offsets(&self) -> &[u32] {
        &self.offsets
    }

    /// The same, to write.
    pub fn offsets_mut(&mut self) -> &mut [u32] {
        &mut self.offsets
    }

    /// The expert that each slot has chosen.
    pub fn ids(&self) -> &[u32] {
        &self.ids[..self.slots()]
    }

    /// The same, for a router of the caller's own to write before
    /// [`RoutingPlan::sort`](crate::RoutingPlan::sort).
    pub fn ids_mut(&mut self) -> &mut [u32] {
        self.choices_mut().0
    }

    /// The weight of each slot.
    pub fn weights(&self) -> &[f32] {
        &self.weights[..self.slots()]
    }

    /// The same, to write.
    pub fn weights_mut(&mut self) -> &mut [f32] {
        let slots = self.slots();
        &mut self.weights[..slots]
    }

    /// The ids and the weights. Nothing takes the table until it has been sorted again.
    pub(crate) fn choices_mut(&mut self) -> (&mut [u32], &mut [f32]) {
        let slots = self.slots();
        self.is_stale = self.table.routing.is_some();
        (&mut self.ids[..slots], &mut self.weights[..slots])
    }

    fn slots(&self) -> usize {
        self.table.routing.map_or(0, |routing| routing.tokens * routing.top_k)
    }

    /// The slot of each sorted row, if it has a routing. No two are the same.
    pub(crate) fn order(&self) -> Option<&[u32]> {
        self.table.routing.map(|_| &self.order[..self.slots()])
    }

    /// A group's sorted rows.
    pub(crate) fn rows(&self, group: usize) -> Range<usize> {
        self.offsets[group] as usize..self.offsets[group + 1] as usize
    }

    /// Lists each group's slots, in their order, by counting them.
    pub(crate) fn sort(&mut self) -> Result<(), Error> {
        let Some(RoutedRows { first, all, .. }) = self.table.routing else { return Ok(()) };
        let (ids, groups) = (&self.ids[..self.slots()], self.table.groups);
        if let Some(slot) = ids.iter().position(|&id| id >= all) {
            return Err(Error::BadId { slot, id: ids[slot], experts: all as usize });
        }
        // The experts of other devices come last, as one more group.
        let group = |id: u32| groups.min(id.wrapping_sub(first) as usize);
        let offsets = &mut self.offsets;
        offsets.fill(0);
        ids.iter().for_each(|&id| offsets[group(id)] += 1);
        (0..groups).for_each(|group| offsets[group + 1] += offsets[group]);
        // Each offset is now its group's end, and goes down to its start.
        for (slot, &id) in ids.iter().enumerate().rev() {
            offsets[group(id)] -= 1;
            self.order[offsets[group(id)] as usize] = slot as u32;
        }
        self.is_stale = false;
        Ok(())
    }

    /// Whether it is sorted, and its groups follow one another within m rows.
    pub(crate) fn check(&self, m: usize) -> Result<(), Error> {
        if self.is_stale {
            return Err(Error::Unsorted);
        }
        let mut previous = 0;
        for (position, &offset) in self.offsets.iter().enumerate() {
            if offset < previous {
                return Err(Error::FallingOffset { position, offset, previous });
            } else if offset as usize > m {
                return Err(Error::OffsetPastRows { position, offset, m });
            }
            previous = offset;
        }
        Ok(())
    }
}
