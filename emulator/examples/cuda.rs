//! The emulator as a `libcuda.so`, for programs that are not written in Rust.
//!
//! `TILEBAKE_DEVICE` names the GPU to play, `TILEBAKE_SCHEDULE` seeds its schedule, and
//! `TILEBAKE_DRIVER_VERSION` sets the driver's CUDA version.

use tilebake_emulator::__private::*;

macro_rules! export {
    ($($name:ident($($argument:ident: $type:ty),*) = $module:ident::$function:ident;)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name($($argument: $type),*) -> u32 {
            configure_from_environment();
            functions::$name($($argument),*)
        }
    )*};
}

tilebake_emulator::__entry_points!(export);
