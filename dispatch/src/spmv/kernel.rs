//! A baked SpMV kernel.

use core::fmt;

use super::{Pattern, Spmv, cost};
use crate::estimate::Estimate;
use crate::hardware::Device;
use crate::mismatch::Mismatch;
use crate::table::{Code, KernelTable, baked_kernel};
use crate::types::DType;

/// The parameter of every SpMV kernel. It has no padding.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
#[allow(missing_docs)]
pub struct SpmvArgs {
    /// The bits of a number of the compute type. y is read only if `beta` is not 0.
    pub alpha: u64,
    pub beta: u64,
    pub x: u64,
    pub y: u64,
    pub values: u64,
    pub columns: u64,
    /// The offset of each row, or for the balanced kernel each task.
    pub index: u64,
    /// How many rows or tasks there are.
    pub count: u32,
    // The rest is the balanced kernel's.
    pub steps_per_task: u32,
    pub row_ends: u64,
    /// 0 if columns have 32 bits.
    pub windows: u64,
    /// 0 if there are none.
    pub empty_rows: u64,
    pub workspace: u64,
}

/// A baked kernel of an [`Spmv`]. It runs any matrix.
pub struct SpmvKernel {
    code: Code,
    spmv: Spmv,
    method: Method,
}

// A workload is a `Pattern::class`.
baked_kernel!(SpmvKernel, Workload = u64);

impl SpmvKernel {
    /// # Safety
    ///
    /// If the code loads, it must touch only the operands that these types and this method describe.
    #[doc(hidden)]
    #[allow(unsafe_code, reason = "a plan trusts what it is given here")]
    pub const unsafe fn from_parts(code: Code, spmv: Spmv, method: Method) -> Self {
        Self { code, spmv, method }
    }

    getters! {
        /// The type of A's values.
        fn storage -> DType = spmv.storage;
        /// The type of x, y and the sums.
        fn compute -> DType = spmv.compute;
        /// How it divides the matrix among threads.
        fn algorithm -> SpmvAlgorithm = method.algorithm;
        /// The lanes that it gives each row. The balanced kernel has no such number.
        fn lanes -> Option<u32> = method.lanes;
        #[doc(hidden)]
        fn method -> Method = method;
        /// The product that it computes.
        fn spmv -> Spmv = spmv;
    }

    /// The model's account of it on a matrix, or the reason that it cannot run that product.
    pub const fn estimate(
        &self,
        device: Device,
        spmv: Spmv,
        pattern: Pattern,
    ) -> Result<Estimate, Mismatch> {
        let has_lanes = match (spmv.lanes, self.lanes()) {
            (Some(wanted), Some(own)) => wanted == own,
            (wanted, _) => wanted.is_none(),
        };
        if self.storage() as u8 != spmv.storage as u8 {
            Err(Mismatch::DType)
        } else if self.compute() as u8 != spmv.compute as u8 {
            Err(Mismatch::Output)
        } else if !has_lanes
            || matches!(spmv.algorithm, Some(wanted) if wanted as u8 != self.algorithm() as u8)
        {
            Err(Mismatch::Algorithm)
        } else if let Err(mismatch) = self.code.loads_on(&device.hardware, device.driver) {
            Err(mismatch)
        } else if !pattern.is_in_range() || pattern.longest_row() > Pattern::MAX_EXTENT {
            Err(Mismatch::Grid)
        } else {
            let starts_early = self.code.arch.can_start_early() && device.has_dependent_launch();
            Ok(cost::estimate(&device.hardware, &spmv, self.method, &pattern, starts_early))
        }
    }
}

impl KernelTable<SpmvKernel> {
    /// The workspace that serves all of them.
    pub const fn workspace_bytes(&self) -> u64 {
        const_for!(kernel, self.kernels, {
            if kernel.lanes().is_none() {
                return super::steps::WORKSPACE_BYTES;
            }
        });
        0
    }
}

named_enum! {
    /// How a sparse matrix is divided among threads.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
    #[non_exhaustive]
    pub enum SpmvAlgorithm {
        /// A thread to a row.
        Scalar = "scalar",
        /// From 2 to 32 lanes to a row.
        Vector = "vector",
        /// From 1 to 32 lanes to a row, each of which loads four entries at a time.
        Packed = "packed",
        /// The same number of entries to each warp, whatever rows they are in.
        Balanced = "balanced",
    }
}

impl SpmvAlgorithm {
    /// The numbers of lanes that it can give a row. `Balanced` has none.
    #[doc(hidden)]
    pub const fn lanes(self) -> &'static [u32] {
        match self {
            Self::Scalar => &[1],
            Self::Vector => &[2, 4, 8, 16, 32],
            Self::Packed => &[1, 2, 4, 8, 16, 32],
            Self::Balanced => &[],
        }
    }
}

/// An algorithm with its lanes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Method {
    pub algorithm: SpmvAlgorithm,
    pub lanes: Option<u32>,
}

impl Method {
    /// Of every kernel. Small blocks let a slow row hold up few others.
    pub const THREADS: u32 = 128;
    /// The entries in one packed load, whose columns are 16 bytes. CSR arrays are padded to this.
    pub const PACK: u32 = 4;

    /// Every one of an algorithm.
    pub fn all(algorithm: SpmvAlgorithm) -> impl Iterator<Item = Self> {
        let lanes = algorithm.lanes().iter().copied().map(Some);
        let lanes = lanes.chain(algorithm.lanes().is_empty().then_some(None));
        lanes.map(move |lanes| Self { algorithm, lanes })
    }

    /// The adjacent entries in one of a lane's loads, and how many loads it makes before it uses the
    /// first. Both of a row's other loads depend on an earlier one, so these must cover the waits.
    pub const fn loads(&self) -> [u32; 2] {
        if matches!(self.algorithm, SpmvAlgorithm::Packed) { [Self::PACK, 2] } else { [1, 4] }
    }
}

impl fmt::Display for Method {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.algorithm, self.lanes) {
            (SpmvAlgorithm::Scalar, _) | (_, None) => self.algorithm.fmt(f),
            (algorithm, Some(lanes)) => write!(f, "{algorithm}{lanes}"),
        }
    }
}
