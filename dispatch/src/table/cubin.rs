//! Machine code that was assembled in the build, and the GPUs and drivers that take it.

use crate::hardware::{Arch, Capability, CudaVersion};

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
