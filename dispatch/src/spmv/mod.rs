//! Sparse matrix-vector products: the problem, the layouts of a matrix on the device, and selection.

mod cost;
mod kernel;
mod pattern;
pub mod steps;

pub use self::kernel::{Method, SpmvAlgorithm, SpmvArgs, SpmvKernel};
pub use self::pattern::Pattern;
use crate::hardware::Capability;
use crate::message::{Message, display_as_described};
use crate::mismatch::{Mismatch, declare};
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

    getters! {
        /// The type of A's values on the device.
        fn storage -> DType = storage;
        /// The type of x, y, alpha, beta and the sums.
        fn compute -> DType = compute;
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

    #[allow(clippy::wildcard_enum_match_arm, reason = "the advice on the rest is shared")]
    pub(crate) const fn advise(
        self,
        mismatch: Mismatch,
        gpu: Capability,
        out: &mut Message,
    ) -> &mut Message {
        let has_known_types =
            matches!(self.storage, DType::F16 | DType::Bf16 | DType::F32 | DType::F64)
                && matches!(self.compute, DType::F32 | DType::F64);
        match mismatch {
            _ if !has_known_types => {
                out.text("values are stored as f16, bf16, f32 or f64, and summed in f32 or f64")
            }
            Mismatch::DType => out
                .text("declare an `[[spmv]]` with \"")
                .text(self.storage().name())
                .text("\" in its `storage`"),
            Mismatch::Output => declare(out, "compute", self.compute().name()),
            Mismatch::Algorithm => {
                out.text("add that to `algorithm` and `lanes` where the kernels are declared")
            }
            Mismatch::Grid => out
                .text("a matrix can have ")
                .number(Pattern::MAX_EXTENT as u64)
                .text(" rows, columns and entries"),
            _ => mismatch.advise_on_device(gpu, out),
        }
    }
}

display_as_described!(Spmv);
