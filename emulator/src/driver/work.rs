//! Validated work for a stream, which runs at once or at each replay of a graph.

use std::sync::Arc;

use super::abi::Handle;
use super::context::Context;
use super::launch::Prepared;
use super::status::Result;
use super::timeline::{self, Overlap};
use crate::memory::Allocation;
use crate::usage::{Ranges, Usage};
use crate::{Device, Fault, FaultKind};

pub(super) enum Work {
    /// A copy or fill of no bytes.
    Nothing,
    Launch(Prepared),
    Copy {
        to: Place,
        from: Place,
        len: usize,
    },
    Fill {
        to: Place,
        pattern: u64,
        len: usize,
    },
}

/// The start of a range that lay inside an allocation when the work was submitted.
pub(super) struct Place {
    device: Device,
    allocation: Arc<Allocation>,
    offset: usize,
}

impl Place {
    pub fn new(context: &Context, address: u64, len: usize) -> Result<Self> {
        let (allocation, offset) = context.find(address, len)?;
        Ok(Self { device: context.device.clone(), allocation, offset })
    }

    fn ranges(&self, len: usize) -> Ranges {
        Ranges::of(self.allocation.base + self.offset as u64, len)
    }

    /// Faults `context` if the allocation is gone. No other can have its address while this holds it.
    fn check(&self, context: &Context, action: &str) -> bool {
        let (Allocation { base, len, .. }, kind) = (&*self.allocation, FaultKind::OutOfBounds);
        let is_live = self.device.state().memory.find(*base, *len).is_some();
        if !is_live {
            let title = kind.title();
            let message =
                format!("{title} in a {action}: the {len}-byte allocation at {base:#x} is freed");
            context.fault(Fault::new(kind, 0, message));
        }
        is_live
    }
}

impl Work {
    pub fn run(&self, context: &Context, stream: Handle) -> Result {
        match self {
            Self::Nothing => {}
            Self::Launch(launch) => launch.run(context, stream)?,
            Self::Copy { to, from, len } => {
                if to.check(context, "copy") && from.check(context, "copy") {
                    to.allocation.copy_from(to.offset, &from.allocation, from.offset, *len);
                    record_transfer(context, stream, "a copy", from.ranges(*len), to.ranges(*len));
                }
            }
            Self::Fill { to, pattern, len } => {
                if to.check(context, "memset") {
                    to.allocation.fill(to.offset..to.offset + len, *pattern);
                    record_transfer(
                        context,
                        stream,
                        "a memset",
                        Ranges::default(),
                        to.ranges(*len),
                    );
                }
            }
        }
        Ok(())
    }
}

/// Puts a copy or a memset on the record of its stream.
pub(super) fn record_transfer(
    context: &Context,
    stream: Handle,
    name: &str,
    read: Ranges,
    written: Ranges,
) {
    timeline::record(
        context,
        stream,
        Usage { name: name.to_owned(), read, written },
        Overlap::Nothing,
    );
}
