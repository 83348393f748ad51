//! One product, checked and then timed in turns with its peers.

mod dense;
mod quantised;

use anyhow::{Result, ensure};
use tilebake::cpu::Element;

pub use self::dense::Timer;
pub use self::quantised::Contest;
use crate::reference::gemm::HostMatrix;

pub fn elements<T: Element>(matrix: &HostMatrix) -> Result<&[T]> {
    // SAFETY: any bits are a valid element.
    let (before, elements, _) = unsafe { matrix.buffer[matrix.view.clone()].align_to() };
    ensure!(before.is_empty(), "the allocator has not aligned a buffer to its elements");
    Ok(elements)
}
