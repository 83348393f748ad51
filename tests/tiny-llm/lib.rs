//! The example's own source, which takes its sizes from the `config.json` of the crate that it is in.

#![forbid(unsafe_code)]

#[path = "../../examples/llm/src/network/mod.rs"]
pub mod network;
