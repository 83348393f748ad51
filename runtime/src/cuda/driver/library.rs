//! Finding the driver without a panic, and asking it about a GPU.

use std::ffi::{CStr, c_int, c_void};
use std::marker::PhantomData;
use std::sync::atomic::{AtomicPtr, Ordering};
use std::sync::{Arc, OnceLock};
use std::{fmt, mem, ptr};

use cudarc::driver::CudaContext;
use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUresult};
use libloading::Library;
use tilebake_dispatch::internal::Hardware;

use crate::cuda::error::Doing;
use crate::{Capability, CudaVersion, Device, Error};

/// The oldest driver that has every function that cudarc and this crate call.
const OLDEST_DRIVER: CudaVersion = CudaVersion::new(11, 4);

/// In the order that cudarc tries them, so that both find the same library.
const LIBRARY_NAMES: &[&str] =
    if cfg!(windows) { &["nvcuda.dll"] } else { &["libcuda.so", "libcuda.so.1"] };

/// The primary context of GPU number `ordinal`.
///
/// It is cudarc's `CudaContext::new`, except that a missing or old driver is an error and not a
/// panic.
///
/// # Errors
///
/// [`Error::NoDriver`], [`Error::OldDriver`] or [`Error::NoDevice`]; see [`Error::is_no_driver`].
pub fn context(ordinal: usize) -> Result<Arc<CudaContext>, Error> {
    probe()?;
    let count = match CudaContext::device_count() {
        Err(error) if error.0 == CUresult::CUDA_ERROR_NO_DEVICE => 0,
        count => count.doing("start the driver")? as usize,
    };
    if ordinal >= count {
        return Err(Error::NoDevice { ordinal, count });
    }
    CudaContext::new(ordinal).doing("create a context")
}

pub(crate) fn make_current(context: &CudaContext) -> Result<(), Error> {
    context.bind_to_thread().doing("make the context current")
}

/// Checks that there is a usable driver, before cudarc looks for one and panics.
fn probe() -> Result<&'static Library, Error> {
    // A driver that was found stays loaded. A failure is not kept: the emulator may yet be installed.
    static FOUND: OnceLock<Library> = OnceLock::new();
    if let Some(library) = FOUND.get() {
        return Ok(library);
    }
    let library = open_library()?;
    let address = address_of(&library, c"cuDriverGetVersion")?;
    // SAFETY: this is the function's signature in every version of the driver API.
    let get_version: unsafe extern "C" fn(*mut c_int) -> c_int = unsafe { mem::transmute(address) };
    let mut version = 0;
    // SAFETY: the pointer is to a live integer, and the call needs no initialisation before it.
    let status = unsafe { get_version(&raw mut version) };
    if status == CUresult::CUDA_ERROR_STUB_LIBRARY as c_int {
        return Err(no_driver(format_args!(
            "the library that was found is the CUDA toolkit's stub"
        )));
    }
    if status != 0 || version == 0 {
        return Err(no_driver(format_args!("it does not report its version (status {status})")));
    }
    check_version(version)?;
    Ok(FOUND.get_or_init(|| library))
}

/// A function that cudarc's bindings lack when another crate pins them to CUDA 11.
pub(crate) struct Symbol<F> {
    name: &'static CStr,
    /// Null until it has been looked up.
    address: AtomicPtr<c_void>,
    signature: PhantomData<F>,
}

impl<F: Copy> Symbol<F> {
    /// # Safety
    ///
    /// `F` is the function's signature.
    pub(crate) const unsafe fn new(name: &'static CStr) -> Self {
        assert!(size_of::<F>() == size_of::<*mut c_void>());
        Self { name, address: AtomicPtr::new(ptr::null_mut()), signature: PhantomData }
    }

    pub(crate) fn get(&self) -> Result<F, Error> {
        let address = look_up_once(self.name, &self.address)?;
        // SAFETY: whoever made it vouched for the type, and the library is never unloaded.
        Ok(unsafe { mem::transmute_copy(&address) })
    }
}

#[inline(never)]
fn look_up_once(name: &CStr, cache: &AtomicPtr<c_void>) -> Result<*mut c_void, Error> {
    let mut address = cache.load(Ordering::Acquire);
    if address.is_null() {
        address = address_of(probe()?, name)?;
        cache.store(address, Ordering::Release);
    }
    Ok(address)
}

#[inline(never)]
fn address_of(library: &Library, name: &CStr) -> Result<*mut c_void, Error> {
    // SAFETY: a symbol is an address, and this one is not followed.
    match unsafe { library.get::<*mut c_void>(name) } {
        Ok(address) if !address.is_null() => Ok(*address),
        _ => Err(no_driver(format_args!(
            "the library that was found has no `{}`",
            name.to_string_lossy()
        ))),
    }
}

#[inline(never)]
fn no_driver(cause: fmt::Arguments<'_>) -> Error {
    Error::NoDriver { cause: fmt::format(cause) }
}

fn open_library() -> Result<Library, Error> {
    let mut cause = String::new();
    for name in LIBRARY_NAMES {
        // SAFETY: loading runs the library's initialisers, and the driver's ask nothing of us.
        match unsafe { Library::new(*name) } {
            Ok(library) => return Ok(library),
            Err(error) => {
                cause = match std::error::Error::source(&error) {
                    Some(source) => format!("{source}"),
                    None => format!("{error}"),
                };
            }
        }
    }
    Err(Error::NoDriver { cause })
}

/// Reads the driver's encoding, in which 12040 is CUDA 12.4.
fn check_version(encoded: c_int) -> Result<CudaVersion, Error> {
    let found = CudaVersion::new((encoded / 1000) as u8, (encoded % 1000 / 10) as u8);
    if found < OLDEST_DRIVER {
        return Err(Error::OldDriver { found, needed: OLDEST_DRIVER });
    }
    Ok(found)
}

fn version(_: &CudaContext) -> Result<CudaVersion, Error> {
    let mut version = 0;
    // SAFETY: the pointer is to a live integer, and the context shows that a driver is loaded.
    unsafe { sys::cuDriverGetVersion(&raw mut version) }
        .result()
        .doing("read the driver's version")?;
    check_version(version)
}

/// A number that no other context of the process has had or will have, if the driver has such.
pub(super) fn context_id(context: &CudaContext) -> Result<Option<u64>, Error> {
    type GetId = unsafe extern "C" fn(sys::CUcontext, *mut u64) -> CUresult;
    // SAFETY: that is its signature.
    static GET_ID: Symbol<GetId> = unsafe { Symbol::new(c"cuCtxGetId") };
    if version(context)? < CudaVersion::new(12, 0) {
        return Ok(None);
    }
    let mut id = 0;
    // SAFETY: the context is alive, and the output is a live number.
    let status = unsafe { GET_ID.get()?(context.cu_ctx(), &raw mut id) };
    status.result().doing("identify the context").map(|()| Some(id))
}

/// A context's GPU and driver, as selection sees them.
///
/// # Errors
///
/// If the driver is too old, or does not answer.
pub fn describe(context: &CudaContext) -> Result<Device, Error> {
    let driver = version(context)?;
    let get = |attribute| {
        context.attribute(attribute).map(|value| value.max(0) as u32).doing("describe the GPU")
    };
    let memory_khz = u64::from(get(Attribute::CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE)?);
    let bus_bytes = u64::from(get(Attribute::CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH)?) / 8;
    let hardware = Hardware {
        capability: Capability::new(
            get(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)? as u8,
            get(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)? as u8,
        ),
        sms: get(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
        shared_bytes_per_block: get(
            Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN,
        )?,
        shared_bytes_per_sm: get(
            Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR,
        )?,
        threads_per_sm: get(Attribute::CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR)?,
        l2_bytes: get(Attribute::CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)?,
        clock_mhz: get(Attribute::CU_DEVICE_ATTRIBUTE_CLOCK_RATE)? / 1000,
        // Data moves on both edges of the clock.
        dram_gb_per_s: (2 * memory_khz * bus_bytes / 1_000_000) as u32,
    };
    let is_integrated = get(Attribute::CU_DEVICE_ATTRIBUTE_INTEGRATED)? != 0;
    let hardware = if is_integrated { hardware.with_described_bandwidth() } else { hardware };
    Ok(Device::from_hardware(hardware).with_driver(driver))
}
