//! What tiled kernels are made of, whatever they compute: matrices with masked edges, their tiles in
//! shared memory, the rings that those pass through, sums in registers, and the roles of warps.

mod accumulator;
mod divisor;
mod fragments;
mod layout;
mod matrix;
pub(crate) mod occupancy;
pub(crate) mod quantised;
pub(crate) mod ring;
mod roles;
mod shared;
mod thread_map;

pub(crate) use self::accumulator::{Accumulator, Arrangement, MMA_M, MMA_N};
pub(crate) use self::divisor::Divisor;
pub(crate) use self::fragments::{Reader, Side, WarpPart};
pub(crate) use self::layout::{BANK_ROW_BYTES, CHUNK_BYTES, Swizzle, TileLayout, panel_width};
pub(crate) use self::matrix::{ColumnOrder, Extent, Matrix, Point, RowMap, Team, WORD_BYTES};
pub(crate) use self::roles::{Roles, WARPS_PER_GROUP};
pub(crate) use self::shared::{Major, SharedTile};
pub(crate) use self::thread_map::ThreadMap;
