//! Sparse matrix-vector products: the problem, the layouts of a matrix on the device, and selection.

mod advice;
mod cost;
mod kernel;
mod method;
mod pattern;
pub mod steps;

pub use self::kernel::{SpmvArgs, SpmvKernel};
pub use self::method::{Method, SpmvAlgorithm};
pub use self::pattern::Pattern;
use crate::message::{Message, display_as_described};
use crate::types::DType;

/// The types of y = alpha A x + beta y for a sparse A, and any demands on its kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct Spmv {
    storage: DType,
    compute: DType,
    algorithm: Option<SpmvAlgorithm>,
    lanes: Option<u32>,
}

impl Spmv {
    /// The types that A's values can be stored in.
    #[doc(hidden)]
    pub const STORAGE_TYPES: &[DType] = &[DType::F16, DType::Bf16, DType::F32, DType::F64];
    /// The types of x, y and the sums.
    #[doc(hidden)]
    pub const COMPUTE_TYPES: &[DType] = &[DType::F32, DType::F64];

    /// With A's values stored in one type, and x, y and the sums in another.
    pub const fn new(storage: DType, compute: DType) -> Self {
        Self { storage, compute, algorithm: None, lanes: None }
    }

    /// On a kernel of this algorithm and no other.
    pub const fn with_algorithm(self, algorithm: SpmvAlgorithm) -> Self {
        Self { algorithm: Some(algorithm), ..self }
    }

    /// On a kernel that gives each row this many lanes of a warp.
    pub const fn with_lanes(self, lanes: u32) -> Self {
        Self { lanes: Some(lanes), ..self }
    }

    /// The type of A's values on the device.
    pub const fn storage(&self) -> DType {
        self.storage
    }

    /// The type of x, y, alpha, beta and the sums.
    pub const fn compute(&self) -> DType {
        self.compute
    }

    pub(crate) const fn has_known_types(&self) -> bool {
        matches!(self.storage, DType::F16 | DType::Bf16 | DType::F32 | DType::F64)
            && matches!(self.compute, DType::F32 | DType::F64)
    }

    pub(crate) const fn describe(&self, out: &mut Message) {
        out.text("SpMV of ")
            .text(self.storage.name())
            .text(" values in ")
            .text(self.compute.name());
        if let Some(algorithm) = self.algorithm {
            out.text(", by ").text(algorithm.name());
        }
        if let Some(lanes) = self.lanes {
            out.text(", with ").number(lanes as u64).text(" lanes");
        }
    }
}

display_as_described!(Spmv);
