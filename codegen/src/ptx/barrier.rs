//! Waiting for other threads, blocks, kernels and the copy engine.

use std::fmt;

use super::{Builder, IntoValue, Pred, Shared, U32};

impl Builder {
    /// Waits for the whole warp, and orders its accesses to memory.
    #[track_caller]
    pub(crate) fn sync_warp(&self) {
        self.emit(format_args!("bar.warp.sync -1"));
    }

    /// Waits for the whole block, and orders its accesses to memory.
    #[track_caller]
    pub(crate) fn sync_block(&self) {
        self.emit(format_args!("bar.sync 0"));
    }

    /// The same for some of the block's warps.
    #[track_caller]
    pub(crate) fn sync_group(&self, threads: u32) {
        self.sync_numbered(1, threads);
    }

    /// The same for a further group, on a barrier of its own from 2 to 15.
    #[track_caller]
    pub(crate) fn sync_numbered(&self, barrier: u32, threads: u32) {
        self.emit(format_args!("bar.sync {barrier},{threads}"));
    }

    /// Waits for the whole cluster, and publishes only the barriers that were just initialised.
    #[track_caller]
    pub(crate) fn publish_barriers_to_cluster(&self) {
        self.require(8, 0);
        self.emit(format_args!("fence.mbarrier_init.release.cluster"));
        self.emit(format_args!("barrier.cluster.arrive.relaxed.aligned"));
        self.emit(format_args!("barrier.cluster.wait.aligned"));
    }

    /// Lets TMA and `wgmma` see what this thread has stored in shared memory ("Async proxy").
    #[track_caller]
    pub(crate) fn fence_async_proxy(&self) {
        self.require(8, 0);
        self.emit(format_args!("fence.proxy.async.shared::cta"));
    }

    /// Lets the next kernel of the stream start, if it was launched as a dependent one.
    #[track_caller]
    pub(crate) fn release_next_kernel(&self) {
        self.emit(format_args!("griddepcontrol.launch_dependents"));
    }

    /// Waits until the kernel before this one has finished. After a plain launch it already has.
    #[track_caller]
    pub(crate) fn wait_for_previous_kernel(&self) {
        self.body.borrow_mut().follows_a_kernel = true;
        self.emit(format_args!("griddepcontrol.wait"));
    }
}

/// An mbarrier. A phase ends when all its arrivals, and all the bytes that they announced, are in.
#[derive(Clone, Copy)]
pub(crate) struct Barrier<'k> {
    k: &'k Builder,
    address: Shared<'k>,
    /// Whether it may belong to another block. Then a thread can only arrive at it.
    remote: bool,
}

impl<'k> Barrier<'k> {
    pub(crate) const BYTES: u32 = 8;

    pub(crate) fn at(address: Shared<'k>) -> Self {
        Self { k: address.builder(), address, remote: false }
    }

    /// The barrier that lies `count` after this one.
    #[track_caller]
    pub(crate) fn nth(self, count: U32<'k>) -> Self {
        Self { address: self.address.plus(count * Self::BYTES), ..self }
    }

    /// Its twin in the block of the cluster that has `rank`.
    #[track_caller]
    pub(crate) fn in_block(self, rank: U32<'k>) -> Self {
        Self { address: self.address.in_block(rank), remote: true, ..self }
    }

    #[track_caller]
    pub(crate) fn init(self, arrivals: impl IntoValue<'k, u32>) {
        let arrivals = arrivals.into_value(self.k);
        self.k.emit(format_args!("mbarrier.init.shared::cta.b64 {self},{arrivals}"));
    }

    /// Waits for the end of the latest phase whose number has this parity. Before phase 0 ends, a
    /// wait for parity 1 passes.
    #[track_caller]
    pub(crate) fn wait(self, parity: U32<'k>) {
        let (k, top, ended) = (self.k, self.k.label(), self.k.register::<bool>());
        k.place(top);
        k.emit(format_args!("mbarrier.try_wait.parity.shared::cta.b64 {ended},{self},{parity}"));
        k.emit(format_args!("@!{ended} bra {top}"));
    }

    #[track_caller]
    pub(crate) fn arrive_if(self, mask: Pred<'k>) {
        let space = if self.remote { "cluster" } else { "cta" };
        self.k.emit_if(mask, format_args!("mbarrier.arrive.shared::{space}.b64 _,{self}"));
    }

    /// Announces bytes that TMA will deliver.
    #[track_caller]
    pub(crate) fn expect(self, bytes: U32<'k>) {
        self.k.emit(format_args!("mbarrier.expect_tx.shared::cta.b64 {self},{bytes}"));
    }

    #[track_caller]
    pub(crate) fn arrive_expecting(self, bytes: impl IntoValue<'k, u32>) {
        let bytes = bytes.into_value(self.k);
        self.k.emit(format_args!("mbarrier.arrive.expect_tx.shared::cta.b64 _,{self},{bytes}"));
    }
}

impl fmt::Display for Barrier<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.address.fmt(f)
    }
}
