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
    /// A use of a `wgmma`'s registers, or a write to its shared memory, while it may be in flight.
    WgmmaNotAwaited,
    /// A `wgmma` with no `wgmma.fence` since its registers were last used.
    MissingWgmmaFence,
    /// A `wgmma` or bulk copy that meets an ordinary shared write with no `fence.proxy.async`.
    MissingProxyFence,
    /// An mbarrier that is not known to be initialised, is overwritten, or gets too many arrivals.
    InvalidMbarrier,
    /// An mbarrier that gets more bytes than it expects. Too few are a [`Self::Deadlock`].
    WrongByteCount,
    /// A test of an mbarrier, or an arrival, that may fall in another phase than it is meant for.
    WrongPhase,
    /// A block that ends while a peer or asynchronous work can still use its shared memory.
    EarlyExit,
    /// A use of a peer's shared memory before any cluster barrier shows that the peer is running.
    PeerNotStarted,
    /// A `setmaxnreg` that the block's registers cannot meet, or that ptxas would ignore.
    RegisterPool,
    /// Conflicting accesses to global memory by two blocks, with nothing to order them.
    GlobalRace,
    /// An access that conflicts with the preceding launch, before a `griddepcontrol.wait`.
    MissingGridWait,
    /// Conflicting accesses to global memory by two streams, with nothing to order them.
    StreamRace,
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
            Self::WgmmaNotAwaited => "wgmma in flight",
            Self::MissingWgmmaFence => "missing wgmma.fence",
            Self::MissingProxyFence => "missing proxy fence",
            Self::InvalidMbarrier => "invalid use of an mbarrier",
            Self::WrongByteCount => "wrong byte count",
            Self::WrongPhase => "wrong phase",
            Self::EarlyExit => "early exit",
            Self::PeerNotStarted => "peer not known to have started",
            Self::RegisterPool => "impossible setmaxnreg",
            Self::GlobalRace => "global-memory race",
            Self::MissingGridWait => "missing griddepcontrol.wait",
            Self::StreamRace => "race between streams",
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
    /// replayed copy or memset, and for a race between streams.
    pub fn line(&self) -> u32 {
        self.line
    }
}
