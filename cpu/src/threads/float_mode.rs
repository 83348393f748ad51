//! The floating-point mode of a thread that works on a call.
//!
//! A thread inherits its mode from the one that started it, and a library may have set flush-to-zero
//! there. Left so, an element's bits would depend on which thread took its task.

use std::marker::PhantomData;

/// While it lives, its thread rounds to nearest even, keeps subnormal numbers and traps on nothing.
pub(crate) struct StandardMode {
    former: control::Bits,
    /// It must be dropped on the thread that made it.
    thread: PhantomData<*const ()>,
}

impl StandardMode {
    pub(crate) fn enter() -> Self {
        let former = control::read();
        if !is_standard(former) {
            // SAFETY: this is the mode that Rust assumes.
            unsafe { control::write(control::STANDARD) };
        }
        Self { former, thread: PhantomData }
    }
}

impl Drop for StandardMode {
    fn drop(&mut self) {
        if !is_standard(self.former) {
            // SAFETY: the code that this returns to was running in that mode.
            unsafe { control::write(self.former) };
        }
    }
}

fn is_standard(bits: control::Bits) -> bool {
    bits & !control::FLAGS == control::STANDARD
}

/// MXCSR.
#[cfg(all(any(target_arch = "x86", target_arch = "x86_64"), target_feature = "sse"))]
mod control {
    use std::arch::asm;

    pub(super) type Bits = u32;
    /// Every exception is masked.
    pub(super) const STANDARD: Bits = 0x1f80;
    /// These only record the exceptions that have happened.
    pub(super) const FLAGS: Bits = 0x3f;

    pub(super) fn read() -> Bits {
        let mut bits = 0;
        // SAFETY: it writes only `bits`.
        unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut bits, options(nostack, preserves_flags)) };
        bits
    }

    pub(super) unsafe fn write(bits: Bits) {
        // SAFETY: the caller vouches for the mode.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &raw const bits, options(nostack)) };
    }
}

/// FPCR.
#[cfg(all(target_arch = "aarch64", target_feature = "neon"))]
mod control {
    use std::arch::asm;

    pub(super) type Bits = u64;
    pub(super) const STANDARD: Bits = 0;
    pub(super) const FLAGS: Bits = 0;

    pub(super) fn read() -> Bits {
        let bits;
        // SAFETY: it only reads a register.
        unsafe { asm!("mrs {}, fpcr", out(reg) bits, options(nostack, preserves_flags)) };
        bits
    }

    pub(super) unsafe fn write(bits: Bits) {
        // SAFETY: the caller vouches for the mode.
        unsafe { asm!("msr fpcr, {}", in(reg) bits, options(nostack)) };
    }
}

/// Other processors are left in the mode that they have.
#[cfg(not(any(
    all(any(target_arch = "x86", target_arch = "x86_64"), target_feature = "sse"),
    all(target_arch = "aarch64", target_feature = "neon"),
)))]
mod control {
    pub(super) type Bits = u32;
    pub(super) const STANDARD: Bits = 0;
    pub(super) const FLAGS: Bits = 0;

    pub(super) fn read() -> Bits {
        STANDARD
    }

    pub(super) unsafe fn write(_: Bits) {}
}
