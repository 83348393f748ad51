//! What every kind of kernel has: a module, and what it asks of a GPU.

use super::older_ptx::OlderPtx;
use crate::hardware::{Arch, Capability, CudaVersion, Hardware, PtxVersion};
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
    /// A module with nothing in it, for a kernel that is ranked but never loaded.
    pub const fn empty(arch: Arch) -> Self {
        let ptx_version = arch.oldest_ptx();
        Self { name: "", ptx: "\0", ptx_version, cubins: &[], arch, threads: 32, shared_bytes: 0 }
    }

    /// Whether a GPU and its driver, if that is known, can load it in one form or another.
    #[inline(always)]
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
        let mismatch = match driver {
            _ if self.ptx.is_empty() => Mismatch::NoCubin,
            Some(found) if found.is_older_than(ptx.oldest_driver()) => {
                Mismatch::Driver { ptx, found }
            }
            _ => return Ok(()),
        };
        Self::any_fits(self.cubins, gpu, driver, mismatch)
    }

    /// `mismatch` is what keeps the PTX from loading.
    #[inline(never)]
    const fn any_fits(
        cubins: &[Cubin],
        gpu: &Hardware,
        driver: Option<CudaVersion>,
        mut mismatch: Mismatch,
    ) -> Result<(), Mismatch> {
        const_for!(cubin, cubins, {
            if cubin.fits(gpu.capability, driver) {
                return Ok(());
            } else if let (Mismatch::NoCubin, Some(found)) = (mismatch, driver)
                && cubin.fits(gpu.capability, None)
            {
                mismatch = Mismatch::Toolkit { toolkit: cubin.toolkit, found };
            }
        });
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
            getters! {
                /// The name of its entry point, which is unique in its set.
                fn name -> &'static str = code.name;
                /// The PTX version that the module declares: the lowest that has all of its instructions.
                fn ptx_version -> $crate::PtxVersion = code.ptx_version;
                /// The architecture that it was baked for.
                fn arch -> $crate::Arch = code.arch;
                /// The threads of one block.
                fn threads -> u32 = code.threads;
                /// The shared memory of one block.
                fn shared_bytes -> u32 = code.shared_bytes;
                #[doc(hidden)]
                fn code -> $crate::table::Code = code;
            }

            /// The text of its module. It is empty if the manifest has `keep_ptx = false`.
            pub const fn ptx(&self) -> &'static str {
                self.code.ptx.split_at(self.code.ptx.len().saturating_sub(1)).0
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

/// The driver reads an ELF image's fields in place.
#[repr(C, align(8))]
pub struct Aligned<T: ?Sized>(pub T);

/// What ptxas made of one module.
#[derive(Clone, Copy)]
pub struct Cubin {
    /// The target that it was assembled for, which may be later than that of its PTX.
    pub arch: Arch,
    /// The release of ptxas.
    pub toolkit: CudaVersion,
    /// A whole ELF file.
    pub image: &'static Aligned<[u8]>,
}

impl Cubin {
    /// Whether a GPU and its driver, if that is known, can load it.
    pub const fn fits(&self, gpu: Capability, driver: Option<CudaVersion>) -> bool {
        self.arch.executes_on(gpu)
            && !matches!(driver, Some(found) if found.is_older_than(self.oldest_driver()))
    }

    /// Any driver of the toolkit's major version will do (CUDA best practices guide, "CUDA
    /// Compatibility Across Minor Releases").
    pub(crate) const fn oldest_driver(&self) -> CudaVersion {
        CudaVersion::new(self.toolkit.major, 0)
    }
}

impl Arch {
    /// Whether a GPU runs this architecture's machine code: the later ones of its major version do,
    /// but a Jetson shares code with no other GPU (CUDA programming guide, "Binary Compatibility").
    pub(crate) const fn executes_on(self, gpu: Capability) -> bool {
        let own = self.capability();
        own.0 == gpu.0
            || (self.runs_on(gpu) && own.0 / 10 == gpu.0 / 10 && !is_jetson(own) && !is_jetson(gpu))
    }
}

/// Xavier, Orin, and Thor under both of its numbers.
const fn is_jetson(gpu: Capability) -> bool {
    matches!(gpu.0, 72 | 87 | 101 | 110)
}
