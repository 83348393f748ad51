//! Aligned memory, on huge pages where the system has them.

use std::alloc::{self, Layout};
use std::ptr::{self, NonNull};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use crate::Error;

pub(crate) const CACHE_LINE_BYTES: usize = 64;
pub(crate) const PAGE_BYTES: usize = 4096;
const HUGE_PAGE_BYTES: usize = 2 << 20;
/// What matrices that are smaller than a huge page share. It is freed with the last of them.
const SLAB_BYTES: usize = 4 * HUGE_PAGE_BYTES;
/// Anything smaller gains little from a slab, and could keep too much of one from being freed.
const LEAST_SHARED_BYTES: usize = 128 << 10;

/// The slab that is being filled, and how much of it has been taken.
static SLAB: Mutex<(Weak<Allocation>, usize)> = Mutex::new((Weak::new(), 0));

/// Bytes that have not been initialised.
struct Allocation {
    start: NonNull<u8>,
    layout: Layout,
}

// SAFETY: it only frees its bytes.
unsafe impl Send for Allocation {}
// SAFETY: as above.
unsafe impl Sync for Allocation {}

impl Allocation {
    /// Of whole cache lines, and at least one.
    fn new(bytes: usize) -> Option<Arc<Self>> {
        let alignment = if bytes < HUGE_PAGE_BYTES { CACHE_LINE_BYTES } else { HUGE_PAGE_BYTES };
        let layout = Layout::from_size_align(bytes, alignment).ok()?;
        // SAFETY: the layout is not empty.
        let start = NonNull::new(unsafe { alloc::alloc(layout) })?;
        prefer_huge_pages(start.as_ptr(), bytes - bytes % HUGE_PAGE_BYTES);
        Some(Arc::new(Self { start, layout }))
    }

    /// A slab, and where in it so many bytes start that nobody else has had.
    fn shared(bytes: usize) -> Option<(Arc<Self>, usize)> {
        let (latest, taken) = &mut *SLAB.lock().unwrap_or_else(PoisonError::into_inner);
        let (slab, offset) = match latest.upgrade() {
            Some(slab) if *taken + bytes <= SLAB_BYTES => (slab, *taken),
            _ => (Self::new(SLAB_BYTES)?, 0),
        };
        (*latest, *taken) = (Arc::downgrade(&slab), offset + bytes);
        Some((slab, offset))
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: that is how it was allocated.
        unsafe { alloc::dealloc(self.start.as_ptr(), self.layout) };
    }
}

/// Zeroed or used bytes that start on a cache line.
pub struct Memory {
    start: *mut u8,
    bytes: usize,
    _allocation: Option<Arc<Allocation>>,
}

// SAFETY: it has its bytes to itself, as a `Vec` does.
unsafe impl Send for Memory {}
// SAFETY: as above.
unsafe impl Sync for Memory {}

impl Memory {
    /// For what a program keeps, such as weights. The matrices of a small model share huge pages.
    pub fn lasting(bytes: usize) -> Result<Self, Error> {
        Self::zeroed(bytes, (LEAST_SHARED_BYTES..HUGE_PAGE_BYTES).contains(&bytes))
    }

    fn zeroed(wanted: usize, is_shared: bool) -> Result<Self, Error> {
        let refusal = || Error::OutOfMemory { bytes: wanted };
        let bytes @ 1.. = wanted.checked_next_multiple_of(CACHE_LINE_BYTES).ok_or_else(refusal)?
        else {
            return Ok(Self::default());
        };
        let found =
            if is_shared { Allocation::shared(bytes) } else { Allocation::new(bytes).zip(Some(0)) };
        let (allocation, offset) = found.ok_or_else(refusal)?;
        let start = allocation.start.as_ptr().wrapping_add(offset);
        // SAFETY: those bytes lie inside the allocation, and nobody else has them.
        unsafe { start.write_bytes(0, bytes) };
        Ok(Self { start, bytes, _allocation: Some(allocation) })
    }

    /// Makes it at least this large. If it grows, it forgets what it held.
    pub(crate) fn reserve(&mut self, bytes: usize) -> Result<*mut u8, Error> {
        if bytes > self.bytes {
            *self = Self::default();
            *self = Self::zeroed(bytes, false)?;
        }
        Ok(self.start)
    }

    /// Its owner may write through it.
    pub fn start(&self) -> *mut u8 {
        self.start
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }
}

impl Default for Memory {
    fn default() -> Self {
        Self { start: ptr::without_provenance_mut(CACHE_LINE_BYTES), bytes: 0, _allocation: None }
    }
}

impl Clone for Memory {
    fn clone(&self) -> Self {
        let layout = Layout::array::<u8>(self.bytes).expect("it has been allocated once");
        let copy = Self::lasting(self.bytes).unwrap_or_else(|_| alloc::handle_alloc_error(layout));
        // SAFETY: both have so many bytes.
        unsafe { copy.start.copy_from_nonoverlapping(self.start, self.bytes) };
        copy
    }
}

/// Weights are read from end to end, and with small pages each 4 KiB of them would miss the TLB.
#[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
fn prefer_huge_pages(start: *mut u8, bytes: usize) {
    #[cfg(target_os = "linux")]
    if bytes > 0 {
        use std::ffi::{c_int, c_void};
        unsafe extern "C" {
            fn madvise(start: *mut c_void, bytes: usize, advice: c_int) -> c_int;
        }
        const MADV_HUGEPAGE: c_int = 14;
        // SAFETY: this advice changes no byte of any page. If it is refused, they are only slower.
        unsafe { madvise(start.cast(), bytes, MADV_HUGEPAGE) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_of_slabs_are_zeroed_and_apart_and_the_last_frees_its_slab() {
        let sizes = (0..40).map(|nth| LEAST_SHARED_BYTES + nth * 47_001);
        let pieces = Vec::from_iter(sizes.map(|bytes| Memory::lasting(bytes).unwrap()));
        // SAFETY: each piece has so many bytes, and each slice ends before the next is made.
        let bytes = |own: &Memory| unsafe { std::slice::from_raw_parts_mut(own.start, own.bytes) };
        for (mark, piece) in (1..).zip(&pieces) {
            assert!(piece.start.addr().is_multiple_of(CACHE_LINE_BYTES));
            assert!(*bytes(piece) == *vec![0; piece.bytes]);
            bytes(piece).fill(mark);
        }
        assert!((1..).zip(&pieces).all(|(mark, own)| *bytes(own) == *vec![mark; own.bytes]));

        // Other tests may have a piece of any one slab, but not of all of these.
        let slabs = pieces.iter().flat_map(|own| &own._allocation).map(Arc::downgrade);
        let slabs = Vec::from_iter(slabs);
        assert!(slabs.windows(2).any(|pair| pair[0].ptr_eq(&pair[1])));
        drop(pieces);
        assert!(slabs.iter().any(|slab| slab.upgrade().is_none()));
    }
}
