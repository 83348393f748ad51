//! What the peers' C libraries share: where they are found, how their calls fail, and their types.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr;

use anyhow::{Result, bail};
use tilebake::DType;
pub use tilebake_host::peers::find::{Search, load, named_by};

pub type Status = c_int;
pub type Handle = *mut c_void;

pub const SUCCESS: Status = 0;

/// Declares `Api`, a library's functions. One of them is `status_name`, which takes any status and
/// returns a static C string or null.
macro_rules! functions {
    ($($field:ident = $symbol:ident($($parameter:ty),* $(,)?) -> $result:ty;)*) => {
        /// The functions, with the library that keeps them loaded.
        pub struct Api {
            $(pub $field: unsafe extern "C" fn($($parameter),*) -> $result,)*
            _library: libloading::Library,
        }

        impl Api {
            pub fn new(library: libloading::Library) -> Result<Self, libloading::Error> {
                Ok(Self {
                    // SAFETY: each type is the signature that the header gives the symbol.
                    $($field: *unsafe { library.get(stringify!($symbol)) }?,)*
                    _library: library,
                })
            }
        }

        impl $crate::peers::library::Calls for Api {
            fn status_name(&self, status: Status) -> Option<String> {
                // SAFETY: it takes any status, and returns a static C string or null.
                unsafe { $crate::peers::library::text((self.status_name)(status)) }
            }
        }
    };
}

pub(crate) use functions;

/// # Safety
///
/// `start` is null or points to a C string.
pub unsafe fn text(start: *const c_char) -> Option<String> {
    // SAFETY: it is not null, and the caller vouches for the rest.
    (!start.is_null()).then(|| unsafe { CStr::from_ptr(start) }.to_string_lossy().into_owned())
}

pub trait Calls {
    fn status_name(&self, status: Status) -> Option<String>;

    fn check(&self, status: Status, call: &str) -> Result<()> {
        if status == SUCCESS {
            return Ok(());
        }
        bail!("{call} returned {}", self.status_name(status).unwrap_or_else(|| status.to_string()))
    }

    fn own(
        &self,
        call: &str,
        create: impl FnOnce(*mut Handle) -> Status,
        destroy: unsafe extern "C" fn(Handle) -> Status,
    ) -> Result<Owned> {
        let mut handle = ptr::null_mut();
        self.check(create(&raw mut handle), call)?;
        Ok(Owned { handle, destroy })
    }
}

/// One of a library's objects, destroyed on drop.
pub struct Owned {
    pub handle: Handle,
    destroy: unsafe extern "C" fn(Handle) -> Status,
}

impl Drop for Owned {
    fn drop(&mut self) {
        // SAFETY: the handle is live and of the kind that `destroy` takes. Every `Owned` borrows
        // from, or is dropped before, the `Api` that keeps the function loaded.
        unsafe { (self.destroy)(self.handle) };
    }
}

/// The `cudaDataType` of a type.
pub fn data_type(dtype: DType) -> Result<c_int> {
    Ok(match dtype {
        DType::F32 => 0,
        DType::F64 => 1,
        DType::F16 => 2,
        DType::I8 => 3,
        DType::I32 => 10,
        DType::Bf16 => 14,
        DType::I64 => 24,
        DType::U8 => 8,
        DType::U32 => 12,
        DType::E4m3 => 28,
        DType::E5m2 => 29,
        other => bail!("we have no binding for {other}"),
    })
}
