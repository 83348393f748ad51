//! What `verify`, `bench` and `tune` do with any operation.

pub mod bench;
pub mod buffer;
pub mod timing;
pub mod tune;
pub mod verify;
