//! Matrix products: blocking and packing around the generated micro-kernels.
//!
//! A [`Plan`] has a [`Schedule`] from `candidates`. Each of its runs checks its [`Inputs`] into a
//! `call`, which a `job` then shares among the threads. A grouped product has a job for each of its `groups`.

mod call;
pub(crate) mod candidates;
mod groups;
mod inputs;
mod job;
mod packed;
mod plan;
#[allow(missing_docs)]
pub(crate) mod portable;
#[allow(missing_docs)]
mod quantised;
#[allow(missing_docs)]
mod routines;
#[allow(missing_docs)]
mod row;
mod rows;
mod schedule;
mod tile;
mod tuning;

pub(crate) use self::call::{Call, Factor, FactorLayout, Matrices, Parameter};
pub use self::groups::Groups;
pub(crate) use self::inputs::Buffer;
pub use self::inputs::{Inputs, Weights};
pub(crate) use self::job::Context;
pub use self::packed::Packed;
pub use self::plan::Plan;
pub use self::quantised::{DecodeTile, Decoder};
pub(crate) use self::routines::Kernels;
pub use self::routines::{Entry, GemmTable, Routines};
pub use self::row::Row;
pub(crate) use self::row::{Extra, FromScalar};
pub use self::rows::RowIndices;
pub(crate) use self::schedule::{Form, Problem, Spread};
pub use self::schedule::{Schedule, ScheduleExt};
pub(crate) use self::tile::Finished;
pub use self::tile::Tile;
pub(crate) use self::tuning::{ScheduleTuning, SimulatedClock};
