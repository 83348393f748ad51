//! The cache line in which one row of an output ends and the next begins.
//!
//! Streams write whole lines. A plain store to part of one would hold up every stream behind it, so
//! the end of a row waits here until the next row completes its line.

use std::ptr;

use crate::memory::CACHE_LINE_BYTES;
use crate::vector::stream_line;

/// Dropping it writes whatever still waits.
pub(super) struct Seam {
    line: [u8; CACHE_LINE_BYTES],
    /// What waits belongs between the start of this address's line and the address.
    end: *mut u8,
}

impl Default for Seam {
    fn default() -> Self {
        Self { line: [0; _], end: ptr::null_mut() }
    }
}

impl Seam {
    /// Nothing else may touch the bytes at `to` until this thread has dropped the seam and ended its streams.
    pub(super) unsafe fn write(&mut self, mut to: *mut u8, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let offset = to.addr() % CACHE_LINE_BYTES;
            let (part, rest) = bytes.split_at(bytes.len().min(CACHE_LINE_BYTES - offset));
            if to != self.end {
                self.write_plainly();
            }
            if offset == 0 || to == self.end {
                self.line[offset..][..part.len()].copy_from_slice(part);
                self.end = to.wrapping_add(part.len());
                if offset + part.len() == CACHE_LINE_BYTES {
                    // SAFETY: every byte of the line has been given to the seam.
                    unsafe { stream_line(to.sub(offset), self.line) };
                }
            } else {
                // SAFETY: as the caller promises.
                unsafe { to.copy_from_nonoverlapping(part.as_ptr(), part.len()) };
            }
            (to, bytes) = (to.wrapping_add(part.len()), rest);
        }
    }

    fn write_plainly(&mut self) {
        let waiting = self.end.addr() % CACHE_LINE_BYTES;
        if waiting > 0 {
            // SAFETY: these bytes have been given to the seam.
            unsafe { self.end.sub(waiting).copy_from_nonoverlapping(self.line.as_ptr(), waiting) };
        }
        self.end = ptr::null_mut();
    }
}

impl Drop for Seam {
    fn drop(&mut self) {
        self.write_plainly();
    }
}
