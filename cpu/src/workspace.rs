//! Scratch memory.

use std::fmt;

use crate::memory::Memory;

/// The packed blocks and sums of a call, for all of its threads. It serves any plan.
///
/// It grows to the most that a call has needed, and after that no call allocates.
#[derive(Default)]
pub struct Workspace(pub(crate) Memory);

impl Workspace {
    /// The memory that it holds now.
    pub fn bytes(&self) -> usize {
        self.0.bytes()
    }
}

impl fmt::Debug for Workspace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Workspace").field("bytes", &self.bytes()).finish()
    }
}
