//! Loading each kernel once for each context.

use std::ffi::{CStr, CString, c_void};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::{fmt, ptr};

use cudarc::driver::sys::{self, CUfunction_attribute, CUjit_option};
use cudarc::driver::{CudaContext, DriverError};
use tilebake_dispatch::internal::{Code, OlderPtx};

use super::library;
use crate::cuda::error::{Doing, Status};
use crate::{Arch, CudaVersion, Error};

const JIT_LOG_BYTES: usize = 8192;

/// A kernel's entry point, valid for as long as its context.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Function {
    pub(crate) handle: sys::CUfunction,
    pub(crate) image: Image,
}

// SAFETY: it is a handle that is never dereferenced, and the driver takes it from any thread.
unsafe impl Send for Function {}
// SAFETY: as above; nothing changes the function after it is loaded.
unsafe impl Sync for Function {}

/// One kernel on one context. Its own lock lets different kernels compile at the same time.
type Slot = Arc<Mutex<Option<Function>>>;

/// A module that has been asked for on one of the driver's contexts.
struct Loaded {
    owner: Owner,
    code: Code,
    slot: Slot,
}

enum Owner {
    /// A GPU's primary context. Any number of `CudaContext` handles and other libraries share it, so
    /// it can outlive every handle that we have seen. Once all have let go it starts another life, at
    /// the same address and with no modules.
    Primary { ordinal: usize, life: Life },
    /// Any other ends with its one handle.
    Handle(Weak<CudaContext>),
}

enum Life {
    /// The driver's number for it.
    Numbered(u64),
    /// Before CUDA 12 nothing tells one life from the next, so this handle keeps it from ending.
    Kept { _handle: Arc<CudaContext> },
}

/// A module is loaded once in the life of its context, and the driver unloads it when that ends. So
/// no launch in flight, and no captured graph, can outlive its code.
static LOADED: Mutex<Vec<Loaded>> = Mutex::new(Vec::new());

/// The function of `code` on `context`, loaded now if this is its first use there.
pub(crate) fn function(context: &Arc<CudaContext>, code: Code) -> Result<Function, Error> {
    let slot = slot(context, &code)?;
    let mut function = slot.lock().unwrap_or_else(PoisonError::into_inner);
    match *function {
        Some(loaded) => Ok(loaded),
        None => Ok(*function.insert(load(context, &code)?)),
    }
}

fn slot(context: &Arc<CudaContext>, code: &Code) -> Result<Slot, Error> {
    let owner = Owner::of(context)?;
    let mut all = LOADED.lock().unwrap_or_else(PoisonError::into_inner);
    all.retain(|loaded| !loaded.owner.has_ended_before(&owner));
    // A module's addresses stand for it.
    let is_same = |own: &Code| ptr::eq(own.ptx, code.ptx) && ptr::eq(own.cubins, code.cubins);
    if let Some(loaded) = all.iter().find(|own| is_same(&own.code) && own.owner.is(&owner)) {
        return Ok(Arc::clone(&loaded.slot));
    }
    let slot = Slot::default();
    all.push(Loaded { owner, code: *code, slot: Arc::clone(&slot) });
    Ok(slot)
}

impl Owner {
    fn of(context: &Arc<CudaContext>) -> Result<Self, Error> {
        if !context.is_primary() {
            return Ok(Self::Handle(Arc::downgrade(context)));
        }
        let kept = || Life::Kept { _handle: Arc::clone(context) };
        let life = library::context_id(context)?.map_or_else(kept, Life::Numbered);
        Ok(Self::Primary { ordinal: context.ordinal(), life })
    }

    /// For one that has not ended.
    fn is(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Primary { ordinal, .. }, Self::Primary { ordinal: other, .. }) => {
                ordinal == other
            }
            (Self::Handle(own), Self::Handle(other)) => own.ptr_eq(other),
            _ => false,
        }
    }

    /// Whether it is known to have ended, given that `living` has not.
    fn has_ended_before(&self, living: &Self) -> bool {
        match (self, living) {
            (Self::Handle(handle), _) => handle.strong_count() == 0,
            (Self::Primary { life: Life::Numbered(own), .. }, Self::Primary { life, .. }) => {
                self.is(living) && !matches!(life, Life::Numbered(other) if own == other)
            }
            _ => false,
        }
    }
}

fn load(context: &CudaContext, code: &Code) -> Result<Function, Error> {
    library::make_current(context)?;
    let (module, image) = best_module(context, code)?;
    let handle = entry_point(module, code).inspect_err(|_| {
        // SAFETY: the module was loaded above, and no function of it has been handed out.
        let _ = unsafe { sys::cuModuleUnload(module) };
    })?;
    Ok(Function { handle, image })
}

/// The first cubin that fits and that the driver takes, or else the PTX.
fn best_module(context: &CudaContext, code: &Code) -> Result<(sys::CUmodule, Image), Error> {
    let device = library::describe(context)?;
    let mut image = Image::Ptx;
    for cubin in code.cubins.iter().filter(|cubin| cubin.fits(device.capability(), device.driver()))
    {
        let mut module = ptr::null_mut();
        // SAFETY: the image is the whole of an aligned file from ptxas, and the output is a live handle.
        match unsafe { sys::cuModuleLoadData(&raw mut module, cubin.image.0.as_ptr().cast()) }
            .result()
        {
            Ok(()) => return Ok((module, Image::Cubin { arch: cubin.arch })),
            Err(cause) => image = Image::Fallback { refused: cubin.arch, cause },
        }
    }
    match image {
        Image::Fallback { refused, cause } if code.ptx.is_empty() => {
            Err(Error::Cubin { kernel: code.name, arch: refused, cause })
        }
        Image::Cubin { .. } | Image::Ptx | Image::Fallback { .. } => {
            Ok((compile(code, device.driver())?, image))
        }
    }
}

fn compile(code: &Code, driver: Option<CudaVersion>) -> Result<sys::CUmodule, Error> {
    let refused = |cause, log| Error::Compile { kernel: code.name, cause, log };
    let older =
        driver.and_then(|driver| OlderPtx::new(code.ptx, driver)).map(|ptx| format!("{ptx}"));
    let Ok(ptx) = CStr::from_bytes_with_nul(older.as_deref().unwrap_or(code.ptx).as_bytes()) else {
        let cause = DriverError(sys::CUresult::CUDA_ERROR_INVALID_PTX);
        return Err(refused(cause, "the text does not end at its first NUL".to_owned()));
    };
    let mut log = vec![0u8; JIT_LOG_BYTES];
    let mut options =
        [CUjit_option::CU_JIT_ERROR_LOG_BUFFER, CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
    let mut values: [*mut c_void; 2] =
        [log.as_mut_ptr().cast(), ptr::without_provenance_mut(log.len())];
    let mut module = ptr::null_mut();
    // SAFETY: the image ends with a NUL, the arrays have the two items that we declare, and the log
    // has the size that the second gives. All outlive the call.
    let status = unsafe {
        let (options, values) = (options.as_mut_ptr(), values.as_mut_ptr());
        sys::cuModuleLoadDataEx(&raw mut module, ptx.as_ptr().cast(), 2, options, values)
    };
    status.result().map_err(|cause| {
        let written = log.split(|&byte| byte == 0).next().unwrap_or_default();
        refused(cause, String::from_utf8_lossy(written.trim_ascii_end()).into_owned())
    })?;
    Ok(module)
}

fn entry_point(module: sys::CUmodule, code: &Code) -> Result<sys::CUfunction, Error> {
    // A name with a NUL in it is found in no module, and nor is the empty one.
    let name = CString::new(code.name).unwrap_or_default();
    let mut function = ptr::null_mut();
    // SAFETY: the module is loaded, the name ends with a NUL, and the output is a live handle.
    unsafe { sys::cuModuleGetFunction(&raw mut function, module, name.as_ptr()) }
        .result()
        .doing("find the kernel in its module")?;
    let limit = CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
    // SAFETY: the function comes from the call above.
    unsafe { sys::cuFuncSetAttribute(function, limit, code.shared_bytes.cast_signed()) }
        .result()
        .doing("reserve the kernel's shared memory")?;
    Ok(function)
}

/// What the driver loaded for a kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Image {
    /// Machine code from the build. Nothing was compiled on this machine.
    #[non_exhaustive]
    Cubin {
        /// What it was assembled for.
        arch: Arch,
    },
    /// PTX, which the driver compiled. No cubin was baked that fits this GPU and driver.
    Ptx,
    /// PTX, which the driver compiled after refusing a cubin that should have fitted.
    #[non_exhaustive]
    Fallback {
        /// What that cubin was assembled for.
        refused: Arch,
        /// The driver's status.
        cause: DriverError,
    },
}

impl Image {
    /// Whether the kernel was loaded without the driver's compiler.
    pub const fn is_cubin(self) -> bool {
        matches!(self, Self::Cubin { .. })
    }
}

impl fmt::Display for Image {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Cubin { arch } => write!(f, "a cubin for {arch}"),
            Self::Ptx => f.write_str("PTX"),
            Self::Fallback { refused, cause } => {
                write!(f, "PTX, as the driver refused the cubin for {refused}: {}", Status(cause))
            }
        }
    }
}
