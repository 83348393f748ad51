//! Greedy generation with SmolLM2-135M-Instruct, on a GPU or the CPU.
//!
//! [`network`] goes from tokens to the next token, and [`Chat`] from text to tokens and back.

mod chat;
pub mod network;
mod source;

pub use chat::Chat;
pub use source::download;
