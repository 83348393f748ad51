//! A problem's operands on the device.

use anyhow::Result;
use tilebake::Gpu;

use super::timing::Enqueue;
use crate::peers::Peers;

/// Whose result is checked. A peer may round in other places than our kernels do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Ours,
    Peer,
}

/// One of the ways in which a peer solves a problem.
pub struct PeerVariant<'a> {
    /// For the note that says why it is left out.
    pub name: String,
    /// For the row, if it is the fastest.
    pub description: String,
    pub enqueue: Result<Enqueue<'a>>,
}

/// The operands of one problem, in as many copies as a rotation has, and what the result should be.
pub trait Fixture {
    /// One of our kernels, with any choice about how to launch it.
    type Variant;

    /// Plans the problem for a variant.
    ///
    /// # Safety
    ///
    /// The result is not called, and no graph of it is replayed, once the fixture is dropped.
    unsafe fn ours(&self, gpu: &Gpu, variant: &Self::Variant) -> Result<Enqueue<'static>>;

    /// The peer's variants, with its first choice first, or why it has none.
    ///
    /// # Safety
    ///
    /// As for [`Self::ours`].
    unsafe fn peers<'a>(&self, peers: &'a Peers) -> Result<Vec<PeerVariant<'a>>>;

    /// If its yardstick is a bare read, of how many bytes.
    fn bare_read_bytes(&self) -> Option<usize> {
        None
    }

    /// Resets the output of the first copy, has `run` compute every copy, and compares that output
    /// with the reference.
    fn check(&mut self, side: Side, run: impl FnOnce() -> Result<()>) -> Result<()>;
}
