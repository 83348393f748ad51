//! Host buffers of up to gigabytes, whose first touch costs more than what is written to them.

use rayon::prelude::*;

/// What one thread writes at a time. A multiple of every element's size.
const STRIP_BYTES: usize = 4 << 20;

/// A buffer that all cores have written. `write` is given a strip's offset, and the strip as zeros.
pub fn written(len: usize, write: impl Fn(usize, &mut [u8]) + Sync) -> Vec<u8> {
    let mut buffer = vec![0; len];
    #[cfg(target_os = "linux")]
    ask_for_huge_pages(&mut buffer);
    let strips = buffer.par_chunks_mut(STRIP_BYTES).enumerate();
    strips.for_each(|(index, strip)| write(index * STRIP_BYTES, strip));
    buffer
}

/// For a download, which would take every page fault on one thread.
pub fn touched(len: usize) -> Vec<u8> {
    written(len, |_, strip| strip.fill(u8::MAX))
}

#[cfg(target_os = "linux")]
fn ask_for_huge_pages(buffer: &mut [u8]) {
    const HUGE_PAGE_BYTES: usize = 2 << 20;
    let start = buffer.as_ptr().align_offset(HUGE_PAGE_BYTES).min(buffer.len());
    let (pages, _) = buffer[start..].as_chunks_mut::<HUGE_PAGE_BYTES>();
    if !pages.is_empty() {
        // SAFETY: these are whole pages of the buffer, and this advice changes none of their bytes.
        // If it is refused, they stay small.
        unsafe {
            libc::madvise(pages.as_mut_ptr().cast(), size_of_val(pages), libc::MADV_HUGEPAGE)
        };
    }
}
