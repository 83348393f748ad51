//! Stands in for `libcuda.so` inside a running process.
//!
//! Asked for a library by name, glibc's loader first looks through the SONAMEs of those already
//! loaded. So it is enough to load, from memory, a library of that name which holds no code, only
//! absolute symbols with the addresses of this crate's entry points.

use std::ffi::{CStr, CString};
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsRawFd, FromRawFd};

use crate::InstallError;

/// The names under which programs look for the driver.
const NAMES: [&CStr; 2] = [c"libcuda.so", c"libcuda.so.1"];

pub(super) fn install(symbols: &[(&str, usize)]) -> Result<(), InstallError> {
    if NAMES.into_iter().any(is_loaded) {
        return Err(InstallError::DriverAlreadyLoaded);
    }
    for name in NAMES {
        let library = load(&image(name, symbols)).map_err(InstallError::Loader)?;
        let (symbol, address) = symbols[0];
        let symbol = CString::new(symbol).map_err(|error| InstallError::Loader(error.into()))?;
        // SAFETY: `library` is a live handle and `symbol` is a C string.
        let resolved = unsafe { libc::dlsym(library, symbol.as_ptr()) };
        // Before 2.28, glibc adds the load address even to an absolute symbol.
        if resolved.addr() != address {
            return Err(InstallError::UnsupportedPlatform);
        }
    }
    Ok(())
}

fn is_loaded(name: &CStr) -> bool {
    // SAFETY: `name` is a C string, and with RTLD_NOLOAD no library's initialisers run.
    !unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) }.is_null()
}

/// Loads a library from memory, for the rest of the process's life.
fn load(image: &[u8]) -> io::Result<*mut libc::c_void> {
    // SAFETY: the name is a C string.
    let descriptor =
        unsafe { libc::memfd_create(c"tilebake-emulator".as_ptr(), libc::MFD_CLOEXEC) };
    if descriptor < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the descriptor is open, and nothing else owns it.
    let mut file = unsafe { File::from_raw_fd(descriptor) };
    file.write_all(image)?;

    // A debugger opens this path too, and for it `/proc/self` would be its own process.
    let process = std::fs::read_link("/proc/self")?;
    let path = CString::new(format!("/proc/{}/fd/{}", process.display(), file.as_raw_fd()))?;
    // SAFETY: `path` is a C string, and the library has no code to run.
    let library = unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_NOW | libc::RTLD_NODELETE) };
    if library.is_null() {
        // SAFETY: after a failed `dlopen`, `dlerror` returns this thread's message as a C string.
        let message = unsafe { CStr::from_ptr(libc::dlerror()) };
        return Err(io::Error::other(message.to_string_lossy()));
    }
    // The loader knows the library by its path, so the descriptor must never be used again.
    std::mem::forget(file);
    Ok(library)
}

/// Little-endian ELF64 structures, field by field.
#[derive(Default)]
struct Record(Vec<u8>);

impl Record {
    fn fields<T: Into<u64>>(mut self, values: impl IntoIterator<Item = T>) -> Self {
        for value in values {
            self.0.extend(&value.into().to_le_bytes()[..size_of::<T>()]);
        }
        self
    }
}

const HEADER_BYTES: u16 = 64;
const SEGMENT_BYTES: u16 = 56;
const SEGMENTS: u16 = 3;
const SYMBOL_BYTES: u64 = 24;
const GLOBAL_FUNCTION: u8 = 0x12;
const SHN_ABS: u16 = 0xfff1;
const DT_NULL: u64 = 0;
const DT_HASH: u64 = 4;
const DT_STRTAB: u64 = 5;
const DT_SYMTAB: u64 = 6;
const DT_STRSZ: u64 = 10;
const DT_SYMENT: u64 = 11;
const DT_SONAME: u64 = 14;

/// A shared object: headers, symbols, their hash table, their names, and the dynamic section.
fn image(soname: &CStr, symbols: &[(&str, usize)]) -> Vec<u8> {
    let mut names = [b"\0", soname.to_bytes_with_nul()].concat();
    let mut table = Record::default().fields([0u8; SYMBOL_BYTES as usize]);
    for &(name, address) in symbols {
        table = table.fields([names.len() as u32]).fields([GLOBAL_FUNCTION, 0]).fields([SHN_ABS]);
        table = table.fields([address as u64, 0]);
        names.extend([name.as_bytes(), b"\0"].concat());
    }
    // One bucket, whose chain runs from symbol 1 through them all.
    let count = symbols.len() as u32 + 1;
    let hash = Record::default().fields([1, count, 1, 0]).fields(2..count).fields([0u32]);

    let mut file = vec![0; usize::from(HEADER_BYTES + SEGMENTS * SEGMENT_BYTES)];
    let mut append = |section: &[u8]| {
        file.resize(file.len().next_multiple_of(8), 0);
        file.extend(section);
        (file.len() - section.len()) as u64
    };
    let tags = [
        [DT_SYMTAB, append(&table.0)],
        [DT_SYMENT, SYMBOL_BYTES],
        [DT_HASH, append(&hash.0)],
        [DT_STRTAB, append(&names)],
        [DT_STRSZ, names.len() as u64],
        [DT_SONAME, 1],
        [DT_NULL, 0],
    ];
    let dynamic = append(&Record::default().fields(tags.into_iter().flatten()).0);
    let headers = headers(dynamic, file.len() as u64);
    file[..headers.len()].copy_from_slice(&headers);
    file
}

/// The file header and program headers, for a file that ends with its dynamic section.
fn headers(dynamic: u64, end: u64) -> Vec<u8> {
    let machine = if cfg!(target_arch = "aarch64") { libc::EM_AARCH64 } else { libc::EM_X86_64 };
    let header = Record::default()
        .fields(*b"\x7fELF")
        .fields([libc::ELFCLASS64, libc::ELFDATA2LSB, libc::EV_CURRENT as u8])
        .fields([0u8; 9])
        .fields([libc::ET_DYN, machine])
        .fields([libc::EV_CURRENT])
        .fields([0, u64::from(HEADER_BYTES), 0])
        .fields([0u32])
        .fields([HEADER_BYTES, SEGMENT_BYTES, SEGMENTS, 0, 0, 0]);
    // The alignment suits every page size. Without PT_GNU_STACK the stack would become executable.
    let segments: [_; SEGMENTS as usize] = [
        (libc::PT_LOAD, 0, end, 1 << 16),
        (libc::PT_DYNAMIC, dynamic, end - dynamic, 8),
        (libc::PT_GNU_STACK, 0, 0, 16),
    ];
    let add_segment = |record: Record, (kind, at, len, align)| {
        record.fields([kind, libc::PF_R | libc::PF_W]).fields([at, at, at, len, len, align])
    };
    segments.into_iter().fold(header, add_segment).0
}
