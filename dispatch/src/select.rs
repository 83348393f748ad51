//! Selection: filter on what can run, then rank by the cost model.

use core::fmt;

use crate::cost::estimate;
use crate::device::Label;
use crate::gemm::Signature;
use crate::message::Message;
use crate::{Arch, CudaVersion, DType, Device, Estimate, Gemm, InvalidGemm, Kernel, PtxVersion};

/// Kernels are launched on a one-dimensional grid, since y and z stop at 65535.
const MAX_BLOCKS: u64 = i32::MAX as u64;

/// Why a kernel cannot run a product on a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mismatch {
    /// The product itself is at fault.
    Invalid(InvalidGemm),
    /// It takes inputs of another type.
    DType,
    /// It gives output of another type.
    Output,
    /// It takes another layout.
    Layout,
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
    /// The product has more tiles than a grid has blocks.
    Grid,
}

impl Mismatch {
    /// How many of the filters in [`filter`] the kernel passed.
    const fn progress(self) -> u8 {
        match self {
            Self::Invalid(_) => 0,
            Self::DType => 1,
            Self::Output => 2,
            Self::Layout => 3,
            Self::Arch => 4,
            Self::SharedMemory { .. } => 5,
            Self::Driver { .. } => 6,
            Self::Grid => 7,
        }
    }

    /// Whether this kernel came closer to running than one that failed with `other`.
    const fn is_nearer_than(self, other: Self) -> bool {
        match (self, other) {
            (Self::SharedMemory { needed, .. }, Self::SharedMemory { needed: other, .. }) => {
                needed < other
            }
            (Self::Driver { ptx, .. }, Self::Driver { ptx: other, .. }) => {
                ptx.oldest_driver().is_older_than(other.oldest_driver())
            }
            _ => self.progress() > other.progress(),
        }
    }

    const fn describe(self, out: &mut Message) {
        match self {
            Self::Invalid(invalid) => {
                invalid.describe(out);
                out
            }
            Self::DType => out.text("takes another input type"),
            Self::Output => out.text("gives another output type"),
            Self::Layout => out.text("takes another layout"),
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
            Self::Grid => out.text("needs more than ").number(MAX_BLOCKS).text(" blocks"),
        };
    }
}

impl fmt::Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut message = Message::new();
        self.describe(&mut message);
        f.pad(message.as_str())
    }
}

/// No kernel can run a product on a device. The message says what to change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SelectError {
    gemm: Signature,
    device: Label,
    mismatch: Mismatch,
}

impl SelectError {
    const fn new(device: &Device, gemm: &Gemm, mismatch: Mismatch) -> Self {
        Self { gemm: gemm.signature(), device: device.label(), mismatch }
    }

    /// What stopped the kernel that came closest.
    pub const fn mismatch(&self) -> Mismatch {
        self.mismatch
    }

    const fn message(&self) -> Message {
        let mut message = Message::new();
        let out = &mut message;
        self.gemm.describe(out.text("no kernel fits "));
        self.device.describe(out.text(" on "));
        out.text(": ");
        let Signature { dtype, output, layout, .. } = self.gemm;
        match self.mismatch {
            Mismatch::Invalid(invalid) => invalid.describe(out),
            // Advice to declare what cannot be baked would lead to a second error.
            Mismatch::DType if matches!(dtype, DType::F32) => {
                out.text("there are no kernels for f32 inputs");
            }
            Mismatch::Output if !matches!(output, DType::F32) && output as u8 != dtype as u8 => {
                out.text(dtype.name())
                    .text(" inputs give ")
                    .text(dtype.name())
                    .text(" or f32 output");
            }
            Mismatch::DType => declare(out, "dtype", dtype.name()),
            Mismatch::Output => declare(out, "output", output.name()),
            Mismatch::Layout => declare(out, "layouts", layout.name()),
            Mismatch::Arch => match Arch::newest_for(self.device.capability) {
                Some(arch) if Arch::Sm80.runs_on(self.device.capability) => {
                    declare(out, "arch", arch.name());
                }
                _ => _ = out.text("tilebake's kernels need sm80 or later"),
            },
            Mismatch::SharedMemory { .. } => {
                self.advise(out, "bake a smaller tile or fewer stages")
            }
            Mismatch::Driver { .. } => self.advise(out, "update the driver or bake an older arch"),
            Mismatch::Grid => self.advise(out, "bake a larger tile or split the product"),
        }
        message
    }

    const fn advise(&self, out: &mut Message, advice: &str) {
        self.mismatch.describe(out.text("the nearest "));
        out.text("; ").text(advice);
    }

    /// Stops with the message: in a constant, as a compile error on the caller's line.
    #[doc(hidden)]
    #[track_caller]
    pub const fn panic(&self) -> ! {
        panic!("{}", self.message().as_str())
    }
}

const fn declare(out: &mut Message, key: &str, value: &str) {
    out.text("add \"").text(value).text("\" to `").text(key);
    out.text("` where the kernels are declared");
}

impl fmt::Display for SelectError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.message().as_str())
    }
}

impl core::error::Error for SelectError {}

const fn filter(kernel: &Kernel, device: &Device, gemm: &Gemm) -> Result<(), Mismatch> {
    let (needed, limit) = (kernel.shared_bytes(), device.hardware.shared_bytes_per_block);
    let ptx = kernel.ptx_version();
    if kernel.dtype() as u8 != gemm.dtype() as u8 {
        Err(Mismatch::DType)
    } else if kernel.output() as u8 != gemm.output() as u8 {
        Err(Mismatch::Output)
    } else if kernel.layout() as u8 != gemm.layout() as u8 {
        Err(Mismatch::Layout)
    } else if !kernel.arch().runs_on(device.capability()) {
        Err(Mismatch::Arch)
    } else if needed > limit {
        Err(Mismatch::SharedMemory { needed, limit })
    } else if let Some(found) = device.driver
        && found.is_older_than(ptx.oldest_driver())
    {
        Err(Mismatch::Driver { ptx, found })
    } else if kernel.blocks(gemm) > MAX_BLOCKS {
        Err(Mismatch::Grid)
    } else {
        Ok(())
    }
}

/// The kernel of least modelled time. Of equals, the one for the newer architecture and then the
/// one declared first.
pub const fn select<'a>(
    kernels: &[&'a Kernel],
    device: &Device,
    gemm: &Gemm,
) -> Result<(&'a Kernel, Estimate), SelectError> {
    if let Err(invalid) = gemm.validate() {
        return Err(SelectError::new(device, gemm, Mismatch::Invalid(invalid)));
    }
    let mut best: Option<(&Kernel, Estimate)> = None;
    let mut nearest = Mismatch::DType;
    let mut rest = kernels;
    while let [kernel, others @ ..] = rest {
        rest = others;
        if let Err(mismatch) = filter(kernel, device, gemm) {
            if mismatch.is_nearer_than(nearest) {
                nearest = mismatch;
            }
            continue;
        }
        let cost = estimate(kernel, device, gemm);
        let better = match best {
            None => true,
            Some((leader, lead)) if cost.microseconds() == lead.microseconds() => {
                kernel.arch() as u8 > leader.arch() as u8
            }
            Some((_, lead)) => cost.microseconds() < lead.microseconds(),
        };
        if better {
            best = Some((kernel, cost));
        }
    }
    match best {
        Some(best) => Ok(best),
        None => Err(SelectError::new(device, gemm, nearest)),
    }
}

impl Kernel {
    /// The model's account of this kernel on a product, or the reason that it cannot run it.
    pub const fn estimate(&self, device: Device, gemm: Gemm) -> Result<Estimate, Mismatch> {
        match select(&[self], &device, &gemm) {
            Ok((_, estimate)) => Ok(estimate),
            Err(error) => Err(error.mismatch),
        }
    }
}
