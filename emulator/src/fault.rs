//! What a kernel did wrong.

/// The kinds of mistake that the emulator reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum FaultKind {
    /// An access to a byte that the kernel has no right to.
    OutOfBounds,
    /// An address that is not a multiple of the size of its access.
    Misaligned,
    /// A read of memory that nothing has written.
    Uninitialized,
    /// Two conflicting accesses to shared memory with nothing to order them.
    SharedRace,
    /// A use of an asynchronous copy's destination before the copy is known to have landed.
    AsyncCopyNotAwaited,
    /// An aligned barrier that its threads do not all reach together.
    DivergentBarrier,
    /// An `.aligned` or `.uni` instruction that only part of a warp executes.
    DivergentInstruction,
    /// Threads that wait for something that cannot happen.
    Deadlock,
    /// A kernel that runs on and on without getting anywhere.
    EndlessLoop,
    /// An operand value for which the ISA leaves the instruction undefined.
    InvalidOperand,
    /// A `trap` or `brkpt` instruction.
    Trap,
}

impl FaultKind {
    pub(crate) fn title(self) -> &'static str {
        match self {
            Self::OutOfBounds => "out-of-bounds access",
            Self::Misaligned => "misaligned access",
            Self::Uninitialized => "read of memory never written",
            Self::SharedRace => "shared-memory race",
            Self::AsyncCopyNotAwaited => "asynchronous copy used before its wait",
            Self::DivergentBarrier => "divergent barrier",
            Self::DivergentInstruction => "divergent instruction",
            Self::Deadlock => "deadlock",
            Self::EndlessLoop => "endless loop",
            Self::InvalidOperand => "invalid operand",
            Self::Trap => "trap",
        }
    }
}

/// The mistake that stopped a launch.
///
/// The message names the kernel, block and thread, and quotes the PTX line with its comment. When
/// two instructions are involved, it quotes both.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Fault {
    kind: FaultKind,
    line: u32,
    message: String,
}

impl Fault {
    pub(crate) fn new(kind: FaultKind, line: u32, message: String) -> Self {
        Self { kind, line, message }
    }

    /// What went wrong.
    pub fn kind(&self) -> FaultKind {
        self.kind
    }

    /// The line of the PTX module at which it went wrong, counting from 1. It is 0 for a
    /// replayed copy or memset.
    pub fn line(&self) -> u32 {
        self.line
    }
}
