//! Takes the place of `alias` where the dynamic loader is not glibc's.

use crate::InstallError;

pub(super) fn install(_symbols: &[(&str, usize)]) -> Result<(), InstallError> {
    Err(InstallError::UnsupportedPlatform)
}
