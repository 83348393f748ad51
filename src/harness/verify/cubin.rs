//! The trial of a kernel as machine code, which is how `cubins` in a manifest ships it.

use std::fs;

use anyhow::{Context, Result, bail};
use cudarc::driver::sys::CUresult;
use tilebake::__private::{Aligned, Cubin};
use tilebake::{Arch, Device, Error, Gpu};
use tilebake_build::internal::Ptxas;

use super::AnyKernel;
use crate::target::Target;

/// The trial cannot be made on this machine, which is no fault of the kernel's.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unavailable(String);

/// Runs `checks` on a copy of the kernel that has no PTX to fall back on.
pub fn run(
    kernel: &dyn AnyKernel,
    target: &Target,
    gpu: &Gpu,
    checks: impl FnOnce(&'static dyn AnyKernel) -> Result<()>,
) -> Result<()> {
    let ptxas = Ptxas::find().map_err(|error| Unavailable(error.to_string()))?;
    let cubins = vec![assemble(&ptxas, kernel, gpu.device())?].leak();
    // SAFETY: the cubin was assembled from the kernel's own PTX.
    let outcome = checks(unsafe { kernel.with_only(cubins) });
    if !target.is_emulated() {
        return outcome;
    }
    // The emulator has this status only for a cubin that a GPU would take.
    match outcome.as_ref().map_err(anyhow::Error::downcast_ref) {
        Err(Some(Error::Cubin { cause, .. })) if cause.0 == CUresult::CUDA_ERROR_NOT_SUPPORTED => {
            Ok(())
        }
        Err(_) => outcome,
        Ok(()) => bail!("the emulator passed a kernel that it cannot have run"),
    }
}

/// The kernel's machine code for this very GPU, which this process keeps for good.
pub fn assemble(ptxas: &Ptxas, kernel: &dyn AnyKernel, device: Device) -> Result<Cubin> {
    let kernel = kernel.facts();
    let (capability, driver) = (device.capability(), device.driver());
    let mut archs = [kernel.arch].into_iter().chain(Arch::ALL.iter().copied());
    let arch = archs.find(|arch| arch.capability() == capability);
    let arch = arch.ok_or_else(|| Unavailable(format!("no arch has capability {capability}")))?;

    let folder = tempfile::tempdir().context("cannot make a folder for ptxas")?;
    let [ptx, cubin] = ["ptx", "cubin"].map(|kind| format!("{}.{kind}", kernel.name));
    fs::write(folder.path().join(&ptx), kernel.ptx)?;
    ptxas.run(folder.path(), &ptx, arch, &cubin)?;
    let cubin = Cubin {
        arch,
        toolkit: ptxas.release(),
        image: aligned(&fs::read(folder.path().join(cubin))?),
    };
    if !cubin.fits(capability, driver) {
        bail!(Unavailable(format!("ptxas {} is too new for this driver", cubin.toolkit)));
    }
    Ok(cubin)
}

fn aligned(bytes: &[u8]) -> &'static Aligned<[u8]> {
    let words = vec![0u64; bytes.len().div_ceil(8)].leak();
    let own = std::ptr::slice_from_raw_parts_mut(words.as_mut_ptr().cast::<u8>(), bytes.len());
    // SAFETY: the words are ours for good, are aligned as the wrapper is, and cover the bytes with its
    // padding. `repr(C)` puts its one field at its start.
    let image = unsafe { &mut *(own as *mut Aligned<[u8]>) };
    image.0.copy_from_slice(bytes);
    image
}
