//! The C types of the driver API.
//!
//! Only a foreign caller can make an [`In`] or an [`Out`]. It thereby promises what the driver API
//! asks of that argument: a pointer is null, or valid for as many elements as the call uses.

use std::ffi::{CStr, c_char, c_void};

use super::status::{Error, Result};

/// A context, stream, event, graph, module or function.
pub type Handle = usize;

/// A pointer to something that the caller provides.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct In<T>(*const T);

/// A pointer to where the caller wants a result.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Out<T>(*mut T);

impl<T: Copy> In<T> {
    pub(crate) fn is_null(self) -> bool {
        self.0.is_null()
    }

    pub(crate) fn address(self) -> u64 {
        self.0.addr() as u64
    }

    pub(crate) fn at(self, index: usize) -> Result<T> {
        if self.is_null() {
            return Err(Error::InvalidValue);
        }
        // SAFETY: the caller of the driver vouches for every element that the call uses.
        Ok(unsafe { self.0.add(index).read_unaligned() })
    }
}

impl In<u8> {
    pub(crate) fn bytes(&self, len: usize) -> Result<&[u8]> {
        if self.is_null() {
            return if len == 0 { Ok(&[]) } else { Err(Error::InvalidValue) };
        }
        // SAFETY: the caller of the driver vouches for `len` bytes during the call, which `self`
        // does not outlive.
        Ok(unsafe { std::slice::from_raw_parts(self.0, len) })
    }

    pub(crate) fn c_str(&self) -> Result<&CStr> {
        if self.is_null() {
            return Err(Error::InvalidValue);
        }
        // SAFETY: the driver API requires this argument to be terminated by a NUL.
        Ok(unsafe { CStr::from_ptr(self.0.cast::<c_char>()) })
    }
}

impl<T: Copy> Out<T> {
    pub(crate) fn is_null(self) -> bool {
        self.0.is_null()
    }

    pub(crate) fn set(self, value: T) -> Result {
        self.set_at(0, &[value])
    }

    /// Like [`Self::set`], for a result that the caller may decline by passing null.
    pub(crate) fn offer(self, value: T) -> Result {
        if self.is_null() { Ok(()) } else { self.set(value) }
    }

    pub(crate) fn set_at(self, index: usize, values: &[T]) -> Result {
        if self.is_null() {
            return Err(Error::InvalidValue);
        }
        // SAFETY: the caller of the driver vouches for every element that the call writes, and
        // `values` is the emulator's own memory. Copying bytes needs no alignment.
        unsafe {
            let destination = self.0.add(index).cast::<u8>();
            destination.copy_from_nonoverlapping(values.as_ptr().cast(), size_of_val(values));
        }
        Ok(())
    }

    /// The same pointer, for an argument that is read as well as written.
    pub(crate) fn as_in(self) -> In<T> {
        In(self.0)
    }
}

impl Out<u8> {
    /// Writes as much of `text` as fits before a NUL, and returns its length.
    pub(crate) fn set_text(self, capacity: usize, text: &str) -> Result<usize> {
        let len = text.len().min(capacity.checked_sub(1).ok_or(Error::InvalidValue)?);
        self.set_at(0, &text.as_bytes()[..len])?;
        self.set_at(len, &[0]).map(|()| len)
    }
}

/// An element of an array of `void*`, whose meaning depends on a key elsewhere.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Untyped(*mut c_void);

impl Untyped {
    pub(crate) fn from_integer(value: usize) -> Self {
        Self(std::ptr::without_provenance_mut(value))
    }

    pub(crate) fn integer(self) -> usize {
        self.0.addr()
    }

    pub(crate) fn input<T>(self) -> In<T> {
        In(self.0.cast())
    }

    pub(crate) fn output<T>(self) -> Out<T> {
        Out(self.0.cast())
    }
}

/// `CUhostFn`
pub type HostFunction = Option<extern "C" fn(Untyped)>;

/// `CUoccupancyB2DSize`, the dynamic shared memory that a block of some size needs.
pub type SharedForBlock = Option<extern "C" fn(i32) -> usize>;

/// `CUlaunchConfig`
#[repr(C)]
#[derive(Clone, Copy)]
pub struct LaunchConfig {
    pub(crate) grid: [u32; 3],
    pub(crate) block: [u32; 3],
    pub(crate) shared_bytes: u32,
    pub(crate) stream: Handle,
    pub(crate) attributes: In<LaunchAttribute>,
    pub(crate) attribute_count: u32,
}

/// `CUlaunchAttribute`
#[repr(C, align(8))]
#[derive(Clone, Copy)]
pub struct LaunchAttribute {
    pub(crate) id: u32,
    /// Padding and a union, of which the caller need only have initialised what `id` names.
    rest: std::mem::MaybeUninit<[u32; 17]>,
}

impl In<LaunchAttribute> {
    /// The first `N` words of the value of the `index`th attribute, whose member has that many.
    pub(crate) fn value<const N: usize>(self, index: usize) -> Result<[u32; N]> {
        In(self.0.wrapping_add(index).wrapping_byte_add(8).cast()).at(0)
    }
}
