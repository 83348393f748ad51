//! Fused attention: blocking, masks and threads around the generated micro-kernels.
//!
//! A row is one head of one token. The rows that share a head of K and V are numbered token by token,
//! and meet each block of keys together. A sequence that has many goes in `panels`, which spend their
//! time multiplying. One that has few goes in `quads`, which spend it reading the cache.
//!
//! How a row's keys are blocked and split depends on its own sequence alone. So its bits depend
//! neither on the threads nor on the rest of the batch.

mod inputs;
mod job;
mod panels;
mod plan;
#[allow(missing_docs)]
pub(crate) mod portable;
mod quads;
#[allow(missing_docs)]
mod routines;
mod rows;
mod sequence;

pub use self::inputs::AttentionInputs;
pub use self::plan::AttentionPlan;
pub use self::routines::{AttentionRoutines, AttentionTable, Steps, StoredRoutines};
