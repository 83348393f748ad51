//! TMA: copies of ranges and boxes between global and shared memory (PTX ISA, "cp.async.bulk").

use tilebake_dispatch::internal::{Arch, TENSOR_MAP_BYTES};

use super::{Barrier, Builder, Global, Pred, Shared, U32, U64, Vector};

/// One of the kernel's tensor maps. Positions in it are a column, a row, and an inner and an outer
/// batch index.
#[derive(Clone, Copy)]
pub(crate) struct TensorMap<'k>(U64<'k>);

impl<'k> TensorMap<'k> {
    /// This one, or `other` where `condition` holds.
    #[track_caller]
    pub(crate) fn unless(self, condition: Pred<'k>, other: impl FnOnce() -> Self) -> Self {
        if condition.known() == Some(false) {
            self
        } else {
            Self(condition.select(other().0, self.0))
        }
    }

    /// Fetches the map itself, ahead of its first use.
    #[track_caller]
    pub(crate) fn prefetch_if(self, mask: Pred<'k>) {
        self.0.k.emit_if(mask, format_args!("prefetch.tensormap [{}]", self.0));
    }

    /// Starts to load the box at `corner` into each of the cluster's first `blocks` blocks, or with
    /// 1, into this one. What lies outside the tensor becomes zero, and counts among the bytes that
    /// each block's `barrier` is told of.
    #[track_caller]
    pub(crate) fn load(
        self,
        corner: [U32<'k>; 4],
        (target, barrier): (Shared<'k>, Barrier<'k>),
        blocks: u32,
        policy: U64<'k>,
    ) {
        let (k, map, corner) = (self.0.k, self.0, Vector(&corner));
        assert!(blocks == 1 || k.arch == Arch::Sm90a, "on sm120 a multicast is a call");
        let space = k.bulk_destination();
        let (multicast, mask) = match blocks {
            1 => ("", String::new()),
            _ => (".multicast::cluster", format!(",{}", (1 << blocks) - 1)),
        };
        k.emit(format_args!(
            "cp.async.bulk.tensor.4d.{space}.global.mbarrier::complete_tx::bytes\
             {multicast}.L2::cache_hint {target},[{map},{corner}],{barrier}{mask},{policy}"
        ));
    }

    /// Starts to store a box. What lies outside the tensor is left out.
    #[track_caller]
    pub(crate) fn store(self, corner: [U32<'k>; 4], source: Shared<'k>) {
        let (k, map, corner) = (self.0.k, self.0, Vector(&corner));
        k.emit(format_args!(
            "cp.async.bulk.tensor.4d.global.shared::cta.bulk_group [{map},{corner}],{source}"
        ));
    }
}

impl<'k> Shared<'k> {
    /// Starts to fill `bytes` here, and to tell `barrier` of them. The addresses and the size are
    /// multiples of 16.
    #[track_caller]
    pub(crate) fn copy_bulk(self, source: Global<'k>, bytes: U32<'k>, barrier: Barrier<'k>) {
        let k = self.builder();
        let space = k.bulk_destination();
        k.emit(format_args!(
            "cp.async.bulk.{space}.global.mbarrier::complete_tx::bytes {self},{source},{bytes},{barrier}"
        ));
    }
}

impl Builder {
    /// The state space of a copy into this block's shared memory.
    ///
    /// On sm120 a copy to `.shared::cluster` is a call into the driver, and only sm90a's PTX never gets
    /// there. `OlderPtx` gives sm90's to a compiler from before `.shared::cta`.
    fn bulk_destination(&self) -> &'static str {
        if self.arch == Arch::Sm90a {
            self.require(8, 0);
            "shared::cluster"
        } else {
            self.require(8, 6);
            "shared::cta"
        }
    }

    /// A map in the kernel's second parameter, which TMA reads where it lies.
    #[track_caller]
    pub(crate) fn tensor_map(&self, index: usize) -> TensorMap<'_> {
        self.require(8, 0);
        let maps: U64 = self.compute("mov.b64", format_args!("maps"));
        let maps: U64 = self.compute("cvta.param.u64", format_args!("{maps}"));
        TensorMap(self.compute("add.u64", format_args!("{maps},{}", index * TENSOR_MAP_BYTES)))
    }

    /// Closes a group of this thread's stores, which may be empty.
    #[track_caller]
    pub(crate) fn commit_stores(&self) {
        self.emit(format_args!("cp.async.bulk.commit_group"));
    }

    /// Waits until all but the newest `pending` groups of stores have read their source.
    #[track_caller]
    pub(crate) fn wait_stores_read(&self, pending: u32) {
        self.emit(format_args!("cp.async.bulk.wait_group.read {pending}"));
    }
}
