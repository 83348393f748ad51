//! The operations of asynchronous pipelines: mbarriers, bulk copies and `wgmma`.

use super::{Address, Element, Fragment, Reg, Semantics, Transfer, Update};
use crate::ptx::Type;

pub(crate) const WARPGROUP_SIZE: u32 = 128;
/// The most registers that `setmaxnreg` can ask for.
pub(crate) const MAX_REGISTERS: u32 = 256;

pub(crate) struct Mbarrier {
    pub address: Address,
    pub action: MbarrierAction,
    pub semantics: Semantics,
}

#[derive(Clone, Copy)]
pub(crate) enum MbarrierAction {
    Init {
        count: Reg,
    },
    Invalidate,
    Expect {
        bytes: Reg,
    },
    Complete {
        bytes: Reg,
    },
    Arrive(Arrive),
    /// `phase` is a parity, or else the state that an arrival returned.
    Test {
        dst: Reg,
        phase: Reg,
        is_parity: bool,
    },
    /// `cp.async.mbarrier.arrive`
    TrackCopies {
        increments: bool,
    },
}

#[derive(Clone, Copy)]
pub(crate) struct Arrive {
    /// Receives the phase in its low half, and the arrivals that were pending in its high half.
    pub state: Option<Reg>,
    pub count: Reg,
    /// The bytes to expect first.
    pub bytes: Reg,
    /// Whether later phases expect `count` fewer arrivals.
    pub drops: bool,
    pub may_complete: bool,
}

/// An `st.async`, or with an update a `red.async`.
pub(crate) struct PeerStore {
    pub transfer: Transfer,
    pub barrier: Address,
    pub update: Option<Update>,
}

/// The global side of a bulk copy.
pub(crate) enum Region {
    Linear { address: Address, bytes: Reg },
    Tensor { map: Address, coordinates: Vec<Reg> },
}

/// How a reduction combines elements, for each type that it may meet. A tensor map decides the
/// type of a tensor's.
pub(crate) type Updates = Vec<(Type, Update)>;

pub(crate) enum Bulk {
    Load {
        dst: Address,
        src: Region,
        barrier: Address,
        multicast: Option<Reg>,
    },
    Store {
        dst: Region,
        src: Address,
        reduction: Option<Updates>,
    },
    ToPeer {
        dst: Address,
        src: Address,
        bytes: Reg,
        barrier: Address,
        reduction: Option<Updates>,
    },
    Prefetch(Region),
    Commit,
    /// Waits for all but the thread's `latest` groups, or only until they have read their sources.
    Wait {
        latest: u32,
        only_reads: bool,
    },
}

/// An instruction that the four warps of a warpgroup execute as one.
pub(crate) enum WarpgroupOp {
    Fence,
    Multiply(Box<Wgmma>),
    Commit,
    /// Waits until at most this many of the latest groups are pending.
    Wait(u32),
    SetRegisters {
        count: u32,
        increases: bool,
    },
}

/// `D = A B`, plus `D` if `accumulates` holds. `A` has 64 rows of 32 bytes, and `B` has `n` columns.
pub(crate) struct Wgmma {
    pub n: usize,
    pub d: Fragment,
    pub a: Factor,
    pub b: Factor,
    pub accumulates: Reg,
    pub saturates: bool,
}

pub(crate) struct Factor {
    pub element: Element,
    pub source: Source,
    pub is_negated: bool,
}

pub(crate) enum Source {
    Registers(Vec<Reg>),
    Shared { descriptor: Reg, is_k_major: bool },
}

impl Factor {
    /// The registers that hold its elements.
    pub fn registers(&self) -> &[Reg] {
        match &self.source {
            Source::Registers(registers) => registers,
            Source::Shared { .. } => &[],
        }
    }
}
