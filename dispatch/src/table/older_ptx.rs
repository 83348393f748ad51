//! sm90's bulk copies, for a compiler from before CUDA 12.7.
//!
//! They are baked as copies to `.shared::cta`, which needs PTX 8.6, because on sm120 a copy to
//! `.shared::cluster` is a call into the driver. An older compiler knows no GPU after Hopper, where the
//! two mean the same for an address in the block's own memory.

use core::fmt;

use crate::hardware::{Arch, CudaVersion, PtxVersion};

const BAKED: PtxVersion = PtxVersion::new(8, 6);
const OLDER: PtxVersion = PtxVersion::new(8, 0);

/// Displays a module as PTX 8.0.
#[derive(Clone, Copy, Debug)]
pub struct OlderPtx<'a> {
    before_version: &'a str,
    after_target: &'a str,
}

impl<'a> OlderPtx<'a> {
    /// Nothing, if `compiler` reads the module as it is or it has no older form.
    pub fn new(ptx: &'a str, compiler: CudaVersion) -> Option<Self> {
        if !compiler.is_older_than(BAKED.oldest_driver()) {
            return None;
        }
        let (before_version, after_target) = split_once(ptx, ".version 8.6\n.target sm_90\n")?;
        Some(Self { before_version, after_target })
    }

    /// The lowest version in which a module that declares `version` can be given to a compiler.
    pub(crate) const fn lowest_version(arch: Arch, version: PtxVersion) -> PtxVersion {
        if matches!((arch, version), (Arch::Sm90, BAKED)) { OLDER } else { version }
    }
}

/// As `str::split_once`, whose faster search would add over a kilobyte to every program.
fn split_once<'a>(text: &'a str, delimiter: &str) -> Option<(&'a str, &'a str)> {
    let start =
        text.as_bytes().windows(delimiter.len()).position(|own| own == delimiter.as_bytes())?;
    Some((text.get(..start)?, text.get(start + delimiter.len()..)?))
}

impl fmt::Display for OlderPtx<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.version {OLDER}\n.target sm_90\n", self.before_version)?;
        let mut rest = self.after_target;
        while let Some((before, after)) = split_once(rest, ".shared::cta.global.") {
            write!(f, "{before}.shared::cluster.global.")?;
            rest = after;
        }
        f.write_str(rest)
    }
}
