//! The error of every operation's selection.

use super::failure::Failure;
use crate::hardware::{Device, Label};
use crate::message::{Message, display_as_described};
use crate::mismatch::Mismatch;

/// No kernel can run a product or a transform on a device. The message says what to change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SelectError {
    device: Label,
    failure: Failure,
}

impl SelectError {
    pub(super) const fn new(device: &Device, failure: Failure) -> Self {
        Self { device: device.label(), failure }
    }

    /// What stopped the kernel that came closest.
    pub const fn mismatch(&self) -> Mismatch {
        self.failure.mismatch()
    }

    fn describe(&self, out: &mut Message) {
        self.failure.describe(&self.device, out);
    }

    /// Stops with the message: in a constant, as a compile error on the caller's line.
    #[doc(hidden)]
    #[track_caller]
    pub const fn panic(&self) -> ! {
        let mut message = Message::new();
        self.failure.describe_directly(&self.device, &mut message);
        panic!("{}", message.as_str())
    }
}

display_as_described!(SelectError);

impl core::error::Error for SelectError {}
