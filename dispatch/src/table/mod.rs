//! The baked kernels of one operation, with what tuning says of them.

mod code;
mod older_ptx;
mod selection;

use core::fmt::Debug;

pub(crate) use self::code::baked_kernel;
pub use self::code::{Aligned, Code, Cubin};
pub use self::older_ptx::OlderPtx;
pub(crate) use self::selection::select_from;
pub use self::selection::{Basis, Selection};
use crate::estimate::Split;
use crate::hardware::{GpuKey, Hardware};

/// The kernel type of an operation. Each is a [`Code`] and the config that it was generated from.
pub trait BakedKernel: 'static {
    /// The problems that one timing stands for.
    type Workload: Copy + Debug;

    /// What the driver loads.
    fn code(&self) -> Code;
}

/// A hash of what a kernel takes, and the kernel's place in its table.
pub type IndexEntry = (u32, u32);

/// The kernels that a set has for one operation.
#[derive(Debug)]
pub struct KernelTable<K: BakedKernel> {
    /// Those that were declared, and then those that only `tuned` calls for.
    pub kernels: &'static [&'static K],
    /// How many were declared. The model ranks only these, so tuning changes no other selection.
    pub declared: usize,
    /// An entry for each declared kernel, in ascending order, or none at all. Only GEMM reads it.
    pub index: &'static [IndexEntry],
    /// Of those for one problem, the first that holds is taken. GEMM's are in order of n and then k.
    pub tuned: &'static [TunedEntry<K::Workload>],
}

impl<K: BakedKernel> KernelTable<K> {
    /// With no kernels.
    pub const EMPTY: Self = Self::plain(&[]);

    /// With no index, and nothing tuned.
    pub const fn plain(kernels: &'static [&'static K]) -> Self {
        Self { kernels, declared: kernels.len(), index: &[], tuned: &[] }
    }

    pub(crate) const fn declared_kernels(&self) -> &'static [&'static K] {
        self.kernels.split_at(self.declared).0
    }
}

impl<K: BakedKernel> Clone for KernelTable<K> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<K: BakedKernel> Copy for KernelTable<K> {}

/// The kernel that won on a GPU for a workload. Selection still checks it against the call.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct TunedEntry<W> {
    pub gpu: GpuKey,
    pub workload: W,
    /// The winner's place in the table.
    pub kernel: usize,
    /// [`Split::Auto`], for an operation that has no other.
    pub split: Split,
    pub basis: Basis,
}

impl<W> TunedEntry<W> {
    pub(crate) const fn is_for(&self, gpu: &Hardware) -> bool {
        self.gpu.is(GpuKey::of(gpu))
    }
}
