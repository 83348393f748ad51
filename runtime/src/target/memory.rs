//! What a target's memory holds: elements, packed weights and tables of groups.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Bound, Range, RangeBounds};
use std::sync::Arc;

use tilebake_dispatch::internal::{Contents, GroupTable, Packing, Place};

use super::Error;
use super::queue::Memory;
use crate::{DType, Weights, bf16, f16};

/// A type that the buffers of every target can hold.
pub trait Element: Sealed + Copy + Default + Send + Sync + 'static {
    /// Its name in a [`Gemm`](crate::Gemm).
    const DTYPE: DType;
}

/// No path outside this crate leads to it.
pub trait Sealed {}

macro_rules! elements {
    ($($type:ty => $dtype:ident),*) => {$(
        impl Sealed for $type {}
        impl Element for $type {
            const DTYPE: DType = DType::$dtype;
        }
    )*};
}

elements!(f16 => F16, bf16 => Bf16, f32 => F32, f64 => F64);
elements!(i8 => I8, u8 => U8, i32 => I32, u32 => U32, i64 => I64);

/// A number that no other target of the process has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Owner(pub(super) usize);

impl Owner {
    pub(super) fn check(self, user: Self) -> Result<(), Error> {
        if self == user { Ok(()) } else { Err(Error::Foreign) }
    }
}

/// Some of a target's memory, which stays allocated while any handle has part of it.
#[derive(Clone)]
pub struct Handle {
    owner: Owner,
    pub(super) place: Place,
    _memory: Memory,
}

impl Handle {
    pub(super) fn place_on(&self, user: Owner) -> Result<Place, Error> {
        self.owner.check(user).map(|()| self.place)
    }

    #[inline]
    pub(super) fn overlaps(&self, other: &Self) -> bool {
        let [own, other] = [self, other].map(Self::bytes);
        own.start.max(other.start) < own.end.min(other.end)
    }

    /// Weights and tables are never given as elements, and so have none to share.
    fn bytes(&self) -> Range<u64> {
        let (dtype, len) = self.place.elements();
        self.place.address..self.place.address + (len * dtype.bytes()) as u64
    }
}

/// Elements in a target's memory, or a [slice](Self::slice) of them.
///
/// Only its target reads and writes them. They are freed when the last buffer or graph that has any of
/// them is dropped, after the calls that were made before.
pub struct Buffer<E> {
    pub(super) handle: Handle,
    element: PhantomData<E>,
}

impl<E: Element> Buffer<E> {
    pub(super) fn new(owner: Owner, address: u64, len: usize, memory: Memory) -> Self {
        let place = Place { address, contents: Contents::Elements { dtype: E::DTYPE, len } };
        Self { handle: Handle { owner, place, _memory: memory }, element: PhantomData }
    }

    /// How many elements it has.
    pub fn len(&self) -> usize {
        self.handle.place.elements().1
    }

    /// Whether it has none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// A buffer that shares these elements with it. A call refuses to write one while it reads the other.
    ///
    /// # Errors
    ///
    /// If the range runs backwards, or past the end.
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<Self, Error> {
        let len = self.len();
        let start = match range.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(&start) => start.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&last) => last.saturating_add(1),
            Bound::Excluded(&end) => end,
            Bound::Unbounded => len,
        };
        if start > end || end > len {
            return Err(Error::OutOfRange { start, end, len });
        }
        let Handle { owner, place, _memory: memory } = &self.handle;
        let address = place.address + (start * size_of::<E>()) as u64;
        Ok(Self::new(*owner, address, end - start, Arc::clone(memory)))
    }
}

impl<E: Element> fmt::Debug for Buffer<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Buffer({} of {})", self.len(), E::DTYPE)
    }
}

/// Quantised weights in a target's memory. Every plan for their format, n and k takes them as its B.
/// Clones share them.
#[derive(Clone)]
pub struct Packed {
    pub(super) handle: Handle,
    pub(super) packing: Packing,
}

impl Packed {
    pub(super) fn new(owner: Owner, address: u64, packing: Packing, memory: Memory) -> Self {
        let place = Place { address, contents: Contents::Quantised(packing) };
        Self { handle: Handle { owner, place, _memory: memory }, packing }
    }

    /// Their format.
    pub fn weights(&self) -> Weights {
        self.packing.weights
    }

    /// Their rows.
    pub fn n(&self) -> usize {
        self.packing.sides[0]
    }

    /// The weights in a row.
    pub fn k(&self) -> usize {
        self.packing.sides[1]
    }
}

impl fmt::Debug for Packed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Packed({}x{} {})", self.n(), self.k(), self.weights())
    }
}

/// The experts that each token has chosen. A routing's plan makes it, for that number of tokens.
pub struct Groups {
    pub(super) handle: Handle,
    pub(super) table: GroupTable,
}

impl Groups {
    pub(super) fn new(owner: Owner, address: u64, table: GroupTable, memory: Memory) -> Self {
        let place = Place { address, contents: Contents::Groups(table) };
        Self { handle: Handle { owner, place, _memory: memory }, table }
    }
}

impl fmt::Debug for Groups {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Groups({})", self.table.groups)
    }
}
