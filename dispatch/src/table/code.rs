//! What every kind of kernel has: a module, and what it asks of a GPU.

use super::cubin::Cubin;
use super::older_ptx::OlderPtx;
use crate::hardware::{Arch, CudaVersion, Hardware, PtxVersion};
use crate::mismatch::Mismatch;

/// One module with one entry point.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub struct Code {
    pub name: &'static str,
    /// Ends with a NUL, so that the driver reads it in place. Empty if only cubins were baked.
    pub ptx: &'static str,
    pub ptx_version: PtxVersion,
    /// The latest target first.
    pub cubins: &'static [Cubin],
    pub arch: Arch,
    pub threads: u32,
    pub shared_bytes: u32,
}

impl Code {
    /// Whether a GPU and its driver, if that is known, can load it in one form or another.
    #[inline]
    pub(crate) const fn loads_on(
        &self,
        gpu: &Hardware,
        driver: Option<CudaVersion>,
    ) -> Result<(), Mismatch> {
        let (needed, limit) = (self.shared_bytes, gpu.shared_bytes_per_block);
        if !self.arch.runs_on(gpu.capability) {
            return Err(Mismatch::Arch);
        } else if needed > limit {
            return Err(Mismatch::SharedMemory { needed, limit });
        }
        let ptx = OlderPtx::lowest_version(self.arch, self.ptx_version);
        let mut mismatch = match driver {
            _ if self.ptx.is_empty() => Mismatch::NoCubin,
            Some(found) if found.is_older_than(ptx.oldest_driver()) => {
                Mismatch::Driver { ptx, found }
            }
            _ => return Ok(()),
        };
        let mut rest = self.cubins;
        while let [cubin, others @ ..] = rest {
            if cubin.fits(gpu.capability, driver) {
                return Ok(());
            } else if let (Mismatch::NoCubin, Some(found)) = (mismatch, driver)
                && cubin.fits(gpu.capability, None)
            {
                mismatch = Mismatch::Toolkit { toolkit: cubin.toolkit, found };
            }
            rest = others;
        }
        Err(mismatch)
    }
}

/// Makes a struct with a `code` field a [`BakedKernel`](super::BakedKernel), with the accessors that
/// all kernels have. They are no methods of the trait, since a `const fn` could not call those.
macro_rules! baked_kernel {
    ($kernel:ident, Workload = $workload:ty) => {
        impl $crate::table::BakedKernel for $kernel {
            type Workload = $workload;

            fn code(&self) -> $crate::table::Code {
                self.code
            }
        }

        impl $kernel {
            /// The name of its entry point, which is unique in its set.
            pub const fn name(&self) -> &'static str {
                self.code.name
            }

            /// The text of its module. It is empty if the manifest has `keep_ptx = false`.
            pub const fn ptx(&self) -> &'static str {
                self.code.ptx.split_at(self.code.ptx.len().saturating_sub(1)).0
            }

            /// The PTX version that the module declares: the lowest that has all of its instructions.
            pub const fn ptx_version(&self) -> $crate::PtxVersion {
                self.code.ptx_version
            }

            /// The architecture that it was baked for.
            pub const fn arch(&self) -> $crate::Arch {
                self.code.arch
            }

            /// The threads of one block.
            pub const fn threads(&self) -> u32 {
                self.code.threads
            }

            /// The shared memory of one block.
            pub const fn shared_bytes(&self) -> u32 {
                self.code.shared_bytes
            }

            #[doc(hidden)]
            pub const fn code(&self) -> $crate::table::Code {
                self.code
            }

            /// # Safety
            ///
            /// If `code` loads, it must touch only the memory that this kernel may.
            #[doc(hidden)]
            #[allow(unsafe_code, reason = "a plan trusts what it is given here")]
            pub const unsafe fn with_code(&self, code: $crate::table::Code) -> Self {
                Self { code, ..*self }
            }
        }

        impl core::fmt::Debug for $kernel {
            fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
                f.debug_tuple(stringify!($kernel)).field(&self.name()).finish()
            }
        }
    };
}

pub(crate) use baked_kernel;
