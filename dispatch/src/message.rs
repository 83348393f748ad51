//! Formatting that works in a `const fn`, so that one text serves compile and run time.

/// A string built on the stack. What does not fit is left off.
pub(crate) struct Message {
    bytes: [u8; 512],
    len: usize,
}

impl Message {
    pub(crate) const fn new() -> Self {
        Self { bytes: [0; _], len: 0 }
    }

    const fn byte(&mut self, byte: u8) {
        if self.len < self.bytes.len() {
            self.bytes[self.len] = byte;
            self.len += 1;
        }
    }

    /// Appends ASCII text. Inlined, each call would be unrolled: a fifth of the whole runtime's code.
    #[inline(never)]
    pub(crate) const fn text(&mut self, text: &str) -> &mut Self {
        let mut index = 0;
        while index < text.len() {
            self.byte(text.as_bytes()[index]);
            index += 1;
        }
        self
    }

    #[inline(never)]
    pub(crate) const fn number(&mut self, number: u64) -> &mut Self {
        if number >= 10 {
            self.number(number / 10);
        }
        self.byte(b'0' + (number % 10) as u8);
        self
    }

    #[inline(never)]
    pub(crate) const fn version(&mut self, major: u8, minor: u8) -> &mut Self {
        self.number(major as u64).text(".").number(minor as u64)
    }

    pub(crate) const fn as_str(&self) -> &str {
        match core::str::from_utf8(self.bytes.split_at(self.len).0) {
            Ok(text) => text,
            Err(_) => "a message that is not ASCII was cut short",
        }
    }
}

/// Implements `Display` by a type's `describe`, which appends to a [`Message`].
macro_rules! display_as_described {
    ($type:ty $(, $($part:tt)+)?) => {
        impl core::fmt::Display for $type {
            fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
                let mut message = $crate::message::Message::new();
                self$(.$($part)+)?.describe(&mut message);
                f.pad(message.as_str())
            }
        }
    };
}

pub(crate) use display_as_described;
