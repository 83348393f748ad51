//! Bytes that can be seen as a slice of any element.

use std::slice;

use tilebake::cpu::Element;

/// It is aligned as a `Vec` of numbers is, and to no more.
#[derive(Clone, PartialEq, Eq)]
pub struct HostBuffer {
    words: Vec<u64>,
    len: usize,
}

impl HostBuffer {
    pub fn new(bytes: &[u8]) -> Self {
        Self::repeating(bytes, bytes.len())
    }

    /// So many bytes, in which these come again and again.
    pub fn repeating(period: &[u8], len: usize) -> Self {
        let mut buffer = Self { words: vec![0; len.div_ceil(size_of::<u64>())], len };
        for part in buffer.bytes_mut().chunks_mut(period.len().max(1)) {
            part.copy_from_slice(&period[..part.len()]);
        }
        buffer
    }

    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the words have so many.
        unsafe { slice::from_raw_parts(self.words.as_ptr().cast(), self.len) }
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: as above, and any bytes make a word.
        unsafe { slice::from_raw_parts_mut(self.words.as_mut_ptr().cast(), self.len) }
    }

    pub fn elements<T: Element>(&self) -> &[T] {
        // SAFETY: any bits are an element, and none is aligned to more than a word.
        unsafe { slice::from_raw_parts(self.words.as_ptr().cast(), self.len / size_of::<T>()) }
    }

    pub fn elements_mut<T: Element>(&mut self) -> &mut [T] {
        // SAFETY: as above.
        unsafe {
            slice::from_raw_parts_mut(self.words.as_mut_ptr().cast(), self.len / size_of::<T>())
        }
    }
}
