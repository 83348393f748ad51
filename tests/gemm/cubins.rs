//! Which of a kernel's forms is loaded. The emulator refuses every cubin, each with a status that
//! tells whether a GPU would have.

use cudarc::driver::sys::CUresult::{self, *};
use tilebake::__private::{Aligned, Code, Cubin};
use tilebake::{Arch, Choice, CudaVersion, Device, Error, Image, Kernel, Mismatch};
use tilebake_build::internal::KernelSet;
use tilebake_cli::ops::gemm::{self, Case, Fill};
use tilebake_emulator::Model;

use crate::{emulate, generate, model_for, variants};

const TOOLKIT: CudaVersion = CudaVersion::new(13, 0);

/// The header that ptxas writes for `sm`, by either ABI, under the name of `arch`.
fn cubin(arch: Arch, sm: u8, abi: u8) -> Cubin {
    let mut header = [0; 64];
    header[..9].copy_from_slice(&[0x7f, b'E', b'L', b'F', 2, 1, 1, 0x41, abi]);
    header[18] = 190;
    header[48..50].copy_from_slice(&if abi == 7 { [sm, 5] } else { [4, sm] });
    Cubin { arch, toolkit: TOOLKIT, image: Box::leak(Box::new(Aligned(header))) }
}

fn own_cubin(arch: Arch) -> Cubin {
    cubin(arch, arch.capability().to_string().replace('.', "").parse().unwrap(), 8)
}

fn baked(cubins: &[Cubin], keeps_ptx: bool) -> &'static Kernel {
    let plain = generate("arch = 'sm75'\n[[gemm]]\nlayouts = 'nt'\ntiles = '32x32x32'")[0];
    let (ptx, cubins) = (if keeps_ptx { plain.code().ptx } else { "" }, &*cubins.to_vec().leak());
    // SAFETY: it runs only on the emulator, which checks every access.
    Box::leak(Box::new(unsafe { plain.with_code(Code { ptx, cubins, ..plain.code() }) }))
}

fn fallback(image: Image) -> Option<(Arch, CUresult)> {
    if let Image::Fallback { refused, cause, .. } = image { Some((refused, cause.0)) } else { None }
}

#[test]
fn a_cubin_is_tried_on_just_the_gpus_that_run_it() {
    use Arch::*;
    let later = [(Sm80, Sm86), (Sm80, Sm89), (Sm86, Sm89), (Sm120, Sm121)];
    let kernels = Vec::from_iter(Arch::ALL.iter().map(|&arch| baked(&[own_cubin(arch)], true)));
    for &gpu_arch in Arch::ALL.iter().filter(|&&arch| arch != Sm90a) {
        let (_, gpu) = emulate(&variants::SET, model_for(gpu_arch));
        for (&arch, &kernel) in Arch::ALL.iter().zip(&kernels) {
            let fits =
                arch.capability() == gpu_arch.capability() || later.contains(&(arch, gpu_arch));
            let image = gpu.plan_with(kernel, kernel.product([8; 3])).unwrap().image();
            let expected = fits.then_some((arch, CUDA_ERROR_NOT_SUPPORTED));
            assert_eq!(fallback(image), expected, "{arch} on {gpu_arch}");
            assert!(!image.is_cubin() && (fits || image == Image::Ptx));
        }
    }
}

#[test]
fn a_refused_cubin_gives_way_to_ptx_that_computes() {
    let (_, gpu) = emulate(&variants::SET, Model::Orin);
    let mut not_cuda = cubin(Arch::Sm87, 87, 8);
    not_cuda.image = Box::leak(Box::new(Aligned(
        *[b"\x7fELF".as_slice(), &[0; 60]].concat().first_chunk::<64>().unwrap(),
    )));
    for (cubin, status) in [
        (cubin(Arch::Sm87, 87, 7), CUDA_ERROR_NOT_SUPPORTED),
        (cubin(Arch::Sm87, 80, 7), CUDA_ERROR_NO_BINARY_FOR_GPU),
        (cubin(Arch::Sm87, 90, 8), CUDA_ERROR_NO_BINARY_FOR_GPU),
        (not_cuda, CUDA_ERROR_INVALID_IMAGE),
    ] {
        let kernel = baked(&[cubin], true);
        let gemm = kernel.product([40; 3]);
        let image = gpu.plan_with(kernel, gemm).unwrap().image();
        assert_eq!(fallback(image), Some((Arch::Sm87, status)));
        assert!(image.to_string().starts_with("PTX, as the driver refused the cubin for sm87: "));
        gemm::run(&gpu, kernel, &Case::new("fallback", gemm, Fill::Integers)).unwrap();

        let error = gpu.plan_with(baked(&[cubin], false), gemm).unwrap_err();
        assert!(matches!(error, Error::Cubin { cause, .. } if cause.0 == status), "{error}");
    }
}

#[test]
fn a_cubin_from_a_later_toolkit_is_not_offered_to_the_driver() {
    let (_, gpu) = emulate(&variants::SET, Model::A100);
    for (major, minor, is_tried) in [(12, 9, true), (13, 4, true), (14, 0, false)] {
        let cubin = Cubin { toolkit: CudaVersion::new(major, minor), ..own_cubin(Arch::Sm80) };
        let kernel = baked(&[cubin], true);
        let image = gpu.plan_with(kernel, kernel.product([8; 3])).unwrap().image();
        assert_eq!(image != Image::Ptx, is_tried, "{major}.{minor}");
    }
}

#[test]
fn without_ptx_selection_needs_a_cubin_that_fits() {
    let kernel = baked(&[own_cubin(Arch::Sm80)], false);
    let on = |device| Choice::new(kernel, device, kernel.product([8; 3]));
    assert!(on(Device::L4).is_ok() && on(Device::A100.with_driver(TOOLKIT)).is_ok());

    let error = on(Device::ORIN).unwrap_err();
    assert_eq!(error.mismatch(), Mismatch::NoCubin);
    assert!(error.to_string().ends_with(
        "the nearest has no PTX, and no cubin for this GPU; set `keep_ptx = true`, or add \"sm87\" to \
         `cubins` where the kernels are declared"
    ));
    let error = on(Device::A100.with_driver(CudaVersion::new(12, 9))).unwrap_err().to_string();
    assert!(error.ends_with(
        "the nearest is a cubin from CUDA 13.0, which needs a driver for CUDA 13.0, and this one is for \
         CUDA 12.9; update the driver, or build with an older ptxas or `keep_ptx = true`"
    ), "{error}");
}

#[test]
fn a_cubin_serves_a_driver_that_is_too_old_for_the_ptx() {
    let plain = generate("arch = 'sm120'\n[[gemm]]\nlayouts = 'nt'\ntiles = '32x32x32'")[0];
    let cubins = vec![Cubin { toolkit: CudaVersion::new(12, 9), ..own_cubin(Arch::Sm120) }].leak();
    // SAFETY: it runs only on the emulator, which checks every access.
    let both = Box::leak(Box::new(unsafe { plain.with_code(Code { cubins, ..plain.code() }) }));
    let device = Device::RTX5090.with_driver(CudaVersion::new(12, 4));
    assert!(Choice::new(plain, device, plain.product([8; 3])).is_err());
    assert!(Choice::new(both, device, plain.product([8; 3])).is_ok());
}

#[test]
fn a_manifest_cannot_ask_for_less_than_a_kernel_needs() {
    let check = |keys: &str| {
        let manifest = format!(
            "arch = 'sm80'\n{keys}\n[[gemm]]\nlayouts = 'nt'\ntiles = '128x256x64'\nstages = 3"
        );
        KernelSet::from_toml(&manifest, "m").map(drop).map_err(|error| error.to_string())
    };
    for keys in [
        "cubins = false",
        "cubins = 'SM_87'",
        "cubins = ['sm86']",
        "cubins = true\nkeep_ptx = false",
    ] {
        assert_eq!(check(keys), Ok(()), "{keys}");
    }
    for (keys, message) in [
        ("keep_ptx = false", "m:2:12: without PTX nothing would be baked; add `cubins = true`"),
        ("cubins = false\nkeep_ptx = false", "m:3:12: without PTX nothing would be baked"),
        ("cubins = ['sm80', 'sm75']", "m:2:19: no kernel runs on sm75; add it to `arch`"),
        (
            "cubins = 'sm86'\nkeep_ptx = false",
            "m:2:10: none of these GPUs runs `gemm_sm80_f16_nt_128x256x64_s3`",
        ),
        ("cubins = []", "m:2:10: `cubins` is empty"),
        ("[[spmv]]\ncubins = true", "m:3:1: `cubins` is for the whole manifest"),
    ] {
        let said = check(keys).unwrap_err();
        assert!(said.starts_with(message), "{keys}: {said}");
    }
}
