//! Scratch memory.

use std::alloc::{self, Layout};
use std::{fmt, ptr};

use crate::Error;

pub(crate) const CACHE_LINE_BYTES: usize = 64;
const HUGE_PAGE_BYTES: usize = 2 << 20;

/// Zeroed or used bytes that start on a cache line.
pub struct Memory {
    /// An allocation of its own, unless the layout is empty.
    start: *mut u8,
    layout: Layout,
}

// SAFETY: it owns its bytes, as a `Vec` does.
unsafe impl Send for Memory {}
// SAFETY: as above.
unsafe impl Sync for Memory {}

impl Memory {
    fn zeroed(bytes: usize) -> Option<Self> {
        if bytes == 0 {
            return Some(Self::default());
        }
        let alignment = if bytes < HUGE_PAGE_BYTES { CACHE_LINE_BYTES } else { HUGE_PAGE_BYTES };
        let size = bytes.checked_next_multiple_of(CACHE_LINE_BYTES)?;
        let layout = Layout::from_size_align(size, alignment).ok()?;
        // SAFETY: the layout is not empty, and the bytes that are written are those of the allocation.
        unsafe {
            let start = ptr::NonNull::new(alloc::alloc(layout))?.as_ptr();
            prefer_huge_pages(start, size - size % HUGE_PAGE_BYTES);
            start.write_bytes(0, size);
            Some(Self { start, layout })
        }
    }

    /// Makes it at least this large. If it grows, it forgets what it held.
    pub fn reserve(&mut self, bytes: usize) -> Result<*mut u8, Error> {
        if bytes > self.bytes() {
            *self = Self::default();
            *self = Self::zeroed(bytes).ok_or(Error::OutOfMemory { bytes })?;
        }
        Ok(self.start)
    }

    pub(crate) fn start(&self) -> *const u8 {
        self.start
    }

    pub(crate) fn bytes(&self) -> usize {
        self.layout.size()
    }
}

impl Default for Memory {
    fn default() -> Self {
        Self { start: ptr::without_provenance_mut(CACHE_LINE_BYTES), layout: Layout::new::<()>() }
    }
}

impl Clone for Memory {
    fn clone(&self) -> Self {
        let copy = Self::zeroed(self.bytes());
        let copy = copy.unwrap_or_else(|| alloc::handle_alloc_error(self.layout));
        // SAFETY: both have so many bytes.
        unsafe { copy.start.copy_from_nonoverlapping(self.start, self.bytes()) };
        copy
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        if self.bytes() > 0 {
            // SAFETY: that is how it was allocated.
            unsafe { alloc::dealloc(self.start, self.layout) };
        }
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

/// The packed blocks and sums of a call, for all of its threads. It serves any plan.
///
/// It grows to the most that a call has needed, and after that no call allocates.
#[derive(Default)]
pub struct Workspace(pub(crate) Memory);

impl Workspace {
    /// The memory that it holds now.
    pub fn bytes(&self) -> usize {
        self.0.bytes()
    }
}

impl fmt::Debug for Workspace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Workspace").field("bytes", &self.bytes()).finish()
    }
}
