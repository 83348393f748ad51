//! A baked attention kernel.

use super::{Attention, AttentionAlgorithm, Blocking, Variant, cost};
use crate::compare::max;
use crate::estimate::Estimate;
use crate::hardware::{Capability, Device};
use crate::message::Message;
use crate::mismatch::{Mismatch, declare};
use crate::table::{Code, KernelTable, baked_kernel};

/// A baked kernel of an [`Attention`]. It runs any batch.
pub struct AttentionKernel {
    code: Code,
    variant: Variant,
    blocking: Blocking,
}

// A workload is an `Attention::class`.
baked_kernel!(AttentionKernel, Workload = u64);

impl AttentionKernel {
    /// The addresses of Q, K, V and the output are multiples of this, and so are their strides.
    pub const ALIGNMENT_BYTES: usize = 16;

    /// # Safety
    ///
    /// If the code loads, it must touch only the operands that this variant and blocking describe.
    #[doc(hidden)]
    #[allow(unsafe_code, reason = "a plan trusts what it is given here")]
    pub const unsafe fn from_parts(code: Code, variant: Variant, blocking: Blocking) -> Self {
        Self { code, variant, blocking }
    }

    /// What it computes, with no sizes.
    pub const fn attention(&self) -> Attention {
        Attention::from_variant(self.variant)
    }

    /// How it divides the work among warps.
    pub const fn algorithm(&self) -> AttentionAlgorithm {
        self.blocking.algorithm
    }

    #[doc(hidden)]
    pub const fn variant(&self) -> Variant {
        self.variant
    }

    #[doc(hidden)]
    pub const fn blocking(&self) -> Blocking {
        self.blocking
    }

    /// Whether a launch may need tensor maps.
    #[doc(hidden)]
    pub const fn uses_tma(&self) -> bool {
        self.blocking.box_keys(&self.variant).is_some()
    }

    /// One query on one key, which it takes on any GPU that can load it.
    #[doc(hidden)]
    pub const fn smallest_attention(&self) -> Attention {
        let attention = self.attention().with_batch(1, 1).with_max_keys(1);
        if attention.is_paged() { attention.with_pages(1) } else { attention }
    }

    /// The model's account of it on an attention, or the reason that it cannot run that.
    pub const fn estimate(
        &self,
        device: Device,
        attention: &Attention,
    ) -> Result<Estimate, Mismatch> {
        let wanted = attention.variant();
        let strides = attention.cache_strides();
        let spacings =
            attention.q_pitch() | attention.out_pitch() | strides.page | strides.key | strides.head;
        if let Err(invalid) = attention.validate() {
            Err(Mismatch::InvalidAttention(invalid))
        } else if !self.variant.is(&Variant { dtype: self.variant.dtype, ..wanted }) {
            Err(Mismatch::Attention)
        } else if !self.variant.is(&wanted) {
            Err(Mismatch::DType)
        } else if !spacings.is_multiple_of(Self::ALIGNMENT_BYTES / wanted.dtype.bytes()) {
            Err(Mismatch::Layout)
        } else if let Err(mismatch) = self.code.loads_on(&device.hardware, device.driver) {
            Err(mismatch)
        } else {
            let starts_early = self.code.arch.can_start_early() && device.has_dependent_launch();
            cost::estimate(self, &device.hardware, attention, starts_early)
        }
    }
}

impl KernelTable<AttentionKernel> {
    /// The workspace that serves all of them, unless a split is forced.
    pub const fn workspace_bytes(&self, device: &Device) -> u64 {
        let mut bytes = 0;
        const_for!(kernel, self.kernels, {
            bytes = max(bytes, kernel.most_workspace_bytes(&device.hardware));
        });
        bytes
    }
}

impl Variant {
    /// What to do about an attention that no kernel can run.
    #[allow(clippy::wildcard_enum_match_arm, reason = "the advice on the rest is shared")]
    pub(crate) const fn advise<'a>(
        &self,
        mismatch: Mismatch,
        capability: Capability,
        out: &'a mut Message,
    ) -> &'a mut Message {
        let advice = match mismatch {
            Mismatch::InvalidAttention(invalid) => return invalid.describe(out),
            Mismatch::DType if self.dtype.bytes() == 2 => {
                return declare(out, "dtype", self.dtype.name());
            }
            Mismatch::DType => "a GPU has attention in f16 and bf16",
            Mismatch::Attention => "declare an `[[attention]]` with these keys and a GPU's `arch`",
            Mismatch::Layout => "on a GPU its pitches and strides must be multiples of 8 elements",
            Mismatch::Split => {
                "only the decode algorithm splits the keys, and for up to 32768 tiles; leave out `with_split`"
            }
            Mismatch::Grid => {
                "it needs more blocks than a grid has; run the batch in several calls"
            }
            Mismatch::Arch if !crate::Arch::Sm80.runs_on(capability) => {
                "attention needs sm80 or later"
            }
            _ => return mismatch.advise_on_device(capability, out),
        };
        out.text(advice)
    }
}
