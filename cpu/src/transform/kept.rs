//! A row's costly values, which one pass computes and later ones read, such as softmax's exponentials.
//!
//! They lie on the thread's stack. A row that is too long for that, or that threads share, computes
//! them in each pass instead, with the same bits.

use std::marker::PhantomData;
use std::mem::MaybeUninit;

use super::GROUP;

/// Enough for a row of 16,384 f32, and little enough for any thread's stack.
const MOST_BYTES: usize = 65 << 10;

#[repr(align(64))]
struct Room(#[expect(dead_code, reason = "it is used through a pointer")] [u8; MOST_BYTES]);

/// An array for each value, one after another.
#[derive(Clone, Copy)]
pub struct Kept<'a> {
    start: *mut u8,
    /// The elements of each array.
    len: usize,
    room: PhantomData<&'a Room>,
}

impl Kept<'_> {
    /// Gives `work` room for so many bytes to a column, if there are any and they fit.
    #[inline]
    pub(super) fn with(column_bytes: usize, columns: usize, work: impl FnOnce(Option<Kept<'_>>)) {
        // A group can start at the last column.
        let len = columns.next_multiple_of(GROUP) + GROUP;
        match len.saturating_mul(column_bytes) {
            bytes @ 1..=MOST_BYTES => Self::on_the_stack(bytes, len, work),
            _ => work(None),
        }
    }

    /// It is apart, so that only calls that use the room have it in their frame.
    #[inline(never)]
    fn on_the_stack(bytes: usize, len: usize, work: impl FnOnce(Option<Kept<'_>>)) {
        let mut room = MaybeUninit::<Room>::uninit();
        let start = room.as_mut_ptr().cast::<u8>();
        // SAFETY: the room has so many. Lanes that are padding may read what no pass has written.
        unsafe { start.write_bytes(0, bytes) };
        work(Some(Kept { start, len, room: PhantomData }));
    }

    /// The values before this one take `earlier_bytes` of a column.
    #[inline(always)]
    pub fn store<T>(self, earlier_bytes: usize, group: usize, values: [T; GROUP]) {
        // SAFETY: generated code stays within its entry's bytes and the row's groups.
        unsafe { self.place::<T>(earlier_bytes, group).write(values) }
    }

    #[inline(always)]
    pub fn load<T>(self, earlier_bytes: usize, group: usize) -> [T; GROUP] {
        // SAFETY: as above. All of that is initialised, and `T` is a float.
        unsafe { self.place::<T>(earlier_bytes, group).read() }
    }

    #[inline(always)]
    fn place<T>(self, earlier_bytes: usize, group: usize) -> *mut [T; GROUP] {
        self.start.wrapping_add(earlier_bytes * self.len).cast::<T>().wrapping_add(group).cast()
    }
}
