//! Device memory as the operations see it: buffers, the order of their uses, and scratch.

pub(super) mod buffer;
pub(super) mod order;
pub(super) mod region;
pub(super) mod span;
pub(super) mod tensor_map;
pub(super) mod workspace;

pub(crate) use self::buffer::sealed::{Buffer, BufferMut};
pub(crate) use self::region::Region;
pub(crate) use self::span::{BufferSpec, Span, named};
pub(crate) use self::tensor_map::{ALIGNMENT_BYTES, TensorMap, TensorMaps};
