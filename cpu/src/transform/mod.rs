//! Transforms: a closure on each item of some slices, or on each row.
//!
//! The generator writes one loop for each pass over a row. It sees a `span` of the row, and gives its
//! terms to a `reduce`r or its results to the outputs. A `job` cuts rows into spans and shares them
//! among the threads, and a `seam` joins the ends of rows that stream. Costly values are `kept` from one
//! pass to the next, and a closure that has few possible inputs can be `tabulated`.

mod arguments;
mod call;
#[allow(missing_docs)]
mod gather;
mod job;
#[allow(missing_docs)]
mod kept;
mod plan;
#[allow(missing_docs)]
mod reduce;
mod seam;
#[allow(missing_docs)]
mod span;
#[allow(missing_docs)]
mod table;
mod tabulated;

pub use self::arguments::{Argument, Arguments, Outputs};
pub use self::plan::{TransformPlan, run_raw};
pub use self::reduce::{Extreme, Position, Reducer, Sum};
pub use self::span::{GROUP, Span};
pub use self::table::{Pass, TransformEntry, run_loop};
