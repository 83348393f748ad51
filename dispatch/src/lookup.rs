//! Reading rows of packed weights, as a model with tied embeddings does for its tokens.

use crate::estimate::Estimate;
use crate::hardware::{Capability, Device};
use crate::message::Message;
use crate::mismatch::Mismatch;
use crate::table::{Code, baked_kernel};
use crate::types::{DType, Weights};

/// A lookup's format of weights, and the type of the rows that it writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Lookup {
    pub weights: Weights,
    pub dtype: DType,
}

impl Lookup {
    /// Those that a kernel can write.
    pub const DTYPES: &[DType] = &[DType::F16, DType::Bf16];

    pub(crate) const fn describe(self, out: &mut Message) {
        self.weights.describe(out.text("a lookup of "));
        out.text(" weights as ").text(self.dtype.name());
    }

    #[allow(clippy::wildcard_enum_match_arm, reason = "the advice on the rest is shared")]
    pub(crate) const fn advise(
        self,
        mismatch: Mismatch,
        gpu: Capability,
        out: &mut Message,
    ) -> &mut Message {
        match mismatch {
            _ if !matches!(self.dtype, DType::F16 | DType::Bf16) => {
                out.text("rows are written as f16 or bf16")
            }
            Mismatch::DType => {
                out.text("declare a `[[lookup]]` with `dtype = \"").text(self.dtype.name());
                out.text("\"` and `weights = \"").text(self.weights.name());
                if let Some(group) = self.weights.group() {
                    out.text("\"` and `group = \"").text(group.name());
                }
                out.text("\"`")
            }
            _ => mismatch.advise_on_device(gpu, out),
        }
    }
}

/// The parameter of every lookup kernel. It has no padding.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
#[allow(missing_docs)]
pub struct LookupArgs {
    pub weights: u64,
    /// A row's number for each block.
    pub rows: u64,
    pub output: u64,
    pub n: u32,
    pub k: u32,
    /// Whether the weights end with the order of their columns.
    pub is_sorted: u32,
    /// Whether each pair of outputs lies in one aligned word.
    pub stores_pairs: u32,
}

/// A baked kernel that writes rows of packed weights. It takes any n and k.
pub struct LookupKernel {
    code: Code,
    lookup: Lookup,
}

baked_kernel!(LookupKernel, Workload = u64);

impl LookupKernel {
    /// # Safety
    ///
    /// If the code loads, it must touch only what the [`LookupArgs`] of such a lookup describe.
    #[doc(hidden)]
    #[allow(unsafe_code, reason = "a plan trusts what it is given here")]
    pub const unsafe fn from_parts(code: Code, lookup: Lookup) -> Self {
        Self { code, lookup }
    }

    /// The format that it reads.
    pub const fn weights(&self) -> Weights {
        self.lookup.weights
    }

    /// The type that it writes.
    pub const fn dtype(&self) -> DType {
        self.lookup.dtype
    }

    /// Only how it is launched, since there is nothing to rank.
    #[doc(hidden)]
    pub const fn estimate(&self, device: Device, lookup: Lookup) -> Result<Estimate, Mismatch> {
        if self.dtype() as u8 != lookup.dtype as u8 || self.weights().key() != lookup.weights.key()
        {
            Err(Mismatch::DType)
        } else if let Err(mismatch) = self.code.loads_on(&device.hardware, device.driver) {
            Err(mismatch)
        } else {
            let starts_early = self.code.arch.can_start_early() && device.has_dependent_launch();
            Ok(Estimate { starts_early, ..Estimate::NOTHING })
        }
    }
}
