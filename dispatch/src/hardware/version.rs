//! The versions of GPUs, of CUDA and of PTX.

use core::fmt;

/// A GPU's compute capability, such as 8.6.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Capability(pub(crate) u32);

impl Capability {
    /// The capability `major.minor`.
    pub const fn new(major: u8, minor: u8) -> Self {
        Self(major as u32 * 10 + minor as u32)
    }
}

impl fmt::Display for Capability {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.0 / 10, self.0 % 10)
    }
}

/// The newest CUDA release that a driver supports, such as 12.4.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CudaVersion {
    pub(crate) major: u8,
    pub(crate) minor: u8,
}

impl CudaVersion {
    /// CUDA `major.minor`.
    pub const fn new(major: u8, minor: u8) -> Self {
        Self { major, minor }
    }

    pub(crate) const fn is_older_than(self, other: Self) -> bool {
        self.major < other.major || (self.major == other.major && self.minor < other.minor)
    }
}

impl fmt::Display for CudaVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.major, self.minor)
    }
}

/// A version of the PTX instruction set, such as 7.4.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PtxVersion {
    pub(crate) major: u8,
    pub(crate) minor: u8,
}

impl PtxVersion {
    /// PTX ISA `major.minor`.
    pub const fn new(major: u8, minor: u8) -> Self {
        Self { major, minor }
    }

    /// The oldest driver that compiles this version (PTX ISA, "Release Notes").
    #[doc(hidden)]
    pub const fn oldest_driver(self) -> CudaVersion {
        match (self.major, self.minor) {
            (6, 0..=2) => CudaVersion::new(9, self.minor),
            (6, minor) => CudaVersion::new(10, minor - 3),
            // CUDA 12.6 brought no new PTX.
            (8, 6..=8) => CudaVersion::new(12, self.minor + 1),
            (major, minor) => CudaVersion::new(major.saturating_add(4), minor),
        }
    }
}

impl fmt::Display for PtxVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.major, self.minor)
    }
}
