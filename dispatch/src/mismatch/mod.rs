//! Why a kernel cannot run a product.

mod invalid;

pub use self::invalid::InvalidGemm;
use crate::attention::InvalidAttention;
use crate::estimate::MAX_COUNT;
use crate::hardware::{Arch, Capability, CudaVersion, PtxVersion};
use crate::message::{Message, display_as_described};
use crate::transform::InvalidTransform;

/// Why a kernel cannot run a product on a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mismatch {
    /// The product itself is at fault.
    Invalid(InvalidGemm),
    /// The transform itself is at fault.
    InvalidTransform(InvalidTransform),
    /// The attention itself is at fault.
    InvalidAttention(InvalidAttention),
    /// It is for an attention with other heads, pages or masks.
    Attention,
    /// The transform's length was never given.
    NoLength,
    /// It is for another transform.
    Expression,
    /// It takes inputs of another type.
    DType,
    /// It takes weights of another format.
    Weights,
    /// It gives output of another type.
    Output,
    /// It takes another layout.
    Layout,
    /// It applies other scales.
    Scaling,
    /// It applies another epilogue.
    Epilogue,
    /// It writes the rows of D through a table and the product does not, or the reverse.
    IndexedRows,
    /// It takes another number of groups.
    Groups,
    /// It gives up precision that the product does not allow it to, or has another math than the
    /// product requires.
    Math,
    /// It has another algorithm, or other lanes, than were asked for.
    Algorithm,
    /// The device does not run its architecture's PTX.
    Arch,
    /// The device has too little shared memory.
    #[non_exhaustive]
    SharedMemory {
        /// The bytes that a block needs.
        needed: u32,
        /// The bytes that the device allows.
        limit: u32,
    },
    /// The driver is older than the PTX.
    #[non_exhaustive]
    Driver {
        /// The version that the kernel declares.
        ptx: PtxVersion,
        /// The driver's version.
        found: CudaVersion,
    },
    /// It was baked without PTX, and none of its cubins is for this GPU.
    NoCubin,
    /// It was baked without PTX, and the driver is older than its cubin.
    #[non_exhaustive]
    Toolkit {
        /// The release of the ptxas that made the cubin.
        toolkit: CudaVersion,
        /// The driver's version.
        found: CudaVersion,
    },
    /// It was baked for other shapes.
    Shape,
    /// Its sums would not have the same bits at every m.
    BatchInvariance,
    /// The product has more tiles than a grid has blocks.
    Grid,
    /// It cannot split K as the product demands.
    Split,
    /// The split that the product demands takes more workspace than it allows.
    #[non_exhaustive]
    Workspace {
        /// The bytes that the split needs.
        needed: u64,
        /// The bytes that the product allows.
        limit: u64,
    },
}

impl Mismatch {
    /// How close the kernel came to running.
    const fn progress(self) -> u8 {
        match self {
            Self::InvalidAttention(_) | Self::Attention => 0,
            Self::Invalid(_) | Self::InvalidTransform(_) | Self::NoLength | Self::Expression => 0,
            Self::DType => 1,
            Self::Weights => 2,
            Self::Output => 3,
            Self::Layout => 4,
            Self::Scaling => 5,
            Self::Epilogue => 6,
            Self::IndexedRows | Self::Groups => 7,
            Self::Math | Self::Algorithm => 8,
            Self::Arch => 9,
            Self::SharedMemory { .. } => 10,
            Self::NoCubin => 11,
            Self::Driver { .. } | Self::Toolkit { .. } => 12,
            Self::BatchInvariance => 13,
            Self::Shape => 14,
            Self::Grid => 15,
            Self::Split => 16,
            Self::Workspace { .. } => 17,
        }
    }

    /// Whether this kernel came closer to running than one that failed with `other`.
    pub(crate) const fn is_nearer_than(self, other: Self) -> bool {
        match (self, other) {
            (Self::SharedMemory { needed, .. }, Self::SharedMemory { needed: other, .. }) => {
                needed < other
            }
            (Self::Driver { ptx, .. }, Self::Driver { ptx: other, .. }) => {
                ptx.oldest_driver().is_older_than(other.oldest_driver())
            }
            (Self::Workspace { needed, .. }, Self::Workspace { needed: other, .. }) => {
                needed < other
            }
            _ => self.progress() > other.progress(),
        }
    }

    #[allow(clippy::wildcard_enum_match_arm, reason = "the rest are a kernel's")]
    pub(crate) const fn describe(self, out: &mut Message) -> &mut Message {
        match self {
            Self::Invalid(invalid) => invalid.describe(out),
            Self::InvalidTransform(invalid) => invalid.describe(out),
            Self::InvalidAttention(invalid) => invalid.describe(out),
            Self::NoLength => InvalidTransform::NoLength.describe(out),
            _ => self.describe_kernel(out),
        }
    }

    /// What is wrong with the kernel. An operation describes its own invalid problems, so that no other
    /// operation links the words for them.
    const fn describe_kernel(self, out: &mut Message) -> &mut Message {
        match self {
            Self::Invalid(_)
            | Self::InvalidTransform(_)
            | Self::InvalidAttention(_)
            | Self::NoLength => out,
            Self::Attention => out.text("is for another attention"),
            Self::Expression => out.text("is for another transform"),
            Self::Algorithm => out.text("has another algorithm"),
            Self::DType => out.text("takes another input type"),
            Self::Weights => out.text("takes weights of another format"),
            Self::Output => out.text("gives another output type"),
            Self::Layout => out.text("takes another layout"),
            Self::Scaling => out.text("applies other scales"),
            Self::Epilogue => out.text("applies another epilogue"),
            Self::IndexedRows => out.text("places the rows of D in another way"),
            Self::Groups => out.text("takes another number of groups"),
            Self::Math => out.text("has another math than was allowed or required"),
            Self::Shape => out.text("was baked for other shapes"),
            Self::BatchInvariance => out.text("sums in another order than it would at other m"),
            Self::Split => out.text("cannot split K so"),
            Self::Arch => out.text("is for an architecture that this GPU does not run"),
            Self::SharedMemory { needed, limit } => {
                out.text("needs ").number(needed as u64).text(" bytes of shared memory, ");
                out.text("and the GPU allows ").number(limit as u64)
            }
            Self::Driver { ptx, found } => {
                let needed = ptx.oldest_driver();
                out.text("is PTX ").version(ptx.major, ptx.minor);
                out.text(", which needs a driver for CUDA ").version(needed.major, needed.minor);
                out.text(", and this one is for CUDA ").version(found.major, found.minor)
            }
            Self::NoCubin => out.text("has no PTX, and no cubin for this GPU"),
            Self::Toolkit { toolkit, found } => {
                out.text("is a cubin from CUDA ").version(toolkit.major, toolkit.minor);
                out.text(", which needs a driver for CUDA ").version(toolkit.major, 0);
                out.text(", and this one is for CUDA ").version(found.major, found.minor)
            }
            Self::Workspace { needed, limit } => {
                out.text("needs ").number(needed).text(" bytes of workspace for that split, ");
                out.text("and the limit is ").number(limit)
            }
            Self::Grid => out.text("needs more than ").number(MAX_COUNT).text(" blocks"),
        }
    }

    /// Says what stopped the nearest kernel, and then what to do.
    pub(crate) const fn advise<'a>(self, out: &'a mut Message, advice: &str) -> &'a mut Message {
        self.describe_kernel(out.text("the nearest ")).text("; ").text(advice)
    }

    /// For a mismatch that is not the problem's, but the GPU's or the driver's.
    #[allow(clippy::wildcard_enum_match_arm, reason = "each operation has advised on the rest")]
    pub(crate) const fn advise_on_device(
        self,
        capability: Capability,
        out: &mut Message,
    ) -> &mut Message {
        match self {
            _ if !Arch::Sm75.runs_on(capability) => {
                out.text("tilebake's kernels need sm75 or later")
            }
            Mismatch::Arch => declare(out, "arch", Arch::newest_for(capability).name()),
            Mismatch::NoCubin => {
                let arch = Arch::newest_for(capability);
                self.advise(out, "set `keep_ptx = true`");
                if arch.executes_on(capability) {
                    declare(out.text(", or "), "cubins", arch.name());
                }
                out
            }
            Mismatch::Toolkit { .. } => self.advise(
                out,
                "update the driver, or build with an older ptxas or `keep_ptx = true`",
            ),
            _ => self.advise(out, "update the driver or bake an older arch"),
        }
    }
}

/// Advises adding a value to a key of the manifest.
pub(crate) const fn declare<'a>(out: &'a mut Message, key: &str, value: &str) -> &'a mut Message {
    out.text("add \"").text(value).text("\" to `").text(key);
    out.text("` where the kernels are declared")
}

display_as_described!(Mismatch);
