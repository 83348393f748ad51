//! The routing of a mixture of experts: what lies before and after its grouped products.
//!
//! The sort belongs to the table that it fills, [`Groups`](crate::Groups).

mod choose;
mod combine;
mod plan;

pub use self::plan::RoutingPlan;
