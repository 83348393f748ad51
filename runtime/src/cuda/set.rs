//! The static table. Each operation adds its own selection from it.

use tilebake_dispatch::internal::KernelTable;

use crate::{
    AttentionKernel, Device, Kernel, LookupKernel, RoutingKernel, SpmvKernel, TransformKernel,
};

/// The kernels of one attribute or manifest: the `SET` of a kernel module.
#[derive(Clone, Copy, Debug)]
pub struct KernelSet(pub(crate) Tables);

/// What a [`KernelSet`] is made of.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct Tables {
    pub gemms: KernelTable<Kernel>,
    pub transforms: KernelTable<TransformKernel>,
    pub lookups: KernelTable<LookupKernel>,
    pub spmvs: KernelTable<SpmvKernel>,
    pub attentions: KernelTable<AttentionKernel>,
    pub routings: KernelTable<RoutingKernel>,
}

impl Tables {
    /// With no kernels.
    pub const EMPTY: Self = Self {
        gemms: KernelTable::EMPTY,
        transforms: KernelTable::EMPTY,
        lookups: KernelTable::EMPTY,
        spmvs: KernelTable::EMPTY,
        attentions: KernelTable::EMPTY,
        routings: KernelTable::EMPTY,
    };

    /// The set that has these.
    pub const fn into_set(self) -> KernelSet {
        KernelSet(self)
    }
}

impl KernelSet {
    /// The device memory of a workspace that serves every plan of this set on `device`.
    ///
    /// Only a plan that is forced into [`Split::Parts`](crate::Split::Parts) can need more.
    pub const fn workspace_bytes(&self, device: Device) -> u64 {
        let dense = self.0.gemms.workspace_bytes(&device);
        let sparse = self.0.spmvs.workspace_bytes();
        let rows = self.0.transforms.workspace_bytes(&device);
        let products = if dense > sparse { dense } else { sparse };
        let attention = self.0.attentions.workspace_bytes(&device);
        let others = if rows > attention { rows } else { attention };
        if products > others { products } else { others }
    }
}
