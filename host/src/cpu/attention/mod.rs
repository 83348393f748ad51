//! Attention on the CPU, fused and in three steps.

mod fixture;
mod three_steps;

pub use self::fixture::Fixture;
pub use self::three_steps::ThreeSteps;
