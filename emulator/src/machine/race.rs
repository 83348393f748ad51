//! When two accesses to shared memory race, and how to say so.

use super::order::{IN_FLIGHT, Level, Order, Stamp};
use super::{Result, Site, Violation, first};
use crate::FaultKind;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Read,
    StrongRead,
    /// An `ldmatrix`, which the warp performs as one: it precedes whatever any lane does next.
    MatrixRead,
    Write,
    StrongWrite,
    /// An `mbarrier.init`
    Init,
    /// A `cp.async`
    Copy,
    /// A `cp.async` that an mbarrier tracks.
    TrackedCopy,
    /// An `st.async`
    PeerWrite,
    /// A `red.async`
    PeerReduce,
    BulkRead,
    BulkWrite,
    BulkReduce,
    WgmmaRead,
}

impl Kind {
    pub fn writes(self) -> bool {
        use Kind::*;
        !matches!(self, Read | StrongRead | MatrixRead | BulkRead | WgmmaRead)
    }

    fn is_strong(self) -> bool {
        matches!(self, Self::StrongRead | Self::StrongWrite | Self::PeerReduce | Self::BulkReduce)
    }

    fn is_in_async_proxy(self) -> bool {
        matches!(self, Self::BulkRead | Self::BulkWrite | Self::BulkReduce | Self::WgmmaRead)
    }

    /// Whether the time of such an access is the index of its [`Completion`].
    fn has_completion(self) -> bool {
        self.is_in_async_proxy()
            || matches!(self, Self::TrackedCopy | Self::PeerWrite | Self::PeerReduce)
    }

    fn conflicts_with(self, other: Self) -> bool {
        (self.writes() || other.writes()) && !(self.is_strong() && other.is_strong())
    }

    /// Whether every kind that conflicts with `other` conflicts with this one too.
    fn subsumes(self, other: Self) -> bool {
        (self.writes() || !other.writes()) && (!self.is_strong() || other.is_strong())
    }

    fn noun(self) -> &'static str {
        match self {
            Self::Read | Self::StrongRead | Self::MatrixRead => "read",
            Self::Write | Self::StrongWrite => "write",
            Self::Init => "initialisation of an mbarrier",
            Self::Copy | Self::TrackedCopy => "asynchronous copy",
            Self::PeerWrite | Self::PeerReduce => "asynchronous store",
            Self::BulkRead => "read by a bulk copy",
            Self::BulkWrite | Self::BulkReduce => "write by a bulk copy",
            Self::WgmmaRead => "read by a wgmma",
        }
    }
}

/// The ways to know that an asynchronous operation is over.
#[derive(Clone, Copy)]
pub(super) struct Completion {
    /// The end of the mbarrier phase in which it landed, or its place among a warpgroup's `wgmma`s.
    pub signal: Option<Stamp>,
    /// The time at which the thread that issued it waited for its group.
    pub waited: u32,
}

impl Completion {
    pub const PENDING: Self = Self { signal: None, waited: IN_FLIGHT };
}

/// What the threads that make an access know.
#[derive(Clone, Copy)]
pub(super) struct Viewer<'a> {
    pub order: &'a Order,
    pub completions: &'a [Completion],
    /// Whether the asynchronous proxy sees the data of `cp.async` with no fence.
    pub forgives_copies: bool,
}

/// An access by some lanes of one warp to some bytes of one cell.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Access {
    pub kind: Kind,
    pub warp: u16,
    pub bytes: u16,
    pub lanes: u32,
    pub time: u32,
    pub pc: u32,
}

impl Access {
    pub fn site(&self) -> Site {
        Site::new(self.warp.into(), first(self.lanes), self.pc as usize)
    }

    #[inline]
    fn completion(&self, viewer: Viewer<'_>) -> Completion {
        match self.kind.has_completion() {
            true => viewer.completions[self.time as usize],
            false => Completion { signal: None, waited: self.time },
        }
    }

    #[inline]
    fn is_known_at(&self, level: Level, viewer: Viewer<'_>) -> bool {
        let (known, Completion { signal, waited }) = (&viewer.order.known, self.completion(viewer));
        signal.is_some_and(|stamp| known.knows_at(level, stamp))
            || known.knows_at(level, Stamp { agent: self.warp.into(), time: waited })
    }

    #[inline]
    fn precedes(&self, later: &Self, viewer: Viewer<'_>) -> bool {
        let time = self.completion(viewer).waited;
        self.is_known_at(Level::Done, viewer)
            || self.warp == later.warp
                && time != IN_FLIGHT
                && (self.kind == Kind::MatrixRead
                    || viewer.order.knows_lanes(later.lanes, self.lanes, time))
    }

    /// The fence that must follow this access, beyond any synchronisation, for `later` to see it.
    #[inline]
    fn fence_for(&self, later: &Self, viewer: Viewer<'_>) -> Option<Level> {
        use Kind::*;
        match (self.kind, later.kind.is_in_async_proxy()) {
            (Copy | TrackedCopy, true) if viewer.forgives_copies => None,
            (Write | StrongWrite | Copy | TrackedCopy | PeerWrite | PeerReduce, true) => {
                Some(Level::Proxy)
            }
            (Write | StrongWrite | Copy, false) if self.warp / 32 != later.warp / 32 => {
                Some(Level::Cluster)
            }
            _ => None,
        }
    }

    /// Whether two unordered writes of the same value are harmless. Compilers emit them where a
    /// layout repeats an element, and every order of them gives the same result. Two copies by
    /// one thread, or by different instructions, are a missing wait instead.
    fn may_duplicate(&self, later: &Self) -> bool {
        match (self.kind, later.kind) {
            (Kind::Write | Kind::StrongWrite, Kind::Write | Kind::StrongWrite) => true,
            (Kind::Copy | Kind::TrackedCopy, Kind::Copy) => {
                self.pc == later.pc && (self.warp, self.lanes) != (later.warp, later.lanes)
            }
            _ => false,
        }
    }

    /// Checks a `later` access to some of the same bytes, and returns whether it follows this one.
    /// `value_is_same` says that it writes what the bytes already hold.
    #[inline]
    pub fn admit(
        &self,
        later: &Self,
        viewer: Viewer<'_>,
        offset: usize,
        value_is_same: bool,
    ) -> Result<bool> {
        let is_ordered = self.precedes(later, viewer);
        if self.kind.conflicts_with(later.kind) && !(value_is_same && self.may_duplicate(later)) {
            let missing = self.fence_for(later, viewer).filter(|&at| !self.is_known_at(at, viewer));
            if !is_ordered || missing.is_some() {
                return Err(self.race(later, viewer, offset, missing.filter(|_| is_ordered)));
            }
        }
        Ok(is_ordered)
    }

    /// Drops the part of this access that a `later` one makes redundant.
    #[inline]
    pub fn give_way_to(&mut self, later: &Self, is_ordered: bool) {
        if !later.kind.subsumes(self.kind) {
            return;
        }
        // A thread's accesses of one kind end in the order in which they began.
        let ends_first = !self.kind.has_completion() || self.kind == later.kind;
        if is_ordered {
            self.bytes &= !later.bytes;
        } else if self.warp == later.warp && self.bytes & !later.bytes == 0 && ends_first {
            self.lanes &= !later.lanes;
        }
    }

    #[cold]
    fn race(
        &self,
        later: &Self,
        viewer: Viewer<'_>,
        offset: usize,
        missing: Option<Level>,
    ) -> Box<Violation> {
        use FaultKind::*;
        let is_awaited = self.completion(viewer).waited != IN_FLIGHT;
        let (kind, why) = match (missing, self.kind) {
            (Some(Level::Proxy), _) => {
                (MissingProxyFence, "with no `fence.proxy.async` between them")
            }
            (Some(_), _) => {
                (SharedRace, "in another block, with no release of cluster scope between them")
            }
            (_, Kind::WgmmaRead) => {
                (WgmmaNotAwaited, "and no `wgmma.wait_group` for that is ordered before this")
            }
            (_, Kind::Copy | Kind::TrackedCopy | Kind::BulkRead) if is_awaited => {
                (AsyncCopyNotAwaited, "with no barrier since its thread's wait")
            }
            (_, Kind::Copy | Kind::BulkRead) => {
                (AsyncCopyNotAwaited, "that its thread has not yet waited for")
            }
            (_, kind) if kind.has_completion() => {
                (AsyncCopyNotAwaited, "and no wait for its mbarrier's phase is ordered before this")
            }
            _ if self.warp == later.warp => {
                (SharedRace, "in the same warp, with no `bar.warp.sync` between them")
            }
            _ => (SharedRace, "in another warp, with no barrier between them"),
        };
        let offset = offset / 16 * 16 + (self.bytes & later.bytes).trailing_zeros() as usize;
        let (this, that) = (later.kind.noun(), self.kind.noun());
        let detail =
            format!("this {this} meets an earlier {that} at shared offset {offset}, {why}");
        let others = self.lanes & !later.lanes;
        let lanes = if self.warp == later.warp && others != 0 { others } else { self.lanes };
        later.site().violation(kind, detail).against(Self { lanes, ..*self }.site())
    }
}
